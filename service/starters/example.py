"""A tiny detector and some drawn scenes, so that a first compile needs no download."""

import io
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw, ImageFilter

SIDE = 128
CLASSES = 3
PHOTOS = 12


def example_files() -> dict[str, bytes]:
    photos = {f"photos/scene_{seed:02}.jpg": _scene(seed) for seed in range(PHOTOS)}
    return {"model.onnx": detector().SerializeToString(), **photos}


class _Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, name: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else f"{name}.{position}" for position, x in enumerate(inputs)]
        constants = {n: x for n, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self.weights += [numpy_helper.from_array(x, n) for n, x in constants.items()]
        self.nodes.append(helper.make_node(op, names, [name], name=name, **attributes))
        return name

    def conv(self, name: str, x: str, depth: int, filters: int, kernel: int, stride: int = 1) -> str:
        spread = (2.5 / (depth * kernel * kernel)) ** 0.5
        weights = self.random.normal(0, spread, (filters, depth, kernel, kernel)).astype(np.float32)
        bias = self.random.normal(0, 0.1, filters).astype(np.float32)
        return self.add("Conv", name, x, weights, bias, strides=[stride] * 2, pads=[kernel // 2] * 4)

    def block(self, name: str, x: str, depth: int, filters: int, kernel: int = 3, stride: int = 1) -> str:
        y = self.conv(f"{name}.conv", x, depth, filters, kernel, stride)
        return self.add("Mul", name, y, self.add("Sigmoid", f"{name}.gate", y))


def detector() -> onnx.ModelProto:
    """Laid out as a YOLO export is: RGB in 0..1 to a box and class scores per cell. Its weights are untrained."""
    net = _Network()
    x = net.block("down", net.block("stem", "images", 3, 16, stride=2), 16, 32, stride=2)
    x = net.add("Add", "residual", x, net.block("expand", net.block("squeeze", x, 32, 16, kernel=1), 16, 32))
    x = net.block("deep", x, 32, 48, stride=2)
    pooled = net.add("MaxPool", "pool", x, kernel_shape=[5, 5], pads=[2] * 4)
    x = net.block("neck", net.add("Concat", "pyramid", x, pooled, axis=1), 96, 48, kernel=1)
    boxes = net.conv("boxes", x, 48, 4, kernel=1)
    scores = net.add("Sigmoid", "scores", net.conv("classes", x, 48, CLASSES, kernel=1))
    shape = [1, 4 + CLASSES, (SIDE // 8) ** 2]
    net.add("Reshape", "output0", net.add("Concat", "cells", boxes, scores, axis=1), np.array(shape, np.int64))
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    output = helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(net.nodes, "tiny_detector", [images], [output], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _scene(seed: int) -> bytes:
    """Balls and boxes under a graded sky."""
    random = np.random.default_rng(seed)
    width, height = 320, 240
    sky, ground = random.integers(0, 256, (2, 3))
    rows = np.linspace(sky, ground, height).astype(np.uint8)
    image = Image.fromarray(rows[:, None]).resize((width, height))
    pen = ImageDraw.Draw(image)
    for draw in [pen.ellipse, pen.rectangle] * 4:
        left, top, size = random.integers([0, 0, 20], [width - 40, height - 40, 90]).tolist()
        draw((left, top, left + size, top + size), fill=tuple(random.integers(0, 256, 3).tolist()))
    file = io.BytesIO()
    image.filter(ImageFilter.SMOOTH).save(file, "JPEG", quality=90)
    return file.getvalue()
