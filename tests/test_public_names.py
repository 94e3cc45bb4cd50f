"""`import kpuforge`, in fresh processes, beside a user's own modules called compiler, workers and service."""

import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.servers import PATIENCE, Process, environment
from tests.user_files import save_convolution

ROOT = Path(__file__).parents[1]
PACKAGES = ("compiler", "workers", "service")
PREAMBLE = "import pickle, sys\nimport numpy as np, pytest\n"
COMPILE = """
data = {"images": np.random.default_rng(0).random((4, 1, 3, 8, 8), np.float32)}
result = kpuforge.compile_model("model.onnx", kpuforge.CompileOptions(verify=True), data)
assert isinstance(result, kpuforge.CompileResult) and result.report["accuracy"][0]["simulator_cosine"] > 0.99
assert result.report["measurement"]["reference"] == "ONNX Runtime"
assert pickle.loads(pickle.dumps(result)).kmodel == result.kmodel
with pytest.raises(kpuforge.CompileError):
    kpuforge.compile_model(b"no model")
"""


def plant(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("MINE = True\n")
    save_convolution(folder / "model.onnx")


def with_path(folder):
    return environment() | {"PYTHONPATH": f"{folder}:{ROOT}"}


def run_script(folder, text, name="script.py"):
    (folder / name).write_text(PREAMBLE + text)
    env = environment() | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, name], cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("first", ["kpuforge", "compiler, service.client"])
def test_both_spellings_give_the_same_objects(tmp_path, first):
    script = f"""
import {first}
import kpuforge
ours = {{name: getattr(kpuforge, name) for name in kpuforge.__all__}}
import compiler, service.client as client
errors = [name for name, x in vars(client).items() if isinstance(x, type) and issubclass(x, client.ClientError)]
assert ours == {{name: getattr(compiler, name) for name in compiler.__all__}} | {{
    name: getattr(client, name) for name in ["Client", *errors]
}}
assert not hasattr(kpuforge, "compile")
"""
    run_script(tmp_path, script)


def test_the_import_loads_nothing_until_it_is_needed():
    script = (
        "import sys, kpuforge; assert not {'compiler', 'service', 'pydantic'} & set(sys.modules);"
        "kpuforge.Client; assert not {'numpy', 'onnx', 'sqlalchemy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize(("file", "before"), [("{}.py", True), ("{}.py", False), ("{}/__init__.py", False)])
def test_a_users_modules_and_ours_both_work(tmp_path, file, before):
    plant(tmp_path, *map(file.format, PACKAGES))
    theirs = "import compiler, workers, service\nassert compiler.MINE and workers.MINE and service.MINE\n"
    run_script(tmp_path, theirs * before + "import kpuforge\nkpuforge.Client('http://localhost')" + COMPILE + theirs)


def test_a_folder_with_no_init_file_keeps_its_modules(tmp_path):
    plant(tmp_path, *(f"{name}/mine.py" for name in PACKAGES))
    theirs = "".join(f"from {name}.mine import MINE\n" for name in PACKAGES)
    run_script(tmp_path, theirs + "import kpuforge\nkpuforge.Client, kpuforge.CompileOptions()")


def test_one_clash_leaves_the_other_old_imports_working(tmp_path):
    script = """
import kpuforge, compiler, service.client
assert kpuforge.Client is service.client.Client
with pytest.raises(compiler.CompileError):
    kpuforge.compile_model(b"no model")
"""
    run_script(tmp_path, script, name="workers.py")


def test_the_command_its_server_and_the_client_work_with_all_three_names_taken(tmp_path):
    plant(tmp_path, *(f"{name}.py" for name in PACKAGES))
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/a.npy", np.random.default_rng(0).random((4, 1, 3, 8, 8), np.float32))
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["kpuforge"].split(":")
    command, env = [sys.executable, "-c", f"from {module} import {function}; {function}()"], with_path(tmp_path)
    words = ["serve", "--port", "0", "--workers", "1", "--data-dir", tmp_path / "served"]
    server = Process([*command, *words], tmp_path / "log", env=env, cwd=tmp_path)
    try:
        url = server.until_it_prints(r"serving on (\S+)\n")[1]
        for name, flags in ("local", []), ("remote", ["--server", url]):
            flags += ["-o", f"{name}.kmodel", "--bundle", f"{name}.zip", "--calibration", "data", "--verify"]
            subprocess.run([*command, "compile", "model.onnx", *flags], cwd=tmp_path, env=env, check=True)
            assert "check_on_board.py" in zipfile.ZipFile(tmp_path / f"{name}.zip").namelist()
        assert "Job ended" in server.output()
    finally:
        server.stop()
    assert (tmp_path / "local.kmodel").read_bytes() == (tmp_path / "remote.kmodel").read_bytes()


def test_no_source_loads_our_packages_by_a_string():
    """Such a name escapes the redirection of import statements."""
    by_name = re.compile(r"""(import_module\(|files\(|find_spec\(|"-m", )f?["'](compiler|workers|service)\b""")
    sources = [path for name in PACKAGES for path in (ROOT / name).rglob("*.py")]
    assert len(sources) > 100 and [path for path in sources if by_name.search(path.read_text())] == []
