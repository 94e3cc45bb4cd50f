"""bundle.zip: a kmodel, and all that someone with a board needs to confirm its outputs and its speed."""

import io
import json
import textwrap
from importlib.resources import files
from string import Template
from typing import Any

from compiler.report.schema import Port
from service.text import printable
from service.zips import zip_chunks

_BOARD = files(__package__) / "board"
README_WIDTH = 80
OPEN_DIMENSIONS = (
    "This kmodel has open dimensions. Never ask the runtime for its input or output shapes or descriptions: that ends "
    "the process, and the AIBase class of the C++ demos does it at load. An interpreter keeps the output shapes of its "
    "first run, so load a new one for each size."
)


def build_bundle(
    kmodel: bytes, report: dict[str, Any], options: dict[str, Any], quant_scheme: str | None, sample_npz: bytes | None
) -> bytes:
    """`sample_npz` holds the arrays `input_0`... and `output_0`..."""
    return b"".join(zip_chunks(bundle_members(kmodel, report, options, quant_scheme, sample_npz)))


def bundle_members(
    kmodel: bytes, report: dict[str, Any], options: dict[str, Any], quant_scheme: str | None, sample_npz: bytes | None
) -> dict[str, bytes | str]:
    return {
        "README.txt": _readme(report),
        "model.kmodel": kmodel,
        "report.json": json.dumps(report, indent=1),
        "options.json": json.dumps(options, indent=1),
        "check_on_board.py": (_BOARD / "check_on_board.py").read_bytes(),
        **({"QuantScheme.json": quant_scheme} if quant_scheme else {}),
        **_sample_files(report, sample_npz),
    }


def _readme(report: dict[str, Any]) -> str:
    ports = [(side, Port(**port)) for side in ("input", "output") for port in report[f"{side}s"]]
    is_open = any(isinstance(size, str) for _, port in ports for size in port.shape)
    verdict = report.get("verdict")
    notes = [f"Verdict: {verdict['level']}. {verdict['reason']}"] if verdict else []
    notes += [OPEN_DIMENSIONS] * is_open
    return Template((_BOARD / "README.txt").read_text()).substitute(
        compiler_version=report["compiler_version"],
        signature="\n".join(f"{side:<7}{json.dumps(p.name)} {p.dtype} {p.shape}" for side, p in ports),
        notes="".join(f"{textwrap.fill(printable(note), README_WIDTH)}\n\n" for note in notes),
        latency=f"{report['estimate']['latency_ms']:.2f} ms{' at the largest size' * is_open}",
    )


def _sample_files(report: dict[str, Any], sample_npz: bytes | None) -> dict[str, bytes | str]:
    """A job that the first release stored has one run, and nothing on parts or sizes."""
    import numpy as np

    arrays = np.load(io.BytesIO(sample_npz)) if sample_npz else {}
    members: dict[str, bytes | str] = {}

    def keep(key: str) -> str:
        members[file := f"sample/{key}.bin"] = arrays[key].tobytes()
        return file

    def tensors(prefix: str, side: str) -> list[dict[str, Any]]:
        keyed = ((f"{prefix}{side}_{position}", port) for position, port in enumerate(report[f"{side}s"]))
        return [
            {"name": port["name"], "file": keep(key), "dtype": arrays[key].dtype.name, "shape": arrays[key].shape}
            for key, port in keyed
            if key in arrays
        ]

    index: dict[str, Any] = {
        "estimated_ms": float(arrays.get("estimated_ms", report["estimate"]["latency_ms"])),
        "inputs": tensors("", "input"),
        "outputs": tensors("", "output"),
    }
    for position, output in enumerate(index["outputs"]):
        if (key := f"parts_{position}") in arrays:
            output |= {"parts_file": keep(key), "parts": int(arrays[key].max()) + 1}
        output |= {
            name: int(arrays[key]) for name in ("row_axis", "zero_point") if (key := f"{name}_{position}") in arrays
        }
    if outputs := tensors("second_", "output"):
        like_the_first = [first | second for first, second in zip(index["outputs"], outputs, strict=True)]
        index["second"] = {"inputs": tensors("second_", "input"), "outputs": like_the_first}
    return members | {"sample.json": json.dumps(index, indent=1, ensure_ascii=False)}
