"""The page while its server freezes, stumbles and restarts. No worker runs unless a test starts one."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from service.client import Client
from tests.servers import Process, running_server
from tests.service.web.actions import button, choose_model, region, shown_job, sign_in
from tests.user_files import save_convolution

AWAY = "The server is not answering."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("outages"), workers=0) as started:
        yield started


@contextmanager
def frozen(page, server, act):
    """Does `act` to a frozen server, and lets just 15 s pass on the page's clock."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
        act()
        for _ in range(15):
            page.clock.run_for(1000)
        expect(page.get_by_text(AWAY)).to_be_visible()
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)
        page.clock.resume()
    expect(page.get_by_text(AWAY)).to_be_hidden()


def named(server, name):
    return server.http.get("/v1/jobs", params={"q": name}).json()["items"]


def test_a_freeze_during_an_upload_or_a_job_is_told_within_15_s_and_outlasted(page, server, tmp_path):
    page.clock.install()
    choose_model(page, server, save_convolution(tmp_path / "frozen.onnx"))
    with frozen(page, server, button(page, "Compile").click):
        expect(button(page, "Stop the upload")).to_be_visible()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    assert len(named(server, "frozen")) == 1
    with frozen(page, server, lambda: None):
        expect(page.get_by_text("No news of this job")).to_be_visible()
    server.http.post(shown_job(page, server)["links"]["cancel"])
    expect(page.get_by_text("This job was cancelled.")).to_be_visible()


def test_every_screen_gets_over_a_503_by_itself(page, server, tmp_path, provoked):
    provoked.append("503")
    job = Client(server.url).submit(save_convolution(tmp_path / "stumbling.onnx"))
    screens = {
        "jobs": ("**/v1/me", "stumbling.onnx"),
        "": ("**/v1/capabilities", "Compile a model for the K230"),
        f"jobs/{job.id}": ("**/v1/jobs/*", "Waiting for a worker"),
        "jobs?q=stumbling": ("**/v1/jobs?*", "stumbling.onnx"),
    }
    for address, (calls, text) in screens.items():
        page.route(calls, lambda route: route.fulfill(status=503), times=1)
        page.goto(f"{server.url}/#/{address}")
        expect(page.get_by_text(AWAY)).to_be_visible()
        expect(page.get_by_text(AWAY)).to_be_hidden()
        expect(page.get_by_text(text)).to_be_visible()


def test_a_lost_reply_and_a_second_press_make_one_job(page, server, tmp_path):
    choose_model(page, server, save_convolution(tmp_path / "once.onnx"))
    delivered = []
    page.route("**/v1/jobs", lambda route: delivered.append((route, route.fetch().json()["id"])), times=1)
    button(page, "Compile").click()
    while not delivered:
        page.wait_for_timeout(20)
    [(unanswered, first)] = delivered
    button(page, "Stop the upload").click()
    unanswered.abort()
    button(page, "Compile").click()
    assert [shown_job(page, server)["id"]] == [job["id"] for job in named(server, "once")] == [first]


@pytest.fixture
def proxied(nginx, tmp_path):
    """A server with a token, behind the nginx settings of docs/deploy.md."""
    documented = re.search(r"```nginx\n(.*?)```", (Path(__file__).parents[3] / "docs/deploy.md").read_text(), re.S)[1]
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout kpuforge.key -out kpuforge.pem"
    subprocess.run(["openssl", *certificate.split()], cwd=tmp_path, check=True, capture_output=True)
    with running_server(tmp_path / "server", workers=0) as behind:
        token = behind.create_token("ann")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        for old, new in {"443": f"127.0.0.1:{port}", "/etc/ssl": str(tmp_path), ":8230": f":{behind.port}"}.items():
            documented = documented.replace(old, new, 1 + (old == "/etc/ssl"))
        paths = (f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        settings = f"daemon off; master_process off; pid {tmp_path}/pid; error_log stderr notice; events {{}}"
        settings += " user root root;" * (os.geteuid() == 0)  # Its default group need not exist.
        (tmp_path / "nginx.conf").write_text(f"{settings} http {{ access_log off; {' '.join(paths)} {documented} }}")
        proxy = Process([nginx, "-e", "stderr", "-c", tmp_path / "nginx.conf"], tmp_path / "nginx.log")
        try:
            proxy.until((tmp_path / "pid").exists, "nginx to listen")
            yield SimpleNamespace(url=f"https://127.0.0.1:{port}", token=token, server=behind)
        finally:
            proxy.stop()


def test_behind_the_documented_proxy_a_compile_outlasts_restarts_of_the_api(page, proxied, example, provoked):
    provoked += ["401", "502", "net::ERR_"]
    page.goto(proxied.url)
    sign_in(page, proxied.token)
    page.get_by_label("Choose a model").set_input_files(example / "model.onnx")
    page.get_by_label("Choose a folder").set_input_files(example / "photos")
    expect(button(page, "Compile")).to_be_enabled()
    proxied.server.kill()
    button(page, "Compile").click()
    expect(page.get_by_text(AWAY)).to_be_visible()
    proxied.server.start()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()

    proxied.server.kill()
    expect(page.get_by_text("No news of this job")).to_be_visible()
    proxied.server.add_worker()
    proxied.server.start()
    expect(region(page, "Verdict")).to_be_visible()
    expect(page.get_by_text(AWAY)).to_be_hidden()
    assert [job.calibration_files for job in Client(proxied.server.url, proxied.token).jobs()] == [12]
