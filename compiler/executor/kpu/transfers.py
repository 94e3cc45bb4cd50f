"""Instructions that only move data: between DDR and GLB, and within GLB."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu import half
from compiler.executor.kpu.memory import F16, F32, L1_LANES, LINE_BYTES, U8, U16, U32, Shape
from compiler.executor.kpu.unit import Step, Unit

_WIDTHS = {"i8": U8, "fp16": U16, "i16": U16}
_PACKED_BITS = {"i4": 4, "i6": 6}


def _types(in_glb: str, in_ddr: str) -> tuple[np.dtype, np.dtype]:
    if (in_glb, in_ddr) == ("fp16", "fp32"):
        return F16, F32
    if in_glb != in_ddr:
        raise NotExecutable(f"a transfer between {in_ddr} and {in_glb}")
    return _WIDTHS[in_glb], _WIDTHS[in_glb]


def _copy(target: np.ndarray, source: np.ndarray) -> Step:
    if target.dtype == source.dtype:
        return partial(np.copyto, target, source)
    if target.dtype == F32:
        return lambda: np.copyto(target, half.widen(source))

    def narrow() -> None:
        half.store(half.nearest(source), target)
        if np.isnan(source).any():  # here alone a NaN keeps its sign
            np.copysign(target, source, out=target, casting="unsafe")

    return narrow


def _load(unit: Unit, target: int, source: int, shape: Shape) -> Step:
    target_layout, source_layout, *names = unit.settings["l2_load_conf"]
    (in_glb, in_ddr), (ram, start) = _types(*names), unit.addresses.ddr(source)
    return _copy(unit.addresses.box(target, in_glb, shape, target_layout), ram.box(start, in_ddr, shape, source_layout))


def _store(unit: Unit, target: int, source: int, shape: Shape) -> Step:
    target_layout, source_layout, *names = unit.settings["l2_store_conf"]
    (in_glb, in_ddr), (ram, start) = _types(*names), unit.addresses.ddr(target)
    if not ram.data.flags.writeable:
        raise ExecutionError(f"it writes over {ram.name}")
    return _copy(ram.box(start, in_ddr, shape, target_layout), unit.addresses.box(source, in_glb, shape, source_layout))


def _load_weights(unit: Unit, target: int, source: int, last_lane: int) -> Step:
    """Dense elements are cut into runs, and each run starts a line of 24 in GLB."""
    _, count, *names, compressed = unit.settings["l2_load_w_conf"]
    if compressed:
        raise NotExecutable("compressed weights")
    if names[0] == "i8" and names[1] in _PACKED_BITS:
        return _unpack_weights(unit, target, source, last_lane + 1, count, _PACKED_BITS[names[1]])
    (in_glb, in_ddr), (ram, start) = _types(*names), unit.addresses.ddr(source)
    run, size = last_lane + 1, in_glb.itemsize
    lines, rest = divmod(count, run)
    dense = ram.view(start, in_ddr, (count,))
    spread = unit.addresses.glb(target, in_glb, (lines, run), (L1_LANES * size, size))
    whole = _copy(spread, dense[: count - rest].reshape(lines, run))
    if not rest:
        return whole
    tail = _copy(unit.addresses.glb(target + lines * L1_LANES * size, in_glb, (rest,)), dense[-rest:])
    return lambda: (whole(), tail())


def _unpack_weights(unit: Unit, target: int, source: int, run: int, count: int, bits: int) -> Step:
    """Each number goes to the top of a byte. Four numbers fill a whole number of bytes, the first one lowest."""
    if count % run or count % 4:
        raise NotExecutable("packed weights that end within a line")
    ram, start = unit.addresses.ddr(source)
    packed = ram.view(start, U8, (count // 4, bits // 2))
    spread = unit.addresses.glb(target, U8, (count // run, run), (L1_LANES, 1))

    def step() -> None:
        words = sum(packed[:, index].astype(U32) << 8 * index for index in range(bits // 2))
        apart = sum((words >> bits * place & (1 << bits) - 1) << 8 * place + 8 - bits for place in range(4))
        spread[...] = np.asarray(apart, "<u4").view(U8).reshape(spread.shape)

    return step


def _memcpy(unit: Unit, target: int, source: int, target_layout: Shape, source_layout: Shape, shape: Shape) -> Step:
    box = unit.addresses.box
    return _copy(box(target, U8, shape, target_layout), box(source, U8, shape, source_layout))


def _memset(unit: Unit, target: int, bits: int, layout: Shape, shape: Shape, type_name: str) -> Step:
    dtype = _WIDTHS[type_name]
    return partial(unit.addresses.box(target, dtype, shape, layout).fill, bits % 256**dtype.itemsize)


def _transpose(unit: Unit, target: int, source: int, shape: Shape) -> Step:
    target_layout, source_layout, type_name, order = unit.settings["mfu_transpose_conf"]
    dtype = _WIDTHS[type_name]
    if order[3] != "W" and any(layout[2] * dtype.itemsize % LINE_BYTES for layout in (target_layout, source_layout)):
        raise ExecutionError(f"the rows of a transpose are not a multiple of {LINE_BYTES} bytes apart")
    moved = unit.addresses.box(source, dtype, shape, source_layout).transpose(["NCHW".index(axis) for axis in order])
    return _copy(unit.addresses.box(target, dtype, moved.shape, target_layout), moved)


TRANSFERS: dict[str, Callable[..., Step]] = {
    "l2_load": _load,
    "l2_store": _store,
    "l2_load_w": _load_weights,
    "mfu_memcpy": _memcpy,
    "mfu_memset": _memset,
    "mfu_transpose": _transpose,
}
