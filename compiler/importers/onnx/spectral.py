"""Fourier transforms, as products with constant matrices. The last axis holds the real and imaginary parts."""

from __future__ import annotations

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import (
    add,
    check_table,
    fixed,
    gather,
    iota,
    move_axis,
    mul,
    narrow,
    reshape,
    unsqueeze,
)
from compiler.importers.onnx.call import Call, builds
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32


def _transform(x: Node, length: int, inverse: bool, onesided: bool) -> Node:
    """Along the second-last axis."""
    parts = fixed(x.shape[-1], "its last axis")
    require(parts in (1, 2) and length > 0, f"its input, {x.type}, is neither real nor complex")
    half = length // 2 + 1
    inputs = min(fixed(x.shape[-2], "the length that it transforms"), half if inverse and onesided else length)
    outputs = half if onesided and not inverse else length
    check_table(inputs * outputs * 4)
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if inverse and onesided:  # each of these bins stands for its mirror image too
        waves[1 : (length + 1) // 2] *= 2
    by_part = np.stack([waves, 1j * waves][:parts], 1)
    matrix = np.stack([by_part.real] if inverse and onesided else [by_part.real, by_part.imag], -1)
    rows = reshape(narrow(x, -2, 0, inputs), (product(x.shape[:-2]), inputs * parts))
    y = make("matmul", rows, const(matrix.reshape(inputs * parts, -1), F32))
    return reshape(y, (*x.shape[:-2], *matrix.shape[2:]))


@builds("DFT")
def _dft(call: Call) -> Node:
    x, inverse, onesided = call[0], bool(call.get("inverse")), bool(call.get("onesided"))
    axis = axis_of(fixed(call.dim(2, "axis", "axis", -2 if call.opset >= 20 else 1), "its axis"), x.rank)
    given = fixed(x.shape[axis], "the length that it transforms")
    length = fixed(call.dim(1, "dft_length", default=2 * given - 2 if inverse and onesided else given), "its length")
    return move_axis(_transform(move_axis(x, axis, -2), length, inverse, onesided), -2, axis)


@builds("STFT")
def _stft(call: Call) -> Node:
    signal, window, hop = call[0], call.optional(2), call.dim(1, "frame_step")
    signal = unsqueeze(signal, 2) if signal.rank == 2 else signal
    length = fixed(window.shape[0] if window else call.dim(3, "frame_length"), "its frame length")
    starts = mul(iota((signal.shape[1] - length) // hop + 1), fixed(hop, "its frame_step"))
    frames = gather(signal, add(unsqueeze(starts, 1), iota(length)), 1)
    frames = mul(frames, unsqueeze(window, 1)) if window else frames
    return _transform(frames, length, inverse=False, onesided=bool(call.get("onesided", 1)))
