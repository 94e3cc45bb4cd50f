"""Finding one's way in a report, in the list of jobs, and between two jobs."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from compiler.targets.k230.timing import CLOCK_HZ
from service.client import Client
from tests.job_rows import add_jobs
from tests.service.web.actions import button, open_tab, region, saved
from tests.user_files import save_convolution
from workers.store.tables import jobs


@pytest.fixture(scope="module")
def compiled(server, tmp_path_factory):
    """Compiles a convolution and its Relu, on samples drawn from `seed`."""
    folder = tmp_path_factory.mktemp("reports")

    def run(options=None, seed=0, last="Relu", scheme=None):
        np.save(folder / "samples.npy", np.random.default_rng(seed).normal(size=(8, 1, 3, 64, 64)).astype("f"))
        model = save_convolution(folder / "small.onnx", (1, 3, 64, 64), last=last)
        with Client(server.url) as client:
            if scheme:
                (folder / "scheme.json").write_bytes(server.http.get(scheme.links.quant_scheme).content)
            return client.wait(client.submit(model, options, folder / "samples.npy", scheme and folder / "scheme.json"))

    return run


@pytest.fixture(scope="module")
def finished(compiled):
    return compiled()


def open_with(page, server, job, address, report):
    page.route("**/report", lambda route: route.fulfill(json=report))
    page.goto(f"{server.url}/#/jobs/{job.id}/{address}")


def test_a_report_of_the_first_release_opens_in_every_view_as_unmeasured(page, server, finished):
    report = Client(server.url).report(finished)
    first = "schema_version compiler_version target kmodel_bytes warnings inputs outputs layers estimate buckets"
    report = {key: report[key] for key in f"{first} accuracy quantisation stages rules".split()}
    del report["accuracy"][0]["parts"], report["estimate"]["sizes"], report["quantisation"]["clipped"]
    open_with(page, server, finished, "graph?node=output0", report)
    expect(region(page, "Verdict")).to_contain_text(re.compile("Compile again for a verdict.*Unmeasured"))
    expect(region(page, "Found")).to_contain_text("output0")
    for tab, shown in {"Overview": "Accuracy by output", "Layers": "Layers", "Details": "Stages"}.items():
        open_tab(page, tab)
        expect(region(page, shown)).to_be_visible()


def test_a_fused_source_node_leads_to_its_layer(page, server, finished):
    page.goto(f"{server.url}/#/jobs/{finished.id}/graph")
    page.get_by_label("Find a layer").fill("FEATURES NODE")
    expect(region(page, "Found")).to_contain_text("Conv features node is merged into")
    region(page, "Found").get_by_role("button").click()
    expect(region(page, "Chosen layer")).to_contain_text(re.compile("Opconv.*Conv features node"))
    open_tab(page, "Layers")
    page.get_by_label("Filter layers").fill("features node")
    expect(page.get_by_role("row")).to_have_text([re.compile("Layer"), re.compile("conv")])


def test_a_removed_node_says_why_and_a_joined_name_shows_its_own_part(page, server, finished):
    report, joined = Client(server.url).report(finished), "block_1/Relu6;" + "block_1/BN;" * 40 + "block_2/depthwise"
    report["layers"][-1] |= {"name": joined, "source": joined}
    report["origins"] = [{"name": "spare", "op": "Neg", "layer": None, "fate": "unused"}]
    open_with(page, server, finished, "graph?node=spare", report)
    expect(region(page, "Found")).to_contain_text("Neg spare was dropped, as no output needs it")
    page.locator(".node", has_text="block_1/Relu6").click()
    expect(region(page, "Chosen layer").get_by_role("heading")).to_have_text("block_1/Relu6;…")
    for tab in ("Graph", "Layers"):
        open_tab(page, tab)
        expect(page.locator("main")).not_to_contain_text("block_2", use_inner_text=True)


def test_a_report_of_2000_layers_is_drawn_in_parts_whose_edges_lead_to_each_other(page, server, finished):
    report = Client(server.url).report(finished)
    layer = report["layers"][0] | {"placement": "kpu", "reason": None}
    report["layers"] = [layer | {"name": f"n{i}", "inputs": [f"n{i - 1}"]} for i in range(2000)]
    report["layers"][1900] |= {"placement": "cpu", "reason": "It sorts.", "cycles": round(CLOCK_HZ * 0.0025)}
    report["layers"][1900]["inputs"].append("n7")
    open_with(page, server, finished, "layers", report)
    expect(page.get_by_text("1,999 of 2,000")).to_be_visible()
    expect(page.get_by_role("row")).to_have_count(101)
    page.get_by_label("Only those on the CPU").check()
    button(page, "n1900").click()
    expect(region(page, "Chosen layer")).to_contain_text(re.compile(r"It sorts.*Time2\.5 ms"))
    expect(page.get_by_role("button", name="CPU n1900")).to_be_in_viewport()
    expect(page.locator(".node.stub title")).to_have_text(["n7", "n1799", "n1950"])
    page.get_by_role("button", name="earlier part n7").click()
    expect(page.get_by_role("button", name="KPU n7", exact=False).first).to_be_in_viewport()
    expect(page.locator(".node.stub title")).to_have_text(["n150", "n1900"])


def test_sort_filter_layer_and_pass_outlast_back_and_a_reload(page, server, finished):
    page.goto(f"{server.url}/#/jobs/{finished.id}/layers")
    page.get_by_label("Filter layers").fill("conv")
    button(page, "Time").click()
    region(page, "Layers").get_by_role("cell").get_by_role("button").click()
    page.reload()
    expect(region(page, "Chosen layer")).to_contain_text("Opconv")
    page.go_back()
    expect(page.get_by_label("Filter layers")).to_have_value("conv")
    expect(button(page, "Time")).to_have_attribute("aria-pressed", "true")
    open_tab(page, "Passes")
    page.get_by_role("button", name="kpu.asm").click()
    page.reload()
    expect(page.get_by_role("heading", name="kpu.asm")).to_be_visible()


def test_the_quantise_diff_pairs_each_tensors_before_and_after(page, server, finished):
    dumps = Client(server.url).dumps(finished)
    old, new = (
        {
            line.split(" ")[0]: line
            for line in next(text for name, text in dumps.items() if name.endswith(end)).splitlines()
        }
        for end in ("fake-quant.ir", "quantise.ir")
    )
    page.goto(f"{server.url}/#/jobs/{finished.id}/passes")
    page.get_by_label("Filter passes").fill("QUANTISE")
    page.get_by_role("list", name="Passes").get_by_role("button").click()
    pairs = [f"- {old[name]}+ {line}" for name, line in new.items() if old.get(name, line) != line]
    assert any("kpu_conv" in pair and "layer=Conv" in pair for pair in pairs)
    expect(page.locator(".change:has(del):has(ins)")).to_have_text(pairs)
    expect(page.locator(".change:not(:has(ins))")).to_have_text([f"- {old[name]}" for name in old if name not in new])


def test_a_cpu_job_shows_no_figures_of_the_kpu_and_offers_no_empty_download(page, server, compiled):
    job = compiled({"target": "cpu", "dump_ir": False, "dump_asm": False})
    page.goto(f"{server.url}/#/jobs/{job.id}/overview")
    expect(page.get_by_role("heading", name="The kmodel")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text(re.compile("floor|DDR|launches"))
    with page.expect_response("**/dumps"):
        open_tab(page, "Details")
    assert saved(page, "Download report.json").suggested_filename == "small-report.json"
    expect(page.get_by_role("button", name="Download")).to_have_text(["Download kmodel", "Download report.json"])


def test_compare_names_what_differs_and_ranks_only_like_with_like(page, server, compiled, finished):
    def expect_compared(other, differences, is_ranked):
        page.goto(f"{server.url}/#/compare/{finished.id}/{other.id}")
        expect(page.get_by_role("link", name="Newer").first).to_have_attribute("href", f"#/jobs/{other.id}")
        expect(region(page, "What differs").get_by_role("cell")).to_have_text(differences)
        expect(page.get_by_text("The errors are not ranked")).to_have_count(int(not is_ranked))
        return page.get_by_role("row", name="Error, worst output").locator(".better")

    finer = compiled({"w_quant_type": "int16", "int16_budget": None, "schedule": "overlapped"})
    expect(expect_compared(finer, ["w_quant_type", "uint8 (default)", "int16"], True)).to_have_count(1)
    others = ["calibration data", "1 file", "1 file, with other contents"]
    expect(expect_compared(compiled(seed=1), others, False)).to_have_count(0)
    expect_compared(compiled(last="Tanh"), ["model", "small.onnx", "small.onnx, with other contents"], False)
    expect_compared(compiled(scheme=finer), ["quant scheme", "none", "given"], True)


def test_one_job_among_300_is_found_by_search_and_back_returns_to_it(page, server, compiled):
    old, again = compiled(seed=2), compiled({"schedule": "serial"}, seed=2)
    with server.database() as db:
        named = {"model_name": "Needle.onnx", "search_name": "needle.onnx"}
        then = datetime(2020, 3, 1, 12, tzinfo=UTC).timestamp()
        db.execute(update(jobs).where(jobs.c.id.in_([old.id, again.id])).values(**named, created_at=then))
        db.commit()
        add_jobs(db.engine, old.owner, 300, status="cancelled")
    page.goto(f"{server.url}/#/jobs")
    expect(rows := page.locator("tbody tr")).to_have_count(25)
    button(page, "Show older jobs").click()
    expect(rows).to_have_count(100)
    page.get_by_label("Model name or job id").fill("needle")
    page.get_by_label("Verdict").select_option(again.verdict)
    expect(rows).to_have_count(2)
    expect(rows.first).to_contain_text(re.compile(rf"{again.verdict}[\d.]+ msChanged: schedule serial"))
    rows.first.get_by_role("link").click()
    expect(region(page, "Verdict")).to_be_visible()
    page.go_back()
    expect(rows).to_have_count(2)
    page.get_by_label("to", exact=True).fill("2020-02-29")
    expect(page.get_by_text("No job matches.")).to_be_visible()
    page.get_by_label("to", exact=True).fill("2020-03-01")
    for row in (rows.first, rows.last):
        row.get_by_role("checkbox").check()
    button(page, "Compare two jobs").click()
    expect(region(page, "What differs")).to_contain_text("schedule")
