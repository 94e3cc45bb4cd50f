"""Runs the examples of docs/api.md as they are written: curl in a shell, and `fetch` in a browser."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.servers import PATIENCE, environment
from tests.user_files import FRAMES, kpuforge

DOCS = Path(__file__).parents[3] / "docs"


def examples(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", (DOCS / "api.md").read_text(), re.M | re.S))


def test_curl_and_fetch_give_the_same_kmodel(server, page, tmp_path):
    kpuforge("example", cwd=tmp_path)
    env = environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    shell = ["bash", "-euo", "pipefail", "-c", examples("sh").replace("http://127.0.0.1:8230", server.url)]
    done = subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=5 * PATIENCE)
    assert done.returncode == 0 and done.stdout.endswith("succeeded\n"), done.stdout + done.stderr

    page.goto(server.url)
    call = """const [model, ...photos] = files.map(([name, bytes]) => new File([new Uint8Array(bytes)], name));
        const kmodel = await compile(location.origin, "unneeded", model, photos, options, () => {});
        return [...new Uint8Array(await kmodel.arrayBuffer())];"""
    paths = [tmp_path / "example/model.onnx", *sorted((tmp_path / "example/photos").iterdir())]
    files = [[path.name, list(path.read_bytes())] for path in paths]
    fetched = page.evaluate(f"async ([files, options]) => {{ {examples('js')} {call} }}", [files, FRAMES])
    assert bytes(fetched) == (tmp_path / "first.kmodel").read_bytes()
