"""Compiles a seeded random graph, and compares the vendor's simulator with ONNX Runtime and with the executor."""

from __future__ import annotations

import numpy as np
import onnxruntime

from compiler import compile_model
from compiler.simulator import simulate
from tests.executor import agreement
from tests.generators.graphs import random_inputs, random_model

TOLERANCE = {"cpu": 1e-4, "k230": 0.06}
"""Of the relative error of any output. The KPU computes in 8 bits."""
CALIBRATION_SAMPLES, CHECKED_SAMPLES = 16, 2


def error_on_simulator(seed: int, target: str) -> float:
    """The largest relative error of any output. The samples are among those calibrated on, so none is clipped."""
    model = random_model(seed)
    data, samples = model.SerializeToString(), random_inputs(model, CALIBRATION_SAMPLES)
    kmodel = compile_model(data, {"target": target}, samples if target == "k230" else None).kmodel
    session = onnxruntime.InferenceSession(data)
    checked = samples[:CHECKED_SAMPLES]
    inputs = [[sample["x"]] for sample in checked]
    simulated = simulate(kmodel, inputs)
    if (gap := agreement.difference(kmodel, inputs, simulated)) > agreement.TOLERANCE:
        raise AssertionError(f"The executor is {gap:.2g} from the simulator.")
    errors = [
        np.linalg.norm(got - want) / (np.linalg.norm(want) or 1) if got.shape == want.shape else np.inf
        for sample, outputs in zip(checked, simulated, strict=True)
        for got, want in zip(outputs, session.run(None, sample), strict=True)
    ]
    return float(np.max(errors))
