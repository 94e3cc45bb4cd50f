"""The page on a server that has tokens, allows one other origin, and has no worker to take a job off the queue."""

import sys

import pytest
from playwright.sync_api import expect

from service.api.accounts.tokens import revoke_token
from service.client import Client
from tests.servers import Process, running_server
from tests.service.web.actions import button, open_tab, sign_in
from tests.user_files import save_convolution


@pytest.fixture(scope="module")
def other_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "index.html").write_text('<!doctype html><link rel="icon" href="data:,"><title>Another site</title>')
    site = Process([sys.executable, "-u", "-m", "http.server", "0", "-b", "127.0.0.1"], folder / "log", cwd=folder)
    yield site.until_it_prints(r"(http://127.0.0.1:\d+)/")[1]
    site.stop()


@pytest.fixture(scope="module")
def team(tmp_path_factory, other_site):
    with running_server(tmp_path_factory.mktemp("team"), workers=0, cors_origins=other_site) as started:
        started.token = started.create_token("ann")
        yield started


def test_signing_in_and_out(page, team, provoked):
    provoked.append("401")
    page.goto(team.url)
    sign_in(page, "kpf_wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    sign_in(page, team.token)
    expect(page.get_by_text("ann", exact=True)).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_revoked_token_is_explained_and_costs_nothing_of_the_form(page, team, example, provoked):
    provoked.append("401")
    page.goto(team.url)
    sign_in(page, team.create_token("cy"))
    page.get_by_label("Choose a model").set_input_files(example / "model.onnx")
    page.get_by_label("Choose a folder").set_input_files(example / "photos")
    expect(button(page, "Compile")).to_be_enabled()
    with team.settings_in_force():
        revoke_token("cy")
    button(page, "Compile").click()
    expect(page.get_by_text("Your token has been revoked.")).to_be_visible()
    sign_in(page, token := team.create_token("cy"))
    button(page, "Compile").click()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    assert [job.calibration_files for job in Client(team.url, token).jobs()] == [12]


def test_a_second_tab_files_work_under_the_name_that_it_shows(page, team, provoked, tmp_path):
    provoked.append("401")
    model, dee = save_convolution(tmp_path / "small.onnx"), team.create_token("dee")
    page.goto(team.url)
    sign_in(page, team.token, remember=True)
    expect(page.get_by_role("banner")).to_contain_text("ann")
    (second := page.context.new_page()).goto(team.url)
    second.get_by_label("Choose a model").set_input_files(model)
    expect(button(second, "Compile")).to_be_enabled()

    button(page, "Sign out").click()
    expect(second.get_by_text("You signed out in another tab.")).to_be_visible()
    sign_in(page, dee, remember=True)
    expect(second.get_by_role("banner")).to_contain_text("dee")
    expect(second.get_by_text("This tab now works as dee.")).to_be_visible()
    second.get_by_label("Choose a model").set_input_files(model)  # The first user's draft is not handed on.
    button(second, "Compile").click()
    expect(second.get_by_text("Waiting for a worker")).to_be_visible()
    assert [job.model_name for job in Client(team.url, dee).jobs()] == ["small.onnx"]


def test_an_admin_sees_and_filters_by_owner(page, team, provoked, tmp_path):
    provoked.append("401")
    for name in ("eve", "fay"):
        Client(team.url, team.create_token(name)).submit(save_convolution(tmp_path / f"of-{name}.onnx"))
    page.goto(f"{team.url}/#/jobs")
    sign_in(page, team.create_token("root", admin=True))
    page.get_by_role("link", name="eve", exact=True).click()
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="of-eve.onnx").click()
    expect(page.get_by_text("by eve")).to_be_visible()


def test_a_cancelled_job_shows_its_options_and_log(page, team, provoked, tmp_path):
    provoked.append("401")
    client = Client(team.url, team.token)
    job = client.submit(save_convolution(tmp_path / "small.onnx"), {"schedule": "serial"})
    page.goto(f"{team.url}/#/jobs/{job.id}")
    sign_in(page, team.token)
    button(page, "Cancel").click()
    expect(page.get_by_text("This job was cancelled.")).to_be_visible()
    expect(page.get_by_text('schedule = "serial"')).to_be_visible()
    expect(page.locator("pre")).to_contain_text("cancelled")
    open_tab(page, "Passes")
    expect(page.get_by_text("ended before its first pass")).to_be_visible()
    assert client.job(job).status == "cancelled"


def test_a_page_of_an_allowed_origin_can_submit_a_job(page, team, other_site, tmp_path):
    page.goto(other_site)
    location = page.evaluate(
        """async ([url, token, model]) => {
            const body = new FormData();
            body.append("model", new File([new Uint8Array(model)], "from-afar.onnx"));
            const headers = {Authorization: `Bearer ${token}`, "Idempotency-Key": "once"};
            return (await fetch(`${url}/v1/jobs`, {method: "POST", headers, body})).headers.get("Location");
        }""",
        [team.url, team.token, list(save_convolution(tmp_path / "small.onnx").read_bytes())],
    )
    assert Client(team.url, team.token).job(location.rpartition("/")[2]).model_name == "from-afar.onnx"
