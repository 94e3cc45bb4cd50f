"""The bundle's app under MicroPython. The models' answers are known, so what must be drawn is worked out by hand."""

import json
import math
import subprocess

import numpy as np
import pytest
from PIL import Image

from compiler import compile_model
from tests.backends import program
from tests.evaluation.sets import ANCHORS, CENTRED, CORNERS, NAMES, PHOTO, answering, brightest_channel, table
from tests.oracle import onnx_model
from tests.service.board.boards import Board
from tests.service.board.bundles import bundled, for_frames, member

BOX = ("rectangle", 30, 30, 70, 50)
"""Where CENTRED lies in the photo."""
DOG = [*CENTRED, 0.1, 0.9]
AWKWARD = ['"); import os #', "a\\b ??/ %s {0} $x", "猫 🐈", "two\nlines\x1b[2J"]


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


def on_photo(board, bundle, photo=None):
    """What is drawn."""
    folder = board.unpack(bundle)
    (photo or Image.new("RGB", PHOTO)).save(folder / "photo.jpg", "PNG")
    printed = board.run(folder / "photo.py")
    assert printed.splitlines()[-1].startswith("Found"), printed
    assert Image.open(folder / "result.jpg").size == (photo.size if photo else PHOTO)
    return board.shown[-1]


def on_camera(board, bundle, frames=1):
    board.scenes = [Image.new("RGB", PHOTO)] * frames
    printed = board.run(board.unpack(bundle) / "main.py")
    assert "KeyboardInterrupt" in printed and len(board.shown) == frames and not board.camera_is_on, printed
    return board.shown[-1]


def only(kind, drawn):
    return [shape[1:] for shape in drawn if shape[0] == kind]


def captions(drawn):
    return [text for _, _, text in only("text", drawn)]


def anchors(*rows):
    return table(*rows).transpose(0, 2, 1)


HEADS = {
    "YOLO11": anchors(DOG, [21, 16, 16, 8, 0, 0.8], [40, 16, 8, 8, 0.2, 0]),
    "YOLO11 as TFLite, in shares": anchors([*np.divide(CENTRED, 64), 0.1, 0.9]),
    "YOLOv5": table([*CENTRED, 0.9, 0.1, 1], [40, 16, 8, 8, 0.2, 1, 0], count=3 * ANCHORS),
    "YOLO26": table([*CORNERS, 0.9, 1], [0, 0, 9, 9, 0.1, 0], count=30),
}


@pytest.mark.parametrize("head", HEADS)
def test_a_detectors_one_good_box_is_drawn_with_its_label(board, head):
    drawn = on_photo(board, for_frames(answering(HEADS[head], names=NAMES)))
    assert (only("rectangle", drawn), captions(drawn)) == ([BOX[1:]], ["dog 0.90"])


def test_boxes_of_two_classes_may_overlap(board):
    drawn = on_photo(board, for_frames(answering(anchors(DOG, [*CENTRED, 0.6, 0]), names=NAMES)))
    assert captions(drawn) == ["dog 0.90", "cat 0.60"]


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({"photo_fit": "stretch"}, (30, 15, 70, 25)),
        ({"photo_fit": "crop"}, (55, 15, 75, 25)),
        ({"input_shape": [1, 3, 96, 128]}, (30, 10, 70, 30)),  # the kmodel adds 8 rows above
    ],
)
def test_a_box_follows_how_the_photo_was_fitted(board, options, box):
    assert only("rectangle", on_photo(board, for_frames(answering(anchors(DOG)), **options))) == [box]


def test_keypoints_are_drawn_where_they_are_seen(board):
    model = answering(anchors([*CENTRED, 0.9, 16, 14, 0.9, 24, 18, 0.1]), task="pose", kpt_shape="[2, 3]")
    drawn = on_photo(board, for_frames(model))
    assert BOX in drawn and only("circle", drawn) == [(40, 35)]


def test_a_rotated_box_is_drawn_by_its_corners(board):
    rows = [*DOG, math.pi / 2], [21, 16, 16, 8, 0, 0.8, math.pi / 2], [*CENTRED[:2], 30, 2, 0, 0.7, 0]
    drawn = on_photo(board, for_frames(answering(anchors(*rows), task="obb", names=NAMES)))
    assert {line[:2] for line in only("line", drawn)[:4]} == {(40, 20), (60, 20), (60, 60), (40, 60)}
    assert captions(drawn) == ["dog 0.90", "dog 0.70"]


def segmenter(count=4, channels_last=False):
    """The mask is the frame's left 20 pixels."""
    prototypes = np.zeros((1, count, 16, 16)) - 1
    prototypes[0, 3, :, :5] = 1
    prototypes = prototypes.transpose(0, 2, 3, 1) if channels_last else prototypes
    return answering(anchors([*DOG, *np.eye(count)[3]]), prototypes, task="segment", names=NAMES)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_mask_is_hatched_inside_its_box(board, channels_last):
    drawn = on_photo(board, for_frames(segmenter(channels_last=channels_last)))
    assert only("line", drawn) == [(30, 35, 50, 35), (30, 45, 50, 45)]


@pytest.mark.parametrize("tail", ["y = Identity(c)", "y = ArgMax<axis=1>(c)"])
def test_a_map_of_classes_is_hatched(board, tail):
    text = f"g (float[1,3,16,16] x) => (float[] y) {{ c = Conv(x, w)  {tail} }}"
    model = onnx_model(text, w=np.eye(3, dtype="f")[..., None, None])
    photo = Image.new("RGB", PHOTO, "red")
    photo.paste("blue", (80, 0, 160, 40))
    drawn = on_photo(board, for_frames(model, task="semantic", class_names=["no", "grass", "sky"]), photo)
    assert captions(drawn) == ["sky 0.25"]
    assert {(left, right) for left, top, right, _ in only("line", drawn) if top < 40} == {(80, 160)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"input_layout": "NHWC"},
        {"input_type": "int8"},
        {"input_type": "float32", "input_range": [0, 1], "input_layout": "NHWC"},
        {"preprocess": False},
    ],
)
def test_a_classifier_gets_the_photo_in_the_form_that_it_takes(board, options):
    model = brightest_channel(names="['red', 'green', 'blue']")
    drawn = on_photo(board, for_frames(model, **options), Image.new("RGB", PHOTO, (0, 255, 102)))
    assert captions(drawn) == ["green 0.90", "blue 0.08", "red 0.02"]  # the softmax of 4 * (0, 1, 0.4)


def test_a_float_input_is_normalised_on_the_board(board):
    options = {"preprocess": False, "swapRB": True, "mean": [0.5, 0, 0], "std": [0.25, 1, 2]}
    on_photo(board, for_frames(brightest_channel(), **options), Image.new("RGB", PHOTO, (255, 51, 0)))
    np.testing.assert_allclose(board.fed[-1][0][0, :, 9, 9], [-2, 0.2, 0.5], atol=1e-5)


def test_a_grey_model_with_integer_outputs_gets_probabilities(board):
    text = """g (float[1,1,8,8] x) => (uint8[1,2] y) <float s = {0.02}, uint8 z = {128}> {
        c = Conv(x, w)  p = GlobalAveragePool(c)  f = Flatten(p)  y = QuantizeLinear(f, s, z) }"""
    bundle = for_frames(onnx_model(text, w=np.float32([-1, 1]).reshape(2, 1, 1, 1)), task="classify")
    assert captions(on_photo(board, bundle, Image.new("RGB", PHOTO, "lime"))) == ["1 0.76", "0 0.24"]


def test_labels_stay_text(board, tmp_path):
    rows = ([8 + 16 * n, 16, 8, 8, *0.9 * np.eye(4)[n]] for n in range(4))
    bundle = for_frames(answering(anchors(*rows), names=json.dumps(AWKWARD)))
    shown = [*AWKWARD[:3], "two lines\\x1b[2J"]
    assert sorted(captions(on_photo(board, bundle))) == sorted(f"{label} 0.90" for label in shown)

    (tmp_path / "model.h").write_bytes(member(bundle, "linux/model.h"))
    source = '#include <cstdio>\n#include "model.h"\nint main() { for (auto label : LABELS) std::puts(label); }'
    words = [program("g++"), "-std=c++17", "-xc++", "-", "-o", "labels"]
    subprocess.run(words, input=source.encode(), cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "labels"]).decode().splitlines() == shown


def test_each_script_finds_its_own_folder_among_others(board):
    board.unpack(for_frames(answering(anchors(DOG), names="['a', 'b']")), "/sdcard")
    folder = board.unpack(for_frames(answering(anchors(DOG), names=NAMES)), "/data/models/new")
    assert "dog 0.90" in board.run(folder / "photo.py")
    (folder / "mark.txt").unlink()
    assert "is not on the SD card" in board.run(folder / "photo.py")


def test_settings_that_a_user_has_edited_are_followed(board):
    folder = board.unpack(for_frames(answering(HEADS["YOLO11"], names=NAMES)))
    text = (folder / "settings.json").read_text().replace('"least_score": 0.25', '"least_score": 0.15')
    (folder / "settings.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "cat 0.20" in board.run(folder / "photo.py")


@pytest.mark.parametrize(
    ("name", "box"), [("k230_canmv", (360, 360, 840, 600)), ("k230_canmv_lckfb", (150, 160, 350, 267))]
)
def test_the_camera_draws_each_frame_afresh_on_the_boards_display(tmp_path, name, box):
    drawn = on_camera(Board(tmp_path, name=name), for_frames(answering(HEADS["YOLO26"], names=NAMES)), frames=3)
    assert (only("rectangle", drawn), captions(drawn)) == ([box], ["dog 0.90"])


def test_the_camera_uses_canmvs_class_for_a_head_that_it_fits(board):
    board.yolo_tasks, board.yolo_result = ["detect"], [[np.int16([10, 20, 30, 40])], [1], [0.75]]
    drawn = on_camera(board, for_frames(answering(HEADS["YOLOv5"], names=NAMES)))
    assert (only("rectangle", drawn), captions(drawn)) == ([(10, 20, 40, 60)], ["dog 0.75"])
    assert (board.yolo["class"], board.yolo["model_input_size"], len(board.yolo["labels"])) == ("YOLOv5", [64, 64], 2)


def test_canmvs_keypoints_and_corners_are_drawn(board):
    board.yolo_tasks = ["pose", "obb"]
    board.yolo_result = [[np.int16([10, 20, 30, 40])], [0], [0.75], [np.float32([15, 25, 0.9, 1, 1, 0])]]
    pose = answering(anchors([*CENTRED, 0.9, *[9] * 6]), task="pose", kpt_shape="[2, 3]")
    assert only("circle", on_camera(board, for_frames(pose))) == [(15, 25)]
    board.shown, board.yolo_result = [], [[np.int16([9, 0, 18, 9, 9, 18, 0, 9])], [0], [0.75]]
    drawn = on_camera(board, for_frames(answering(anchors([*DOG, 0]), task="obb")))
    assert only("line", drawn) == [(0, 9, 9, 0), (9, 0, 18, 9), (18, 9, 9, 18), (9, 18, 0, 9)]


def test_canmvs_masks_are_shown(board):
    board.yolo_tasks = ["segment"]
    text = """g (float[1,3,128,128] x) => (float[1,37,336] y, float[1,32,32,32] planes) {
        planes = Conv<strides=[4,4]>(x, w)  mean = ReduceMean<keepdims=0>(x)  y = Add(k, mean) }"""
    model = onnx_model(text, w=(32, 3, 1, 1), k=np.full((1, 37, 336), 9, "f"))
    ((layer,),) = only("layer", on_camera(board, for_frames(model)))
    assert layer.shape == (480, 800, 4) and (layer == 7).all()


@pytest.mark.parametrize(
    ("head", "options", "tasks"),
    [
        ("YOLO11", {}, []),  # an older firmware
        ("YOLO11 as TFLite, in shares", {}, ["detect"]),
        ("YOLO11", {"input_layout": "NHWC"}, ["detect"]),
        ("YOLO11", {"photo_fill": 0}, ["detect"]),
    ],
)
def test_the_camera_decodes_by_itself_where_canmvs_class_would_be_wrong(board, head, options, tasks):
    board.yolo_tasks = tasks
    assert only("rectangle", on_camera(board, for_frames(answering(HEADS[head]), **options))) == [(150, 160, 350, 267)]


def test_any_other_model_gets_its_state_fed_back(board):
    text = """g (float[1,2] x, float[1,2] sum, int32[1,1] count) => (float[1,2] y, float[1,2] more, int32[1,1] next)
        <int32 one = {1}> { more = Add(x, sum)  next = Add(count, one)  n = Cast<to=1>(next)  y = Div(more, n) }"""
    options = {"target": "cpu", "state": {"sum": "more", "count": "next"}, "state_initial": {"sum": 6}}
    bundle = bundled(compile_model(onnx_model(text), options, [{"x": np.float32([[3, 0]])}]))
    lines = board.run(board.unpack(bundle) / "main.py").splitlines()
    assert [line.partition("with ")[2] for line in lines] == ["[9.0, 6.0]", "[6.0, 3.0]", "[5.0, 2.0]", ""]
