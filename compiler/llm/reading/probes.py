"""Reads the settings of a norm or a rotation off its behaviour, however the graph spells it.

A norm's offset is what it makes of zeros, say, and its gain what it makes of +1, -1, +1, ... less that offset.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F32
from compiler.llm.decoder import Norm, Rotary

LARGE, SMALL = 2.0**10, 2.0**-20
"""Inputs beside which a norm's epsilon is nothing, and everything."""

Function = Callable[[np.ndarray], np.ndarray]


class ProbedNorm(NamedTuple):
    norm: Norm
    centred: bool
    epsilon: float


def probe_norm(function: Function, width: int) -> ProbedNorm:
    """`function` maps one row to one row."""
    signs = np.resize(np.array([1, -1], F32), width)
    offset = function(np.zeros(width, F32))
    flat = function(np.full(width, LARGE, F32)) - offset
    gain = (function(signs * LARGE) - offset) * signs
    centred = bool(np.abs(flat).max() < 0.5 * np.abs(gain).max())
    # An input of this size is halved if it is about the root of epsilon. So the guess is refined at its own size.
    size = 2.0**-8
    for _ in range(2):
        share = float((function(signs * size) - offset) * signs @ gain / max(gain @ gain, 1e-30))
        size = max(size * max(1 / max(share, 1e-6) ** 2 - 1, 0) ** 0.5, SMALL)
    return ProbedNorm(Norm(gain, offset), centred, float(f"{size * size:.3g}"))


class ProbedRotary(NamedTuple):
    order: np.ndarray
    """The channels of a head, sorted so that each pair lies half a head apart."""
    rotary: Rotary | None


def probe_rotary(keys_of: Function, size: int) -> ProbedRotary:
    """`keys_of` maps one head to what the cache holds for it at each position: [context, size]."""
    responses = np.stack([keys_of(row) for row in np.eye(size, dtype=F32)])
    channels = np.arange(size)
    at_rest = responses[channels, 0, channels]
    responses /= np.where(at_rest == 0, 1, at_rest)[:, None, None]
    leaks = np.abs(responses).max(1) * (1 - np.eye(size))
    partners = np.where(leaks.any(1), leaks.argmax(1), channels)
    firsts, still = channels[partners > channels], channels[partners == channels]
    order = np.r_[firsts, still[::2], partners[firsts], still[1::2]]
    if not len(firsts) or size % 2 or sorted(order) != list(channels):
        return ProbedRotary(channels, None)
    cos, sin = responses[order, :, order], responses[partners[order], :, order] * (partners[order] != order)[:, None]
    return ProbedRotary(order, Rotary(np.ascontiguousarray(cos.T), np.ascontiguousarray(sin.T)))
