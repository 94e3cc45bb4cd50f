from pathlib import Path

import httpx
import pytest

from service.cost_server import serve_costs
from tests.targets.k230.builds import build
from tests.targets.k230.networks import case, conv, image
from tests.targets.k230.servers import cost_server
from workers.errors import SetupError

RUNNER = """
import os, sys, time
kmodel, data = sys.argv[1:]
folder, order = os.path.dirname(kmodel), open(data).read()
print(folder, oct(os.stat(folder).st_mode & 0o777), *sorted(os.listdir(folder)), file=sys.stderr)
time.sleep(60 * (order == "hang"))
print("warming up", order, sep="\\n")
sys.exit(order == "7")
"""


@pytest.fixture(scope="module")
def kmodel():
    x = image(1, 8, 16, 16)
    return build(case([x], [conv(x, 8)])).kmodel


@pytest.fixture(scope="module")
def with_runner(tmp_path_factory):
    with cost_server(tmp_path_factory.mktemp("runner"), RUNNER, run_seconds=3) as server:
        yield server


def post(server, *parts, name="part", **more):
    files = [("files", (name, part)) for part in parts]
    return httpx.post(f"{server.url}/run_kmodel", files=files, timeout=60, trust_env=False, **more)


def test_without_a_command_it_estimates_and_says_so(tmp_path, kmodel):
    with cost_server(tmp_path) as server:
        reply = post(server, kmodel, bytes(8192))
        assert 0.065 < float(reply.text) < 0.1 and reply.headers["x-cost-source"] == "estimate"
        assert f"{reply.text} ms (estimate)" in server.output()
        assert post(server, kmodel[:200]).text == "-1"


def test_the_command_gets_private_files_under_our_names(with_runner, kmodel):
    reply = post(with_runner, kmodel, b"12.5", name="../$(id) ; x")
    assert (float(reply.text), reply.headers["x-cost-source"]) == (12.5, "measured")
    folder = with_runner.until_it_prints(r"(\S+) 0o700 input_1.bin model.kmodel\n")[1]
    assert not Path(folder).exists()


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [([b"7"], "status 1"), ([b"nan"], "must be a time"), ([b"hang"], "stopped after 3 s"), ([], "takes 1 inputs")],
)
def test_a_failed_run_is_minus_one_and_the_log_says_why(with_runner, kmodel, inputs, reason):
    reply = post(with_runner, kmodel, *inputs)
    assert (reply.status_code, reply.text) == (200, "-1")
    assert reason in with_runner.output()


def test_bad_requests_are_refused(with_runner, kmodel):
    assert post(with_runner).status_code == 415
    assert post(with_runner, *[b"1"] * 200).status_code == 413
    assert post(with_runner, kmodel, b"1", headers={"origin": with_runner.url}).status_code == 403


@pytest.mark.parametrize(("command", "message"), [("no-such-runner -x", "not a program"), ("'open", "unclosed quote")])
def test_a_bad_command_is_named_at_the_start(command, message):
    with pytest.raises(SetupError, match=message):
        serve_costs(port=0, command=command)
