import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from compiler.errors import CompileError
from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import Graph
from compiler.ir.ops import evaluate, make
from compiler.options import CompileOptions
from compiler.preprocess.steps import preprocess
from tests.calibration.sets import model, opened, saved, written

ROWS, COLUMNS = np.indices((16, 24))
PIXELS = np.stack([ROWS * 12 + 20, COLUMNS * 9 + 10, 240 - ROWS * 5 - COLUMNS * 4], 2).astype(np.uint8)
PHOTO, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 1])
IMAGENET = {"input_range": [0, 1], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
NHWC = model(x=(1, 16, 24, 3))


@pytest.fixture
def photo(tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def turned(format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(PHOTO.transpose(Image.Transpose.ROTATE_90).save, format, exif=exif, **FINE[format])


FINE = {"JPEG": {"quality": 100, "subsampling": 0}, "PNG": {}, "TIFF": {}}
SAVED = {
    "a.PNG": (saved(PHOTO.save, "PNG"), PIXELS, 0),
    "a.bmp": (saved(PHOTO.save, "BMP"), PIXELS, 0),
    "a.webp": (saved(PHOTO.save, "WEBP", lossless=True), PIXELS, 0),
    "a.JPG": (saved(PHOTO.save, "JPEG", **FINE["JPEG"]), PIXELS, 3),
    "really_png.jpg": (saved(PHOTO.save, "PNG"), PIXELS, 0),
    "rgba.png": (saved(PHOTO.convert("RGBA").save, "PNG"), PIXELS, 0),
    "cmyk.jpeg": (saved(PHOTO.convert("CMYK").save, "JPEG", quality=100), PIXELS, 3),
    "turned.jpg": (turned("JPEG"), PIXELS, 3),
    "turned.png": (turned("PNG"), PIXELS, 0),
    "turned.tif": (turned("TIFF"), PIXELS, 0),
    "grey.png": (saved(GREY.save, "PNG"), PIXELS[..., [1, 1, 1]], 0),
    "palette.gif": (saved(GREY.convert("P").save, "GIF"), PIXELS[..., [1, 1, 1]], 0),
    "deep.png": (saved(Image.fromarray(PIXELS[..., 1] * np.uint16(257)).save, "PNG"), PIXELS[..., [1, 1, 1]], 0),
    "float.tiff": (saved(Image.fromarray(PIXELS[..., 1] / np.float32(255)).save, "TIFF"), PIXELS[..., [1, 1, 1]], 0),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_photo_gives_its_upright_pixels_however_it_was_saved(name, tmp_path):
    data, want, tolerance = SAVED[name]
    ((got,),) = opened([written(tmp_path, {name: data})], NHWC, input_range=[0, 255])
    np.testing.assert_allclose(got[0], want, atol=tolerance)
    open_width = model(x=(1, 16, symbol(Variable("w", 4, 99)), 3))
    assert opened([tmp_path], open_width)[0][0].shape == (1, 16, 24, 3)


@pytest.mark.parametrize(
    "feeding",
    [
        {"preprocess": False},
        {"preprocess": True},
        {"preprocess": True, "input_type": "uint8", "input_layout": "NHWC"},
        {"preprocess": True, "input_type": "int8", "input_layout": "0,3,2,1"},
    ],
)
def test_the_model_sees_the_same_values_with_preprocessing_on_or_off(feeding, photo):
    graph, options = model(x=(1, 3, 16, 24)), {"swapRB": True, **IMAGENET, **feeding}
    (sample,) = opened([photo], graph, **options)
    (seen,) = evaluate(preprocess(graph, CompileOptions(**options), "NCHW")[0], sample)
    want = (PIXELS[..., ::-1] / 255 - IMAGENET["mean"]) / IMAGENET["std"]
    np.testing.assert_allclose(seen[0].transpose(1, 2, 0), want, atol=1e-5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_undone(orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    PHOTO.crop((0, 0, 16, 16)).save(tmp_path / "a.png", exif=exif)
    ((got,),) = opened([tmp_path], model("uint8", x=(1, 16, 16, 3)))
    with Image.open(tmp_path / "a.png") as stored:
        np.testing.assert_array_equal(got[0], ImageOps.exif_transpose(stored))


def test_a_frame_has_the_size_that_the_caller_feeds(photo):
    options = {"preprocess": True, "input_type": "uint8", "input_layout": "NHWC", "input_shape": [1, 10, 12, 3]}
    ((got,),) = opened([photo], model(x=(1, 3, 8, 8)), **options)
    np.testing.assert_array_equal(got[0], PHOTO.resize((12, 10), Image.Resampling.BILINEAR), strict=True)


@pytest.mark.parametrize(
    ("options", "want", "top"),
    [
        ({}, PIXELS / 255, 1),
        ({"mean": [0.5], "std": [0.5]}, PIXELS / 127.5 - 1, 1),
        ({"mean": [127]}, PIXELS - 127.0, 255),
    ],
)
def test_with_no_input_range_one_is_assumed_and_said(options, want, top, photo):
    samples = opened([photo], NHWC, **options)
    np.testing.assert_allclose(samples[0][0][0], want, atol=1e-6)
    assert f"taken as 0 to {top}." in samples.warnings[0]


def test_a_quantised_model_gets_bytes_or_normalised_values_on_its_grid(photo):
    (x,) = model("int8", x=(1, 16, 24, 3)).inputs
    graph = Graph((x,), (make("dequantize", x, scale=0.02, zero=-14),), ("y",))
    np.testing.assert_array_equal(opened([photo], graph)[0][0][0], PIXELS.astype(int) - 128)
    (seen,) = evaluate(graph, opened([photo], graph, **IMAGENET)[0])
    np.testing.assert_allclose(seen[0], (PIXELS / 255 - IMAGENET["mean"]) / IMAGENET["std"], atol=0.0101)


def test_one_channel_takes_the_luma(photo):
    ((got,),) = opened([photo], model(x=(2, 1, 16, 24)), input_range=[0, 255])
    np.testing.assert_allclose(got[1, 0], PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize(
    ("sides", "want"),
    [((32, (8, 96, 8)), (32, 48)), ((32, (8, 40, 8)), (32, 40)), (((4, 64, 4), (4, 12, 4)), (8, 12))],
)
def test_open_sides_follow_the_photo_s_proportions(sides, want, photo):
    dims = [
        symbol(Variable(n, *side)) if isinstance(side, tuple) else side for n, side in zip("hw", sides, strict=True)
    ]
    assert opened([photo], model(x=(1, 3, *dims)))[0][0].shape[2:] == want


def giant():
    data = bytearray(saved(PHOTO.save, "PNG"))
    data[16:24] = struct.pack(">II", 9000, 9000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("page.jpg", b"<html>", "not a photo"),
        ("half.png", saved(PHOTO.save, "PNG")[:60], "truncated"),
        ("giant.png", giant(), "64 million pixels"),
        ("phone.HEIC", b"", "Export it as JPEG"),
    ],
)
def test_a_bad_photo_is_named(name, data, cause, tmp_path):
    with pytest.raises(CompileError, match=f"{name}.*{cause}"):
        opened([written(tmp_path, {name: data})], NHWC)


def test_a_photo_is_refused_for_an_input_that_is_no_image(photo):
    with pytest.raises(CompileError, match="is not an image"):
        opened([photo], model(x=(1, symbol(Variable("frames", 8, 64)), 80)))
