"""bundle.zip: a kmodel, and all that someone with a board needs to confirm its outputs and its speed."""

import io
import json
import zipfile
from importlib.resources import files
from string import Template
from typing import Any

from compiler.report import Port

_BOARD = files("service") / "board"


def build_bundle(
    kmodel: bytes, report: dict[str, Any], options: dict[str, Any], quant_scheme: str | None, sample_npz: bytes | None
) -> bytes:
    """`sample_npz` holds the arrays `input_0`... and `output_0`..."""
    members: dict[str, bytes | str] = {
        "README.txt": _readme(report),
        "model.kmodel": kmodel,
        "report.json": json.dumps(report, indent=1),
        "options.json": json.dumps(options, indent=1),
        "check_on_board.py": (_BOARD / "check_on_board.py").read_bytes(),
        **({"QuantScheme.json": quant_scheme} if quant_scheme else {}),
        **_sample_files(report, sample_npz),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)  # undated, so that the same job gives the same bytes
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def _readme(report: dict[str, Any]) -> str:
    ports = [(side, Port(**port)) for side in ("input", "output") for port in report[f"{side}s"]]
    return Template((_BOARD / "README.txt").read_text()).substitute(
        compiler_version=report["compiler_version"],
        signature="\n".join(f"{side:<7}{json.dumps(p.name)} {p.dtype} {p.shape}" for side, p in ports),
        latency=f"{report['estimate']['latency_ms']:.2f}",
    )


def _sample_files(report: dict[str, Any], sample_npz: bytes | None) -> dict[str, bytes | str]:
    index: dict[str, Any] = {"estimated_ms": report["estimate"]["latency_ms"], "inputs": [], "outputs": []}
    members: dict[str, bytes | str] = {}
    if sample_npz:
        import numpy as np

        arrays = np.load(io.BytesIO(sample_npz))
        for side in ("input", "output"):
            for position, port in enumerate(report[f"{side}s"]):
                array, file = arrays[f"{side}_{position}"], f"sample/{side}_{position}.bin"
                members[file] = array.tobytes()
                index[f"{side}s"].append(
                    {"name": port["name"], "file": file, "dtype": array.dtype.name, "shape": array.shape}
                )
    return members | {"sample.json": json.dumps(index, indent=1, ensure_ascii=False)}
