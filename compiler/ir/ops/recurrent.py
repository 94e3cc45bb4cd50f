"""Recurrent layers with the usual activations, forwards in time. Gates are in ONNX's order."""

from __future__ import annotations

import numpy as np

from compiler.ir.ops.elementwise import sigmoid
from compiler.ir.ops.registry import define, require
from compiler.ir.types import TensorType


def _check(gates: int, x: TensorType, w: TensorType, r: TensorType, state: TensorType) -> None:
    require(len(x.shape) == 3 and len(r.shape) == 2, "its input is not [time, batch, features]")
    hidden = r.shape[1]
    fits = w.shape == (gates * hidden, x.shape[2]) and r.shape[0] == gates * hidden
    require(fits and state.shape == (x.shape[1], hidden), "its weights or state do not match its input")


def _lstm_type(
    x: TensorType, w: TensorType, r: TensorType, bias: TensorType, h: TensorType, c: TensorType
) -> TensorType:
    """[time + 1, batch, hidden]: the output of every step, then the last cell state. Gates: i, o, f, c."""
    _check(4, x, w, r, h)
    require(c == h and bias.shape == w.shape[:1], "its bias or cell state does not match its weights")
    return TensorType(x.dtype, (x.shape[0] + 1, *h.shape))


def _lstm(x: np.ndarray, w: np.ndarray, r: np.ndarray, bias: np.ndarray, h: np.ndarray, c: np.ndarray) -> np.ndarray:
    outputs = []
    for step in x @ w.T + bias:
        i, o, f, candidate = np.split(step + h @ r.T, 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(candidate)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack([*outputs, c])


def _gru_type(
    x: TensorType,
    w: TensorType,
    r: TensorType,
    w_bias: TensorType,
    r_bias: TensorType,
    h: TensorType,
    reset_after: bool,
) -> TensorType:
    """[time, batch, hidden]. Gates: z, r, h. `reset_after` is ONNX's linear_before_reset."""
    _check(3, x, w, r, h)
    require(w_bias.shape == r_bias.shape == w.shape[:1], "its biases do not match its weights")
    return TensorType(x.dtype, (x.shape[0], *h.shape))


def _gru(
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    w_bias: np.ndarray,
    r_bias: np.ndarray,
    h: np.ndarray,
    reset_after: bool,
) -> np.ndarray:
    outputs, cut = [], 2 * r.shape[1]
    for step in x @ w.T + w_bias:
        update, reset = np.split(sigmoid(step[:, :cut] + h @ r[:cut].T + r_bias[:cut]), 2, 1)
        carried = reset * (h @ r[cut:].T + r_bias[cut:]) if reset_after else (reset * h) @ r[cut:].T + r_bias[cut:]
        h = (1 - update) * np.tanh(step[:, cut:] + carried) + update * h
        outputs.append(h)
    return np.stack(outputs)


define("lstm", _lstm_type, _lstm)
define("gru", _gru_type, _gru)
