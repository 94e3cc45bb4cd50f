"""The page, as someone with a model and some photos uses it."""

import re
import zipfile
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from compiler.targets.k230.timing import CLOCK_HZ
from service.client import Client
from tests.user_files import FRAMES, kpuforge, save_convolution

MARKUP = "<img src=x onerror=alert(1)>"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def choose_model(page, server, model):
    page.goto(server.url)
    page.get_by_label("Choose a model").set_input_files(model)
    expect(button(page, "Compile")).to_be_enabled()


def compiled_job(page, server):
    expect(page.get_by_role("region", name="Verdict")).to_be_visible()
    return server.http.get("/v1/jobs/" + re.search(r"#/jobs/([^/]+)", page.url)[1]).json()


def saved(page, name):
    with page.expect_download() as started:
        button(page, name).click()
    return started.value


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("link", name=name, exact=True)).to_have_attribute("aria-current", "page")


@pytest.fixture(scope="module")
def finished(server, example):
    with Client(server.url) as client:
        return client.wait(client.submit(example / "model.onnx", FRAMES, example / "photos"))


def test_a_yolo_export_and_a_folder_give_the_command_lines_kmodel_with_nothing_typed(page, server, example, tmp_path):
    choose_model(page, server, example / "model.onnx")
    expect(page.get_by_text("float32 1 × 3 × 128 × 128")).to_be_visible()  # noqa: RUF001
    expect(page.get_by_role("radio", name="YOLO detector")).to_be_checked()
    page.get_by_label("Choose a folder").set_input_files(example / "photos")
    expect(page.get_by_text("12 files")).to_be_visible()
    button(page, "Compile").press("Enter")

    expect(page.get_by_text("uint8 1 × 3 × 128 × 128")).to_be_visible()  # noqa: RUF001
    kmodel, local = saved(page, "Download kmodel"), tmp_path / "local.kmodel"
    kpuforge("compile", "model.onnx", "--preset", "yolo", "--calibration", "photos", "-o", local, cwd=example)
    assert kmodel.suggested_filename == "model.kmodel"
    assert kmodel.path().read_bytes() == local.read_bytes()
    assert zipfile.ZipFile(saved(page, "Board bundle").path()).read("model.kmodel") == local.read_bytes()


def test_a_stored_report_without_a_verdict_is_shown_as_unmeasured(page, server, finished):
    def without_newer_fields(route):
        report = route.fetch().json()
        del report["verdict"], report["measurement"]
        for output in report["accuracy"]:
            del output["parts"]
        route.fulfill(json=report)

    page.route("**/report", without_newer_fields)
    page.goto(f"{server.url}/#/jobs/{finished.id}")
    verdict = page.get_by_role("region", name="Verdict")
    expect(verdict).to_contain_text("Unmeasured")
    expect(page.get_by_text("Compile again for a verdict")).to_be_visible()


def test_a_preset_fixes_open_sizes(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "open.onnx", ("batch", 3, "height", "width")))
    page.get_by_role("radio", name="Custom").check()
    expect(page.get_by_text("The model leaves sizes open")).to_be_visible()
    page.get_by_role("radio", name="ImageNet classifier").check()
    expect(page.get_by_text("The model leaves sizes open")).to_be_hidden()
    expect(page.get_by_text('input_shapes = {"images":[1,3,224,224]}')).to_be_visible()


def test_a_dropped_file_that_is_no_model_is_named(page, server, provoked):
    provoked.append("422")
    page.goto(server.url)
    dropped = page.evaluate_handle("""() => {
        const transfer = new DataTransfer();
        transfer.items.add(new File(["version https://git-lfs.github.com/spec/v1"], "best.onnx"));
        return transfer;
    }""")
    page.get_by_text("file here").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.get_by_role("alert")).to_contain_text("Git LFS pointer")
    expect(button(page, "Compile")).to_be_disabled()


def test_a_failed_job_says_why_and_one_click_cures_it(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "small.onnx"))
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("input_shape", exact=True).fill("1, 8, eight")
    expect(page.get_by_text("“eight” is not a number.")).to_be_visible()
    page.get_by_label("input_shape", exact=True).fill("1, 8, 8, 3")
    button(page, "Compile").click()
    expect(page.get_by_role("alert")).to_contain_text('That shape needs input_layout "NHWC"')
    button(page, "Apply the fix and compile").click()
    assert compiled_job(page, server)["options"]["input_layout"] == "NHWC"


def test_an_unsupported_node_is_cut_off_in_one_click(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "odd.onnx", last="Mystery"))
    expect(page.get_by_role("alert")).to_contain_text("Mystery output0 node")
    button(page, "Cut the model before them").click()
    button(page, "Compile").click()
    report = server.http.get(compiled_job(page, server)["links"]["report"]).json()
    assert [port["name"] for port in report["outputs"]] == ["features"]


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


def test_the_pass_explorer_shows_what_a_pass_changed(page, server, finished):
    dumps = Client(server.url).dumps(finished)
    texts = [(name, text.splitlines()) for name, text in dumps.items() if name.endswith(".ir")]
    steps = {name: (before, after) for (_, before), (name, after) in pairwise(texts)}
    name = next(name for name in steps if "preprocess" in name)
    before, after = steps[name]
    page.goto(f"{server.url}/#/jobs/{finished.id}/passes")
    listed = page.get_by_role("list", name="Passes").get_by_role("button")
    expect(listed).to_have_count(len(dumps) - sum(old == new for old, new in steps.values()))
    page.get_by_label("that changed nothing").uncheck()
    expect(listed).to_have_count(len(dumps))
    page.get_by_label("Filter passes").fill(name.upper())
    expect(listed).to_have_count(1)
    listed.click()
    expect(page.locator("ins")).to_have_text([f"+ {line}" for line in after if line not in before])
    expect(page.locator("del")).to_have_text([f"- {line}" for line in before if line not in after])


def test_compiling_again_keeps_the_photos_and_the_two_jobs_can_be_compared(page, server, finished):
    page.goto(f"{server.url}/#/jobs/{finished.id}")
    page.get_by_role("link", name="Compile again with changes").click()
    page.get_by_label("schedule").select_option("serial")
    button(page, "Compile").click()
    again = compiled_job(page, server)
    assert (again["calibration_files"], again["options"]) == (12, finished.options | {"schedule": "serial"})

    open_tab(page, "Jobs")
    for job_id in (finished.id, again["id"]):
        page.get_by_role("row").filter(has=page.locator(f'a[href$="{job_id}"]')).get_by_role("checkbox").check()
    button(page, "Compare two jobs").click()
    differences = page.get_by_role("region", name="Options that differ").get_by_role("cell")
    expect(differences).to_have_text(["schedule", "default", '"serial"'])


def test_a_report_of_2000_layers_is_drawn_a_part_at_a_time(page, server, finished):
    report = Client(server.url).report(finished)
    report["layers"] = [
        report["layers"][0]
        | {"name": f"n{i}", "inputs": [f"n{i - 1}", f"n{i - 1 - i % 5}"], "placement": "kpu", "reason": None}
        for i in range(2000)
    ]
    report["layers"][1900] |= {"placement": "cpu", "reason": "It sorts.", "cycles": round(CLOCK_HZ * 0.0025)}
    page.route("**/report", lambda route: route.fulfill(json=report))
    page.goto(f"{server.url}/#/jobs/{finished.id}/layers")
    expect(page.get_by_text("1,999 of 2,000")).to_be_visible()
    expect(page.get_by_role("row")).to_have_count(101)
    page.get_by_label("Only those on the CPU").check()
    button(page, "n1900").click()
    expect(page.get_by_role("region", name="Chosen layer")).to_contain_text(re.compile(r"It sorts.*Time2\.5 ms"))
    expect(page.get_by_role("button", name="CPU n1900")).to_be_in_viewport()
    assert page.locator("svg .node").count() == 150


def test_no_view_is_wider_than_a_phone(page, server, finished):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    job = f"jobs/{finished.id}"
    views = {f"again/{finished.id}": ".presets", "jobs": "table", job: "canvas", f"{job}/layers": "table"}
    for address, part in (views | {f"{job}/graph": "svg", f"{job}/passes": "pre"}).items():
        page.goto(f"{server.url}/#/{address}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
