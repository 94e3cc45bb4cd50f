"""The files of a folder that goes on a CanMV board: our MicroPython, and what it needs to feed a kmodel."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler.errors import CompileError
from compiler.kmodel import read_kmodel, write_kmodel

CANMV = Path(__file__).with_name("canmv")
LIBRARY = "kpuforge_board"
ULAB_TYPES, ULAB_AXES = ("float32", "uint8", "int8", "uint16", "int16"), 4
Members = dict[str, bytes]
"""Contents by path, with forward slashes."""


def as_json(value: Any) -> bytes:
    """As UTF-8: MicroPython misreads the escapes of characters beyond 16 bits."""
    return json.dumps(value, indent=1, ensure_ascii=False).encode(errors="replace")


def library() -> Members:
    return {f"{LIBRARY}/{path.name}": path.read_bytes() for path in sorted((CANMV / LIBRARY).glob("*.py"))}


def mark_of(members: Members) -> str:
    """Tells one folder from the others on a card."""
    checksum = 0
    for content in members.values():
        checksum = zlib.crc32(content, checksum)
    return f"{checksum:08x}"


def runnable(scripts: Mapping[str, str], mark: str) -> Members:
    """`scripts` gives the file in canmv/ behind each name. Each gets the code that finds its folder by `mark`."""
    locating = (CANMV / "locate.py").read_text(encoding="utf-8").replace("@mark@", mark)
    texts = {name: (CANMV / source).read_text(encoding="utf-8") for name, source in scripts.items()}
    made = {name: text.replace("from locate import FOLDER\n", locating).encode() for name, text in texts.items()}
    return made | library() | {"mark.txt": mark.encode()}


def described_input(position: int, dtype: str, shape: Sequence[int], members: Members) -> dict[str, Any]:
    """For `files.tensor` on the board. If the input needs an adapter, that is added to `members`."""
    port: dict[str, Any] = {"dtype": dtype, "shape": list(shape)}
    if dtype not in ULAB_TYPES or not 1 <= len(shape) <= ULAB_AXES:
        port["adapter"] = f"sample/adapter_{position}_{'x'.join(map(str, shape))}.kmodel"
        members[port["adapter"]] = _adapter(np.dtype(dtype), tuple(shape))
    return port


def timed_inputs(kmodel: bytes) -> tuple[list[dict[str, object]], Members]:
    """What `check.time_alone` takes on the board, and the files that it reads."""
    members, inputs = {"model.kmodel": kmodel}, read_kmodel(kmodel).inputs
    if any(None in x.shape for x in inputs):
        raise CompileError("The kmodel has an open dimension, so it has no one time.")
    return [described_input(n, x.dtype, [d or 0 for d in x.shape], members) for n, x in enumerate(inputs)], members


def _adapter(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    """A kmodel that makes a tensor of this type and shape from a flat one of floats."""
    from compiler.ir.graph import Graph, Variant
    from compiler.ir.ops import make
    from compiler.ir.types import F32, TensorType
    from compiler.targets import cpu

    floats = make("input", name="floats", type=TensorType(F32, (math.prod(shape),))).named("floats")
    made = make("cast", make("reshape", floats, shape=shape), dtype=dtype)
    return write_kmodel([cpu.generate([Variant({}, Graph((floats,), (made,), ("made",)))])])
