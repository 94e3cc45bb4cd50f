"""Opens a photo safely, and gives its upright pixels at their full depth."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from compiler.calibration.files import File
from compiler.errors import CompileError
from compiler.ir.types import F32

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
"""Named, because Pillow would hand some others to outside programs."""
MAX_PIXELS = 64_000_000
MAX_PHOTO_BYTES = 256 << 20
MODES: dict[object, str] = {1: "L", 3: "RGB", 4: "RGBA"}
"""By the number of channels."""
TOP_16_BIT = 65535
_LUMA = np.array([0.299, 0.587, 0.114], F32)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Decoded:
    planes: list[Image.Image]
    """One for each channel: bytes, or floats if the file has more than 8 bits."""
    size: tuple[int, int]
    """Of the upright photo. The planes of a large JPEG are smaller."""
    white: int | None
    """255 for bytes, 65535 for 16 bits, 1 for floats within 0 to 1. None for measurements that have no full scale."""


def decode(file: File, channels: int, least_side: int) -> Decoded:
    with open_photo(file) as photo:
        stored, is_deep_colour = photo.size, photo.format == "PNG" and photo.tile[0].args in ("RGB;16B", "RGBA;16B")
        photo.draft(None, (least_side, least_side))  # a large JPEG decodes faster when scaled
        image = _upright(photo)
        size = stored if image.size == photo.size else (stored[1], stored[0])
        if is_deep_colour:
            values = np.asarray(image, F32) * 256 + _low_bytes(file)
        elif image.mode == "F" or image.mode.startswith("I"):
            values = np.asarray(image, F32)[..., None]
        else:
            return Decoded(list(image.convert(MODES[channels]).split()), size, 255)
    white = 1 if image.mode == "F" else TOP_16_BIT
    planes = [values[..., index % values.shape[2]] for index in range(3)]
    if channels == 1 and is_deep_colour:
        planes = [values[..., :3] @ _LUMA]
    elif channels == 4:
        planes.append(values[..., 3] if values.shape[2] == 4 else np.full_like(planes[0], white))
    is_within = values.min() >= 0 and values.max() <= white
    return Decoded([Image.fromarray(plane) for plane in planes[:channels]], size, white if is_within else None)


def _low_bytes(file: File) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told that the byte order is the other one, it keeps the low byte."""
    with open_photo(file) as photo:
        photo.tile = [tile._replace(args=f"{photo.mode};16L") for tile in photo.tile]
        return np.asarray(_upright(photo))


@contextmanager
def open_photo(file: File) -> Iterator[ImageFile.ImageFile]:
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
