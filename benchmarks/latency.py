"""Each model's estimated latency beside the least that its multiply-adds and DDR traffic allow.

python -m benchmarks.latency [SUITE]
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.suite import measure, models_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", nargs="?", type=Path, help="a folder as benchmarks/suite.py describes it")
    suite = parser.parse_args().suite
    print("| Model | Estimate, ms | Bound, ms | Ratio | Launches | DDR, MB |\n| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for model in models_of(suite, Path(scratch)):
            estimate = measure(model).report["estimate"]
            ms, bound = estimate["latency_ms"], estimate["bound_ms"]
            cells = f"{ms:.3f}", f"{bound:.3f}", f"{ms / bound:.2f}", estimate["launches"]
            print(f"| {model.stem}", *cells, f"{estimate['ddr_bytes'] / 1e6:.1f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
