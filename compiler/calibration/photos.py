"""Turns photos into samples: placed in the input's frame, and in the units that it takes."""

from __future__ import annotations

import numpy as np

from compiler.calibration.decoding import MODES, TOP_16_BIT, decode
from compiler.calibration.files import File
from compiler.calibration.fitting import convert
from compiler.calibration.framing import Placement, paint, place
from compiler.errors import CompileError
from compiler.ir.dims import Expr, highest, resolve
from compiler.ir.graph import Graph
from compiler.ir.types import F32
from compiler.options import CompileOptions
from compiler.preprocess import steps as preprocess
from compiler.report.schema import Frame


class PhotoReader:
    """Reads photos for the one input of `graph`, which is the graph after preprocessing."""

    def __init__(self, graph: Graph, options: CompileOptions, layout: str) -> None:
        (self._input,) = (x,) = graph.inputs
        self._settings = settings = options.preprocess_inputs.get(x.name, options)
        self._normalise = not options.preprocess
        self._grid = preprocess.own_grid(graph, x) if self._normalise else None
        self._fit, self._fill = options.photo_fit, options.photo_fill
        self._built_in = _built_in_letterbox(graph)
        self.warnings: dict[str, None] = {}
        """What had to be assumed of the photos that were read."""

        shape = (1, *x.shape) if x.rank == 3 and (3 in x.shape or x.type.is_static) else x.shape
        if len(shape) == 4:
            fed = settings.input_layout if options.preprocess and x.rank == 4 else ""
            self._order = preprocess.axis_order(fed or preprocess.image_layout(shape, layout), 4)
            self._shape = tuple(shape[axis] for axis in self._order)
        if len(shape) != 4 or self._shape[1] not in MODES or x.dtype.kind == "b":
            raise CompileError(
                f'it is a photo, but input "{x.name}", {x.type}, is not an image of 1, 3 or 4 channels. '
                "Give arrays in .npy or .npz files"
            )
        self._mean, self._std = preprocess.normalisation(settings, self._shape[1])
        stated = {"input_range", "mean", "std"} & set(preprocess.given(settings))
        self._as_bytes = x.dtype.kind != "f" and not (self._grid and stated)
        self._stated_range = preprocess.value_range(settings)
        largest = max(np.abs(self._mean).max(), np.abs(self._std).max())
        self._range = self._stated_range or (0, 255 if largest > 2 else 1)
        # Options that are made for ordinary photos ask for white at the top of their range, whatever the file's depth.
        if self._stated_range:
            self._keeps_depth = self._stated_range[1] > 255
        else:
            self._keeps_depth = (not stated or largest > 255) and not (self._as_bytes and x.dtype.itemsize == 1)

    def read(self, file: File) -> tuple[np.ndarray, Placement]:
        """What the kmodel is fed for this photo, and where the photo then lies in the image that the model sees."""
        photo = decode(file, highest(self._shape[1]), 4 * max(map(highest, self._shape[2:])))
        batch, _, height, width = self._frame(photo.size[1], photo.size[0])
        placement = place(photo.size, (width, height), self._fit)
        black, white = self._span(photo.white)
        fills = [black + level * (white - black) / 255 for level in (self._fill,) * 3 + (255,)]
        pixels = np.stack([paint(plane, placement, fill) for plane, fill in zip(photo.planes, fills, strict=False)], 2)
        values = self._values(pixels, black, white).transpose(2, 0, 1)
        sample = np.broadcast_to(values, (batch, *values.shape)).transpose(preprocess.inverse(self._order))
        array = convert(sample[0] if self._input.rank == 3 else sample, self._input)
        return array, placement.then(self._built_in) if self._built_in else placement

    def recipe(self) -> Frame | None:
        """What `read` does to a photo of 8 bits, for a board to repeat. None if that takes more than a Frame says."""
        layout = next((name for name, order in preprocess.TO_NCHW.items() if order == self._order), None)
        if layout is None or not self._input.type.is_static or self._shape[:2] not in ((1, 1), (1, 3)):
            return None
        _, count, height, width = map(highest, self._shape)
        channels = preprocess.swapped_channels(count) if self._normalise and self._settings.swapRB else range(count)
        black, white = self._values(np.array([[0] * count, [255] * count]), 0, 255, rounded=False).astype(float)
        inner = self._built_in or Placement((width, height), (width, height), (1, 1), (0, 0))
        scaling = {"channels": list(channels), "gain": ((white - black) / 255).tolist(), "offset": black.tolist()}
        placing = {"size": inner.photo, "layout": layout, "fit": self._fit, "fill": self._fill}
        within = {"inner_size": inner.frame, "inner_scale": inner.scale, "inner_offset": inner.offset}
        return Frame.model_validate(scaling | placing | within)

    def _frame(self, height: int, width: int) -> tuple[int, ...]:
        """The NCHW shape for a photo. Open sides keep its proportions as nearly as their ranges allow."""
        sides = list(zip(self._shape[2:], (height, width), strict=True))
        fixed = [dim / side for dim, side in sides if isinstance(dim, int)]
        ratio = fixed[0] if fixed else min(1, *(highest(dim) / side for dim, side in sides))
        sizes = {v.name: v.low for dim in self._shape if isinstance(dim, Expr) for v in dim.variables}
        for dim, side in sides:
            if isinstance(dim, Expr):
                sizes[dim.variables[0].name] = dim.variables[0].lengths[np.abs(dim.table - side * ratio).argmin()]
        return resolve(self._shape, sizes)

    def _span(self, white: int | None) -> tuple[float, float]:
        """The pixel values that stand for the two ends of the input's range. `white` is the file's own."""
        if white == 255:
            if not self._stated_range and not self._as_bytes:
                self._assume(
                    f"No input_range is given, so the pixels of calibration photos are taken as 0 to {self._range[1]}. "
                    "If the model was trained on other values, give input_range (such as [0, 255] or [-1, 1]), mean "
                    "and std."
                )
            return 0, 255
        if self._keeps_depth or white is None:
            if not self._stated_range and self._as_bytes and self._input.dtype.itemsize == 1:
                raise CompileError("its pixels have no known scale. Give their range as input_range")
            if not self._stated_range and not self._as_bytes:
                self._assume(
                    "No input_range is given, so 16-bit and float calibration photos keep their true values. "
                    "If the model takes them scaled, give input_range, such as [0, 1]."
                )
            return self._range
        if white == TOP_16_BIT:
            self._assume(
                "16-bit calibration photos are scaled so that 65535 is white, since the options describe 8-bit ones. "
                "To keep their true values, give their range as input_range, such as [0, 1023], and scale by std."
            )
        return 0, white

    def _assume(self, warning: str) -> None:
        self.warnings[warning] = None

    def _values(self, pixels: np.ndarray, black: float, white: float, rounded: bool = True) -> np.ndarray:
        dtype, (low, high) = self._input.dtype, self._range
        if self._normalise and self._settings.swapRB:
            pixels = pixels[..., preprocess.swapped_channels(pixels.shape[-1])]
        if self._as_bytes and dtype.itemsize > 1 and (black, white) == self._range:
            return np.rint(pixels)
        if self._as_bytes:
            levels = np.rint((pixels.astype(F32) - black) * (255 / (white - black))).clip(0, 255)
            return levels - (128 if dtype == np.int8 else 0)
        gain = (high - low) / (white - black)
        values = pixels.astype(F32) * np.float32(gain) + np.float32(low - black * gain)
        if self._normalise:
            values = (values - self._mean) / self._std
        if self._grid:
            steps, zero, limits = values / self._grid.scale, self._grid.zero, np.iinfo(dtype)
            return np.clip(np.rint(steps) + zero, limits.min, limits.max) if rounded else steps + zero
        return values


def _built_in_letterbox(graph: Graph) -> Placement | None:
    """Where a kmodel that takes frames of another size than its model's puts them."""
    node = next((node for node in graph.nodes if node.name == f"{graph.inputs[0].name}_Letterbox"), None)
    if node is None:
        return None
    resized = node.inputs[0] if node.op == "pad" else node
    fed = resized.inputs[0] if resized.op == "resize" else resized
    (h, w), (shown_h, shown_w), (height, width) = (y.type.fixed_shape[2:] for y in (fed, resized, node))
    return Placement(
        (w, h), (width, height), (shown_w / w, shown_h / h), ((width - shown_w) // 2, (height - shown_h) // 2)
    )
