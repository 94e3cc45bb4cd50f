"""Kernels that are matrix products at heart: `mat_mul`, the convolutions and the LSTM."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.errors import NotExecutable
from compiler.executor.stackvm.arithmetic import SMALL_PRODUCT, larger, matrix_product, smaller
from compiler.executor.stackvm.kernels.layout import padded
from compiler.executor.stackvm.kernels.windows import windows_of
from compiler.executor.stackvm.operands import fitting, integer, integers, pairs, raw, same_type

PATCH_ELEMENTS = 1 << 20
"""A convolution unfolds its input into columns (im2col) in bands of about this size."""
FORWARD, REVERSE, BOTH_WAYS = range(3)


def mat_mul(a: np.ndarray, b: np.ndarray, *, in_order: bool) -> np.ndarray:
    same_type(a, b)
    if max(a.ndim, b.ndim) > 4:
        raise ValueError("the runtime never returns from a product of rank 5 or more")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = fitting((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]))
    return matrix_product(left, right, in_order).reshape(shape)


def _grouped(pad_mode: int, x: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The weights as [group, output channel, input channel, row, column]."""
    count = integer(groups)
    if pad_mode or same_type(x, weights).kind != "f":
        raise TypeError("the runtime convolves only floats, and pads only with 0")
    if x.shape[1] != weights.shape[1] * count:
        raise ValueError(f"weights of shape {list(weights.shape)} in {count} groups do not fit {list(x.shape)}")
    return weights.reshape(count, len(weights) // count, *weights.shape[1:])


def conv2d(
    pad_mode: int,
    x: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    strides: np.ndarray,
    pads: np.ndarray,
    dilations: np.ndarray,
    groups: np.ndarray,
    limits: np.ndarray,
    *,
    in_order: bool,
) -> np.ndarray:
    filters = _grouped(pad_mode, x, weights, groups)
    group_count, group_size, *filter_shape = filters.shape
    windows = windows_of(x, weights.shape[2:], strides, pads, dilations)
    batch, (height, width), terms = len(x), windows.shape[4:], math.prod(filter_shape)
    y = np.empty(fitting((batch, len(weights), height, width)), x.dtype)
    if not y.size:
        return y
    # The runtime's sum starts from the bias, so that becomes the weight of a first term of 1.
    biases = raw(bias, x.dtype, len(weights)).reshape(group_count, group_size, 1)
    matrix = np.concatenate([biases, filters.reshape(group_count, group_size, terms)], axis=2)
    band = max(PATCH_ELEMENTS // (batch * group_count * (1 + terms) * width), 1)
    for top in range(0, height, band):
        part = windows[..., top : top + band, :]
        rows = part.shape[4]
        patches = np.empty(fitting((batch, group_count, 1 + terms, rows * width)), x.dtype)
        patches[:, :, 0] = 1
        unfolded = (batch, group_count, *filter_shape, rows, width)
        patches[:, :, 1:].reshape(unfolded)[...] = part.reshape(unfolded)
        y[:, :, top : top + band] = matrix_product(matrix, patches, in_order).reshape(batch, -1, rows, width)
    low, high = raw(limits, np.dtype(np.float32), 2).astype(x.dtype)
    return y if (low, high) == (-np.inf, np.inf) else larger(smaller(y, high), low)


def conv2d_transpose(
    pad_mode: int,
    x: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    shape: np.ndarray,
    strides: np.ndarray,
    pads: np.ndarray,
    _output_padding: object,
    dilations: np.ndarray,
    groups: np.ndarray,
    _limits: object,
    *,
    in_order: bool,
) -> np.ndarray:
    """Each input pixel adds its filter to the output. It clamps nothing."""
    filters = _grouped(pad_mode, x, weights, groups)
    group_count, group_size, depth, *window = filters.shape
    steps, gaps, size = integers(strides), integers(dilations), x.shape[2:]
    spans = [(size[axis] - 1) * steps[axis] + 1 for axis in (0, 1)]
    whole = [spans[axis] + (window[axis] - 1) * gaps[axis] for axis in (0, 1)]
    y = np.zeros(fitting((len(x), len(weights), *whole)), x.dtype)
    pixels = x.reshape(len(x), group_count, depth, math.prod(size))
    in_order = in_order or pixels.size * group_size * math.prod(window) <= SMALL_PRODUCT
    # The runtime's order for one output: by input channel, then by input pixel, which is from the filter's end.
    for channels in [slice(c, c + 1) for c in range(depth)] if in_order else [slice(None)]:
        for row, column in reversed(list(np.ndindex(*window))):
            shares = matrix_product(filters[:, :, channels, row, column], pixels[:, :, channels], in_order)
            reached = y[:, :, row * gaps[0] :, column * gaps[1] :][:, :, : spans[0] : steps[0], : spans[1] : steps[1]]
            reached += shares.reshape(len(x), group_count * group_size, *size)
    wanted = zip(integers(shape)[2:], whole, pairs(pads), strict=True)
    y = padded(y, [(0, 0), (0, 0), *((-before, length + before - full) for length, full, (before, _) in wanted)])
    return y + raw(bias, x.dtype, len(weights)).reshape(-1, 1, 1)


def lstm(
    direction: int,
    batch_first: int,
    _activations: object,
    x: np.ndarray,
    input_weights: np.ndarray,
    state_weights: np.ndarray,
    bias: np.ndarray,
    _sequence_lengths: object,
    first_hidden: np.ndarray,
    first_cell: np.ndarray,
    _peepholes: object,
    _activation_alpha: object,
    _activation_beta: object,
    _clip: object,
    _hidden_size: object,
    _input_forget: object,
    output_count: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """ONNX's LSTM, except that its tanh overflows, and that the second direction reads its bias from too early on."""
    if batch_first or x.shape[1] != 1 or x.dtype != np.float32:
        raise NotExecutable("The kmodel uses `lstm` on a batch, whose rows the runtime mixes up, or not on float32.")
    ways, size = 2 if direction == BOTH_WAYS else 1, state_weights.shape[-1]
    hidden, cell = (
        raw(state, x.dtype, ways * size).reshape(ways, 1, size).copy() for state in (first_hidden, first_cell)
    )
    biases = raw(bias, x.dtype, (ways + 1) * 4 * size).reshape(-1, 4 * size)
    y = np.empty(fitting((len(x), ways, 1, size)), x.dtype)
    for way in range(ways):
        projected = matrix_product(x[:, 0], input_weights[way].T, in_order=True) + biases[way]
        recurrence = np.ascontiguousarray(state_weights[way].T)
        for step in reversed(range(len(x))) if way or direction == REVERSE else range(len(x)):
            gates = projected[step] + (matrix_product(hidden[way], recurrence, in_order=True)[0] + biases[way + 1])
            admit, emit, keep = _sigmoid(gates[: 3 * size]).reshape(3, size)
            cell[way] = keep * cell[way] + admit * _tanh(gates[3 * size :])
            y[step, way] = hidden[way] = emit * _tanh(cell[way])
    return (y, hidden, cell)[: integer(output_count)]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 / (1 + np.exp(-x, dtype=np.float64))).astype(x.dtype)


def _tanh(x: np.ndarray) -> np.ndarray:
    power = np.exp(-2 * x, dtype=np.float64)
    return ((1 - power) / (1 + power)).astype(x.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__: kernel for kernel in (mat_mul, conv2d, conv2d_transpose, lstm)
}
