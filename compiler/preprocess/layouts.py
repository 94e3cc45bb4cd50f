"""Tells whether an image in a model is NCHW or NHWC. No file states it, and converted models may have either.

An input goes by its shape. An output goes by the way there: the IR's convolutions work in NCHW, so the letters of the
axes are known at each of them, and are followed through the transposes after it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from compiler.ir.dims import Dim
from compiler.ir.graph import Graph, Node

Order = tuple[int, ...]
TO_NCHW: Mapping[str, Order] = {"NCHW": (0, 1, 2, 3), "NHWC": (0, 3, 1, 2)}
IMAGE_CHANNELS = (1, 3, 4)


def image_layout(shape: Sequence[Dim], usual: str) -> str:
    """Converted models keep their first framework's layout, so the place of the channels outranks the format."""
    first, last = shape[1] in IMAGE_CHANNELS, shape[3] in IMAGE_CHANNELS
    return usual if first == last else "NCHW" if first else "NHWC"


def output_layouts(graph: Graph, usual: str) -> list[str]:
    """For each output. Where the trail is lost, it is the layout of the first input that has four axes."""
    letters = {x: image_layout(x.shape, usual) for x in graph.inputs if x.rank == 4}
    fallback = next(iter(letters.values()), usual)
    for node in graph.nodes:
        if node.rank == 4 and (found := _letters(node, letters)):
            letters[node] = found
    return [letters[y] if letters.get(y) in TO_NCHW else fallback for y in graph.outputs]


def _letters(node: Node, known: Mapping[Node, str]) -> str | None:
    if node.op in ("conv", "conv_transpose"):
        return "NCHW"
    x = max((x for x in node.inputs if x in known), key=lambda x: x.type.size, default=None)
    if x is None:
        return None
    if node.op == "transpose":
        return "".join(known[x][axis] for axis in node["perm"])
    if node.op == "reshape":  # exporters write one for a transpose that moves only axes of size 1
        sizes = dict(zip(known[x], x.shape, strict=True))
        return next((layout for layout in TO_NCHW if tuple(map(sizes.get, layout)) == node.shape), None)
    return known[x]
