"""Runs the commands that the README and the user's pages give, as they are written."""

import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.servers import PATIENCE, Process, environment
from tests.user_files import COMMAND

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """What `make serve` starts, on a port that is free."""
    folder = tmp_path_factory.mktemp("served")
    words = ["serve", "--port", "0", "--workers", "1", "--data-dir", folder / "data"]
    server = Process([*COMMAND, *words], folder / "log", env=environment())
    yield server.until_it_prints(r"serving on (\S+)\n")[1]
    server.stop()


@pytest.fixture
def follow(tmp_path, address):
    """Runs a page's Python blocks and the shell blocks that use the product, in one shell and an empty folder."""
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").write_text(f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"\n')

    def run(page, *before):
        steps = [*before]
        for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
            if language == "python":
                steps.append(f"python -c {shlex.quote(block)}")
            elif re.search(r"^(kpuforge (compile|example|run)|curl) ", block, re.M):
                steps.append(block)
        script = "\n".join(steps).replace("http://127.0.0.1:8230", address)
        shell = ["bash", "-euxo", "pipefail", "-c", script]
        env = environment() | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=5 * PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def is_kmodel(path):
    return path.read_bytes().startswith(b"LDMK\x07")


def test_the_readme(follow, tmp_path, address):
    follow("README.md")
    assert is_kmodel(tmp_path / "model.kmodel")
    assert (tmp_path / "served.kmodel").read_bytes() == (tmp_path / "model.kmodel").read_bytes()
    assert any(name.endswith(".ir") for name in zipfile.ZipFile(tmp_path / "dumps.zip").namelist())
    assert "<title>kpuforge" in httpx.get(address, trust_env=False).text


def test_the_readmes_make_targets_exist():
    targets = set(re.findall(r"^make (\w+)", (ROOT / "README.md").read_text(), re.M))
    assert {"serve", "test"} <= targets <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M))


def test_the_yolo_walk_through(follow, tmp_path):
    follow("docs/yolo.md", ". .venv/bin/activate")
    assert is_kmodel(tmp_path / "finer.kmodel")
    assert np.load(tmp_path / "boxes.npz")["output_0"].shape == (1, 7, 256)


@pytest.mark.parametrize(("page", "made"), [("cli", ["local", "client"]), ("from-nncase", ["python", "flags"])])
def test_the_other_pages(follow, tmp_path, page, made):
    follow(f"docs/{page}.md", ". .venv/bin/activate", "kpuforge example")
    assert all(is_kmodel(tmp_path / f"{name}.kmodel") for name in made)
