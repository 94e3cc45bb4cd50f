"""Runs kmodels on the executor and on the vendor's simulator, and prints how they differ and what the executor costs.

python -m benchmarks.executor FOLDER... [--compared 2] [--frames 8]

Each folder holds `model.kmodel`, and in `calibration` an .npz file for each sample, with one array per input, in order.
The cost is that of `kpuforge run` over a folder of frames, start-up included.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.suite import run_command
from compiler.simulator import simulate
from tests.executor.agreement import TOLERANCE, difference


def cost(kmodel: Path, files: Sequence[Path], frames: int) -> tuple[float, float]:
    """CPU seconds a frame and peak MB. The files are repeated to make up the number."""
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as outputs:
        for index, file in enumerate(itertools.islice(itertools.cycle(files), frames)):
            Path(inputs, f"{index}.npz").symlink_to(file.resolve())
        cpu_seconds, peak_mb = run_command("run", kmodel, "--input", inputs, "-o", outputs)
    return cpu_seconds / frames, peak_mb


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--compared", type=int, default=2, help="samples that also run on the simulator")
    parser.add_argument("--frames", type=int, default=8, help="frames to time")
    arguments = parser.parse_args()
    print("| Model | Difference | CPU seconds a frame | Peak MB |\n| --- | --- | --- | --- |")
    wrong = False
    for folder in arguments.folders:
        path, files = folder / "model.kmodel", sorted((folder / "calibration").glob("*.npz"))
        kmodel, samples = path.read_bytes(), [list(np.load(file).values()) for file in files[: arguments.compared]]
        found = difference(kmodel, samples, simulate(kmodel, samples))
        seconds, peak_mb = cost(path, files, arguments.frames)
        print(f"| {folder.name} | {found:.2g} | {seconds:.2f} | {peak_mb:.0f} |", flush=True)
        wrong |= found > TOLERANCE
    return wrong


if __name__ == "__main__":
    sys.exit(main())
