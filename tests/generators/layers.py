"""Seeded random layers and small networks of every kind that the KPU runs, with odd sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.naming import name_all
from compiler.ir.ops import InvalidNode, const, evaluate, make
from compiler.ir.ops.resize import ROUNDINGS
from compiler.ir.types import F32, I8, U8, TensorType
from compiler.targets.k230.ops.table import refusal

T = TypeVar("T")
Shape = tuple[int, ...]
TYPES = [("uint8", "uint8")] * 5 + [("int8", "int8"), ("int8", "uint8"), ("uint8", "int8")]
TYPES += [("int16", "uint8"), ("uint8", "int16"), ("int16", "int8"), ("int8", "int16")]
"""Of activations and of weights."""
MACS_PER_ELEMENT, MAX_BATCH = 400, 32
"""With the limit on a tensor's elements, these bound the simulator's time."""


@dataclass(frozen=True)
class Case:
    graph: Graph
    samples: list[list[np.ndarray]]
    options: dict[str, Any]


class Draw:
    """Each layer method takes a tensor and gives another. One that cannot raises InvalidNode."""

    def __init__(self, seed: Sequence[int], elements: int) -> None:
        self.rng, self.elements = np.random.default_rng(seed), elements
        self.inputs: list[Node] = []

    def among(self, *options: T) -> T:
        return options[self.rng.integers(len(options))]

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def upto(self, most: int, least: int = 0) -> int:
        return int(self.rng.integers(least, most + 1))

    def size(self, most: int) -> int:
        """As likely to be small as large."""
        return int(math.exp(self.rng.uniform(0, math.log(max(most, 1) + 1))))

    def shape(self, image: bool) -> Shape:
        while True:
            shape: Shape = self.among(1, 1, 1, 2, 3), self.size(2048), self.size(720), self.size(1280)
            if not image and self.chance(0.5):
                shape = tuple(self.size(self.among(40, 2048, 200_000)) for _ in range(self.upto(4, 1)))
            elif self.elements >= 720 * 1280 and self.chance(0.2):
                shape = 1, self.size(8), 720, 1280
            if self.elements // 16 <= math.prod(shape) <= self.elements:
                return shape

    def input(self, shape: Shape) -> Node:
        name, dtype = f"x{len(self.inputs)}", self.among(F32, F32, F32, U8, I8)
        self.inputs.append(x := make("input", name=name, type=TensorType(dtype, shape)).named(name))
        zero = self.among(0, 100, 128) - 128 * (dtype == I8)
        return x if dtype == F32 else make("dequantize", x, scale=self.among(1 / 64, 0.013), zero=zero)

    def array(self, tensor: TensorType) -> np.ndarray:
        if tensor.dtype == F32:
            return self.rng.standard_normal(tensor.fixed_shape, F32)
        return self.rng.integers(0, 256, tensor.fixed_shape, U8).view(tensor.dtype)

    def constant(self, shape: Shape, spread: float = 1.0) -> Node:
        return const(self.rng.standard_normal(shape, F32) * np.float32(spread))

    def _filtered(self, op: str, x: Node, kernel: Shape, groups: int, outputs: int, **geometry: Any) -> Node:
        shape = groups * outputs, x.type.fixed_shape[1] // groups, *kernel
        depth = math.prod(shape[1:])
        if math.prod(shape) > 8 * self.elements:
            raise InvalidNode("too many weights")
        weights, bias = self.constant(shape, depth**-0.5), self.constant(shape[:1], 0.3)
        y = make(op, x, weights, bias, groups=groups, **geometry)
        if y.type.size * depth > MACS_PER_ELEMENT * self.elements:
            raise InvalidNode("too much work")
        return self.hinge(y) if self.chance(0.4) else y

    def _groups(self, x: Node) -> int:
        channels = x.type.fixed_shape[1]
        return self.among(*(d for d in range(1, channels + 1) if channels % d == 0)) if self.chance(0.3) else 1

    def _geometry(self, kernel: Shape) -> dict[str, Any]:
        dilations = [self.among(1, 1, 1, 1, 2, 3, 12) for _ in kernel]
        reach = [(k - 1) * d // 2 for k, d in zip(kernel, dilations, strict=True)]
        pads = [self.among((r, r), (r, r), (0, 0), (self.upto(2 * r + 2), self.upto(2 * r + 2))) for r in reach]
        strides = [self.among(1, 1, 1, 2, 2, 3, self.size(31)) for _ in kernel]
        return {"strides": strides, "pads": pads, "dilations": dilations}

    def conv(self, x: Node) -> Node:
        kernel = self.among((1, 1), (3, 3), (self.size(9), self.size(9)), (self.size(40), self.size(40)))
        groups = self._groups(x)
        geometry = self._geometry(kernel) if kernel != (1, 1) or self.chance(0.3) else {}
        return self._filtered("conv", x, kernel, groups, self.size(2048 // groups), **geometry)

    def patches(self, x: Node) -> Node:
        strides = self.among((32, 32), (self.upto(70, 32), self.size(40)), (self.size(3), self.upto(200, 32)))
        kernel = [self.among(s, s, self.size(2 * s)) for s in strides]
        pads = [self.among((0, 0), (self.upto(k), self.upto(k))) for k in kernel]
        return self._filtered("conv", x, tuple(kernel), self._groups(x), self.size(64), strides=strides, pads=pads)

    def depthwise(self, x: Node) -> Node:
        if self.chance(0.5):
            x = self._filtered("conv", x, self.among((1, 1), (1, 1), (3, 3)), 1, self.size(200))
        kernel = self.among((3, 3), (3, 3), (5, 5), (self.size(3), self.size(3)), (self.size(9), self.size(9)))
        geometry = self._geometry(kernel)
        if self.chance(0.6):
            pads = [(self.upto(k - 1), self.upto(k - 1)) for k in kernel]
            geometry = {"strides": (self.size(2), self.size(2)), "pads": pads}
        return self._filtered("conv", x, kernel, x.type.fixed_shape[1], self.among(1, 1, 1, 2), **geometry)

    def conv_transpose(self, x: Node) -> Node:
        kernel, groups = self.among((2, 2), (3, 3), (4, 4), (self.size(7), self.size(16))), self._groups(x)
        strides = self.among((2, 2), (self.size(4), self.size(8)))
        pads = [(self.upto(k - 1), self.upto(k - 1, -s)) for k, s in zip(kernel, strides, strict=True)]
        geometry = {"strides": strides, "pads": pads, "dilations": [self.among(1, 1, 1, 2, 3) for _ in kernel]}
        return self._filtered("conv_transpose", x, kernel, groups, self.size(300 // groups), **geometry)

    def matmul(self, x: Node) -> Node:
        if x.rank < 2:
            raise InvalidNode("no matrix")
        shape, on_left, other = x.type.fixed_shape, self.chance(0.3), self.size(1500)
        matrix = (other, shape[-2]) if on_left else (shape[-1], other)
        spread = shape[-1 - on_left] ** -0.5
        whole = (*(self.among(size, size, 1) for size in shape[self.upto(x.rank - 2) : -2]), *matrix)
        if math.prod(whole) > 4 * self.elements or x.type.size * other > MACS_PER_ELEMENT * self.elements:
            raise InvalidNode("too much work")
        y = self.among(self.constant(matrix), self.constant(whole)) if self.chance(0.4) else self.input(whole)
        return make("mul", make("matmul", *((y, x) if on_left else (x, y))), spread)

    def arithmetic(self, x: Node) -> Node:
        shape = tuple(self.among(size, size, 1) if size > 1 else self.size(3) for size in x.type.fixed_shape)
        shape = shape[self.upto(x.rank - 1) :] if self.chance(0.3) else shape
        if self.chance(0.1):
            return make("div", x, const(self.rng.uniform(0.5, 2, shape), F32))
        operands = x, self.constant(shape) if self.chance(0.3) else self.input(shape)
        return make(self.among("add", "add", "sub", "mul", "mul", "min", "max"), *operands[:: self.among(1, -1)])

    def hinge(self, x: Node) -> Node:
        slopes = self.constant((*x.type.fixed_shape[1:2], *[1] * (x.rank - 2)), 0.3)
        return self.among(
            make("clamp", x, low=0.0, high=self.among(math.inf, 1.5)),
            make("leaky_relu", x, alpha=0.1),
            make("prelu", x, slopes),
            make(self.among("abs", "neg"), x),
        )

    def table(self, x: Node) -> Node:
        if x.rank == 4 and self.chance(0.5):
            x = self.conv(x)
        curve = self.among("sigmoid", "tanh", "swish", "hard_swish", "gelu", "mish", "softplus", "erf", "exp", "sqrt")
        if curve in ("exp", "sqrt"):
            x = make("clamp", x, low=0.1 if curve == "sqrt" else -6.0, high=2.0)
        return make(curve, x)

    def pool(self, x: Node) -> Node:
        window = self.among((2, 2), (3, 3), (5, 5), (self.size(16), self.size(64)), x.type.fixed_shape[2:])
        pads = [self.among((0, 0), (self.upto(k - 1), self.upto(k - 1))) for k in window]
        strides = [self.among(1, 2, k, self.size(31)) for k in window]
        kind, counted = self.among("max", "max", "min", "mean", "mean"), self.chance(0.5)
        y = make("pool", x, kind=kind, window=window, strides=strides, pads=pads, count_pads=counted)
        if y.type.size * math.prod(window) > 32 * self.elements:
            raise InvalidNode("too much work")
        return y

    def reduce(self, x: Node) -> Node:
        axes = tuple(axis for axis in range(x.rank) if self.chance(0.4)) or (self.upto(x.rank - 1),)
        # Around a mean of 0, a long sum would be all rounding error.
        y = make("reduce", make("add", x, 1.0), kind=(kind := self.among("sum", "mean", "max", "min")), axes=axes)
        return make("mul", y, 2 * y.type.size / x.type.size) if kind == "sum" else y

    def resize(self, x: Node) -> Node:
        size = [self.among(2 * s, s * self.size(5), self.upto(3 * s, 1), self.size(s)) for s in x.type.fixed_shape[2:]]
        coordinates = self.among("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
        how = {"mode": self.among("nearest", "linear"), "coordinates": coordinates, "rounding": self.among(*ROUNDINGS)}
        return make("resize", x, size=size, **how)

    def transpose(self, x: Node) -> Node:
        return make("transpose", x, perm=self.rng.permutation(x.rank).tolist())

    def reshape(self, x: Node) -> Node:
        left, shape = x.type.size, []
        for _ in range(self.among(0, 1, 2, 3, 3, 3)):
            shape.append(self.among(*(d for d in range(1, min(left, 2048) + 1) if left % d == 0)))
            left //= shape[-1]
        return make("reshape", x, shape=(*shape, left)[:: self.among(1, -1)])

    def pad(self, x: Node) -> Node:
        pads = [self.among((0, 0), (self.upto(min(s - 1, 5)), self.upto(3))) for s in x.type.fixed_shape]
        mode = self.among("constant", "constant", "reflect", "symmetric", "edge")
        return make("pad", x, pads=pads, mode=mode, value=self.among(0.0, -1.5))

    def slice(self, x: Node) -> Node:
        spans = [
            range(self.upto(size // 3), size - self.upto(size // 3), self.among(1, 1, 2, self.size(31)))
            if self.chance(0.5)
            else range(size)
            for size in x.type.fixed_shape
        ]
        starts, sizes, steps = zip(*((span.start, len(span), span.step) for span in spans), strict=True)
        return make("slice", x, starts=starts, sizes=sizes, steps=steps)

    def gather(self, x: Node) -> Node:
        axis = self.upto(x.rank - 1)
        return make("gather", x, const(self.rng.integers(x.type.fixed_shape[axis], size=self.size(12))), axis=axis)

    def expand(self, x: Node) -> Node:
        return make("expand", x, shape=tuple(size if size > 1 else self.size(9) for size in x.type.fixed_shape))

    def concat(self, x: Node) -> Node:
        axis, shape = self.upto(x.rank - 1), x.type.fixed_shape
        other = (*shape[:axis], self.size(shape[axis]), *shape[axis + 1 :])
        makers = lambda: x, lambda: self.hinge(x), lambda: self.input(other), lambda: self.constant(other)
        parts = [x, *(self.among(*makers)() for _ in range(self.size(3)))]
        return make("concat", *parts[:: self.among(1, -1)], axis=axis)

    def softmax(self, x: Node) -> Node:
        return make("softmax", x, axis=self.upto(x.rank - 1))

    def layer_norm(self, x: Node) -> Node:
        axis = self.among(x.rank - 1, self.upto(x.rank - 1))
        shape = x.type.fixed_shape[axis:]
        if math.prod(shape) < 8:
            raise InvalidNode("the variance of so few values is ill-conditioned")
        if x.op == "fake_quant":
            raise InvalidNode("values that lie within a step of each other make it so too")
        return make("layer_norm", x, self.constant(shape), self.constant(shape), axis=axis, epsilon=1e-5)

    def rms_norm(self, x: Node) -> Node:
        return make("rms_norm", x, **self.layer_norm(x).attrs)

    def residual(self, x: Node) -> Node:
        """A diamond."""
        y, kernel = x, self.among(1, 3, 3, 5)
        for outputs in self.size(48), x.type.fixed_shape[1]:
            y = self._filtered("conv", y, (kernel, kernel), 1, outputs, pads=[(kernel // 2, kernel // 2)] * 2)
            y = make("swish", y) if self.chance(0.3) else y
        return make(self.among("add", "add", "mul"), x, y)

    def rounded(self, x: Node) -> Node:
        """A layer of a model that is quantised already, with a grid on either side."""

        def on_grid(y: Node) -> Node:
            dtype, zero = self.among(U8, I8), self.among(128, 100, 150)
            return make("fake_quant", y, scale=self.among(1 / 32, 0.04), zero=zero - 128 * (dtype == I8), dtype=dtype)

        x = on_grid(self.conv(on_grid(x)) if self.chance(0.6) else x)
        kind = self.among("table", "table", "hinge", "arithmetic", "depthwise", "pool", "concat", "resize", "matmul")
        return on_grid(self.layer(kind, x))

    def layer(self, kind: str, x: Node) -> Node:
        if kind in ON_IMAGES and (x.rank != 4 or x.type.fixed_shape[0] > MAX_BATCH):
            raise InvalidNode("no image, or too many")
        y = getattr(self, kind)(x)
        nodes = [node for node in post_order([y]) if node.inputs]
        if y is x or any(refusal(node) or node.type.size > 4 * self.elements for node in nodes):
            raise InvalidNode("not for the KPU, or too large")
        return y


ON_IMAGES = ("conv", "patches", "depthwise", "conv_transpose", "pool", "resize", "residual", "rounded")
LAYERS = (*ON_IMAGES, "matmul", "arithmetic", "hinge", "table", "reduce", "transpose", "reshape", "pad", "slice")
LAYERS += ("gather", "expand", "concat", "softmax", "layer_norm", "rms_norm")
KINDS = (*LAYERS, "network")


def _until_valid(attempt: Callable[[], T], tries: int = 10_000) -> T:
    for _ in range(tries - 1):
        try:
            return attempt()
        except InvalidNode:
            continue
    return attempt()


def random_case(kind: str, seed: int, elements: int = 20_000) -> Case:
    """One layer of `kind`, or a network of several, on an input of at most `elements`."""
    draw = Draw((KINDS.index(kind), seed), elements)

    def tensors() -> list[Node]:
        made = [draw.input(draw.shape(kind in (*ON_IMAGES, "network")))]
        if kind != "network":
            return [*made, draw.layer(kind, made[0])]
        for _ in range(draw.upto(7, 2)):
            x = made[-1] if draw.chance(0.8) else draw.among(*made)
            made.append(_until_valid(lambda: draw.layer(draw.among(*LAYERS, *ON_IMAGES, "conv"), x), 30))  # noqa: B023
        return made

    made = _until_valid(tensors)
    read = {x for node in post_order(made) for x in node.inputs}
    outputs = [y for y in made[1:] if y not in read or draw.chance(0.15)]
    graph = _graph(draw.inputs, outputs)
    samples = [[draw.array(x.type) for x in graph.inputs] for _ in range(2)]
    for index, values in enumerate(evaluate(graph, samples[0])):
        low, high, dtype = min(float(values.min()), 0), max(float(values.max()), 0.01), draw.among(*[F32] * 4, U8, I8)
        if dtype != F32:
            scale = (high - low) / 255
            zero = round(-low / scale) - 128 * (dtype == I8)
            outputs[index] = make("quantize", outputs[index], scale=scale, zero=zero, dtype=dtype)
    options = dict(zip(("quant_type", "w_quant_type"), draw.among(*TYPES), strict=True))
    options |= {"schedule": draw.among("overlapped", "overlapped", "serial")}
    options |= {"calibrate_method": draw.among("Channel", "Channel", "NoClip")}
    options |= {} if draw.chance(0.15) else {"int16_budget": 0}
    return Case(_graph(draw.inputs, outputs), samples, options)


def _graph(inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    names = tuple(f"y{index}" for index in range(len(outputs)))
    used = set(post_order(outputs))
    return name_all(Graph(tuple(x for x in inputs if x in used), tuple(outputs), names))
