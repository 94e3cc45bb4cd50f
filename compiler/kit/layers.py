"""Tiny models in ONNX's text form, compiled for the KPU whether or not that pays."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.parser

from compiler.pipeline import compile_model
from compiler.result import CompileResult
from compiler.timing_profile import ASSUMED, MOST_FACTOR

SAMPLES = 3
_ONLY_THE_KPU = {rate: value * MOST_FACTOR for rate, value in ASSUMED.items() if rate.startswith("cpu_")}
_ONLY_THE_KPU["kpu_launch_seconds"] = ASSUMED["kpu_launch_seconds"] / MOST_FACTOR


@dataclass(frozen=True)
class Layers:
    """`text` makes y from x, and perhaps from a second input z. In it, w32x8x3x3 is random weights of that shape."""

    shape: tuple[int, ...]
    text: str
    options: Mapping[str, Any] = field(default_factory=dict)
    second: tuple[int, ...] = ()

    def compiled(self, schedule: str) -> CompileResult:
        random = np.random.default_rng(0)
        shapes = {"x": self.shape} | ({"z": self.second} if self.second else {})
        ports = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
        header = '<ir_version: 9, opset_import: ["": 18]>'
        model = onnx.parser.parse_model(f"{header} kit ({ports}) => (float[] y) {{ {self.text} }}")
        for name, sides in dict(re.findall(r"\b(w(\d[\dx]*)\w*)", self.text)).items():
            shape = tuple(map(int, sides.split("x")))
            weights = random.normal(0, math.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
        options = {"int16_budget": 0, "finetune_weights_method": "NoFineTuneWeights", **self.options}
        options |= {"schedule": schedule, "timing": _ONLY_THE_KPU}

        def values(shape: tuple[int, ...]) -> np.ndarray:
            if (dtype := options.get("input_type", "float32")) == "float32":
                return random.standard_normal(shape, np.float32)
            return random.integers(0, 256, shape, np.uint8).view(dtype)

        samples = [{name: values(shape) for name, shape in shapes.items()} for _ in range(SAMPLES)]
        return compile_model(model.SerializeToString(), options, samples)


def integers(*values: int) -> str:
    return f"Constant<value_ints={list(values)}>()"


def as_bytes(dtype: str = "uint8") -> dict[str, Any]:
    return {"preprocess": True, "input_type": dtype, "input_range": [-2, 2]}
