"""Zero points of 8-bit tensors: one for the tensor, and where it can be had for nothing, one for each channel.

The PU subtracts one zero point from all its inputs. If one channel runs from -1 to 0 and another from 0 to 1, each
then uses half of the 256 steps. But the layer that makes the tensor can add any constant to a channel, and a
convolution that reads it can take that constant's effect out of its bias. This is a channel's `lift`, the channel-wise
shift of Outlier Suppression+ (Wei et al., 2023). It needs readers that do not pad, as padding would not be lifted.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops.convolution import NO_PADS

SHORT_SIDE = 0.15
"""Each side of 0 gets at least this share of a channel's range."""
LEAST_GAIN = 1.03
"""Lifts must make the steps this much finer on average, since a larger bias also rounds more coarsely."""


def steps_for(low: np.ndarray, high: np.ndarray, zero: np.ndarray | int) -> np.ndarray:
    return np.maximum(-low / np.maximum(zero, 1e-3), high / np.maximum(255 - zero, 1e-3))


def best_zero(low: np.ndarray, high: np.ndarray) -> int:
    if not low.any() or not high.any():
        return 255 * bool(low.any())
    live = np.flatnonzero(high > low)
    live = live[:: len(live) // 256 + 1]
    zeros = np.arange(1, 255)[:, None]
    return 1 + int(np.log(steps_for(low[live], high[live], zeros)).sum(1).argmin())


def may_be_lifted(node: Node, users: Sequence[Node]) -> bool:
    """An operand of convolutions that do not pad, or a layer that only makes an operand."""
    if node.op == "kpu_operand":
        return all(user.op == "kpu_conv" and user["pads"] == NO_PADS for user in users)
    return node.op in ("kpu_conv", "kpu_map") and [user.op for user in users] == ["kpu_operand"]


def centred(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Ranges that one zero point suits, and what is added to each channel to get them. None if that gains little."""
    live = high > low
    if not live.any():
        return None
    shared = steps_for(low[live], high[live], best_zero(low, high))
    # A side that the samples hardly used would end right at their last value, unless nothing at all lies beyond 0.
    least = (high - low) * SHORT_SIDE
    low, high = np.minimum(low, -least * low.any()), np.maximum(high, least * high.any())
    widths = high - low
    if np.log(shared * 255 / widths[live]).mean() < np.log(LEAST_GAIN):
        return None
    # The usual channel stays where it is, so that the lifts tend to cancel in a reader's sums.
    zero = np.clip(np.rint(np.median(-low[live] / widths[live]) * 255), 1, 254)
    added = -low - widths * zero / 255
    return low + added, high + added, added


def effect_on_sums(conv: Node, added: np.ndarray) -> np.ndarray:
    """For each output channel, of adding these constants to the input channels."""
    weights, groups = conv.inputs[1].array, conv["groups"]
    totals = weights.sum((2, 3)).reshape(groups, len(weights) // groups, -1)
    return (totals @ added.reshape(groups, -1, 1).astype(totals.dtype)).ravel()
