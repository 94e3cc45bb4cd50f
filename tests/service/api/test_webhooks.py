import base64
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from service.api.jobs.webhooks import Webhooks
from tests.api_users import small_model
from tests.backends import free_port
from tests.servers import eventually
from workers.errors import SetupError
from workers.settings import Settings

KEY, PORT = b"thirty-two bytes of a secret key", free_port()
SETTINGS = {
    "webhook_urls": f"http://127.0.0.1:{PORT}/ci?key=hidden, http://127.0.0.1:{PORT}/chat",
    "webhook_secret": f"whsec_{base64.b64encode(KEY).decode()}",
}


@pytest.fixture
def receiver():
    """`heard` has what came to each path, once its signature held. /chat answers with `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + body
            status = site.status if self.path == "/chat" else 204
            if (
                self.headers["webhook-signature"]
                == f"v1,{base64.b64encode(hmac.digest(KEY, signed, 'sha256')).decode()}"
            ):
                site.heard[self.path].append(json.loads(body) | {"id": self.headers["webhook-id"], "status": status})
            self.send_response(status)
            self.send_header("Location", "/ci?key=hidden")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as site:
        site.heard, site.status = {"/ci?key=hidden": [], "/chat": []}, 200
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


def test_each_way_of_ending_is_told_once_to_each_address(ann, gate, receiver):
    model = small_model()
    jobs = [ann.compile(model), ann.submit(model), ann.compile(b"", status="failed")]
    with gate.closed():
        jobs.append(ann.post(ann.submit(small_model())["links"]["cancel"]).json())
    for heard in receiver.heard.values():
        eventually(lambda heard=heard: len(heard) >= 4)
        assert [x["type"] for x in heard] == ["job.succeeded", "job.succeeded", "job.failed", "job.cancelled"]
        assert [x["data"] for x in heard] == jobs


def test_a_refused_webhook_is_sent_again_under_its_id_even_after_a_restart(server, ann, receiver):
    receiver.status, heard = 307, receiver.heard["/chat"]
    job = ann.compile(small_model())
    server.until_it_prints("Webhook failed")
    server.until_it_prints(f"Webhook sent.*{job['id']}")
    assert "hidden" not in server.output()
    server.stop()
    receiver.status = 200
    server.start()
    eventually(lambda: heard[-1]["status"] == 200)
    assert len({x["id"] for x in heard}) == len(receiver.heard["/ci?key=hidden"]) == 1


@pytest.mark.parametrize("wrong", [{"webhook_secret": ""}, {"webhook_secret": "c2hvcnQ="}, {"webhook_urls": "ci/hook"}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(SetupError, match=f"KPUFORGE_{next(iter(wrong)).upper()}"):
        Webhooks(Settings(**SETTINGS | wrong), None)
