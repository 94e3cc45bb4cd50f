"""A model that gives exactly what the labels say scores 1, in each layout of head."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from compiler import CompileError, compile_model
from compiler.importers.metadata import Metadata, tflite_metadata
from tests.evaluation import sets
from tests.evaluation.sets import CENTRED, CORNERS, LABEL, NAMES, answering, metrics, scored, table, ultralytics, write

DOG = [0.1, 0.9]
PLANES = np.zeros((1, 32, 16, 16))
PLANES[0, 0] = 1
RED, GREEN, BLUE = (200, 9, 9), (9, 200, 9), (9, 9, 200)
DOUBLED = table([*CENTRED, *DOG], [21, 16, 16, 8, 0, 0.95 * 0.9]).transpose(0, 2, 1)
HEADS = {
    "anchors, with a double to suppress": ([DOUBLED], {}, LABEL),
    "shares of the frame": ([table([*np.divide(CENTRED, 64), *DOG]).transpose(0, 2, 1)], {}, LABEL),
    "objectness": ([table([*CENTRED, 0.9, *DOG], [50, 9, 9, 9, 0.01, 0, 1], count=3 * 84)], {}, LABEL),
    "listed": ([table([*CORNERS, 0.9, 1], count=300)], {"task": "detect"}, LABEL),
    "a polygon as a box": ([DOUBLED], {}, "0.1875 0.375 0.4375 0.375 0.4375 0.625 0.1875 0.625"),
    "segment": (
        [table([*CENTRED, *DOG, 1, *[0] * 31]).transpose(0, 2, 1), PLANES],
        {},
        "0.1875 0.375 0.43 0.375 0.43 0.61 0.1875 0.61 0.1875 0.5 0.4375 0.5 0.3 0.5 0.3 0.625 0.3 0.5 0.1875 0.5",
    ),
    "pose": (
        [table([*CENTRED, *DOG, 16, 16, 0.9, 24, 14, 0.9]).transpose(0, 2, 1)],
        {"task": "pose", "kpt_shape": "[2, 3]"},
        f"{LABEL} 0.25 0.5 2 0.375 0.4375 2",
    ),
    "obb": (
        [table([20, 16, 8, 16, *DOG, np.pi / 2]).transpose(0, 2, 1)],
        {"task": "obb"},
        "0.1875 0.375 0.4375 0.375 0.4375 0.625 0.1875 0.625",
    ),
}


@pytest.mark.parametrize("head", HEADS)
def test_a_detector_that_matches_its_labels_scores_1_and_one_with_the_wrong_class_0(head, tmp_path):
    outputs, metadata, label = HEADS[head]
    model = answering(*outputs, names=NAMES, **metadata)
    report = scored(model, ultralytics(tmp_path, f"1 {label}") / "data.yaml")
    found = metrics(report)
    assert found.pop("mask_map50_95", 1) > 0.6  # a mask of 16 by 8 pixels is all rim
    assert set(found.values()) == {1} and len(found) == {"segment": 4, "pose": 5}.get(head, 3)
    (example,) = report["evaluation"]["worst"]
    assert example["photo"].startswith("data:image/jpeg")
    for side in "float", "kmodel", "labels":
        (dog,) = example[side]["found"]
        assert dog["name"] == "dog" and dog["box"] == pytest.approx([0.1875, 0.375, 0.4375, 0.625], abs=1e-3)
    wrong = scored(model, ultralytics(tmp_path, f"0 {label}"))
    assert metrics(wrong)["map50"] == 0 and any("itself scores 0" in text for text in wrong["warnings"])


def test_a_set_that_orders_its_classes_otherwise_is_matched_by_name(tmp_path):
    data = ultralytics(tmp_path, f"0 {LABEL}", "names: {0: Dog, 1: Cat}")
    assert metrics(scored(answering(DOUBLED, names=NAMES), data))["map50_95"] == 1


@pytest.mark.parametrize("channels_first", [True, False])
def test_semantic_masks_ignore_255(channels_first, tmp_path):
    logits, mask = np.zeros((1, 3, 16, 16)), np.zeros((80, 160), np.uint8)
    logits[0, 2, :, 8:], mask[:, 40:], mask[:20] = 5, 2, 255
    write(tmp_path, {"images/a.jpg": RED, "masks/a.png": Image.fromarray(mask)})
    report = scored(answering(logits if channels_first else logits.transpose(0, 2, 3, 1)), tmp_path)
    assert metrics(report) == {"miou": round((1 / 2 + 2 / 3) / 2, 3), "pixel_accuracy": 0.75, "agreement": 1}


@pytest.mark.parametrize(
    ("folders", "metadata", "options"),
    [
        (("Red", "green", "blue"), {"names": "['red', 'green', 'blue']"}, {}),
        (("red", "green", "blue"), {"names": "['x', 'y', 'z']"}, {"class_names": ["red", "green", "blue"]}),
        (("0_warm", "1", "2-cold"), {}, {}),
        (("apple", "leaf", "sky"), {}, {}),
        (("val/a", "val/b", "val/c"), {}, {}),
    ],
)
def test_a_folder_for_each_class(folders, metadata, options, tmp_path):
    files = {f"{folder}/1.png": colour for folder, colour in zip(folders, (RED, GREEN, BLUE), strict=True)}
    files |= {f"{folders[0]}/odd.png": BLUE}
    files |= {"train/a/1.png": BLUE} if "val" in folders[0] else {}
    report = scored(sets.brightest_channel(**metadata), write(tmp_path, files), **options)
    assert metrics(report) == metrics(report, "float") == {"top1": 0.75, "agreement": 1}


def test_folders_that_match_no_class_are_refused_by_name(tmp_path):
    with pytest.raises(CompileError, match=r'"day", "night" cannot be matched.*class_names'):
        scored(sets.brightest_channel(), write(tmp_path, {"day/1.png": RED, "night/1.png": BLUE}))


def test_unlabelled_arrays_of_a_model_with_no_task_give_the_cosine(tmp_path):
    np.save(tmp_path / "frames.npy", np.ones((3, 1, 3, 64, 64), "f"))
    report = scored(answering(np.ones((1, 2, 5))), tmp_path)
    assert (report["task"], report["evaluation"]["samples"], metrics(report)) == (None, 3, {"agreement": 1})


def test_a_kmodel_that_loses_its_task_is_bad_and_its_worst_sample_is_shown(tmp_path):
    shades = {f"{n}/{at}.png": tuple(np.roll([130, 120, 120], n)) for n in range(3) for at in range(3)}
    dark = [{"x": np.random.default_rng(seed).random((1, 3, 64, 64), "f") / 50} for seed in range(4)]
    options = {"input_range": [0, 1], "calibrate_method": "NoClip", "int16_budget": 0, "target_cosine": 0.5}
    report = compile_model(sets.brightest_channel(), options, dark, evaluation=write(tmp_path, shades)).report
    assert metrics(report, "float")["top1"] == 1 and metrics(report)["top1"] < 0.5
    assert report["verdict"]["level"] == "bad" and "top1 falls from 100.0%" in report["verdict"]["reason"]
    worst = report["evaluation"]["worst"][0]
    assert worst["float"]["found"][0]["name"] != worst["kmodel"]["found"][0]["name"]
    assert report["quantisation"]["clipped"][0]["share"] > 0.9


def test_a_task_that_the_outputs_do_not_suit_is_refused():
    with pytest.raises(CompileError, match='not those of the task "detect"'):
        compile_model(sets.brightest_channel(), {"task": "detect"})


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        (
            "metadata.json",
            json.dumps({"task": "pose", "names": {"0": "a"}, "kpt_shape": [4, 2]}),
            ("pose", ("a",), (4, 2)),
        ),
        ("labelmap.txt", "\ufeffcat\r\ndog\r\n", ("", ("cat", "dog"), None)),
        ("metadata.json", "{'names': __import__('os')}", ("", (), None)),
    ],
)
def test_a_tflite_files_metadata_is_in_a_zip_at_its_end(name, text, wanted):
    data = io.BytesIO(b"\0\0\0\0TFL3" + bytes(100))
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr(name, text)
    assert tflite_metadata(data.getvalue()) == Metadata(*wanted)
