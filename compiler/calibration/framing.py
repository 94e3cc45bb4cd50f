"""Where a photo lands in a model's frame when their proportions differ.

On the board, CanMV's AI2D unit fits each camera frame to the model before the kmodel sees it. Calibration has to do
the same, or it never sees the flat grey bars and the undistorted objects that the kmodel will. For a 640x480 photo
and a 320x320 frame, "letterbox" gives 320x240 pixels at the top with 80 rows of fill below, "crop" keeps the middle
480x480, and "stretch" squeezes the whole photo in.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

Size = tuple[int, int]
"""Width and height, in pixels."""


@dataclass(frozen=True)
class Placement:
    """The point (x, y) of the upright photo is at (x, y) * scale + offset in the frame. All pairs have x first."""

    photo: Size
    frame: Size
    scale: tuple[float, float]
    offset: tuple[float, float]
    """Negative where the photo is cropped."""

    def then(self, outer: Placement) -> Placement:
        """The placement after this frame has in turn been placed in another."""
        (sx, sy), (dx, dy), (kx, ky) = self.scale, self.offset, outer.scale
        offset = dx * kx + outer.offset[0], dy * ky + outer.offset[1]
        return Placement(self.photo, outer.frame, (sx * kx, sy * ky), offset)


def place(photo: Size, frame: Size, fit: str) -> Placement:
    """`fit` is a value of the option photo_fit. Sizes are rounded down, as CanMV rounds them."""
    (w, h), (width, height) = photo, frame
    if fit == "letterbox":
        shown = max(1, min(width, w * height // h)), max(1, min(height, h * width // w))
        return Placement(photo, frame, (shown[0] / w, shown[1] / h), (0, 0))
    if fit == "crop":
        kept = max(1, min(w, h * width // height)), max(1, min(h, w * height // width))
        scale = width / kept[0], height / kept[1]
        return Placement(photo, frame, scale, (-((w - kept[0]) // 2) * scale[0], -((h - kept[1]) // 2) * scale[1]))
    return Placement(photo, frame, (width / w, height / h), (0, 0))


def paint(plane: Image.Image, placement: Placement, fill: float) -> np.ndarray:
    """One channel of the frame that `place` describes. The photo's `plane` may be a fraction of its size."""
    shown, starts, ends = [], [], []
    for axis, decoded in enumerate(plane.size):
        whole = placement.photo[axis] * placement.scale[axis]
        shown.append(min(round(whole), placement.frame[axis]))
        starts.append(-placement.offset[axis] / whole * decoded)
        ends.append(min(decoded, starts[axis] + shown[axis] / whole * decoded))
    box = round(starts[0], 4), round(starts[1], 4), round(ends[0], 4), round(ends[1], 4)
    frame = Image.new(plane.mode, placement.frame, fill if plane.mode == "F" else round(fill))
    frame.paste(plane.resize((shown[0], shown[1]), Image.Resampling.BILINEAR, box))
    return np.asarray(frame)
