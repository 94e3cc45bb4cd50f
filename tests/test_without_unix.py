"""The commands that must work on Windows, in a Python that denies our code what only Unix has."""

import subprocess
import sys

import numpy as np
import pytest

from tests.importers.onnx_models import parse
from tests.servers import PATIENCE, environment, server  # noqa: F401
from tests.user_files import example  # noqa: F401

LIKE_WINDOWS = """
import builtins, os, signal, sys, warnings
OURS = ("compiler", "service", "workers", "kpuforge")
usual = builtins.__import__
def importing(name, scope=None, *more, **named):
    if name in ("fcntl", "resource", "pwd", "grp", "termios", "pty") and scope["__name__"].startswith(OURS):
        raise ModuleNotFoundError(name)
    return usual(name, scope, *more, **named)
builtins.__import__ = importing
for name in "fork killpg setsid setpgid getuid nice sched_getaffinity mkfifo pread fchmod".split():
    vars(os).pop(name, None)
for name in "SIGALRM SIGHUP SIGCHLD SIGUSR1 alarm setitimer".split():
    vars(signal).pop(name, None)
warnings.filterwarnings("error", category=EncodingWarning, module="|".join(OURS))  # its default is not UTF-8
from kpuforge.__main__ import main
main()
"""


def on_windows(*words, cwd=None, **settings):
    command = [sys.executable, "-X", "warn_default_encoding", "-c", LIKE_WINDOWS, *map(str, words)]
    done = subprocess.run(
        command, cwd=cwd, env=environment() | settings, capture_output=True, text=True, timeout=PATIENCE
    )
    assert "Traceback" not in done.stderr
    return done


def test_it_compiles_inspects_and_runs(example, tmp_path):  # noqa: F811
    np.savez(tmp_path / "in.npz", np.zeros((1, 3, 128, 128), np.float32))
    for words in (
        ["compile", example / "model.onnx", "--calibration", example / "photos", "--dump-dir", "dumps"],
        ["inspect", "model.kmodel"],
        ["run", "model.kmodel", "--input", "in.npz", "-o", "out.npz"],
    ):
        assert on_windows(*words, cwd=tmp_path).returncode == 0
    assert np.load(tmp_path / "out.npz")["output_0"].shape == (1, 7, 256)
    for words in ["board", "check", "model_bundle"], ["cost-server"]:
        assert "Cannot open" in on_windows(*words, "--device", tmp_path / "COM5", cwd=tmp_path).stderr


def test_it_stops_at_the_limit_on_memory_and_names_the_tensor(tmp_path):
    body = "wide = Expand(x, shape) waves = Sin(wide) y = ReduceMax(waves)"
    model = parse(f"(float[1,1] x) => (float[1,1] y) {{ {body} }}", shape=np.int64([8192, 8192]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    done = on_windows("compile", "m.onnx", cwd=tmp_path, KPUFORGE_MAX_JOB_MEMORY_MB="200")
    assert done.returncode == 2 and '"wide", float32[8192,8192], of 256.0 MB' in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_it_compiles_on_a_server(example, server, tmp_path):  # noqa: F811
    on_windows(
        "compile", example / "model.onnx", "--calibration", example / "photos", "--server", server.url, cwd=tmp_path
    )
    assert (tmp_path / "model_bundle/model.kmodel").read_bytes().startswith(b"LDMK")


@pytest.mark.parametrize("words", [["serve"], ["worker"], ["token", "list"]])
def test_the_server_points_to_wsl(words, tmp_path):
    done = on_windows(*words, cwd=tmp_path)
    assert done.returncode == 2 and "WSL" in done.stderr
