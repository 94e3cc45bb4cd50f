"""The geometry of a sliding window, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler.importers.onnx.algebra import narrow, pad_axis, reshape, steps, unsqueeze
from compiler.importers.onnx.call import Call
from compiler.ir.dims import Dim, maximum, minimum, product
from compiler.ir.graph import Node
from compiler.ir.ops.layout import with_axis
from compiler.ir.ops.registry import require


@dataclass(frozen=True)
class Window:
    """Along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        return (length + self.before + self.after - self.extent) // self.stride + 1

    def padded_by(self, total: Dim, extra_at_end: bool) -> Window:
        before = total // 2 if extra_at_end else total - total // 2
        return replace(self, before=before, after=total - before)

    def rounded_up(self, length: Dim) -> Window:
        """With the padding that ceil_mode implies: a last, partial window counts unless it starts in the padding."""
        last = -((self.extent - length - self.before - self.after) // self.stride)
        last = minimum(last, (length + self.before - 1) // self.stride)
        return replace(self, after=maximum(last * self.stride + self.extent - length - self.before, 0))

    def taps(self, x: Node, axis: int, fill: float = 0) -> list[Node]:
        """What each position of the window sees."""
        padded, count = pad_axis(x, axis, self.before, self.after, fill), self.count(x.shape[axis])
        return [narrow(padded, axis, k * self.dilation, count, self.stride) for k in steps(self.size, "its kernel")]


def stated_windows(call: Call, kernel: Sequence[int]) -> list[Window]:
    """From strides, dilations and pads; auto_pad is left to the caller."""
    rank = len(kernel)
    strides, dilations = call.get("strides") or [1] * rank, call.get("dilations") or [1] * rank
    pads = call.get("pads") if call.get("pads") and auto_pad(call) == "NOTSET" else [0] * 2 * rank
    fits = rank and len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    require(fits, f"its strides, dilations or pads do not fit a kernel of {list(kernel)}")
    require(min(*kernel, *strides, *dilations) > 0, "a stride, dilation or kernel size is not positive")
    return [Window(*values) for values in zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)]


def auto_pad(call: Call) -> str:
    return call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def windows_over(x: Node, call: Call, kernel: Sequence[int]) -> list[Window]:
    require(x.rank == len(kernel) + 2, f"a kernel of {list(kernel)} does not fit its input, {x.type}")
    windows = stated_windows(call, kernel)
    if not auto_pad(call).startswith("SAME"):
        return windows
    return [
        w.padded_by(maximum((length - 1) // w.stride * w.stride + w.extent - length, 0), auto_pad(call) == "SAME_UPPER")
        for w, length in zip(windows, x.shape[2:], strict=True)
    ]


def geometry(windows: Sequence[Window]) -> dict[str, Any]:
    """The attributes that our 2-D ops share."""
    return {"strides": [w.stride for w in windows], "pads": [(w.before, w.after) for w in windows]}


def spread(x: Node, axis: int, stride: int, start: Dim, length: Dim) -> Node:
    """Zeros of `length` along `axis`, with element i of `x` at `start + i * stride` if that lies inside."""
    size = x.shape[axis]
    if stride > 1:
        rows = unsqueeze(reshape(x, (product(x.shape[: axis + 1]), product(x.shape[axis + 1 :]))), 1)
        x = reshape(pad_axis(rows, 1, 0, stride - 1), with_axis(x.shape, axis, size * stride))
    x = pad_axis(x, axis, maximum(start, 0), maximum(length - start - size * stride, 0))
    return narrow(x, axis, maximum(-start, 0), length)
