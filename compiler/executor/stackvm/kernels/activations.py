"""Activation functions. The runtime works each out in double precision, and rounds once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.stackvm import transcendental
from compiler.executor.stackvm.arithmetic import convert
from compiler.executor.stackvm.operands import raw, same_type

_ROOT_TWO, _SIXTH = float(np.float32(math.sqrt(2))), float(np.float32(1 / 6))


def _apply(formula: Callable[..., np.ndarray], x: np.ndarray, *settings: np.ndarray) -> np.ndarray:
    numbers = [float(raw(setting, x.dtype)[0]) for setting in settings]
    return transcendental.in_blocks(lambda block: convert(formula(block.astype(np.float64), *numbers), x.dtype))(x)


def _plain(formula: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x: _apply(formula, x)


def _with_alpha(formula: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x, alpha: _apply(formula, x, alpha)


def _with_two_settings(formula: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x, first, second: _apply(formula, x, first, second)


def _erf(x: np.ndarray) -> np.ndarray:
    return transcendental.erf(x.astype(np.float32))


def _unit_clamp(x: np.ndarray) -> np.ndarray:
    """NaN gives 1."""
    return np.maximum(np.fmin(x, 1), 0)


def _prelu(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    same_type(x, slope)
    return np.where(x < 0, np.broadcast_to(slope, x.shape) * x, x)


KERNELS: dict[str, Callable[..., Any]] = {
    "relu": _plain(lambda x: np.fmax(x, 0)),
    "softsign": _plain(lambda x: x / (1 + np.abs(x))),
    "softplus": _plain(lambda x: np.log(1 + np.exp(x))),
    "sigmoid": _plain(lambda x: 1 / (1 + np.exp(-x))),
    "swish": _plain(lambda x: x / (1 + np.exp(-x))),
    "hard_swish": _plain(lambda x: x * _unit_clamp(_SIXTH * x + 0.5)),
    "erf": _plain(_erf),
    "elu": _with_alpha(lambda x, alpha: np.where(x < 0, alpha * (np.exp(x) - 1), x)),
    "celu": _with_alpha(lambda x, alpha: np.fmax(x, 0) + np.fmin(alpha * (np.exp(x / alpha) - 1), 0)),
    "leaky_relu": _with_alpha(lambda x, alpha: np.where(x < 0, alpha * x, x)),
    "gelu": _with_alpha(lambda x, alpha: 0.5 * (alpha * x) * (1 + _erf(alpha * x / _ROOT_TWO))),
    "selu": _with_two_settings(lambda x, alpha, gamma: gamma * np.where(x <= 0, alpha * np.exp(x) - alpha, x)),
    "hard_sigmoid": _with_two_settings(lambda x, alpha, beta: _unit_clamp(x * alpha + beta)),
    "prelu": _prelu,
}
