"""The page, as someone with a model and some photos uses it."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from service.client import Client
from tests.evaluation.sets import brightest_channel, write
from tests.llm.decoders import QWEN3, write_folder
from tests.service.web.actions import button, choose_model, compiled_job, drop, open_tab, region, saved
from tests.user_files import FRAMES, kpuforge, save_convolution

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    (path := tmp_path_factory.mktemp("classifier") / "colours.onnx").write_bytes(brightest_channel())
    return path


@pytest.fixture(scope="module")
def finished(server, classifier, example):
    with Client(server.url) as client:
        return client.wait(client.submit(classifier, FRAMES | {"preview": True}, example / "photos"))


def test_a_yolo_export_and_a_folder_give_the_command_lines_kmodel_with_nothing_typed(page, server, example, tmp_path):
    choose_model(page, server, example / "model.onnx")
    expect(page.get_by_text("float32 1 × 3 × 128 × 128")).to_be_visible()  # noqa: RUF001
    expect(page.get_by_role("radio", name="Automatic")).to_be_checked()
    page.get_by_label("Choose a folder").set_input_files(example / "photos")
    expect(page.get_by_text("12 files")).to_be_visible()
    button(page, "Compile").press("Enter")

    expect(page.get_by_text("Preset “yolo”, chosen automatically.")).to_be_visible()
    kmodel, local = saved(page, "Download kmodel"), tmp_path / "local.kmodel"
    kpuforge("compile", "model.onnx", "--preset", "auto", "--calibration", "photos", "-o", local, cwd=example)
    assert kmodel.suggested_filename == "model.kmodel"
    assert kmodel.path().read_bytes() == local.read_bytes()
    assert zipfile.ZipFile(saved(page, "Board bundle").path()).read("model.kmodel") == local.read_bytes()
    expect(page.get_by_text("uint8 1 × 3 × 128 × 128")).to_be_visible()  # noqa: RUF001


def test_a_language_models_folder_and_a_text_are_all_that_it_needs(page, server, tmp_path):
    export = write_folder(tmp_path / "export", QWEN3, save_as_external_data=True, location="model.onnx_data")
    text = (export / "text.txt").rename(tmp_path / "text.txt")
    write(export, {"merges.txt": "a b", "vocab.json": "{}", "config.json": "{}"})
    page.goto(server.url)
    drop(page, region(page, "Model"), export)
    expect(page.get_by_role("radio", name="Language model")).to_be_checked()
    expect(region(page, "Model")).to_contain_text("Tokenizer: tokenizer.json")
    page.get_by_label("Context length").fill("48")
    drop(page, region(page, "Text"), text)
    expect(region(page, "Text").get_by_role("status")).to_contain_text("1 file")
    button(page, "Compile").click()
    report = server.http.get(compiled_job(page, server)["links"]["report"]).json()
    assert report["language_model"]["context_length"] == 48 and not report["warnings"]
    agreement = f"the same next token as yours {report['language_model']['agreement']:.1%} of the time"
    expect(region(page, "Verdict")).to_contain_text(re.compile(f"{agreement}.*Perplexity.*tokens a second"))
    for tab, part in {"Layers": "table", "Graph": ".node", "Passes": "pre"}.items():
        open_tab(page, tab)
        expect(page.locator(part).first).to_be_visible()


def test_a_failed_job_says_why_and_one_click_cures_it(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "small.onnx"))
    page.get_by_role("radio", name="YOLO detector").check()
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("input_shape", exact=True).fill("1, 8, eight")
    expect(page.get_by_text("“eight” is not a number.")).to_be_visible()
    page.get_by_label("input_shape", exact=True).fill("1, 8, 8, 3")
    button(page, "Compile").click()
    expect(page.get_by_role("alert")).to_contain_text('That shape needs input_layout "NHWC"')
    button(page, "Apply the fix and compile").click()
    assert compiled_job(page, server)["options"]["input_layout"] == "NHWC"


def test_names_that_hold_html_are_shown_as_text(page, server, tmp_path):
    names = (f"x{MARKUP}", f"m{MARKUP}", f"y{MARKUP}")
    choose_model(page, server, save_convolution(tmp_path / f"f{MARKUP}.onnx", names=names, last="Sin"))
    expect(page.get_by_text(f"x{MARKUP}")).to_be_visible()
    button(page, "Compile").click()
    for tab in ("Overview", "Layers", "Graph", "Passes"):
        open_tab(page, tab)
        if tab == "Passes":
            page.get_by_role("list", name="Passes").get_by_role("button").first.click()
        expect(page.locator("main")).to_contain_text(f"y{MARKUP}")
    open_tab(page, "Jobs")
    expect(page.get_by_role("link", name=f"f{MARKUP}.onnx")).to_be_visible()
    assert page.locator("main img").count() == 0


def test_a_compile_from_model_to_download_by_keyboard_alone(page, server, classifier, example):
    def tab_to(target):
        expect(target).to_be_attached()
        for _ in range(200):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}.")

    def choose(label, files):
        tab_to(page.get_by_label(label))
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Space")
        chooser.value.set_files(files)

    def press(target):
        tab_to(target)
        page.keyboard.press("Enter")

    photos = sorted((example / "photos").iterdir())
    page.goto(server.url)
    page.on("filechooser", lambda _: None)
    choose("Choose a model", classifier)
    expect(button(page, "Compile")).to_be_enabled()
    choose("Choose files", photos[:5])
    press(button(page, f"Remove {photos[0].name}"))
    press(button(page, "Compile"))
    assert compiled_job(page, server)["calibration_files"] == 4
    expect(page.get_by_role("heading", name="4 calibration photos, worst first")).to_be_visible()
    expect(page.get_by_role("img", name="The kmodel:")).to_have_count(4)
    choose("Try a photo", photos[-1])
    expect(page.get_by_role("article", name=photos[-1].name)).to_contain_text("The kmodel")
    press(page.get_by_role("link", name="Graph"))
    tab_to(page.get_by_label("Find a layer"))
    page.keyboard.type("softmax\n")
    expect(page.get_by_role("region", name="Chosen layer")).to_contain_text("Softmax")
    with page.expect_download() as started:
        press(button(page, "Download kmodel"))
    assert started.value.path().read_bytes()[:4] == b"LDMK"


def test_one_photo_can_be_left_out_of_a_second_compile_which_links_to_the_first(page, server, classifier, example):
    choose_model(page, server, classifier)
    page.get_by_label("Choose files").set_input_files(sorted((example / "photos").iterdir())[:3])
    button(page, "Compile").click()
    first = compiled_job(page, server)
    page.get_by_role("link", name="Compile again with changes").click()
    button(page, "Remove scene_01.jpg").click()
    button(page, "Compile").click()
    second = compiled_job(page, server)
    assert (second["calibration_files"], second["options"]) == (2, first["options"])
    page.get_by_role("link", name="an earlier job").click()
    assert compiled_job(page, server)["id"] == first["id"]


def test_no_view_is_wider_than_a_phone(page, server, finished):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    job = f"jobs/{finished.id}"
    views = {f"again/{finished.id}": ".presets", "jobs": "table", f"compare/{finished.id}/{finished.id}": "table"}
    tabs = {"answers": ".photo", "overview": "canvas", "layers": "table", "graph": ".node", "passes": "pre"}
    for address, part in (views | {f"{job}/{tab}": part for tab, part in tabs.items()}).items():
        page.goto(f"{server.url}/#/{address}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
