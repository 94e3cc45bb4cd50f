"""Seeded ONNX networks in the shapes that people compile, at any depth, width and image size."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class _Builder:
    def __init__(self) -> None:
        self.rng, self.numbers = np.random.default_rng(0), itertools.count()
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.channels = {"x": 3}

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"k{next(self.numbers)}"))
        return self.constants[-1].name

    def op(self, kind: str, *operands: str, channels: int = 0, **attributes: Any) -> str:
        name = f"{kind.lower()}{next(self.numbers)}"
        self.nodes.append(helper.make_node(kind, operands, [name], name, **attributes))
        self.channels[name] = channels or self.channels[operands[0]]
        return name

    def conv(self, x: str, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.5) -> str:
        shape = outputs, self.channels[x], kernel, kernel
        weights = self.rng.standard_normal(shape, np.float32) * np.float32(gain / np.sqrt(np.prod(shape[1:])))
        bias = self.rng.standard_normal(outputs, np.float32) / 8
        geometry = {"pads": [kernel // 2] * 4, "strides": [stride] * 2}
        return self.op("Conv", x, self.constant(weights), self.constant(bias), channels=outputs, **geometry)

    def silu_conv(self, x: str, outputs: int, kernel: int = 3, stride: int = 1) -> str:
        y = self.conv(x, outputs, kernel, stride)
        return self.op("Mul", y, self.op("Sigmoid", y))

    def joined(self, *parts: str) -> str:
        return self.op("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def cross_stage(self, x: str, outputs: int) -> str:
        half = self.silu_conv(x, outputs // 2, 1)
        deep = self.op("Add", half, self.silu_conv(self.silu_conv(half, outputs // 2), outputs // 2))
        return self.silu_conv(self.joined(self.silu_conv(x, outputs // 2, 1), half, deep), outputs, 1)

    def depthwise(self, x: str, kernel: int, stride: int) -> str:
        weights = self.rng.standard_normal((self.channels[x], 1, kernel, kernel), np.float32) * np.float32(1.5 / kernel)
        geometry = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": self.channels[x]}
        return self.op("Conv", x, self.constant(weights), **geometry)

    def dense(self, x: str, outputs: int) -> str:
        weights = self.rng.standard_normal((self.channels[x], outputs), np.float32) / np.float32(
            self.channels[x] ** 0.5
        )
        return self.op("MatMul", x, self.constant(weights), channels=outputs)

    def norm(self, x: str) -> str:
        return self.op("LayerNormalization", x, self.constant(np.ones(self.channels[x], np.float32)))

    def model(self, size: int | str | list[int], y: str) -> bytes:
        """`size` is an image's side, or a whole shape."""
        x = helper.make_tensor_value_info(
            "x", TensorProto.FLOAT, size if isinstance(size, list) else [1, 3, size, size]
        )
        result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [x], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def classifier(blocks: int = 8, width: int = 64, size: int | str = 64) -> bytes:
    """A residual network of two 3x3 convolutions a block."""
    b = _Builder()
    x = b.op("Relu", b.conv("x", width, 7, 4))
    for _ in range(blocks):
        inner = b.op("Relu", b.conv(x, width))
        x = b.op("Relu", b.op("Add", x, b.conv(inner, width, gain=0.5 / blocks**0.5)))
    return b.model(size, b.op("Flatten", b.conv(b.op("GlobalAveragePool", x), 100, 1)))


def detector(size: int = 320) -> bytes:
    """Of a small YOLO's size: five strides, a feature pyramid, and three heads joined into one output."""
    b = _Builder()
    x, levels = b.silu_conv("x", 16, stride=2), []
    for width in 32, 64, 128, 256:
        levels.append(x := b.cross_stage(b.silu_conv(x, width, stride=2), width))
    pyramid, twice = [x], b.constant(np.array([1, 1, 2, 2], np.float32))
    for level in levels[2:0:-1]:
        pyramid.append(b.cross_stage(b.joined(b.op("Resize", pyramid[-1], "", twice), level), b.channels[level]))
    heads = (b.conv(b.silu_conv(b.silu_conv(level, 80), 80), 84, 1) for level in pyramid)
    rows = b.constant([1, 84, -1])
    return b.model(size, b.op("Concat", *(b.op("Reshape", head, rows) for head in heads), axis=2))


def mobile(size: int = 96) -> bytes:
    """Inverted residual blocks, with 3x3 and 5x5 depthwise layers."""
    b = _Builder()
    x = b.op("Relu", b.conv("x", 16, stride=2))
    for width, kernel, stride in (24, 3, 2), (24, 3, 1), (40, 5, 2), (40, 5, 1), (80, 3, 2):
        wide = b.op("Relu", b.conv(x, 4 * b.channels[x], 1))
        y = b.conv(b.op("Relu", b.depthwise(wide, kernel, stride)), width, 1, gain=1)
        x = b.op("Add", x, y) if stride == 1 else y
    return b.model(size, b.op("Flatten", b.conv(b.op("GlobalAveragePool", x), 100, 1)))


def encoder(tokens: int = 48, width: int = 96, blocks: int = 2) -> bytes:
    """A transformer with heads of 32 features."""
    b = _Builder()
    x, b.channels["x"] = "x", width
    split, joined = b.constant([1, tokens, -1, 32]), b.constant([1, tokens, width])
    for _ in range(blocks):
        normal = b.norm(x)
        q, k, v = (
            b.op("Transpose", b.op("Reshape", b.dense(normal, width), split), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        shares = b.op("Softmax", b.op("Mul", b.op("MatMul", q, k), b.constant(np.float32(32**-0.5))))
        mixed = b.op("Reshape", b.op("Transpose", b.op("MatMul", shares, v), perm=[0, 2, 1, 3]), joined)
        x = b.op("Add", x, b.dense(mixed, width))
        x = b.op("Add", x, b.dense(b.op("Relu", b.dense(b.norm(x), 4 * width)), width))
    return b.model([1, tokens, width], x)


def sums(count: int, size: int = 16) -> bytes:
    """A chain of adds, each of the last sum and the input."""
    b, x = _Builder(), "x"
    for _ in range(count):
        x = b.op("Add", x, "x")
    return b.model(size, x)


def filters(height: int, width: int) -> bytes:
    """Five convolutions at the size of the frame, as a denoiser has."""
    b, x = _Builder(), "x"
    for _ in range(4):
        x = b.op("Relu", b.conv(x, 16))
    return b.model([1, 3, height, width], b.conv(x, 3))


def unrolled(steps: int, width: int = 32) -> bytes:
    """A gated recurrent layer with its steps written out, as Keras and PyTorch's tracer leave one."""
    b = _Builder()
    b.channels["x"] = width
    weights = [b.constant(b.rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)) for _ in range(4)]
    state = b.op("Gather", "x", b.constant(0), axis=1)
    for step in range(1, steps):
        x = b.op("Gather", "x", b.constant(step), axis=1)
        gate, new = (b.op("Add", b.op("MatMul", x, w), b.op("MatMul", state, u)) for w, u in (weights[:2], weights[2:]))
        state = b.op("Add", state, b.op("Mul", b.op("Sigmoid", gate), b.op("Sub", b.op("Tanh", new), state)))
    return b.model([1, steps, width], state)


def images(count: int, size: int) -> np.ndarray:
    """Blocks of colour under a little noise, stacked on a new first axis."""
    rng = np.random.default_rng(1)
    blocks = rng.standard_normal((count, 1, 3, size // 8, size // 8), np.float32).repeat(8, 3).repeat(8, 4)
    return blocks + rng.standard_normal(blocks.shape, np.float32) / 8
