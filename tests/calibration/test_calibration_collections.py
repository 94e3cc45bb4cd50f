"""Photos as people keep them: listed, in a training set, or among masks, caches and broken downloads."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from compiler.calibration import Upload
from compiler.errors import CompileError
from tests.calibration.sets import model, opened, saved, scene, written, zipped

FRAME = model("uint8", x=(1, 16, 24, 3))
PIXELS = [np.asarray(scene(seed)) for seed in range(4)]
PNGS = [saved(scene(seed).save, "PNG") for seed in range(4)]
PHOTOS = {f"images/{split}/{n}.png": PNGS[n] for n, split in enumerate(["train", "train", "val", "val"])}


def which(samples):
    return [next(n for n, pixels in enumerate(PIXELS) if np.array_equal(pixels, x[0])) for (x,) in samples]


@pytest.mark.parametrize(
    "text",
    [
        b"images/val/3.png\nimages/train/0.png\n",
        b'\xef\xbb\xbf# photos\r\n.\\images\\val\\3.png\r\n\r\n"./images/train/0.png"',
        b"/content/pets/images/val/3.png\nC:\\pets\\images\\train\\0.png",
    ],
)
def test_a_list_gives_its_photos_in_its_order(tmp_path, text):
    assert which(opened(written(tmp_path, PHOTOS | {"list.txt": text}) / "list.txt", FRAME)) == [3, 0]


def test_a_missing_photo_is_named_by_its_line(tmp_path):
    written(tmp_path, PHOTOS | {"list.txt": b"images/val/3.png\nimages/gone.png"})
    with pytest.raises(CompileError, match=r'line 2 names "images/gone\.png"'):
        opened(tmp_path / "list.txt", FRAME)


def test_a_line_may_have_a_file_for_each_input(tmp_path):
    written(tmp_path, PHOTOS | {"list.txt": b"images/val/3.png images/train/1.png"})
    ((left, right),) = opened(tmp_path / "list.txt", model("uint8", a=(1, 16, 24, 3), b=(1, 16, 24, 3)))
    assert which([[left], [right]]) == [3, 1]


@pytest.mark.parametrize(
    "yaml", [b"train: images/train\nval: images/val", b"path: ../sets/x\ntrain: [../images/train]"]
)
def test_a_data_yaml_gives_its_train_split_however_it_comes(tmp_path, yaml):
    files = PHOTOS | {"data.yaml": yaml}
    folder = written(tmp_path / "set", files)
    written(tmp_path, {"set.zip": zipped({f"set/{name}": data for name, data in files.items()})})
    for source in (folder, folder / "data.yaml", tmp_path / "set.zip", Upload([tmp_path / "set.zip"])):
        assert which(opened(source, FRAME)) == [0, 1]


@pytest.mark.parametrize("name", ["data.yaml", "list.txt"])
def test_an_uploaded_listing_does_not_reach_the_disk(tmp_path, name):
    train = written(tmp_path, PHOTOS) / "images/train"
    written(tmp_path, {"data.yaml": f"train: {train}".encode(), "list.txt": bytes(train / "0.png")})
    assert which(opened(tmp_path / name, FRAME))[0] == 0
    with pytest.raises(CompileError, match="not there"):
        opened(Upload([tmp_path / name]), FRAME)


def test_the_cache_beside_a_photo_is_no_sample(tmp_path):
    cache = {"images/train/0.npy": saved(np.save, np.zeros((40, 60, 3), np.uint8))}
    assert which(opened(written(tmp_path, PHOTOS | cache), FRAME)) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["masks/a.png", "other/0.png", "images/train/1_L.png"])
def test_a_label_mask_is_skipped_with_a_warning(tmp_path, name):
    mask = saved(Image.fromarray((np.indices((16, 24))[1] > 9).astype(np.uint8)).save, "PNG")
    samples = opened(written(tmp_path, PHOTOS | {name: mask}), FRAME)
    assert which(samples) == [0, 1, 2, 3]
    assert f'label masks and were skipped: "{name}"' in " ".join(samples.warnings)


def test_a_photo_of_someone_with_a_mask_is_kept(tmp_path):
    assert which(opened(written(tmp_path, {"with_mask/a.png": PNGS[0], "no/a.png": PNGS[1]}), FRAME)) == [1, 0]


def test_a_damaged_photo_is_skipped_and_another_takes_its_place(tmp_path):
    samples = opened(written(tmp_path, PHOTOS | {"a.png": PNGS[0][:90]}), FRAME, samples_count=4)
    assert which(samples) == [0, 1, 2, 3]
    assert 'cannot be read and were skipped: "a.png"' in " ".join(samples.warnings)


def deep_png(values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if channels == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("given", "divisor"), [([], 1), ([0, 1023], 1), ([0, 1], 65535)])
def test_16_bit_values_are_kept_unless_the_range_is_of_8_bit_photos(tmp_path, channels, given, divisor):
    values = PIXELS[0][..., :channels].astype(int) * 4 + 3
    samples = opened(written(tmp_path, {"a.png": deep_png(values)}), model(x=(1, 16, 24, channels)), input_range=given)
    np.testing.assert_allclose(samples[0][0][0], values / divisor, rtol=1e-6)
    assert ("65535 is white" in " ".join(samples.warnings)) == (divisor > 1)
