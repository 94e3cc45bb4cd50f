"""Kernels that fill tensors, or move elements by a fixed pattern."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from compiler.executor.errors import NotExecutable
from compiler.executor.stackvm.arithmetic import divide
from compiler.executor.stackvm.operands import axis_of, fitting, integer, integers, pairs, positive, raw, same_type

PAD_MODES = CONSTANT, REFLECT, SYMMETRIC, EDGE = range(4)


def _range(begin: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The count is rounded down: from 0 to 5 in steps of 2 gives two values."""
    dtype = same_type(begin, end, step)
    (count,) = fitting([integer(divide(end - begin, step))])
    return begin.flat[0] + np.arange(count).astype(dtype) * step.flat[0]


def constant_of_shape(shape: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.full(fitting(integers(shape)), value.flat[0])


def broadcast(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, fitting(integers(shape)))


def expand(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, fitting(np.broadcast_shapes(x.shape, integers(shape))))


def tile(x: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    counts = integers(repeats)[: x.ndim]
    fitting([length * count for length, count in zip(x.shape, counts, strict=True)])
    return np.tile(x, counts)


def transpose(x: np.ndarray, order: np.ndarray) -> np.ndarray:
    return x.transpose(integers(order))


def concat(axis: int, parts: tuple[np.ndarray, ...]) -> np.ndarray:
    same_type(*parts)
    fitting([sum(part.size for part in parts)])
    return np.concatenate(parts, axis)


def stack(parts: tuple[np.ndarray, ...], axis: np.ndarray) -> np.ndarray:
    """A negative axis counts from the rank of the parts, not of the result."""
    same_type(*parts)
    fitting([sum(part.size for part in parts)])
    return np.stack(parts, integer(axis) + (parts[0].ndim if integer(axis) < 0 else 0))


def split(x: np.ndarray, axis: np.ndarray, sections: np.ndarray) -> tuple[np.ndarray, ...]:
    along, lengths = axis_of(x, axis), integers(sections)
    if min(lengths) < 0 or sum(lengths) > x.shape[along]:
        raise ValueError(f"an axis of length {x.shape[along]} has no parts of lengths {lengths}")
    return tuple(map(np.ascontiguousarray, np.split(x, list(accumulate(lengths)), along)[:-1]))


def _slice(x: np.ndarray, begins: np.ndarray, ends: np.ndarray, axes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    cuts, strides = [slice(None)] * x.ndim, integers(steps) or [1] * axes.size
    for axis, begin, end, step in zip(integers(axes), integers(begins), integers(ends), strides, strict=True):
        axis = positive(axis, x.ndim)
        cuts[axis] = slice(begin, end, step)
        first, last, _ = cuts[axis].indices(x.shape[axis])
        if (last - first) * step < 0:  # the runtime takes the distance without its sign
            raise ValueError(f"it runs from {begin} to {end} in steps of {step}, and would read stray memory")
    if x.shape[-1:] == (1,) and min(strides, default=1) > 0 and max(strides, default=1) > 1:
        raise NotExecutable(
            "The kmodel slices in steps where the last axis has length 1, which the runtime gets wrong."
        )
    return x[tuple(cuts)]


def padded(x: np.ndarray, pads: Sequence[Sequence[int]], value: Any = 0) -> np.ndarray:
    """`x` with a margin of `value` before and after each axis. A negative margin crops."""
    if not any(map(any, pads)):
        return x
    shape = fitting([length + sum(sides) for length, sides in zip(x.shape, pads, strict=True)])
    kept = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pads)]
    y = np.full(shape, value, x.dtype)
    starts = (max(before, 0) for before, _ in pads)
    y[tuple(slice(start, start + length) for start, length in zip(starts, kept.shape, strict=True))] = kept
    return y


def pad(mode: int, x: np.ndarray, pads: np.ndarray, value: np.ndarray) -> np.ndarray:
    """It does nothing if the shape would stay the same, even where the pads would shift the contents."""
    margins = pairs(pads)
    if not any(map(sum, margins)):
        return x
    if mode == CONSTANT:
        only_after = all(before == 0 <= after for before, after in margins)
        if only_after and (x.ndim > 4 or (x.shape[3:] == (1,) and margins[3][1])):
            raise ValueError(f"the runtime misplaces the rows when it pads shape {list(x.shape)} only at the ends")
        return padded(x, margins, raw(value, x.dtype)[0])
    fitting([length + sum(sides) for length, sides in zip(x.shape, margins, strict=True)])
    for axis, (length, (before, after)) in enumerate(zip(x.shape, margins, strict=True)):
        if mode == REFLECT and not (0 <= before < length and 0 <= after < length + before):
            raise ValueError(f"it cannot reflect {before} and {after} elements of an axis of length {length}")
        if before or after:
            x = x.take(_mirrored(np.arange(-before, length + after), length, mode), axis)
    return x


def _mirrored(positions: np.ndarray, length: int, mode: int) -> np.ndarray:
    if mode == EDGE:
        return positions.clip(0, length - 1)
    repeats_edge = {REFLECT: 0, SYMMETRIC: 1}[mode]
    beyond = np.abs(2 * length - 2 + repeats_edge - positions)
    return np.where(positions < 0, -positions - repeats_edge, np.where(positions < length, positions, beyond))


def bucket_pad(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Pads with zero bytes, whatever the zero point. Only the total size is checked."""
    lengths = integers(shape)
    if x.size > math.prod(lengths) or len(lengths) > 4:
        raise ValueError(f"a tensor of shape {list(x.shape)} does not fit a bucket of {lengths}")
    margins = np.array([(0, new - old) for old, new in zip(x.shape, lengths, strict=True)], np.int64)
    return pad(CONSTANT, x, margins, np.zeros((), x.dtype))


def space_to_batch(x: np.ndarray, block: np.ndarray, pads: np.ndarray) -> np.ndarray:
    """The blocks lie along the axes that follow the batch."""
    steps = integers(block)
    rank, rest = len(steps), x.shape[1 + len(steps) :]
    x = padded(x, [(0, 0), *pairs(pads), *[(0, 0)] * len(rest)])
    sizes = [length // step for length, step in zip(x.shape[1:], steps, strict=False)]
    blocks = x.reshape(len(x), *(n for pair in zip(sizes, steps, strict=True) for n in pair), *rest)
    return np.moveaxis(blocks, range(2, 2 * rank + 1, 2), range(rank)).reshape(-1, *sizes, *rest)


def batch_to_space(x: np.ndarray, block: np.ndarray, crops: np.ndarray) -> np.ndarray:
    """Here the blocks lie along the last axes."""
    steps = integers(block)
    if len(set(steps)) > 1 or len(steps) != x.ndim - 2:
        raise NotExecutable(f"The kmodel uses `batch_to_space` with a block of {steps}, which the runtime gets wrong.")
    blocks = np.moveaxis(x.reshape(*steps, -1, *x.shape[1:]), range(len(steps)), range(3, 2 * len(steps) + 2, 2))
    y = blocks.reshape(*blocks.shape[:2], *(length * steps[0] for length in x.shape[2:]))
    return padded(y, [(0, 0), (0, 0), *((-before, -after) for before, after in pairs(crops))])


KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__.removeprefix("_"): kernel
    for kernel in (
        *(_range, constant_of_shape, broadcast, expand, tile, transpose, concat, stack, split, _slice),
        *(pad, bucket_pad, space_to_batch, batch_to_space),
    )
}
