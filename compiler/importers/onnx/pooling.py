"""Pools of any rank. Those that our 2-D op cannot express go one axis at a time."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import (
    cast,
    div,
    fold,
    iota,
    mul,
    pad_axis,
    reshape,
    squeeze,
    stack,
    steps,
    transpose,
    unsqueeze,
)
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.reduction import lp_norm
from compiler.importers.onnx.windows import Window, auto_pad, geometry, stated_windows, windows_over
from compiler.importers.source import Unsupported
from compiler.ir.dims import minimum, product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F32, I64


def _windows(call: Call) -> tuple[list[Window], list[Window]]:
    """As stated, and with the further padding of ceil_mode."""
    stated = windows_over(call[0], call, call.need("kernel_shape"))
    if not call.get("ceil_mode") or auto_pad(call) != "NOTSET":
        return stated, stated
    return stated, [w.rounded_up(length) for w, length in zip(stated, call[0].shape[2:], strict=True)]


def _pool(x: Node, kind: str, windows: list[Window], count_pads: bool = False) -> Node:
    if len(windows) == 1:
        return squeeze(_pool(unsqueeze(x, 2), kind, [Window(), *windows], count_pads), 2)
    if len(windows) == 2 and all(w.extent == w.size for w in windows):
        return make("pool", x, kind=kind, window=[w.size for w in windows], count_pads=count_pads, **geometry(windows))
    if kind == "max":
        return cast(_separable(cast(x, F32), "max", windows, -np.inf), x.dtype)
    total = _separable(x, "add", windows, 0)
    if count_pads:
        return div(total, math.prod(w.size for w in windows))
    return div(total, _separable(filled((1, 1, *x.shape[2:]), 1), "add", windows, 0))


def _separable(x: Node, op: str, windows: list[Window], fill: float) -> Node:
    for axis, window in enumerate(windows, 2):
        x = fold(op, window.taps(x, axis, fill))
    return x


def _unfolded(x: Node, windows: list[Window], fill: float) -> Node:
    """The elements of each window, along a new last axis."""
    steps(math.prod(w.size for w in windows), "its kernel's size")
    taps = [x]
    for axis, window in enumerate(windows, 2):
        taps = [tap for part in taps for tap in window.taps(part, axis, fill)]
    return stack(taps, -1)


@builds("MaxPool")
def _max_pool(call: Call) -> tuple[Node, Node | None]:
    x, (_, windows) = call[0], _windows(call)
    y = _pool(x, "max", windows)
    if not call.wants(1):
        return y, None
    order = (0, 1, *range(x.rank - 1, 1, -1)) if call.get("storage_order") else range(x.rank)
    places = transpose(reshape(iota(product(x.shape)), [x.shape[axis] for axis in order]), order)
    best = make("arg_reduce", _unfolded(cast(x, F32), windows, -np.inf), kind="max", axis=x.rank)
    return y, squeeze(make("gather_elements", _unfolded(places, windows, 0), best, axis=x.rank), -1)


@builds("AveragePool")
def _average_pool(call: Call) -> Node:
    x, (stated, windows) = call[0], _windows(call)
    if not call.get("count_include_pad"):
        return _pool(x, "mean", windows)
    afters = [minimum(a.after, b.after) for a, b in zip(stated, windows, strict=True)]
    if afters == [w.after for w in windows]:
        return _pool(x, "mean", windows, count_pads=any((w.before, w.after) != (0, 0) for w in windows))
    if any(w.dilation > 1 for w in windows):
        raise Unsupported(
            "ONNX's own tests and ONNX Runtime disagree on the divisor of a dilated window that ceil_mode cuts short; "
            "turn off ceil_mode or count_include_pad"
        )
    # The stated padding counts, but that of ceil_mode does not.
    for axis, (w, after) in enumerate(zip(windows, afters, strict=True)):
        x, windows[axis] = pad_axis(x, axis + 2, w.before, after), replace(w, before=0, after=w.after - after)
    return _pool(x, "mean", windows)


@builds("LpPool")
def _lp_pool(call: Call) -> Node:
    _, windows = _windows(call)
    size = math.prod(w.size for w in windows)
    return lp_norm(call[0], call.get("p", 2), lambda x: mul(_pool(x, "mean", windows, count_pads=True), size))


@builds("MaxUnpool")
def _max_unpool(call: Call) -> Node:
    x, windows = call[0], stated_windows(call, call.need("kernel_shape"))
    lengths = [(d - 1) * w.stride + w.size - w.before - w.after for d, w in zip(x.shape[2:], windows, strict=True)]
    shape = call.dims(2, "output_shape") or [*x.shape[:2], *lengths]
    count = product(x.shape)
    flat = make("scatter_nd", filled([product(shape)]), reshape(cast(call[1], I64), (count, 1)), reshape(x, [count]))
    return reshape(flat, shape)
