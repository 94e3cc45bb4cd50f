"""Corrects each convolution's bias for the mean error that the layers before it leave in its input.

Rounding errors average out, but a table that lies a little above its curve, or a flat area that all rounds one way,
shifts a channel as a whole, and such shifts add up with depth. So the integer model is built one layer at a time, and
runs on a few samples as it grows. Each convolution then sees how far its input has drifted from the float model's, and
its bias takes that out. This is the iterative bias correction of Finkelstein et al. (2019).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import run
from compiler.ir.ops.convolution import taps, windows
from compiler.ir.ops.evaluator import sizes_of
from compiler.ir.types import F32
from compiler.quant.statistics import Sample
from compiler.targets.k230.precision.accuracy import stored_value
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.lowering import lower_node

FEWEST_SAMPLES, MOST_SAMPLES = 3, 8
"""With fewer, a drift cannot be told from chance."""
HELD_ELEMENTS = 32 << 20
"""All samples run side by side. Their copies of the largest tensor may have this many elements."""
DOUBT = 2.0
"""A drift is half believed where its square is this many times the variance of its estimate."""


def samples_wanted(graph: Graph) -> int:
    largest = max(node.type.size for node in graph.nodes if not node.is_const)
    return min(max(HELD_ELEMENTS // largest, FEWEST_SAMPLES), MOST_SAMPLES)


def bias_corrections(graph: Graph, build: LayerBuilder, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    """By the layer's name, what to add to its bias. `build` is used up."""
    found: dict[str, np.ndarray] = {}
    if len(samples) < FEWEST_SAMPLES:
        return found
    build.scheme = replace(build.scheme, biases=found)
    uses = Counter(node.name for node in graph.nodes if node.op == "kpu_conv")  # time steps share one bias
    convs = {node for node in graph.nodes if node.op == "kpu_conv" and uses[node.name] == 1}
    wanted: dict[Node, list[np.ndarray]] = {conv: [] for conv in convs}
    for x, value in (pair for sample in samples for pair in run(graph, sample)):
        for conv in convs.intersection(graph.users[x]) if x.op == "kpu_operand" else ():
            wanted[conv].append(_tap_means(conv, value.clip(*build.formats[x].ends().astype(F32)[..., None, None])))

    runs = [(dict(zip(graph.inputs, sample, strict=True)), sizes_of(graph, sample)) for sample in samples]
    alive: set[Node] = set()
    for node in graph.nodes:
        if node in convs:
            x = node.inputs[0]
            got = [_tap_means(node, build.formats[x].decode(held[build.nodes[x]])) for held, _ in runs]
            found[node.name] = _correction(node, np.subtract(got, wanted.pop(node)))
        target = lower_node(build, node)
        alive = {x for x in (*alive, node) if graph.users[x] and graph.users[x][-1] is not node and not x.is_const}
        needed = {*graph.inputs, *(build.nodes[x] for x in alive)}
        for held, sizes in runs if not node.is_const else ():
            held[target] = stored_value(target, held, sizes)
            for dead in held.keys() - needed:
                del held[dead]
    return found


def _tap_means(conv: Node, x: np.ndarray) -> np.ndarray:
    """[channels, taps]: the mean of what each weight multiplies, padding included."""
    view = windows(x, conv.inputs[1].type.fixed_shape[2:], conv["strides"], conv["pads"], conv["dilations"])
    return np.stack([tap.mean((0, 2, 3)) for tap in taps(view)], 1)


def _correction(conv: Node, drifts: np.ndarray) -> np.ndarray:
    """`drifts` has each sample's error in `_tap_means`."""
    weights, groups = conv.inputs[1].array, conv["groups"]
    rows, columns = weights.reshape(groups, len(weights) // groups, -1), drifts.reshape(len(drifts), groups, -1)
    errors = (
        np.nan_to_num(rows @ columns.transpose(1, 2, 0), posinf=0, neginf=0).reshape(len(weights), -1).astype(float)
    )
    mean, variance = errors.mean(1), errors.var(1, ddof=1) / len(drifts)
    return (-mean * mean**2 / (mean**2 + DOUBT * variance + 1e-300)).astype(F32)
