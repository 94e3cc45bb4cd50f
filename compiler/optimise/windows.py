"""Pads, crops and regroupings of pixels that become part of a convolution's or a pool's geometry."""

from __future__ import annotations

import math
from itertools import product

from compiler.egraph import Each, Either, Op, Var
from compiler.ir.dims import Dim, highest, is_static
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.convolution import NO_PADS
from compiler.ir.ops.layout import Pads
from compiler.optimise.axes import arrange, with_unit_axes
from compiler.optimise.rule import ACTIVATIONS, FILTERS, Family, X, constant, having, redo, sole
from compiler.optimise.slice_concat import cut_axes

RULES = Family()


def pads_with_zeros(pad: Node) -> bool:
    return pad["mode"] == "constant" and pad["value"] == 0


def _is_border(pad: Node) -> bool:
    """A constant frame of fixed width around an image."""
    return pad["mode"] == "constant" and pad["pads"][:2] == NO_PADS and is_static(pad["pads"])


def _sum(a: Pads, b: Pads, weights: tuple[int, ...] = (1, 1)) -> Pads:
    return tuple((p[0] + q[0] * w, p[1] + q[1] * w) for p, q, w in zip(a, b, weights, strict=True))


def _crop(x: Node, crops: Pads) -> Node:
    sizes = [size - before - after for size, (before, after) in zip(x.shape[2:], crops, strict=True)]
    return make("slice", x, starts=(0, 0, crops[0][0], crops[1][0]), sizes=(*x.shape[:2], *sizes), steps=(1,) * 4)


_ZERO_BORDER = having("pad", lambda pad: _is_border(pad) and pad["value"] == 0, X, name="pad")


@RULES.rule(Op("pad", sole(Op("pad", X, name="inner"))), retires=True)
def merge_pads(node: Node, inner: Node, x: Node) -> Node | None:
    if not node["mode"] == inner["mode"] == "constant" or node["value"] != inner["value"]:
        return None
    return redo(node, x, pads=_sum(node["pads"], inner["pads"], (1,) * x.rank))


@RULES.rule(Op("conv", _ZERO_BORDER, Var(), Var()))
def pad_into_conv(node: Node, pad: Node, x: Node) -> Node:
    return redo(node, x, pads=_sum(node["pads"], pad["pads"][2:]))


@RULES.rule(Op("conv_transpose", _ZERO_BORDER, Var(), Var()))
def pad_into_conv_transpose(node: Node, pad: Node, x: Node) -> Node | None:
    pads = _sum(node["pads"], pad["pads"][2:], tuple(-stride for stride in node["strides"]))
    return redo(node, x, pads=pads) if is_static(pads) and min(map(highest, pads[0] + pads[1])) >= 0 else None


@RULES.rule(Op("slice", sole(Op("conv_transpose", name="conv"))))
def crop_into_conv_transpose(node: Node, conv: Node) -> Node | None:
    spans = zip(node["starts"][2:], node.shape[2:], conv.shape[2:], strict=True)
    crops = tuple((start, length - start - size) for start, size, length in spans)
    if set(node["steps"]) != {1} or not set(cut_axes(node)) <= {2, 3} or not is_static(crops):
        return None
    return redo(conv, pads=_sum(conv["pads"], crops))


_RECTIFIED = Either(
    having("clamp", lambda n: min(n["low"], n["high"]) >= 0), having(FILTERS, lambda n: min(n["clamp"]) >= 0)
)
_NOT_NEGATIVE = Var("rectified", holding=Either(_RECTIFIED, having("fake_quant", lambda n: n["scale"] > 0, _RECTIFIED)))


@RULES.rule(Op("pool", having("pad", _is_border, Var("x", holding=Either(_NOT_NEGATIVE, Var())), name="pad")))
def pad_into_pool(node: Node, pad: Node, x: Node, rectified: Node | None = None) -> Node | None:
    """Only a value that the pool would not notice, and only while every window still sees the image."""
    pads, fill = _sum(node["pads"], pad["pads"][2:]), pad["value"]
    if not is_static(node["window"]) or any(
        highest(side) >= k for k, pair in zip(node["window"], pads, strict=True) for side in pair
    ):
        return None
    if node["kind"] == "mean":
        counted = node["count_pads"] or node["pads"] == NO_PADS
        return redo(node, x, pads=pads, count_pads=True) if fill == 0 and counted else None
    unnoticed = fill == math.inf if node["kind"] == "min" else fill <= (0 if rectified else -math.inf)
    return redo(node, x, pads=pads) if unnoticed else None


@RULES.rule(Op("batch_to_space", sole(Op("conv", Op("space_to_batch", X, name="spread"), Var(), Var(), name="conv"))))
def dilated_conv(node: Node, conv: Node, spread: Node, x: Node) -> Node | None:
    """What is cropped afterwards need not be padded first. With open dimensions the two cancel to fixed pads."""
    pads = _sum(spread["pads"], node["crops"], (-1, -1))
    if node["block"] != spread["block"] or conv["strides"] != (1, 1) or conv["pads"] != NO_PADS or not is_static(pads):
        return None
    outer, inner = ([[max(sign * highest(side), 0) for side in pair] for pair in pads] for sign in (1, -1))
    dilations = [d * b for d, b in zip(conv["dilations"], node["block"], strict=True)]
    return _crop(redo(conv, x, pads=outer, dilations=dilations), tuple((before, after) for before, after in inner))


@RULES.rule(Op("batch_to_space", sole(Op((*ACTIVATIONS, "fake_quant"), X, name="inner"))))
def activation_through_batch_to_space(node: Node, inner: Node, x: Node) -> Node:
    return redo(inner, redo(node, x))


@RULES.rule(having(("space_to_batch", "batch_to_space"), lambda node: node["block"] == (1, 1), X))
def unit_block(node: Node, x: Node) -> Node:
    return make("pad", x, pads=(*NO_PADS, *node["pads"])) if node.op == "space_to_batch" else _crop(x, node["crops"])


def _splits(node: Node) -> bool:
    return node["block"] != (1, 1) and node.type.is_static


@RULES.rule(having("space_to_batch", _splits, X))
def split_space_to_batch(node: Node, x: Node) -> Node:
    (rows, columns), (_, channels, height, width) = node["block"], node.shape
    padded = make("pad", x, pads=(*NO_PADS, *node["pads"]))
    blocks = make("reshape", padded, shape=(x.shape[0] * channels, height, rows, width, columns))
    return make("reshape", arrange(blocks, (2, 4, 0, 1, 3)), shape=node.shape)


@RULES.rule(having("batch_to_space", _splits, X))
def split_batch_to_space(node: Node, x: Node) -> Node:
    (rows, columns), (images, channels), (height, width) = node["block"], node.shape[:2], x.shape[2:]
    blocks = arrange(make("reshape", x, shape=(rows, columns, images * channels, height, width)), (2, 3, 0, 4, 1))
    return _crop(make("reshape", blocks, shape=(images, channels, height * rows, width * columns)), node["crops"])


_PHASES = Op("concat", Each(Op("slice", name="phases")), name="whole")


@RULES.rule(Op("conv", Either(_PHASES, Op("arrange", _PHASES, name="view")), constant("w"), Var()), rounds=True)
def focus_into_conv(
    node: Node, whole: Node, phases: tuple[Node, ...], w: Node, view: Node | None = None
) -> Node | None:
    """YOLO's Focus stacks the pixels of each block as channels. A larger, strided kernel reads them where they are."""
    x, steps = phases[0].inputs[0], phases[0]["steps"]
    axes = [axis for axis in (with_unit_axes(view["axes"], x.rank) if view else range(4)) if axis is not None]
    if x.rank != 4 or len(axes) != 4 or whole["axis"] != axes[1]:
        return None
    block = rows, columns = steps[axes[2]], steps[axes[3]]
    corners = [tuple(phase["starts"][axis] for axis in axes) for phase in phases]
    if min(block) < 1 or len(phases) != rows * columns or any(steps[axis] != 1 for axis in axes[:2]):
        return None
    wanted = list(product([0], [0], range(rows), range(columns)))
    covers = all(x.shape[axis] == phases[0].shape[axis] * steps[axis] for axis in axes)
    alike = all(p.inputs[0] is x and p["steps"] == steps and p.shape == phases[0].shape for p in phases)
    if not covers or not alike or set(corners) != set(wanted):
        return None
    by_phase = make("reshape", w, shape=(w.shape[0], len(phases), x.shape[axes[1]], *w.shape[2:]))
    ordered = make("gather", by_phase, const([corners.index(corner) for corner in wanted]), axis=1)
    return _unblocked(node, arrange(x, axes), ordered, block)


@RULES.rule(
    Op("conv", Op("reshape", Op("arrange", Op("reshape", X, name="split"), name="view")), constant("w"), Var()),
    rounds=True,
)
def space_to_depth_into_conv(node: Node, view: Node, split: Node, x: Node, w: Node) -> Node | None:
    """The same stacking, spelled as a transpose: ONNX's SpaceToDepth, or PyTorch's PixelUnshuffle."""
    if (
        x.rank != 4
        or split.rank != 6
        or split.shape[:2] != x.shape[:2]
        or split.shape[2::2] != node.inputs[0].shape[2:]
    ):
        return None
    rows, columns = split.shape[3::2]
    if not (isinstance(rows, int) and isinstance(columns, int)) or split.shape[2] * rows != x.shape[2]:
        return None
    (outputs, _, *kernel), channels = w.shape, x.shape[1]
    found = [axis for axis in view["axes"] if axis is not None]
    if found == [axis for axis in (0, 3, 5, 1, 2, 4) if split.shape[axis] != 1]:
        by_phase = make("reshape", w, shape=(outputs, rows * columns, channels, *kernel))
    elif found == [axis for axis in (0, 1, 3, 5, 2, 4) if split.shape[axis] != 1]:
        by_phase = arrange(make("reshape", w, shape=(outputs, channels, rows * columns, *kernel)), (0, 2, 1, 3, 4))
    else:
        return None
    return _unblocked(node, x, by_phase, (rows, columns))


def _unblocked(conv: Node, x: Node, w: Node, block: tuple[int, int]) -> Node | None:
    """`conv` on the image whose blocks it read as channels. `w` is [out, place in the block, in, rows, columns]."""
    if conv["groups"] != 1 or conv["dilations"] != (1, 1):
        return None
    outputs, _, channels, height, width = w.shape
    spread = arrange(make("reshape", w, shape=(outputs, *block, channels, height, width)), (0, 3, 4, 1, 5, 2))
    shape: tuple[Dim, ...] = (outputs, channels, height * block[0], width * block[1])
    strides = [stride * size for stride, size in zip(conv["strides"], block, strict=True)]
    return redo(conv, x, make("reshape", spread, shape=shape), strides=strides, pads=_sum(NO_PADS, conv["pads"], block))
