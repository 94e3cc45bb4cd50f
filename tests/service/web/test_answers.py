"""What both models see in a photo, and whether to ship."""

import numpy as np
import pytest
from playwright.sync_api import expect

from service.client import Client
from tests.evaluation.sets import CENTRED, LABEL, NAMES, answering, brightest_channel, table, ultralytics, write
from tests.service.web.actions import button, choose_model, compiled_job, drop, region

DOG = [0.1, 0.9]
PLANES = np.zeros((1, 32, 16, 16))
PLANES[0, 0] = 1
ON_CPU = {"target": "cpu", "input_range": [0, 1]}


def job_for(server, folder, model, label=LABEL):
    (folder / "model.onnx").write_bytes(model)
    data = ultralytics(folder / "set", f"1 {label}") / "data.yaml"
    with Client(server.url) as client:
        return client.wait(client.submit(folder / "model.onnx", ON_CPU, evaluation=data))


def detector(*extra, more=(), **metadata):
    return answering(table([*CENTRED, *DOG, *extra]).transpose(0, 2, 1), *more, names=NAMES, **metadata)


def place(shape, side):
    """Left, top, right and bottom on the screen, as shares of the photo."""
    box, photo = (
        shape.evaluate(
            "shape => { const {x, y, width, height} = shape.getBBox(); return [x, y, x + width, y + height] }"
        ),
        side.locator("img").first.bounding_box(),
    )
    return np.divide(box, [photo["width"], photo["height"]] * 2).tolist()


@pytest.fixture(scope="module")
def detection(server, tmp_path_factory):
    return job_for(server, tmp_path_factory.mktemp("detection"), detector())


def open_changed(page, server, job, change):
    report = Client(server.url).report(job)
    change(report)
    page.route("**/report", lambda route: route.fulfill(json=report))
    page.goto(f"{server.url}/#/jobs/{job.id}")


def test_a_data_set_dropped_as_photos_calibrates_and_scores_and_its_boxes_are_drawn_in_place(page, server, tmp_path):
    (tmp_path / "model.onnx").write_bytes(detector(author="Ultralytics"))
    choose_model(page, server, tmp_path / "model.onnx")
    drop(page, region(page, "Photos"), ultralytics(tmp_path / "pets", f"1 {LABEL}"))
    expect(region(page, "Evaluation set")).to_contain_text("3 files")
    button(page, "Compile").click()
    assert compiled_job(page, server)["calibration_files"] == 1
    expect(region(page, "Scores").get_by_role("row", name="mAP50-95")).to_contain_text("100.0%100.0%")
    page.get_by_label("Show your labels").check()
    for title in ("Your model", "The kmodel", "Your labels"):
        side = page.get_by_role("figure", name=title)
        expect(side).to_contain_text("dog")
        assert place(side.locator("rect"), side) == pytest.approx([0.1875, 0.375, 0.4375, 0.625], abs=0.01)
    page.get_by_label("Try a photo").set_input_files(tmp_path / "pets/images/train/b.jpg")  # under the chosen preset
    expect(page.get_by_role("article", name="b.jpg")).to_contain_text("Both find the same object.")

    page.get_by_role("link", name="Compile again with changes").click()
    expect(region(page, "Evaluation set")).to_contain_text("3 files from the earlier job")
    button(page, "Compile").click()
    assert compiled_job(page, server)["evaluation_files"] == 3


def test_keypoints_masks_and_rotated_boxes_are_drawn(page, server, tmp_path):
    def kmodels_side(model, label=LABEL):
        page.goto(f"{server.url}/#/jobs/{job_for(server, tmp_path, model, label).id}")
        return page.get_by_role("figure", name="The kmodel")

    side = kmodels_side(detector(16, 16, 0.9, 24, 14, 0.1, task="pose", kpt_shape="[2, 3]"), f"{LABEL} 0 0 2 0 0 2")
    expect(side.locator("circle")).to_have_count(1)  # The other is out of sight.
    assert np.reshape(place(side.locator("circle"), side), (2, 2)).mean(0) == pytest.approx([0.25, 0.5], abs=0.01)
    polygon = "0.1875 0.375 0.4375 0.375 0.4375 0.625 0.1875 0.625"
    side = kmodels_side(detector(1, *[0] * 31, more=[PLANES]), polygon)
    expect(side.locator(".mask")).to_have_js_property("naturalWidth", 160)
    assert side.locator(".mask").bounding_box() == side.locator("img").first.bounding_box()
    side = kmodels_side(detector(np.pi / 2, task="obb"), polygon)
    expect(side.locator("line")).to_have_count(4)
    assert place(side.locator("g"), side) == pytest.approx([0.25, 0.25, 0.375, 0.75], abs=0.01)


def test_a_classifier_is_scored_on_class_folders_and_answers_a_dropped_photo(page, server, tmp_path, provoked):
    provoked.append("422")
    (tmp_path / "model.onnx").write_bytes(brightest_channel(names="{0: 'red', 1: 'green', 2: 'blue'}"))
    files = {"set/red/1.png": (200, 9, 9), "set/green/1.png": (9, 200, 9), "set/blue/1.png": (200, 9, 9)}
    write(tmp_path, files | {"sky.png": (9, 9, 200), "broken.jpg": "?", "phone.heic": "?"})
    choose_model(page, server, tmp_path / "model.onnx")
    drop(page, region(page, "Evaluation set"), tmp_path / "set")
    expect(region(page, "Evaluation set")).to_contain_text("3 files")
    button(page, "Compile").click()
    expect(region(page, "Scores").get_by_role("row", name="Top-1")).to_contain_text("66.7%66.7%")
    expect(page.get_by_role("heading", name="too slow to ship")).to_be_visible()
    drop(page, page.locator(".answers"), *(tmp_path / name for name in ("sky.png", "broken.jpg", "phone.heic")))
    for title in ("Your model", "The kmodel"):
        side = page.get_by_role("article", name="sky.png").get_by_role("figure", name=title)
        expect(side.get_by_role("listitem").first).to_contain_text("blue")
    expect(page.get_by_role("alert")).to_contain_text(['The photo "broken.jpg"', "Export such photos as JPEG"])


def test_what_only_one_model_sees_is_named_and_marked(page, server, detection):
    def change(report):
        (example,) = report["evaluation"]["worst"]
        (dog,) = example["kmodel"]["found"]
        example["float"]["found"].append(dog | {"class_number": 0, "name": "cat", "score": 0.8})
        example["kmodel"]["found"].append(dog | {"score": 0.3, "box": [0.6, 0.6, 0.9, 0.9]})

    open_changed(page, server, detection, change)
    expect(page.get_by_text("The kmodel misses cat (80%), and adds dog (30%).")).to_be_visible()
    expect(page.locator(".tag.alone")).to_have_text(["cat 80%", "dog 30%"])


@pytest.mark.parametrize(
    ("level", "warnings", "headline"),
    [
        ("good", [], "Good to ship"),
        ("good", ["Mind the step."], "Accurate, but read this before you ship"),
        ("doubtful", [], "Check before you ship"),
        ("bad", [], "Do not ship"),
        ("unmeasured", [], "Not known whether it is right"),
    ],
)
def test_the_first_screen_says_whether_to_ship(page, server, detection, level, warnings, headline):
    changes = {"verdict": {"level": level, "reason": "The reason."}, "warnings": warnings}
    open_changed(page, server, detection, lambda report: report.update(changes))
    expect(region(page, "Verdict").get_by_role("heading")).to_have_text(headline)
    for text in (*warnings, *["The reason."] * (level != "good"), "it scores 100.0% where yours scores 100.0%"):
        expect(page.get_by_text(text)).to_be_in_viewport()
