"""bundle.zip: a kmodel, an app that runs it on a board, and all that is needed to confirm its outputs and its speed."""

import json
import textwrap
from importlib.resources import files
from string import Template
from typing import Any

from compiler.report.schema import Port
from service.board.app import app_files
from service.board.language_model import LANGUAGE_MODEL, language_model_files
from service.board.linux_example import linux_files
from service.board.sample import sample_files
from service.board.scripts import Members, as_json, mark_of, runnable
from service.text import printable
from service.zips import zip_chunks

_BOARD = files(__package__) / "board"
README_WIDTH = 80
OPEN_DIMENSIONS = (
    "This kmodel has open dimensions. Never ask the runtime for its input or output shapes or descriptions: that ends "
    "the process, and the AIBase class of the C++ demos does it at load. An interpreter keeps the output shapes of its "
    "first run, so load a new one for each size."
)
CAMERA_APP = """\
main.py             shows the camera, with the results drawn on it
photo.py            does the same for photo.jpg, and writes result.jpg. Put your own
                    photo there: a baseline JPEG of up to 1920 x 1080
settings.json       the labels, the least score, and the display: hdmi or lcd"""
MINIMAL_APP = """\
main.py             runs a few steps, feeds any state back, and prints the outputs.
                    The model is of no kind that kpuforge can draw the results of;
                    if it is a classifier or a detector, compile with "task" set"""


def build_bundle(
    kmodel: bytes, report: dict[str, Any], options: dict[str, Any], quant_scheme: str | None, sample_npz: bytes | None
) -> bytes:
    """`sample_npz` holds the arrays `input_0`... and `output_0`..."""
    return b"".join(zip_chunks(bundle_members(kmodel, report, options, quant_scheme, sample_npz)))


def bundle_members(
    kmodel: bytes, report: dict[str, Any], options: dict[str, Any], quant_scheme: str | None, sample_npz: bytes | None
) -> Members:
    sample, members = sample_files(report, sample_npz)
    scripts, app = app_files(report, sample, members)
    chosen = (report.get("preset") or {}).get("options", {})  # with them, the options need no photos to do the same
    return {
        "README.txt": _readme(report, "photo.py" in scripts).encode(),
        "model.kmodel": kmodel,
        "report.json": json.dumps(report, indent=1).encode(),
        "options.json": json.dumps(options | chosen, indent=1).encode(),
        **({"QuantScheme.json": quant_scheme.encode()} if quant_scheme else {}),
        "sample.json": as_json(sample),
        **members,
        **app,
        **runnable(scripts | {"check_on_board.py": "check_on_board.py"}, mark_of(app | {"model.kmodel": kmodel})),
        **linux_files(report, sample),
        **language_model_files(report),
    }


def _readme(report: dict[str, Any], has_camera: bool) -> str:
    ports = [(side, Port(**port)) for side in ("input", "output") for port in report[f"{side}s"]]
    is_open = any(isinstance(size, str) for _, port in ports for size in port.shape)
    verdict = report.get("verdict")
    notes = [f"Verdict: {verdict['level']}. {verdict['reason']}"] if verdict else []
    notes += [LANGUAGE_MODEL] if report.get("language_model") else [OPEN_DIMENSIONS] * is_open
    when = " a token" if report.get("language_model") else " at the largest size" * is_open
    return Template((_BOARD / "README.txt").read_text(encoding="utf-8")).substitute(
        app=CAMERA_APP if has_camera else MINIMAL_APP,
        compiler_version=report["compiler_version"],
        signature="\n".join(f"{side:<7}{json.dumps(p.name)} {p.dtype} {p.shape}" for side, p in ports),
        notes="".join(f"{textwrap.fill(printable(note), README_WIDTH)}\n\n" for note in notes),
        latency=f"{report['estimate']['latency_ms']:.2f} ms{when}",
    )
