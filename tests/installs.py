"""Installs the project as a user would, in new environments, and compiles there. It needs only the standard library.

python3 -m tests.installs wheel git    # by each of these ways, with the newest dependencies
python3 -m tests.installs oldest       # with every dependency at its lower bound, and then runs OLDEST_TESTS
"""

import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_TESTS = (
    "tests/test_presets.py",
    "tests/calibration/test_calibration_photos.py",
    "tests/calibration/test_calibration_sounds.py",
    "tests/egraph/test_extract.py",
    "tests/evaluation/test_tasks.py",
    "tests/verdict/test_reference.py",
    "tests/service/cli/test_flags.py",
    "tests/service/test_client.py",
    "tests/service/board/test_serial.py",
)
"""Between them, they use each dependency."""


def lower_bounds():
    """Of what a user installs, as exact versions."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["server"]
    if unbounded := [line for line in wanted if not re.match(r"[\w\[\]-]+>=\d", line)]:
        sys.exit(f"These dependencies need a lower bound: {', '.join(unbounded)}")
    return [line.replace(">=", "==", 1) for line in wanted]


def install_and_compile(way, folder):
    def run(program, *words, cwd=folder):
        subprocess.run([folder / "venv/bin" / program, *words], cwd=cwd, check=True)

    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    if way == "git":
        run("pip", "install", "--quiet", "--no-compile", f"git+{ROOT.as_uri()}")
    else:
        run("pip", "wheel", "--quiet", "--no-deps", ROOT)
        (wheel,) = folder.glob("*.whl")
        assert "service/web/index.html" in zipfile.ZipFile(wheel).namelist()
        run("pip", "install", "--quiet", "--no-compile", wheel, *([*lower_bounds(), "pytest"] * (way == "oldest")))
    run("kpuforge", "example")
    run("kpuforge", "compile", "example/model.onnx", "--calibration", "example/photos")
    assert (folder / "model.kmodel").read_bytes().startswith(b"LDMK") and (folder / "model_bundle/main.py").exists()
    if way == "oldest":
        run("python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *OLDEST_TESTS, cwd=ROOT)


if __name__ == "__main__":
    for way in sys.argv[1:]:
        if way not in ("wheel", "git", "oldest"):
            sys.exit(__doc__)
        with tempfile.TemporaryDirectory(prefix="kpuforge-install-") as folder:
            install_and_compile(way, Path(folder))
        print(f"{way}: installed and compiled on Python {sys.version.split()[0]}")
