"""Turns photos into samples: upright, RGB, resized to the input, and in the units that it takes."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from compiler.calibration.files import File
from compiler.errors import CompileError
from compiler.ir.dims import Expr, highest, resolve
from compiler.ir.graph import Graph
from compiler.ir.types import F32
from compiler.options import CompileOptions
from compiler.preprocess import steps as preprocess

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
"""Named, because Pillow would hand some others to outside programs."""
MAX_PIXELS = 64_000_000
MAX_PHOTO_BYTES = 256 << 20
_MODES: dict[object, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class PhotoReader:
    """Reads photos for the graph's one input."""

    def __init__(self, graph: Graph, options: CompileOptions, layout: str) -> None:
        (self._input,) = (x,) = graph.inputs
        self._settings = settings = options.preprocess_inputs.get(x.name, options)
        self._normalise = not options.preprocess
        self._grid = preprocess.own_grid(graph, x) if self._normalise else None
        self.warnings: list[str] = []

        shape = (1, *x.shape) if x.rank == 3 and (3 in x.shape or x.type.is_static) else x.shape
        if len(shape) == 4:
            fed = settings.input_layout if options.preprocess and x.rank == 4 else ""
            self._order = preprocess.axis_order(fed or preprocess.image_layout(shape, layout), 4)
            self._shape = tuple(shape[axis] for axis in self._order)
        if len(shape) != 4 or self._shape[1] not in _MODES or x.dtype.kind == "b":
            raise CompileError(
                f'it is a photo, but input "{x.name}", {x.type}, is not an image of 1, 3 or 4 channels. '
                "Give arrays in .npy or .npz files"
            )
        self._mean, self._std = preprocess.normalisation(settings, self._shape[1])
        stated = {"input_range", "mean", "std"} & set(preprocess.given(settings))
        self._as_bytes = x.dtype.kind != "f" and not (self._grid and stated)
        self._range = preprocess.value_range(settings) or self._assume_range()

    def _assume_range(self) -> tuple[float, float]:
        top = 255 if max(np.abs(self._mean).max(), np.abs(self._std).max()) > 2 else 1
        if not self._as_bytes:
            self.warnings.append(
                f"No input_range is given, so the pixels of calibration photos are taken as 0 to {top}. If the model "
                "was trained on other values, give input_range (such as [0, 255] or [-1, 1]), mean and std."
            )
        return 0, top

    def read(self, file: File) -> np.ndarray:
        with open_photo(file) as photo:
            photo.draft(None, (4 * max(map(highest, self._shape[2:])),) * 2)  # a large JPEG decodes faster when scaled
            image = _eight_bit(_upright(photo))
            batch, channels, height, width = self._frame(image.height, image.width)
            pixels = np.asarray(image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR))
        values = self._values(pixels.reshape(height, width, channels)).transpose(2, 0, 1)
        sample = np.broadcast_to(values, (batch, *values.shape)).transpose(preprocess.inverse(self._order))
        return sample[0] if self._input.rank == 3 else sample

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

    def _values(self, pixels: np.ndarray) -> np.ndarray:
        dtype = self._input.dtype
        if self._normalise and self._settings.swapRB:
            pixels = pixels[..., preprocess.swapped_channels(pixels.shape[-1])]
        if self._as_bytes:
            return pixels.astype(np.int16) - (128 if dtype == np.int8 else 0)
        low, high = self._range
        values = pixels.astype(F32) * np.float32((high - low) / 255) + np.float32(low)
        if self._normalise:
            values = (values - self._mean) / self._std
        if self._grid:
            return np.clip(
                np.rint(values / self._grid.scale) + self._grid.zero, np.iinfo(dtype).min, np.iinfo(dtype).max
            )
        return values


@contextmanager
def open_photo(file: File) -> Iterator[Image.Image]:
    too_large = f"it has over {MAX_PIXELS // 10**6} million pixels. Scale it down"
    if file.size > MAX_PHOTO_BYTES:
        raise CompileError(f"it is over the limit of {MAX_PHOTO_BYTES >> 20} MiB for a photo. Scale it down")
    with file.open() as stream:  # from a real file, Pillow would allocate whatever length a damaged header states
        data = io.BytesIO(stream.read(file.size))
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(data, formats=FORMATS) as photo:
            if photo.width * photo.height > MAX_PIXELS:
                raise CompileError(too_large)
            yield photo
    except UnidentifiedImageError:
        raise CompileError(f"it is damaged, or not a photo in one of the formats {', '.join(FORMATS)}") from None
    except Image.DecompressionBombError:
        raise CompileError(too_large) from None
    except (SyntaxError, TypeError, LookupError, struct.error) as error:  # how Pillow's decoders report some damage
        raise CompileError(f"the photo is damaged ({error})") from None


def _upright(photo: Image.Image) -> Image.Image:
    """ImageOps.exif_transpose also writes the EXIF block again, and so fails on photos with an odd tag."""
    photo.load()  # turns a TIFF by itself, and drops its tag
    turn = _TURNS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
    return photo if turn is None else photo.transpose(turn)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey images to 255 rather than scale them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image, F32)
    top = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= top):
        raise CompileError(f"its pixels lie outside 0 to {top}, so their scale is unknown. Save it as .npy")
    return Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
