import json

import numpy as np
import pytest

from compiler import compile_model
from compiler.errors import CompileError
from compiler.importers import import_model, read_model
from compiler.ir.ops import evaluate
from compiler.options import parse_options
from compiler.preprocess.steps import preprocess
from compiler.presets import with_preset
from service.client import Client
from tests.evaluation.sets import ultralytics, with_metadata
from tests.oracle import onnx_model
from tests.servers import running_server
from tests.user_files import example, kpuforge, save_convolution  # noqa: F401

PIXEL = np.array([255, 51, 0], np.uint8)
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "stride": "32", "imgsz": "[96, 128]"}


def model_of(inputs="float[1,3,8,8] images", output="float[1,3,64] output0", **metadata):
    first, name = inputs.split(",  ")[0].split()[-1], output.split()[-1]
    return with_metadata(onnx_model(f"g ({inputs}) => ({output}) {{ {name} = Identity({first}) }}"), **metadata)


def chosen(model, calibration=None, **options):
    return with_preset(parse_options(options), read_model(model), calibration)


@pytest.fixture
def photos(tmp_path):
    return ultralytics(tmp_path, "") / "data.yaml"


@pytest.mark.parametrize(
    ("name", "seen"),
    [("yolo", [1, 0.2, 0]), ("imagenet", [2.2489, -1.1429, -1.8044]), ("keras", [1, -0.6, -1])],
)
def test_the_model_sees_a_pixel_as_it_did_in_training(name, seen, tmp_path):
    model = save_convolution(tmp_path / "m.onnx", last="Identity")
    options, _ = chosen(model, preset=name)
    graph, warnings = preprocess(import_model(model, options).graph, options, "NCHW")
    (output,) = evaluate(graph, [np.broadcast_to(PIXEL[:, None, None], (1, 3, 8, 8))])
    np.testing.assert_allclose(output[0, :, 0, 0], np.linspace(-1, 1, 12).reshape(4, 3) @ seen, atol=1e-3)
    assert warnings == []


def test_layout_and_open_sizes_come_from_the_model():
    options, _ = chosen(model_of("float[batch,192,width,3] x"), preset="yolo")
    assert (options.input_layout, options.input_shapes) == ("NHWC", {"x": [1, 192, 320, 3]})
    assert not chosen(model_of(), preset="yolo")[0].input_shapes


def test_the_users_options_override_a_presets(photos):
    options, _ = chosen(model_of(), preset="YOLO", input_type="float32", input_layout="NHWC")
    assert (options.preprocess, options.input_type, options.input_layout) == (True, "float32", "NHWC")
    model = model_of("float[1,3,H,W] x", **ULTRALYTICS)
    options, _ = chosen(model, photos, photo_fit="stretch", shape_bucket_range_info={"W": [32, 64]})
    assert (options.input_type, options.photo_fit, options.input_shapes) == ("uint8", "stretch", {"x": [1, 3, 96, "W"]})


@pytest.mark.parametrize("inputs", ["float[1,128] x", "float[1,3,8,8] x,  float[1,3,8,8] z", "uint8[1,8,8,3] x"])
def test_an_image_preset_refuses_other_models(inputs):
    with pytest.raises(CompileError, match="takes one float image"):
        chosen(model_of(inputs), preset="imagenet")


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(CompileError, match="'yolo', 'imagenet'"):
        parse_options({"preset": "yolov8"})


@pytest.mark.parametrize(
    ("model", "name", "fit", "said"),
    [
        (model_of("float[1,8,8,3] x", "float[1,9] y", **ULTRALYTICS), "yolo", "letterbox", "Ultralytics"),
        (model_of(output="float[1,9] output0", **ULTRALYTICS | {"task": "classify"}), "yolo", "crop", "Ultralytics"),
        (model_of(), "yolo", "letterbox", "names and shapes"),
        (model_of(output="float[1,9] output0", stride="32"), "imagenet", "crop", "YOLOv5 classifier"),
        (model_of(output="float[1,1029,85] output"), "custom", "auto", "does not say"),  # YOLOX takes 0 to 255
        (model_of(output="float[1,1000] logits"), "custom", "auto", '"imagenet" is likely'),
        (model_of("float[1,16] x"), "custom", "auto", "one float image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_exporters_marks_choose_the_preset(photos, model, name, fit, said):
    options, preset = chosen(model, [photos])
    assert (preset.name, options.photo_fit, options.preprocess) == (name, fit, name != "custom")
    assert said in preset.reason


@pytest.mark.parametrize(
    "options", [{"preprocess": False}, {"input_type": "float32"}, {"std": [2]}, {"preset": "custom"}]
)
def test_a_user_who_says_what_is_fed_gets_no_preset(photos, options):
    again = parse_options(parse_options(options).model_dump_json())  # as a worker gets them
    assert not with_preset(again, read_model(model_of(**ULTRALYTICS)), photos)[0].preprocess


def test_arrays_keep_the_models_own_input(tmp_path):
    model, x = save_convolution(tmp_path / "m.onnx").read_bytes(), np.ones((1, 3, 8, 8), "f")
    np.save(tmp_path / "x.npy", x)
    for calibration in tmp_path / "x.npy", [{"images": x}], None:
        report = compile_model(with_metadata(model, **ULTRALYTICS), {}, calibration).report
        assert report["inputs"][0]["dtype"] == "float32" and '"yolo" would suit' in report["preset"]["reason"]


def test_plain_photos_keep_a_float_input_unless_a_choice_is_asked_for(photos):
    model, folder = model_of(**ULTRALYTICS), photos.parent
    options, preset = chosen(model, folder)
    assert not options.preprocess and 'give the preset "yolo"' in preset.reason
    assert chosen(model, folder, preset="auto")[0].input_type == "uint8"
    assert not chosen(model, folder, preset="auto", input_type="float32")[0].preprocess


def test_a_model_and_its_data_set_are_all_that_a_yolo_user_gives(example, tmp_path):  # noqa: F811
    model, photos = example / "model.onnx", sorted((example / "photos").iterdir())
    (data := tmp_path / "data.yaml").write_text(f"train: {example / 'photos'}")
    assert "preset   yolo. Its" in kpuforge("compile", model, "--calibration", data, cwd=tmp_path).stderr
    kmodel = (tmp_path / "model.kmodel").read_bytes()
    assert kmodel == compile_model(model, {"preset": "yolo"}, photos).kmodel
    assert (tmp_path / "model_bundle/model.kmodel").read_bytes() == kmodel
    assert json.loads((tmp_path / "model_bundle/options.json").read_text())["input_type"] == "uint8"

    with running_server(tmp_path / "server") as server:
        job = f"/v1/jobs/{Client(server.url).submit(model, calibration=data).id}"
        server.http.get(job, params={"wait": 120})
        assert server.http.get(f"{job}/report").json()["preset"]["name"] == "yolo"
        assert server.http.get(f"{job}/kmodel").content == kmodel


def test_a_bundle_does_not_replace_a_users_own_script(example, tmp_path):  # noqa: F811
    (tmp_path / "main.py").write_text("mine")
    said = kpuforge("compile", example / "model.onnx", "--bundle-dir", ".", cwd=tmp_path, status=2).stderr
    assert "would be overwritten" in said and (tmp_path / "main.py").read_text() == "mine"
