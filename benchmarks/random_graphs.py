"""Compiles seeded random graphs, runs them on the vendor's simulator and compares with ONNX Runtime.

Each kmodel also runs on the executor, which must agree with the simulator.

python -m benchmarks.random_graphs [--count 300] [--first 0] [--target k230]
"""

from __future__ import annotations

import argparse
import sys

import numpy as np
import onnxruntime

from benchmarks import executor
from benchmarks.graph_generator import random_inputs, random_model
from compiler import CompileError, compile_model
from compiler.simulator import simulate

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
    if (gap := executor.difference(kmodel, inputs, simulated)) > executor.TOLERANCE:
        raise AssertionError(f"The executor is {gap:.2g} from the simulator.")
    errors = [
        np.linalg.norm(got - want) / (np.linalg.norm(want) or 1) if got.shape == want.shape else np.inf
        for sample, outputs in zip(checked, simulated, strict=True)
        for got, want in zip(outputs, session.run(None, sample), strict=True)
    ]
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--target", choices=TOLERANCE, default="k230")
    args = parser.parse_args()
    right = []
    for seed in range(args.first, args.first + args.count):
        try:
            error = error_on_simulator(seed, args.target)
        except CompileError as refusal:
            print(f"seed {seed}: refused: {refusal}", flush=True)
            continue
        except Exception as fault:
            fault.add_note(f"with seed {seed}")
            raise
        if error <= TOLERANCE[args.target]:
            right.append(error)
        else:
            print(f"seed {seed}: relative error {error:.3g}", flush=True)
    spread = f"; relative error: median {np.median(right):.2g}, largest {max(right):.2g}" if right else ""
    print(f"{len(right)} of {args.count} within {TOLERANCE[args.target]}{spread}")
    return len(right) < args.count


if __name__ == "__main__":
    sys.exit(main())
