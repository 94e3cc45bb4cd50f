"""Processor time and peak memory of each stage of a compile, and of the whole command.

python -m benchmarks.compile_time [SUITE]
"""

from __future__ import annotations

import argparse
import tempfile
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path

from benchmarks.suite import measure, models_of
from compiler import compile_model
from compiler.options import parse_options


def by_stage(model: Path) -> dict[str, tuple[float, float]]:
    """Seconds, and the most megabytes that were allocated at once if tracemalloc is on."""
    marks: list[tuple[str, float, int]] = []

    def mark(stage: str, _: float = 0) -> None:
        if not marks or marks[-1][0] != stage:
            marks.append((stage, time.process_time(), tracemalloc.get_traced_memory()[1]))
            tracemalloc.reset_peak()

    data, options = model.with_suffix(""), model.with_suffix(".json")
    chosen = parse_options(options.read_bytes() if options.exists() else {})
    compile_model(model, chosen, data if data.exists() else None, on_progress=mark)
    mark("")
    return {start[0]: (end[1] - start[1], end[2] / 2**20) for start, end in pairwise(marks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", nargs="?", type=Path, help="a folder as benchmarks/suite.py describes it")
    suite = parser.parse_args().suite
    with tempfile.TemporaryDirectory() as scratch:
        for model in models_of(suite, Path(scratch)):
            whole = measure(model)
            tracemalloc.start()  # it slows Python down, so the times come from a second run
            traced = by_stage(model)
            tracemalloc.stop()
            print(f"{model.stem}: the command takes {whole.cpu_seconds:.2f} s and {whole.peak_mb:.0f} MB")
            for stage, (seconds, _) in by_stage(model).items():
                print(f"  {stage:12}{seconds:6.2f} s{traced[stage][1]:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
