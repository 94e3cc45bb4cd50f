"""The command as a process: its exit status, its messages, and the files that it leaves."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from service.cli.files import write_together
from service.client import Client
from tests.servers import PATIENCE, Process, environment, running_server
from tests.user_files import COMMAND, kpuforge, save_convolution

WRONG_LAYOUT = ["--preset", "yolo", "--input-shape", "1,8,8,3"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return save_convolution(tmp_path / "work/m.onnx").parent


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_kmodel_is_compiled_and_inspected(folder):
    (folder / "o.json").write_text(json.dumps({"input_type": "int8", "input_layout": "NHWC"}), "utf-8-sig")
    flags = ["--preset", "yolo", "--options", "o.json", "--input-type", "uint8", "--dump-dir", "d/e"]
    done = kpuforge("compile", "m.onnx", "-o", "m.kmodel", "--report", "d/r.json", *flags)
    assert done.stdout == "" and "images: uint8[1, 8, 8, 3]" in done.stderr and "\x1b" not in done.stderr
    assert json.loads((folder / "d/r.json").read_text())["kmodel_bytes"] == (folder / "m.kmodel").stat().st_size
    assert {path.suffix for path in (folder / "d/e").iterdir()} >= {".ir", ".asm"}

    described = json.loads(kpuforge("inspect", "m.kmodel", "--json").stdout)
    assert [(port["dtype"], port["shape"]) for port in described["inputs"]] == [("uint8", [1, 8, 8, 3])]
    assert "ldarg" in kpuforge("inspect", "m.kmodel").stdout


def test_inspect_names_what_is_unsupported_and_the_cut(folder):
    save_convolution(folder / "odd.onnx", names=("x\x1b[2J", "features", "y"), last="Mystery")
    text = kpuforge("inspect", "odd.onnx").stdout
    assert "Mystery" in text and """--output-names '["features"]'""" in text and "\x1b" not in text
    assert json.loads(kpuforge("inspect", "odd.onnx", "--json").stdout)["op_counts"] == {"Conv": 1, "custom.Mystery": 1}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.onnx", "-o", "k"], "absent.onnx"),
        (["m.onnx", "-o", "m.onnx"], "would be overwritten"),
        (["m.onnx", "-o", "absent/k"], 'no folder "absent"'),
        (["m.onnx", "-o", "k", "--calibration", "absent"], 'Cannot read "absent"'),
        (["m.onnx", "-o", "k", "--options", "m.onnx"], "not valid JSON"),
        (["m.onnx", "-o", "k", "--quant-typ", "int8"], "--quant-type"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(folder, words, message):
    assert message in kpuforge("compile", *words, "--report", "r.json", status=2).stderr
    assert names_in(folder) == ["m.onnx"]


def test_a_failure_keeps_its_dumps_and_the_old_output_and_offers_flags(folder):
    (folder / "k").write_text("old")
    done = kpuforge("compile", "m.onnx", "-o", "k", "--dump-dir", "d", *WRONG_LAYOUT, status=2)
    assert done.stderr.endswith('needs input_layout "NHWC".\ntry: --input-layout NHWC\n')
    assert (folder / "k").read_text() == "old"
    assert any("import" in name for name in names_in(folder / "d"))


def test_outputs_appear_together_or_not_at_all(folder):
    with pytest.raises(Exception, match="Cannot write"):
        write_together({folder / "first": b"1", folder / "absent/second": b"2"})
    assert names_in(folder) == ["m.onnx"]


def test_ctrl_c_during_a_local_compile_leaves_nothing(folder, tmp_path):
    os.mkfifo(scheme := tmp_path / "scheme")
    child = Process(
        [*COMMAND, "compile", "m.onnx", "-o", "k", "--dump-dir", "d", "--quant-scheme", scheme], tmp_path / "log"
    )

    def open_once_it_reads():
        with suppress(OSError):
            return os.open(scheme, os.O_WRONLY | os.O_NONBLOCK)

    pipe = child.until(open_once_it_reads, "the compile to reach its scheme")
    child.process.send_signal(signal.SIGINT)
    assert child.process.wait(PATIENCE) == 130
    os.close(pipe)
    assert names_in(folder) == ["m.onnx"] and "Traceback" not in child.output()


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    words = [*COMMAND, "compile", "m.onnx", "-o", "k"]
    with subprocess.Popen(words, stderr=theirs, env=environment() | {"TERM": "xterm"}) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert child.returncode == 0 and "━".encode() in shown and b"Wrote k" in shown


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [(["--help"], {"pydantic", "numpy", "rich"}), (["compile", "m.onnx", "-o", "k"], {"rich", "httpx", "sqlalchemy"})],
)
def test_start_up_loads_only_what_is_needed(words, unwanted):
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *words], capture_output=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "typer" in loaded and not loaded & unwanted


def test_the_example_never_replaces_a_users_model(folder):
    (folder / "model.onnx").write_text("mine")
    kpuforge("example", ".", status=2)
    assert (folder / "model.onnx").read_text() == "mine"


def test_compiling_on_a_server_with_a_token_and_a_separate_worker(folder, tmp_path):
    with running_server(tmp_path, workers=0) as server:
        token = kpuforge("token", "create", "ann", data_dir=server.data_dir).stdout.removesuffix("\n")
        assert kpuforge("token", "list", "--data-dir", server.data_dir).stdout.startswith("ann\tuser\t")
        remote, client = ["compile", "m.onnx", "--server", server.url], Client(server.url, token)

        waiting = Process([*COMMAND, *remote, "-o", "k"], tmp_path / "log", env=environment(token=token))
        waiting.until(lambda: "/events" in server.output(), "the command to follow its job")
        waiting.process.send_signal(signal.SIGINT)
        assert waiting.process.wait(PATIENCE) == 130
        assert list(client.jobs()) == [] and names_in(folder) == ["m.onnx"]

        worker = Process([*COMMAND, "worker", "--concurrency", "1"], tmp_path / "worker.log", env=server.env)
        try:
            kpuforge(*remote, "-o", "there", token=token)
            failed = kpuforge(*remote, "-o", "k", "--dump-dir", "d", *WRONG_LAYOUT, status=2, token=token)
        finally:
            worker.stop()
        kpuforge("compile", "m.onnx", "-o", "here")
        assert (folder / "there").read_bytes() == (folder / "here").read_bytes()
        assert "try: --input-layout NHWC" in failed.stderr and names_in(folder / "d")

        kpuforge("token", "revoke", "ann", data_dir=server.data_dir)
        assert "KPUFORGE_TOKEN" in kpuforge(*remote, "-o", "k", status=2, token=token).stderr
