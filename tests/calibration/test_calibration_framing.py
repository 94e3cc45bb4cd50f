import numpy as np
import pytest
from PIL import ExifTags, Image

from compiler.calibration.files import File
from compiler.calibration.photos import PhotoReader
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.preprocess.steps import preprocess
from tests.calibration.sets import model

BYTES = {"preprocess": True, "input_type": "uint8", "input_range": [0, 255]}


def seen(path, side=32, **values):
    """The image that the model gets, as HWC, and the placement."""
    options = CompileOptions(**BYTES, **values)
    graph, _ = preprocess(model(x=(1, 3, side, side)), options, "NCHW")
    array, placement = PhotoReader(graph, options, "NCHW").read(File.at(path))
    assert array.dtype == np.uint8
    return evaluate(graph, [array])[0][0].transpose(1, 2, 0), placement


@pytest.mark.parametrize(("size", "shown"), [((64, 48), (32, 24)), ((30, 70), (13, 32)), ((900, 2), (32, 1))])
def test_a_letterbox_has_grey_below_or_to_the_right(size, shown, tmp_path):
    Image.new("RGB", size, (10, 20, 30)).save(tmp_path / "a.png")
    want = np.full((32, 32, 3), 128)
    want[: shown[1], : shown[0]] = 10, 20, 30
    np.testing.assert_array_equal(seen(tmp_path / "a.png", photo_fit="letterbox")[0], want)
    assert seen(tmp_path / "a.png", photo_fit="letterbox", photo_fill=114)[0][-1, -1, 0] == 114


def test_a_crop_keeps_the_middle_square(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 51, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(seen(tmp_path / "a.png", photo_fit="crop")[0], pixels[:, 9:41])


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("fed", [[], [1, 3, 96, 128], [1, 3, 128, 128], [1, 3, 64, 40]])
def test_the_placement_says_where_a_spot_of_a_large_turned_photo_lands(fit, fed, tmp_path):
    upright = Image.new("RGB", (1800, 1200))
    upright.paste("white", (700, 300, 900, 500))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    image, placement = seen(tmp_path / "a.jpg", 64, photo_fit=fit, photo_fill=0, input_shape=fed)
    centre = [np.average(axis + 0.5, weights=image[..., 0]) for axis in np.indices((64, 64))[::-1]]
    assert (placement.photo, placement.frame) == ((1800, 1200), (64, 64))
    np.testing.assert_allclose(np.multiply((800, 400), placement.scale) + placement.offset, centre, atol=0.2)
