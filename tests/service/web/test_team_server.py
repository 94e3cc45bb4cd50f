"""The page on a server that has tokens, allows one other origin, and has no worker to take a job off the queue."""

import sys

import pytest
from playwright.sync_api import expect

from service.client import Client
from tests.servers import Process, running_server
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


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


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


def test_a_job_is_followed_through_a_restart_and_cancelled(page, team, provoked, tmp_path):
    provoked += ["401", "net::ERR_"]
    client = Client(team.url, team.token)
    job = client.submit(save_convolution(tmp_path / "small.onnx"))
    page.goto(f"{team.url}/#/jobs/{job.id}")
    sign_in(page, team.token)
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    team.kill()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    team.start()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("This job was cancelled.")).to_be_visible()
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
