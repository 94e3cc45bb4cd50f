"""Resize and Upsample. What our `resize` op cannot express becomes weighted gathers along each axis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import (
    add,
    cast,
    clamp,
    div,
    equal,
    fixed,
    fold,
    gather,
    iota,
    less,
    mul,
    number,
    squeeze,
    steps,
    sub,
    unsqueeze,
    where,
)
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.shape_values import shape_value
from compiler.importers.source import Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.dims import Dim, highest, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I64

PLAIN_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
OTHER_COORDINATES = ("half_pixel_symmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")


@dataclass(frozen=True)
class _Axis:
    index: int
    before: Dim
    after: Dim
    scale: float | None = None
    """Only if the model states one that is not `after / before`."""
    crop: tuple[float, float] = (0.0, 1.0)


@builds("Resize", "Upsample")
def _resize(call: Call) -> Node:
    x, old = call[0], call.opset < 11
    mode = call.choice("mode", "nearest", "linear", "cubic", "bilinear").removeprefix("bi")
    coordinates = call.choice("coordinate_transformation_mode", *PLAIN_COORDINATES, *OTHER_COORDINATES)
    rounding = call.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    axes = _changed_axes(call, coordinates)
    shrinks = [highest(a.before - a.after) > 0 for a in axes]
    roundings = [rounding if mode == "nearest" else "floor"] * len(axes)
    if old:  # The standard left these open before opset 11; this is what ONNX Runtime does.
        coordinates = "asymmetric"
        roundings = ["ceil" if shrink and mode == "nearest" else "floor" for shrink in shrinks]
    if not axes:
        return x
    filters = mode == "cubic" or (call.get("antialias") and any(shrinks))
    plain = coordinates in PLAIN_COORDINATES and not filters and len(set(roundings)) == 1
    if plain and x.rank in (3, 4) and all(a.index >= 2 and a.scale is None for a in axes):
        afters = {a.index: a.after for a in axes}
        size = (1, *(afters.get(axis, x.shape[axis]) for axis in range(2, x.rank)))[-2:]
        image = unsqueeze(x, 2) if x.rank == 3 else x
        how = {"mode": mode, "coordinates": coordinates, "rounding": roundings[0]}
        y = make("resize", image if mode == "nearest" else cast(image, F32), size=size, **how)
        return cast(squeeze(y, 2) if x.rank == 3 else y, x.dtype)
    y, outside = x if mode == "nearest" else cast(x, F32), []
    for axis, rounding in zip(axes, roundings, strict=True):
        at = _source_positions(axis, coordinates)
        if mode == "nearest":
            y = gather(y, _inside(_ROUNDINGS[rounding](at), axis.before), axis.index)
        else:
            y = _interpolated(y, axis, at, mode, call)
        outside.append(along(make("or", less(at, 0), less(number(axis.before - 1), at)), axis.index, x.rank))
    if coordinates == "tf_crop_and_resize":
        y = where(fold("or", outside), call.get("extrapolation_value", 0.0), y)
    return cast(y, x.dtype)


def _changed_axes(call: Call, coordinates: str) -> list[_Axis]:
    x = call[0]
    indices = [axis_of(axis, x.rank) for axis in call.get("axes", range(x.rank))]
    befores, afters = [x.shape[axis] for axis in indices], call.dims(3, "sizes")
    scales: list[float | None] = [None] * len(afters)
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if afters and policy != "stretch":
        pairs = zip(afters, befores, strict=True)
        ratio = (min if policy == "not_larger" else max)(
            Fraction(fixed(after, "its size"), fixed(before, "its input's size")) for after, before in pairs
        )
        afters = [(2 * before * ratio.numerator + ratio.denominator) // (2 * ratio.denominator) for before in befores]
        scales = [float(ratio)] * len(afters)
    elif not afters:
        scales = call.array(1 if call.opset < 11 else 2, "scales", "scales").ravel().tolist()
        require(len(scales) == len(indices), f"it has {len(scales)} scales for {len(indices)} axes")
        afters = [_scaled_length(before, scale or 0) for before, scale in zip(befores, scales, strict=True)]
    require(len(afters) == len(indices) and min(map(lowest, afters)) > 0, f"{x.type} cannot be resized to {afters}")
    crops = [(0.0, 1.0)] * len(indices)
    if coordinates == "tf_crop_and_resize":
        crops = [(start, end) for start, end in call.array(1, "roi").reshape(2, -1).T.tolist()]
    axes = [
        _Axis(index, before, after, None if scale is None or _is_ratio(scale, after, before) else scale, crop)
        for index, before, after, scale, crop in zip(indices, befores, afters, scales, crops, strict=True)
    ]
    return [axis for axis in axes if axis != _Axis(axis.index, axis.before, axis.before)]


def _scaled_length(length: Dim, scale: float) -> Dim:
    value = shape_value(cast(mul(number(length), const(scale)), I64))
    if value is None:
        raise Unsupported(f"a length of {length} times {scale:g} has no exact formula; give it sizes, not scales")
    return value.item()


def _is_ratio(scale: float, after: Dim, before: Dim) -> bool:
    top, bottom = lowest(after), lowest(before)
    return after * bottom == before * top and np.float32(top / bottom) == np.float32(scale)


def _source_positions(axis: _Axis, coordinates: str) -> Node:
    index, before, after = iota(axis.after, F32), number(axis.before), number(axis.after)
    # Multiplying before dividing keeps exact the ties that nearest_mode decides.
    exact_after = after if axis.scale is None else mul(before, axis.scale)

    def unscaled(at: Node) -> Node:
        return div(mul(at, before), after) if axis.scale is None else div(at, axis.scale)

    if coordinates == "asymmetric":
        return unscaled(index)
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        start, end = axis.crop
        last, single = sub(before, 1), equal(after, 1)
        spaced = add(div(mul(mul(index, last), end - start), make("max", sub(after, 1), 1)), mul(last, start))
        return spaced if coordinates == "align_corners" else where(single, mul(last, (start + end) / 2), spaced)
    centre = unscaled(add(index, 0.5))
    if coordinates == "half_pixel_symmetric":
        centre = add(centre, mul(mul(before, 0.5), sub(1, div(after, exact_after))))
    at = centre if coordinates == "tf_half_pixel_for_nn" else sub(centre, 0.5)
    return where(equal(after, 1), 0, at) if coordinates == "pytorch_half_pixel" else at


_ROUNDINGS = {
    "floor": lambda at: make("floor", at),
    "ceil": lambda at: make("ceil", at),
    "round_prefer_floor": lambda at: make("ceil", sub(at, 0.5)),
    "round_prefer_ceil": lambda at: make("floor", add(at, 0.5)),
}


def _inside(place: Node, length: Dim) -> Node:
    return make("min", cast(clamp(place, 0), I64), dims(length - 1))


def cubic_weight(distance: Node, a: float) -> Node:
    """Keys' kernel, of a distance that is not negative."""
    d = clamp(distance, high=2)
    near = add(mul(mul(d, d), sub(mul(d, a + 2), a + 3)), 1)
    return where(less(d, 1), near, mul(sub(mul(d, add(mul(d, sub(d, 5)), 8)), 4), a))


def _interpolated(x: Node, axis: _Axis, at: Node, mode: str, call: Call) -> Node:
    shrink = 1.0
    if call.get("antialias"):
        shrink = min(1, axis.scale or fixed(axis.after, "its size") / fixed(axis.before, "its input's size"))
    reach = math.ceil((2 if mode == "cubic" else 1) / shrink)
    places = [add(make("floor", at), tap - reach + 1) for tap in steps(2 * reach, "its filter's width")]
    weights = []
    for place in places:
        d = mul(make("abs", sub(place, at)), shrink)
        weight = cubic_weight(d, call.get("cubic_coeff_a", -0.75)) if mode == "cubic" else clamp(sub(1, d), 0)
        if call.get("exclude_outside"):
            weight = where(make("and", less(-1, place), less(place, number(axis.before))), weight, 0)
        weights.append(weight)
    total = fold("add", weights)
    taps = (gather(x, _inside(place, axis.before), axis.index) for place in places)
    shares = (along(div(weight, total), axis.index, x.rank) for weight in weights)
    return fold("add", map(mul, taps, shares))
