"""The commands that use a serial port, against MicroPython's own REPL on a pseudo-terminal."""

import io
import os
import pty
import zipfile
from contextlib import closing

import httpx
import numpy as np
import pytest

from compiler import compile_model
from compiler.errors import CompileError
from service.board import link
from service.board.timer import BoardTimer
from tests.oracle import onnx_model
from tests.servers import Process, environment, eventually
from tests.service.board.boards import Board
from tests.service.board.bundles import bundled, member
from tests.targets.k230.builds import build
from tests.targets.k230.networks import case, conv, image
from tests.user_files import COMMAND, kpuforge
from tests.verdict import models

BUSY = "import time\nopen('/sdcard/busy', 'w').close()\nwhile True: time.sleep(0.01)"


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path / "board")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "bundle.zip"
    path.write_bytes(bundled(models.detector().compile()))
    return path


def test_check_copies_a_bundle_once_and_prints_the_time_and_verdict(board, bundle):
    with board.plugged_in(running=BUSY) as device:
        eventually(board.path("/sdcard/busy").exists)
        lines = kpuforge("board", "check", bundle, "--device", device).stdout.splitlines()
        assert lines[-1] == "PASS" and lines[-2].startswith("measured ")
        copied = board.received
        kpuforge("board", "check", bundle, "--device", device)
        assert board.received - copied < copied / 10
    assert board.path("/sdcard/kpuforge/bundle/model.kmodel").read_bytes() == member(
        bundle.read_bytes(), "model.kmodel"
    )
    assert os.listdir(board.path("/sdcard")) == ["kpuforge"]  # noqa: PTH208


def test_check_takes_a_zip_that_a_mac_made_and_fails_a_wrong_board(board, bundle, tmp_path):
    source = zipfile.ZipFile(bundle)
    with zipfile.ZipFile(tmp_path / "mac.zip", "w") as packed:
        for name in source.namelist():
            packed.writestr(f"my bundle/{name}", source.read(name))
            packed.writestr(f"__MACOSX/my bundle/._{name}", b"litter")
        packed.writestr("my bundle/../../main.py", b"")
    board.kpu = lambda kmodel, inputs: [np.ones((1, 12, 256), "f")]
    with board.plugged_in() as device:
        assert "\nFAIL: " in kpuforge("board", "check", tmp_path / "mac.zip", "--device", device, status=1).stdout
    assert not board.path("/sdcard/main.py").exists()


def test_an_absent_board_is_named(bundle, tmp_path):
    for words in ["board", "check", bundle], ["cost-server", "--port", 0]:
        assert "Cannot open" in kpuforge(*words, "--device", tmp_path / "ttyACM0", status=2).stderr


def test_a_file_that_is_no_bundle_is_refused(tmp_path):
    (tmp_path / "model.kmodel").write_bytes(b"LDMK")
    for path, cause in (tmp_path, "has no sample.json"), (tmp_path / "model.kmodel", "not a zip"):
        assert cause in kpuforge("board", "check", path, "--device", tmp_path / "none", status=2).stderr


def test_a_silent_board_is_given_up(monkeypatch):
    monkeypatch.setattr(link, "GREETING_SECONDS", 0.1)
    ends = pty.openpty()
    with pytest.raises(CompileError, match="No MicroPython answers"), link.connect(os.ttyname(ends[1])):
        pass
    for end in ends:
        os.close(end)


def test_a_board_that_hangs_is_given_up(board):
    with board.plugged_in() as device, link.connect(device) as connected:  # noqa: SIM117
        with pytest.raises(CompileError, match="stopped answering"):
            connected.run("import time; time.sleep(100)", seconds=0.2)


def test_a_copy_that_is_cut_by_unplugging_is_mended_by_the_next(board, bundle):
    with board.plugged_in(unplug_after=60_000) as device:
        assert "Plug the board in" in kpuforge("board", "check", bundle, "--device", device, status=2).stderr
    with board.plugged_in() as device:
        assert kpuforge("board", "check", bundle, "--device", device).stdout.endswith("PASS\n")


def test_a_card_that_cannot_be_written_is_named(board):
    board.path("/sdcard/kpuforge").touch()
    with board.plugged_in() as device, link.connect(device) as connected:  # noqa: SIM117
        with pytest.raises(CompileError, match="Is the SD card there"):
            connected.copy(f"{link.HOME}/bundle", {"a": b"1"})


def test_the_cost_server_times_on_the_board_and_outlives_it(board, tmp_path):
    x = image(1, 8, 16, 16)
    kmodel = build(case([x], [conv(x, 8)])).kmodel

    def post():
        parts = [("files", ("k", io.BytesIO(part))) for part in (kmodel, bytes(8192))]
        return httpx.post(f"{url}/run_kmodel", files=parts, timeout=60, trust_env=False)

    with board.plugged_in() as device:
        server = Process(
            [*COMMAND, "cost-server", "--port", 0, "--device", device], tmp_path / "log", env=environment()
        )
        try:
            url = server.until_it_prints(r"http://127\.0\.0\.1:\d+(?= )")[0]
            reply = post()
            assert float(reply.text) > 0 and reply.headers["x-cost-source"] == "measured"
            assert board.fed[-1][0].shape == (1, 8, 16, 16)
            board.unplug()
            assert [post().text, post().text] == ["-1", "-1"] and "Cannot open" in server.output()
        finally:
            server.stop()


def test_a_candidate_with_a_float16_input_is_timed(board):
    model = onnx_model("g (float16[1,4] x) => (float[1,4] y) { y = Cast<to=1>(x) }")
    kmodel = compile_model(model, {"target": "cpu"}).kmodel
    with board.plugged_in() as device, closing(BoardTimer(device)) as timer:
        assert timer.milliseconds(kmodel) > 0
    assert board.fed[-1][0].dtype == np.float16
