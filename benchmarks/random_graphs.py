"""Compiles seeded random graphs, runs them on the vendor's simulator and compares with ONNX Runtime.

Each kmodel also runs on the executor, which must agree with the simulator.

python -m benchmarks.random_graphs [--count 300] [--first 0] [--target k230]
"""

from __future__ import annotations

import argparse
import sys

import numpy as np

from compiler import CompileError
from tests.optimise.on_simulator import TOLERANCE, error_on_simulator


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
