"""Small float models for the quantiser's tests."""

import json
from dataclasses import dataclass

import numpy as np

from compiler import compile_model
from compiler.simulator import simulate
from tests.oracle import onnx_model, onnx_runtime, relative_error

SAME = "Conv<pads=[1,1,1,1]>"


def noise(*shape, seed=0, count=8):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape, np.float32) for _ in range(count)]


@dataclass(frozen=True)
class Model:
    data: bytes
    samples: list[np.ndarray]

    def compile(self, scheme=None, calibrated=True, **options):
        calibration = [{"x": x} for x in self.samples] if calibrated else None
        scheme = json.dumps(scheme).encode() if isinstance(scheme, dict) else scheme
        return compile_model(self.data, options, calibration, quant_scheme=scheme)

    def error(self, result, x=None):
        """On the simulator, against ONNX Runtime."""
        x = self.samples[0] if x is None else x
        return relative_error(simulate(result.kmodel, [[x]])[0], self.reference(x))

    def reference(self, x):
        return onnx_runtime(self.data, [[x]])[0]


def residual(**weights):
    text = f"""g (float[1,4,8,8] x) => (float[1,5] y) <int64[2] shape = {{1, 512}}> {{
        c1 = {SAME}(x, w1, b1)  r1 = Relu(c1)  c2 = {SAME}(r1, w2)  s = Sigmoid(c2)  a = Add(s, r1)
        flat = Reshape(a, shape)  y = MatMul(flat, w3) }}"""
    shapes = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 8, 3, 3), "w3": (512, 5)}
    return Model(onnx_model(text, **shapes | weights), noise(1, 4, 8, 8))


def chain(length, side=8, **weights):
    """Convolutions c0, c1, ... with weights w0, w1, ... and a Relu between them."""
    body = " ".join(f"c{n} = {SAME}({f'r{n - 1}' if n else 'x'}, w{n}) r{n} = Relu(c{n})" for n in range(length - 1))
    image = f"float[1,16,{side},{side}]"
    text = f"g ({image} x) => ({image} y) {{ {body} y = {SAME}(r{length - 2}, w{length - 1}) }}"
    shapes = {f"w{n}": (16, 16, 3, 3) for n in range(length)}
    return Model(onnx_model(text, **shapes | weights), noise(1, 16, side, side))


def layers(result):
    return {layer["name"]: layer for layer in result.report["layers"]}


def error_of(result):
    return max(output["error"] for output in result.report["accuracy"])
