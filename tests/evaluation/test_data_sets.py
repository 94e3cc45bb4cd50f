import shutil
import tracemalloc
import zipfile

import pytest

from compiler import CompileError
from compiler.calibration import Upload
from compiler.evaluation.data_sets import packed
from tests.evaluation import sets
from tests.evaluation.sets import CENTRED, LABEL, NAMES, answering, metrics, scored, table, ultralytics, write

MODEL = answering(table([*CENTRED, 0.1, 0.9]).transpose(0, 2, 1), names=NAMES)
GREY, DOG = (9, 9, 9), f"1 {LABEL}"
LAYOUTS = {
    "roboflow": {"valid/images/a.jpg": GREY, "valid/labels/a.txt": DOG, "data.yaml": "val: ../valid/images"},
    "from colab": {"images/val/a.jpg": GREY, "labels/val/a.txt": DOG, "x.yml": "path: /content/pets\nval: images/val"},
    "a list": {"images/a.jpg": GREY, "labels/a.txt": DOG, "val.txt": "./images/a.jpg", "data.yaml": "val: val.txt"},
    "no yaml": {"images/val/a.jpg": GREY, "labels/val/a.txt": DOG, "images/train/b.jpg": GREY},
    "from windows": {
        "Images/val/a.JPG": GREY,
        "Labels/val/a.TXT": f"\ufeff{DOG}\r\n\r\n",
        "DATA.YAML": "\ufeffval: Images\\val\r\n",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_a_zip_from_a_mac_and_what_the_client_sends_give_one_result(layout, tmp_path):
    folder = write(tmp_path / "pets", LAYOUTS[layout])
    with zipfile.ZipFile(shutil.make_archive(tmp_path / "pets", "zip", tmp_path, "pets"), "a") as archive:
        archive.writestr("__MACOSX/pets/._data.yaml", b"\0\5\x16\7")
    (tmp_path / "sent.zip").write_bytes(packed([folder]))
    first, *others = (scored(MODEL, tmp_path / name) for name in ("pets", "pets.zip", "sent.zip"))
    assert metrics(first)["map50_95"] == first["evaluation"]["samples"] == 1
    assert all(other["evaluation"] == first["evaluation"] for other in others)


def test_an_uploaded_yaml_reaches_no_file_outside_and_runs_nothing(tmp_path):
    outside = ultralytics(tmp_path / "private", DOG)
    text = f"path: {outside}\nval: images/val\ndownload: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"
    path = write(tmp_path / "sent", {"data.yaml": text}) / "data.yaml"
    assert metrics(scored(MODEL, path))["map50"] == 1  # on the user's own machine it may
    for source in Upload([path]), path.parent:
        with pytest.raises(CompileError, match=r"Evaluation data .* holds no photos"):
            scored(MODEL, source)
    assert not (tmp_path / "ran").exists()


def test_a_damaged_photo_is_skipped_and_a_photo_with_no_labels_is_background(tmp_path):
    write(ultralytics(tmp_path, DOG), {"images/val/0.jpg": GREY, "images/val/cut.jpg": "not a photo"})
    report = scored(MODEL, tmp_path)
    assert (report["evaluation"]["samples"], metrics(report)["map50"]) == (2, 0.5)
    assert any('skipped: "cut.jpg"' in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("1 50 40 40 20", "not pixels"),
        ("dog 0.5 0.5 0.1 0.1", "line 1 is not numbers"),
        ("1 0,5 0,5 0,1 0,1", "line 1 is not numbers"),
        (f"2 {LABEL}", "from 0 to 1"),
        ("1 0.5 0.5 0.1", "needs a box"),
    ],
)
def test_a_wrong_label_is_refused_by_its_file(label, words, tmp_path):
    with pytest.raises(CompileError, match=f'Evaluation data "labels/val/a.txt": .*{words}'):
        scored(MODEL, ultralytics(tmp_path, label))


def test_a_set_with_only_a_train_split_is_refused(tmp_path):
    with pytest.raises(CompileError, match='no "val" or "test" split'):
        scored(MODEL, write(tmp_path, {"data.yaml": "train: images", "images/a.jpg": GREY}))


def test_memory_hardly_grows_with_the_set(tmp_path):
    def peak(count):
        folder = write(tmp_path / str(count), {f"{n % 3}/{n}.png": (n, 9, 9) for n in range(count)})
        tracemalloc.start()
        assert scored(sets.brightest_channel(), folder)["evaluation"]["samples"] == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(3)
    assert peak(200) < peak(20) + 200 * 3 * 64 * 64  # a byte for each value; kept samples would take four
