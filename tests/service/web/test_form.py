"""The form sends what it shows, and loses nothing that it was given."""

import shutil

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.evaluation.sets import write
from tests.oracle import onnx_model
from tests.service.web.actions import button, choose_model, compiled_job, drop, open_tab, option, region, shown_job
from tests.user_files import save_convolution

RED, BLUE = (200, 9, 9), (9, 9, 200)


def saved_model(path, text, **weights):
    path.write_bytes(onnx_model(text, **weights))
    return path


def compile_report(page, server):
    button(page, "Compile").click()
    return server.http.get(compiled_job(page, server)["links"]["report"]).json()


def give(page, dimension, low, high):
    page.get_by_label(f"{dimension} from").fill(str(low))
    page.get_by_label(f"{dimension} to").fill(str(high))


def test_a_typed_range_counts_under_an_image_preset_gets_its_step_and_stays_editable(page, server, tmp_path):
    text = """g (float[n,3,height,width] x) => (float[n,3,height,width] y) {
        small = MaxPool<kernel_shape=[1,1], strides=[1,32]>(x)  large = Resize(small, , scales)  y = Add(x, large) }"""
    scales = np.float32([1, 1, 1, 32])
    choose_model(page, server, saved_model(tmp_path / "unet.onnx", text, scales=scales))
    give(page, "width", 128, 384)
    page.get_by_role("radio", name="ImageNet classifier").check()
    assert compile_report(page, server)["inputs"][0]["shape"] == [1, 3, 224, "width"]
    expect(region(page, "Verdict")).to_contain_text("128 to 384 in steps of 32")
    expect(region(page, "Verdict")).to_contain_text("At width = 384")
    page.get_by_role("link", name="Compile again with changes").click()
    expect(page.get_by_label("width from")).to_have_value("128")
    give(page, "width", 64, 128)
    page.get_by_label("width step").fill("64")
    assert compile_report(page, server)["estimate"]["sizes"] == {"width": 128}


def test_an_open_first_axis_and_each_unnamed_one_get_a_row(page, server, tmp_path):
    text = "g (float[frames,4] a, float[1,?,?] b) => (float[frames,4] y, float[1,?,?] z) { y = Relu(a)  z = Neg(b) }"
    choose_model(page, server, saved_model(tmp_path / "open.onnx", text))
    expect(page.get_by_role("group", name="Open sizes").locator("code")).to_have_text(
        ["frames", "b, axis 1", "b, axis 2"]
    )
    give(page, "frames", 2, 6)
    give(page, "b, axis 1", 9, 3)
    expect(page.get_by_text("The range ends at 3, before it starts.")).to_be_visible()
    give(page, "b, axis 1", 3, 9)
    button(page, "Compile").click()
    expect(page.get_by_label("b, axis 2 from")).to_be_focused()
    page.get_by_label("b, axis 2 from").fill("5")
    report = compile_report(page, server)
    assert [port["shape"] for port in report["inputs"]] == [["frames", 4], [1, "b_axis1", 5]]
    assert report["estimate"]["sizes"] == {"frames": 6, "b_axis1": 9}


def test_a_size_that_follows_from_others_is_not_asked_for_and_a_range_may_start_at_0(page, server, tmp_path):
    text = """g (float[1,old] a, float[1,new] b, float[1,all] c) => (float[1,all] y) {
        d = Concat<axis=1>(a, b)  y = Add(c, d) }"""
    model = onnx.load_from_string(onnx_model(text))
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "old + new"
    onnx.save(model, tmp_path / "joined.onnx")
    choose_model(page, server, tmp_path / "joined.onnx")
    expect(page.get_by_role("group", name="Open sizes").locator("code")).to_have_text(["old", "new"])
    give(page, "old", 0, 4)
    give(page, "new", 2, 2)
    button(page, "Compile").click()
    assert compiled_job(page, server)["options"]["shape_bucket_range_info"] == {"old": [0, 4]}


def test_options_follow_the_model(page, server, example, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "classifier.onnx", names=("x", "features", "y")))
    option(page, "mean").fill("(0.485, 0.456, 0.406)")
    option(page, "std").fill("np.array([0.229, 0.224, 0.225])")
    option(page, "schedule").select_option("serial")
    expect(page.get_by_text("mean = [0.485,0.456,0.406]")).to_be_visible()
    expect(page.get_by_text("std = [0.229,0.224,0.225]")).to_be_visible()
    page.get_by_label("Change model").set_input_files(example / "model.onnx")
    expect(page.get_by_text("is not used for this model: mean, std.")).to_be_visible()
    button(page, "Compile").click()
    options = shown_job(page, server)["options"]
    assert not options.keys() & {"mean", "std"} and options["schedule"] == "serial"


def test_what_is_emptied_under_a_preset_stays_empty(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "small.onnx"))
    page.get_by_role("radio", name="ImageNet classifier").check()
    option(page, "mean").fill("")
    button(page, "Compile").click()
    options = shown_job(page, server)["options"]
    assert (options["mean"], options["std"]) == ([], [0.229, 0.224, 0.225])


def test_folders_whose_files_have_equal_names_and_sizes_both_count_but_not_one_twice(page, server, tmp_path):
    write(tmp_path, {"day/1.bmp": RED, "night/1.bmp": BLUE})
    page.goto(server.url)
    drop(page, photos := region(page, "Photos"), tmp_path / "day")
    expect(photos.get_by_role("status")).to_contain_text("1 file")
    drop(page, photos, tmp_path / "night", tmp_path / "day")
    expect(photos.get_by_role("status")).to_contain_text("2 files")
    expect(photos).to_contain_text("Left out 1 file that you had added already.")


@pytest.mark.parametrize("together", [True, False])
def test_a_model_is_taken_with_its_weights(page, server, tmp_path, together):
    model, weights = tmp_path / "split.onnx", tmp_path / "split.onnx.data"
    onnx.save(
        onnx.load(save_convolution(model)), model, save_as_external_data=True, location=weights.name, size_threshold=0
    )
    page.goto(server.url)
    if not together:
        drop(page, region(page, "Model"), model)
        expect(page.get_by_role("alert")).to_contain_text("keeps its weights in split.onnx.data")
    drop(page, region(page, "Model"), weights, *[model] * together)
    assert compile_report(page, server)["accuracy"][0]["error"] < 1e-5


def test_photos_on_the_models_zone_are_photos_and_each_can_be_removed(page, server, example, tmp_path):
    shutil.copy(example / "photos/scene_00.jpg", tmp_path / "saved.JFIF")
    write(tmp_path, {"phone.heic": "?", "broken.png": "?"})
    choose_model(page, server, example / "model.onnx")
    drop(page, region(page, "Model"), *tmp_path.iterdir())
    expect(region(page, "Photos")).to_contain_text("Export such photos as JPEG")
    expect(region(page, "Photos")).to_contain_text("Damaged: broken.png")
    button(page, "Remove broken.png").click()
    report = compile_report(page, server)
    assert report["quantisation"]["calibration_samples"] == 1 == shown_job(page, server)["calibration_files"]


def test_the_form_outlasts_a_visit_to_jobs_back_and_a_reload(page, server, example):
    def expect_filled(photos="12 files"):
        expect(region(page, "Model")).to_contain_text("model.onnx")
        expect(region(page, "Photos")).to_contain_text(photos)
        expect(page.get_by_text('target = "cpu"')).to_be_visible()

    choose_model(page, server, example / "model.onnx")
    page.get_by_label("Choose a folder").set_input_files(example / "photos")
    option(page, "target").select_option("cpu")
    open_tab(page, "Jobs")
    open_tab(page, "Compile")
    expect_filled()
    button(page, "Compile").click()
    shown_job(page, server)
    page.go_back()
    expect_filled()
    page.reload()
    expect_filled("Choose your 12 files again")
    button(page, "Start over").click()
    expect(button(page, "Compile")).to_be_disabled()


def test_only_a_cut_that_exists_is_claimed_and_it_can_be_undone(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "odd.onnx", last="Mystery"))
    option(page, "output_names").fill("nonsense")
    expect(page.get_by_text("You ask for the model to end at nonsense")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("Mystery output0 node")
    button(page, "Cut the model before them").click()
    expect(page.get_by_text("The model is cut at features")).to_be_visible()
    button(page, "Undo the cut").click()
    expect(option(page, "output_names")).to_have_value("")
    button(page, "Cut the model before them").click()
    assert [port["name"] for port in compile_report(page, server)["outputs"]] == ["features"]


def test_mistakes_are_told_in_plain_words(page, server, tmp_path, provoked):
    provoked.append("422")
    write(tmp_path, {"paper.onnx": "%PDF-1.7", "scheme.json": '{"Version": '})
    choose_model(page, server, save_convolution(tmp_path / "small.onnx"))
    drop(page, region(page, "Model"), tmp_path / "paper.onnx")
    expect(page.get_by_role("alert")).to_contain_text("it is a PDF document")
    expect(page.get_by_role("alert")).to_contain_text("The model is still small.onnx")
    option(page, "state").fill("{h: ")
    expect(page.get_by_text('Write names and values in braces, such as {"name": "text"}.')).to_be_visible()
    option(page, "state").fill("")
    option(page, "output_layout").fill("sideways")
    button(page, "Compile").click()
    expect(page.get_by_text("takes NCHW, NHWC or an order of axes")).to_be_visible()
    option(page, "output_layout").fill("")
    page.get_by_label("Choose QuantScheme.json").set_input_files(tmp_path / "scheme.json")
    button(page, "Compile").click()
    expect(page.get_by_role("alert")).to_contain_text("The quant scheme is not valid JSON: it ends too early.")
