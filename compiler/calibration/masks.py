"""Tells the label masks of a segmentation set from its photos.

Neither the name nor the content is proof alone: "with_mask/1.png" is a photo of a face, and a drawing or a bar code is
as flat as any mask. So a mask is a flat picture of few colours that is also named as a mask, or after a photo.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image

from compiler.calibration.decoding import open_photo
from compiler.calibration.files import File, blamed_on
from compiler.errors import CompileError

MOST_COLOURS = 64
MASK_FLATNESS, PHOTO_FLATNESS = 0.85, 0.6
"""Shares of the pixels that equal their neighbour: the least in a mask, and the most in what is plainly a photo."""
MOST_NAMESAKES = 3
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif")
_MASK_WORD = re.compile(r"mask|label|annot|trimap|segmentation|ground_?truth|gtfine|(?<![a-z])(gt|seg)(?![a-z])", re.I)


class MaskFinder:
    def __init__(self, pictures: Iterable[File]) -> None:
        self._by_stem: dict[str, list[File]] = defaultdict(list)
        for file in pictures:
            self._by_stem[file.stem].append(file)

    def is_mask(self, file: File) -> bool:
        if file.suffix in _LOSSY:
            return False
        stems = {file.stem, re.sub(r"[-_.][a-zA-Z]+$", "", file.stem)}  # CamVid has 1.png and 1_L.png
        namesakes = [x for stem in sorted(stems) for x in self._by_stem[stem][:MOST_NAMESAKES] if x is not file]
        is_named = bool(_MASK_WORD.search("/".join(file.label.split("/")[-4:])))
        if not (is_named or namesakes):
            return False
        flatness, has_few_colours = _texture(file)
        if flatness < MASK_FLATNESS or not has_few_colours:
            return False
        return is_named or any(x.suffix in _LOSSY or _texture(x)[0] < PHOTO_FLATNESS for x in namesakes)


def _texture(file: File) -> tuple[float, bool]:
    """Its flatness, and whether it has few colours. A damaged file is left for its reader to report."""
    with suppress(CompileError), blamed_on(file.label), open_photo(file) as photo:
        rows = photo.resize((photo.width, min(photo.height, 64)), Image.Resampling.NEAREST)
        pixels = np.atleast_3d(np.asarray(rows))
        changes = (pixels[:, 1:] != pixels[:, :-1]).any(2)
        flatness = 1 - changes.sum() / max(changes.size, 1)
        return flatness, flatness >= MASK_FLATNESS and len(np.unique(pixels[:, 1:][changes], axis=0)) <= MOST_COLOURS
    return 1, False
