"""MediaPipe's custom operators. Their options are C structs, which begin with the same numbers on every machine."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compiler.importers.source import Unsupported
from compiler.importers.tflite.images import both, nchw, nhwc, padding, transposed_conv
from compiler.importers.tflite.operation import Operation, builds
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I32

MAX_WINDOW = 64
PLACE_MARGIN = 0.1
"""Places in a window travel as floats, with this added so that they survive being cut to integers."""
_STEP = "padding", "stride_w", "stride_h"
_POOL = *_STEP, "filter_w", "filter_h", "activation"


def _with_options(op: Operation, names: tuple[str, ...]) -> Operation:
    stored = op.operator.custom_options[: 4 * len(names)]
    require(len(stored) == 4 * len(names), "its options are cut short")
    options = {"activation": 0} | dict(zip(names, stored.view("<i4").tolist(), strict=True))
    require(options["padding"] in (1, 2), "its padding is neither SAME nor VALID")
    options["padding"] -= 1  # the C enum starts with "unknown"
    return replace(op, operator=replace(op.operator, options=options))


@builds("Convolution2DTransposeBias")
def _transpose_conv(op: Operation) -> Node:
    op = _with_options(op, _STEP)
    stated_input, stated = op.operator.inputs[0], op.operator.outputs[0].shape
    if stated_input and stated_input.shape == op[0].shape and len(stated) == 4:
        return transposed_conv(op, op.real(), stated[1:3], bias_at=2)
    sizes = []
    for length, window, stride in zip(op[0].shape[1:3], op[1].shape[1:3], both(op, "stride"), strict=True):
        # MediaPipe's own kernel crops as much as a convolution of the input would pad.
        sizes.append((length - 1) * stride + window - sum(padding(op, length, window, stride)))
    return transposed_conv(op, op.real(), sizes, bias_at=2)


@builds("MaxPoolingWithArgmax2D")
def _pool_with_places(op: Operation) -> list[Node]:
    """The maxima, and where the first of each lies in its window, counted row by row."""
    op = _with_options(op, _POOL)
    x, window, strides = nchw(op.real()), both(op, "filter"), both(op, "stride")
    if window[0] * window[1] > MAX_WINDOW:
        raise Unsupported(f"its window has over {MAX_WINDOW} pixels")
    pads = [padding(op, *axis) for axis in zip(x.shape[2:], window, strides, strict=True)]
    y = make("pool", x, kind="max", window=window, strides=strides, pads=pads)
    x = make("pad", x, pads=[(0, 0), (0, 0), *pads], value=float(np.finfo(F32).min))
    corners = np.ndindex(window)
    taps = (make("slice", x, starts=(0, 0, *corner), sizes=y.shape, steps=(1, 1, *strides)) for corner in corners)
    rows = make("concat", *(make("reshape", tap, shape=(1, product(y.shape))) for tap in taps), axis=0)
    places = make("reshape", make("arg_reduce", rows, kind="max", axis=0), shape=y.shape)
    return [nhwc(op.activate(y)), nhwc(make("add", make("cast", places, dtype=F32), PLACE_MARGIN))]


@builds("MaxUnpooling2D")
def _unpool(op: Operation) -> Node:
    """Each value goes to its place in a window of zeros."""
    op = _with_options(op, _POOL)
    (n, h, w, c), (high, wide) = op.real().shape, both(op, "filter")
    require(op.real(1).shape == op[0].shape, "its values and their places differ in shape")
    if both(op, "stride") != (high, wide) or high * wide > MAX_WINDOW:
        raise Unsupported(f"its windows overlap, leave gaps, or have over {MAX_WINDOW} pixels")
    values, places = (make("reshape", op[index], shape=(n * h, 1, w, c)) for index in (0, 1))
    places = make("cast", make("add", places, 0.5 - PLACE_MARGIN), dtype=I32)  # the nearest, in case it was quantised
    rows = np.arange(high, dtype=I32).reshape(high, 1, 1) * wide
    columns = (make("where", make("equal", places, rows + column), values, 0.0) for column in range(wide))
    return make("reshape", make("concat", *columns, axis=3), shape=(n, h * high, w * wide, c))
