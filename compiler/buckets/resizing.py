"""The `resize` op on a padded image. At a fixed ratio it stays a resize; otherwise the CPU gathers the pixels."""

from __future__ import annotations

from compiler.buckets.bucket import Bucket, Padded, cropped, largest
from compiler.ir.builders.selection import resample, resize_sources
from compiler.ir.dims import highest, is_static, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.resize import sampling
from compiler.ir.types import F32


def resize(bucket: Bucket, node: Node) -> Padded | None:
    (x,) = node.inputs
    if node["mode"] == "linear" and (x.dtype != F32 or x in bucket.nonfinite):
        return None
    moving = [a for a in (2, 3) if x.shape[a] != node.shape[a] and not is_static((x.shape[a], node.shape[a]))]
    even = [axis for axis in moving if _scales_evenly(node, axis)]
    clamped = [axis for axis in even if _reads_past_end(node, axis)]
    value = bucket.padded(x)
    zeros = bucket.zeros(x) - {
        axis for axis in moving if axis not in even or axis in clamped or not _repeats(node, axis)
    }
    if clamped:
        # The last real pixel is repeated once, since that is what a resize reads beyond the end.
        edged = make("pad", x, mode="edge", pads=[(0, int(axis in clamped)) for axis in range(4)])
        edged = edged.named(f"{node.name}/edged", node.source)
        value = cropped(bucket.convert(edged), largest(x.shape))
    for axis in (axis for axis in moving if axis not in even):
        before, after = x.shape[axis], node.shape[axis]
        value = resample(value, axis, before, *resize_sources(before, after, node, highest(after)))
    return Padded(make("resize", value, **{**node.attrs, "size": largest(node.shape[2:])}), zeros)


def _scales_evenly(node: Node, axis: int) -> bool:
    """Whether a result pixel lies at the same place in the source at every length."""
    before, after = node.inputs[0].shape[axis], node.shape[axis]
    anchored = node["coordinates"] == "align_corners" or (
        node["coordinates"] == "pytorch_half_pixel" and lowest(after) == 1
    )
    return not anchored and before * highest(after) == after * highest(before)


def _samples(node: Node, axis: int) -> tuple[int, int, list[float]]:
    """The shortest source and result, and the source positions for a result that goes on beyond that."""
    before, after = lowest(node.inputs[0].shape[axis]), lowest(node.shape[axis])
    index, share = sampling(2 * before, 2 * after, node["mode"], node["coordinates"], node["rounding"])
    return before, after, (index + share).tolist()


def _reads_past_end(node: Node, axis: int) -> bool:
    before, after, positions = _samples(node, axis)
    return positions[after - 1] > before - 1


def _repeats(node: Node, axis: int) -> bool:
    """Whether the result's padding is read from the source's alone."""
    before, after, positions = _samples(node, axis)
    return positions[after] >= before
