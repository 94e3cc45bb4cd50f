"""sample.json and the files that it names: inputs for a kmodel, and the outputs that it should give for them."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from service.board.scripts import Members, described_input


def sample_files(report: dict[str, Any], sample_npz: bytes | None) -> tuple[dict[str, Any], Members]:
    """A job that the first release stored has one run, and nothing on parts or sizes."""
    arrays = np.load(io.BytesIO(sample_npz)) if sample_npz else {}
    members: Members = {}

    def keep(key: str, array: np.ndarray) -> str:
        members[file := f"sample/{key}.bin"] = array.tobytes()
        return file

    def tensors(prefix: str, side: str) -> list[dict[str, Any]]:
        entries = []
        for position, port in enumerate(report[f"{side}s"]):
            if (key := f"{prefix}{side}_{position}") not in arrays:
                continue
            array = arrays[key]
            entry = {"name": port["name"], "file": keep(key, array), "dtype": array.dtype.name, "shape": array.shape}
            if side == "input" and array.size and np.array_equal(floats := array.astype(np.float32), array, True):
                entry |= described_input(position, array.dtype.name, array.shape, members)
                entry |= {"floats_file": keep(f"{key}_floats", floats)} if "adapter" in entry else {}
            entries.append(entry)
        return entries

    index: dict[str, Any] = {
        "estimated_ms": float(arrays.get("estimated_ms", report["estimate"]["latency_ms"])),
        "inputs": tensors("", "input"),
        "outputs": tensors("", "output"),
    }
    for position, output in enumerate(index["outputs"]):
        if (key := f"parts_{position}") in arrays:
            output |= {"parts_file": keep(key, arrays[key]), "parts": int(arrays[key].max()) + 1}
        output |= {
            name: int(arrays[key]) for name in ("row_axis", "zero_point") if (key := f"{name}_{position}") in arrays
        }
    if outputs := tensors("second_", "output"):
        like_the_first = [first | second for first, second in zip(index["outputs"], outputs, strict=True)]
        index["second"] = {"inputs": tensors("second_", "input"), "outputs": like_the_first}
    return index, members


def stored(port: dict[str, Any], members: Members) -> np.ndarray:
    return np.frombuffer(members[port["file"]], port["dtype"]).reshape(port["shape"])
