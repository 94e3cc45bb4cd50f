"""Seeded random ONNX models that mix convolutions, transposes, reshapes, pads, concats and shared values."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NCHW, NHWC = (0, 1, 2, 3), (0, 2, 3, 1)
MAX_CHANNELS, MAX_SIDE = 32, 20
RECENT = 4
"""How far back an op reaches for a value that another has read already."""


@dataclass(frozen=True)
class Image:
    name: str
    size: tuple[int, ...]
    """Batch, channels, rows, columns."""
    order: tuple[int, ...] = NCHW
    """Which of those each axis of the tensor is."""

    @property
    def shape(self) -> list[int]:
        return [self.size[axis] for axis in self.order]

    def resized(self, name: str, axis: int, length: int) -> Image:
        return replace(self, name=name, size=(*self.size[:axis], length, *self.size[axis + 1 :]))


class _Builder:
    """Each step takes an image and gives one of about the same magnitude, so that deep graphs still quantise."""

    def __init__(self, seed: int) -> None:
        self.dice, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.home = self.dice.choice([NCHW, NHWC])
        size = (1, self.dice.choice([1, 3, 4, 8]), self.dice.choice([1, 4, 7, 8]), self.dice.choice([4, 8, 9]))
        self.images = [Image("x", size, self.home)]

    def emit(self, op: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], f"node{len(self.nodes)}", **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return self.constants[-1].name

    def in_order(self, x: Image, order: tuple[int, ...]) -> Image:
        if x.order == order:
            return x
        return Image(self.emit("Transpose", x.name, perm=[x.order.index(axis) for axis in order]), x.size, order)

    def conv(self, x: Image) -> Image:
        _, channels, rows, columns = x.size
        groups = channels if self.dice.random() < 0.2 else 1
        outputs = channels if groups > 1 or self.dice.random() < 0.4 else self.dice.choice([4, 6, 8])
        kernel = [self.dice.choice([1, 3]) if side > 1 else 1 for side in (rows, columns)]
        pads = [k // 2 * (side < 6 or self.dice.random() < 0.6) for k, side in zip(kernel, x.size[2:], strict=True)]
        stride = 2 if max(rows, columns) > 12 else 1
        w = self.noise.normal(size=(outputs, channels // groups, *kernel))
        w /= np.sqrt(np.square(w).sum((1, 2, 3), keepdims=True))
        bias = self.noise.normal(0, 0.2, outputs)
        source = self.in_order(x, NCHW).name
        name = self.emit("Conv", source, w, bias, pads=pads * 2, strides=[stride] * 2, group=groups)
        sides = [(side + 2 * p - k) // stride + 1 for side, p, k in zip(x.size[2:], pads, kernel, strict=True)]
        return self.in_order(Image(name, (1, outputs, *sides)), self.home)

    def pool(self, x: Image) -> Image:
        op = self.dice.choice(["MaxPool", "AveragePool"])
        name = self.emit(op, self.in_order(x, NCHW).name, kernel_shape=[3, 3], pads=[1] * 4)
        return self.in_order(Image(name, x.size), self.home)

    def activation(self, x: Image) -> Image:
        match self.dice.choice(["Relu", "LeakyRelu", "Tanh", "Clip", "Swish"]):
            case "Clip":
                return replace(x, name=self.emit("Clip", x.name, -0.75, 1.5))
            case "Swish":
                return replace(x, name=self.emit("Mul", x.name, self.emit("Sigmoid", x.name)))
            case op:
                return replace(x, name=self.emit(op, x.name))

    def arithmetic(self, x: Image) -> Image:
        op, axis = self.dice.choice(["Add", "Sub", "Mul", "Div"]), self.dice.choice([0, 1, 1, 1, 3])
        shape = [length if own == axis else 1 for own, length in zip(x.order, x.shape, strict=True)]
        k = self.noise.normal(0, 0.3, shape) if op in ("Add", "Sub") else self.noise.uniform(0.7, 1.4, shape)
        operands = (k, x.name) if op != "Div" and self.dice.random() < 0.3 else (x.name, k)
        return replace(x, name=self.emit(op, *operands))

    def transpose(self, x: Image) -> Image:
        moved = self.in_order(x, tuple(self.dice.sample(NCHW, 4)))
        if self.dice.random() < 0.7:
            return moved
        # Reading the result as another image makes a transpose that nothing undoes.
        return replace(
            moved, size=(*x.size[:2], x.size[3], x.size[2]), order=tuple((0, 1, 3, 2)[a] for a in moved.order)
        )

    def reshape(self, x: Image) -> Image:
        a, b, c, d = x.shape
        shape = self.dice.choice([[a, b, c * d], [a * b, c, d], [a, b, 1, c, d], [a * b * c * d]])
        inner = self.activation(replace(x, name=self.emit("Reshape", x.name, shape)))
        return replace(x, name=self.emit("Reshape", inner.name, x.shape))

    def pad(self, x: Image) -> Image:
        if max(x.size[2:]) > MAX_SIDE:
            return self.conv(x)
        mode, fill = self.dice.choice([("constant", 0.0), ("constant", 0.0), ("constant", 0.5), ("reflect", 0.0)])
        sides = [[self.dice.randint(0, 1) * (axis > 1 and x.size[axis] > 1) for axis in NCHW] for _ in range(2)]
        name = self.emit("Pad", x.name, [side[axis] for side in sides for axis in x.order], fill, mode=mode)
        return replace(x, name=name, size=tuple(map(sum, zip(x.size, *sides, strict=True))))

    def partner(self, x: Image, first_axis: int) -> Image:
        """An earlier value, or a sibling, whose size agrees from that axis on."""
        fitting = [y for y in self.images[-RECENT:] if y != x and y.size[first_axis:] == x.size[first_axis:]]
        return self.in_order(self.dice.choice(fitting), x.order) if fitting else self.activation(x)

    def add(self, x: Image) -> Image:
        return replace(x, name=self.emit("Mul", self.emit("Add", x.name, self.partner(x, 0).name), 0.7))

    def concat(self, x: Image) -> Image:
        other = self.partner(x, 2)
        if x.size[1] + other.size[1] > MAX_CHANNELS:
            return self.add(x)
        return x.resized(self.emit("Concat", x.name, other.name, axis=x.order.index(1)), 1, x.size[1] + other.size[1])

    def slice(self, x: Image) -> Image:
        axis = self.dice.choice([1, 1, 3])
        if x.size[axis] < 8:
            return self.concat(x)
        start, end = self.dice.choice([(0, x.size[axis] // 2), (x.size[axis] // 2, x.size[axis]), (1, x.size[axis])])
        return x.resized(self.emit("Slice", x.name, [start], [end], [x.order.index(axis)]), axis, end - start)

    def shuffle(self, x: Image) -> Image:
        if x.size[1] % 2:
            return self.conv(x)
        at, perm = x.order.index(1), list(range(5))
        perm[at : at + 2] = at + 1, at
        split = self.emit("Reshape", x.name, [*x.shape[:at], 2, x.size[1] // 2, *x.shape[at + 1 :]])
        return replace(x, name=self.emit("Reshape", self.emit("Transpose", split, perm=perm), x.shape))


STEPS = {
    _Builder.conv: 7,
    _Builder.activation: 3,
    _Builder.arithmetic: 3,
    _Builder.transpose: 2,
    _Builder.reshape: 2,
    _Builder.pad: 2,
    _Builder.add: 2,
    _Builder.concat: 2,
    _Builder.slice: 1,
    _Builder.shuffle: 1,
    _Builder.pool: 1,
}
"""With their odds."""


def random_model(seed: int, nodes: int = 20) -> onnx.ModelProto:
    """A model of at least `nodes` nodes, with the one input `x`. Every value that nothing reads is an output."""
    builder = _Builder(seed)
    dice, images = builder.dice, builder.images
    images.append(builder.conv(images[0]))
    while len(builder.nodes) < nodes:
        (step,) = dice.choices(list(STEPS), list(STEPS.values()))
        images.append(step(builder, images[-1] if dice.random() < 0.85 else dice.choice(images[-RECENT:])))
    read = {name for node in builder.nodes for name in node.input}
    ports = {y.name: helper.make_tensor_value_info(y.name, TensorProto.FLOAT, y.shape) for y in images}
    outputs = [port for name, port in ports.items() if name not in read]
    graph = helper.make_graph(builder.nodes, f"random{seed}", [ports["x"]], outputs, builder.constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def random_inputs(model: onnx.ModelProto, count: int) -> list[dict[str, np.ndarray]]:
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    return [{"x": x} for x in np.random.default_rng(0).uniform(-1.5, 1.5, (count, *shape)).astype(np.float32)]
