"""Looks for preprocessing that does not suit the model.

Nothing else would show it: the kmodel and the source model get the same wrong values, so they agree, and the verdict is
good. Two signs are read from the model's first nodes. A model that starts with x / 127.5 - 1 has said that it takes
pixels of 0 to 255. And if its first layer gives nearly the same values for every input, the picture has been lost,
however that came about.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.calibration.holdout import Sample, evenly
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, evaluate
from compiler.options import CompileOptions
from compiler.preprocess.layouts import IMAGE_CHANNELS, image_layout
from compiler.preprocess.steps import surroundings

EXAMINED = 4
NEARLY_CONSTANT = 0.01
"""A tensor's spread within its channels, as a share of its size. Photos give trained first layers 0.1 or more."""
_ROUNDINGS = ("cast", "quantize", "dequantize", "fake_quant")


@dataclass(frozen=True)
class _Opening:
    """How a model starts: it turns `start` into `end`, which is `start` * gain + shift, averaged over the channels."""

    start: Node
    end: Node
    gain: float
    shift: float

    @property
    def centre(self) -> float:
        return -self.shift / self.gain if self.gain else 0

    @property
    def white(self) -> int | None:
        """The top of the pixel range that such a scaling is written for."""
        if 1 / 300 < self.gain < 1 / 50 or 90 < self.centre < 140:
            return 255
        return 1 if 0.35 < self.centre < 0.55 and 1.9 < self.gain < 5.5 else None


def scaling_warnings(model: Graph, options: CompileOptions, layout: str, samples: Sequence[Sample]) -> list[str]:
    """`model` is the graph before preprocessing, and `samples` are as the kmodel is fed."""
    images = [
        x
        for x in model.inputs
        if x.rank == 4 and x.shape[image_layout(x.shape, layout).index("C")] in IMAGE_CHANNELS
        if x.name not in options.state
    ]
    if not images:
        return []
    before, _ = surroundings(model, options, layout)
    given = [samples[index] for index in evenly(len(samples), EXAMINED)] or _extremes(before)
    fed = [evaluate(before, sample) for sample in given]
    warnings = []
    for x in images:
        opening = _opening(model, x)
        layer = _first_layer(model, opening.end) if len(samples) else None
        probes = (opening.start, opening.end, *([layer] if layer else []))
        head = Graph(model.inputs, probes, ("",) * len(probes))
        starts, *inner = zip(*(evaluate(head, inputs) for inputs in fed), strict=True) if fed else ([],)
        if not (starts := [values for values in starts if values.size]):
            continue
        low, high = min(float(v.min()) for v in starts), max(float(v.max()) for v in starts)
        if low == high:
            continue  # the samples are all alike, which has a warning of its own
        warning = _scaled_twice(x, opening, low, high)
        if not warning and len(samples) and any(map(_is_nearly_constant, inner)):
            warning = (
                f'Input "{x.name}" is nearly constant by the time it has passed the model\'s first layer. It is given '
                f"values from {low:.4g} to {high:.4g}. Check input_range, mean and std against the model's training: "
                "mean and std are in the units of input_range, and some models scale pixels of 0 to 255 themselves."
            )
        warnings += [warning] if warning else []
    return warnings


def _extremes(before: Graph) -> list[Sample]:
    """With no samples: a black frame and a white one, if the kmodel takes frames of bytes."""
    if not all(x.dtype.name in ("uint8", "int8") and x.type.is_static for x in before.inputs):
        return []
    return [
        [np.full(x.type.fixed_shape, getattr(np.iinfo(x.dtype), end), x.dtype) for x in before.inputs]
        for end in ("min", "max")
    ]


def _opening(model: Graph, x: Node) -> _Opening:
    start = node = x
    gain, shift = 1.0, 0.0
    while len(model.users[node]) == 1:
        (user,) = model.users[node]
        constants = [other for other in user.inputs if other is not node]
        if not all(other.is_const for other in constants):
            break
        if user.op in ("add", "sub", "mul", "div") and constants and constants[0].type.size <= max(IMAGE_CHANNELS):
            value = float(constants[0].array.mean())
            if not np.isfinite(value) or (user.op in ("sub", "div") and user.inputs[0] is not node):
                break
            factor = value if user.op == "mul" else 1 / value if user.op == "div" and value else 1
            gain, shift = gain * factor, shift * factor + {"add": value, "sub": -value}.get(user.op, 0)
        elif user.op == "dequantize" and node is x:
            start = user
        elif user.op not in _ROUNDINGS and (not OPS[user.op].moves or user.op == "pad"):
            break
        node = user
    return _Opening(start, node, gain, shift)


def _first_layer(model: Graph, node: Node) -> Node | None:
    """The convolution that reads `node`, with the bias and batch norm after it."""
    layer = None
    while len(model.users[node]) == 1:
        (node,) = model.users[previous := node]
        if node.op not in (("add", "sub", "mul", "div") if layer else ("pad", "transpose", "conv")):
            break
        if not all(x is previous or x.is_const for x in node.inputs):
            break
        layer = node if layer or node.op == "conv" else None
    return layer


def _scaled_twice(x: Node, opening: _Opening, low: float, high: float) -> str:
    white, centre = opening.white, opening.centre
    is_centred_twice = white and centre > white / 4 and low < -white / 4
    if not white or not (high - low < white / 32 or is_centred_twice or (white == 1 and high > 16)):
        return ""
    formula = "x" if not centre else f"(x {'-' if centre > 0 else '+'} {abs(centre):.4g})"
    return (
        f'The model already normalises "{x.name}" itself, as {formula} / {1 / opening.gain:.4g}, so it expects pixels '
        f"from 0 to {white}. It is given {low:.3g} to {high:.3g}, and its answers will be wrong. Set input_range to "
        f"[0, {white}], with mean 0 and std 1, and do not normalise the samples."
    )


def _is_nearly_constant(tensors: Sequence[np.ndarray]) -> bool:
    """Within each channel of an image. Channels may well differ from each other."""
    spread = size = 0.0
    for tensor in tensors:
        values = tensor.astype(np.float64)
        if values.ndim != 4 or not values.size:
            return False
        channels = 3 if values.shape[3] in IMAGE_CHANNELS and values.shape[1] not in IMAGE_CHANNELS else 1
        planes = np.moveaxis(values, channels, 1)
        if min(planes.shape[2:]) < 8:
            return False
        spread += planes[:, :, 2:-2, 2:-2].var((2, 3)).mean()  # zero padding makes the border differ
        size += np.square(planes).mean()
    return 0 < spread < NEARLY_CONSTANT**2 * size
