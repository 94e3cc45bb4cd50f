"""How the optimiser's time grows with the graph, and what it takes on real models.

python -m benchmarks.egraph_scaling [MODEL ...] [--options FILE.json]
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path

from compiler.importers import import_model
from compiler.ir.graph import Graph
from compiler.optimise import optimise
from compiler.options import CompileOptions, parse_options
from tests.generators.graphs import random_model

SMALL, LARGE = 200, 2000
MAX_RATIO = 15
SEEDS, REPEATS = range(5), 3


def measure(graph: Graph) -> tuple[float, str]:
    """The least processor time of some runs, and why they stopped."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        reason = optimise(graph).stop_reason
        times.append(time.process_time() - start)
    return min(times), reason


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--options", type=Path, help="compile options for the models, such as ranges of dimensions")
    args = parser.parse_args()
    options = parse_options(json.loads(args.options.read_text()) if args.options else {})

    reasons, means = set(), {}
    for path in args.models:
        seconds, reason = measure(import_model(path, options).graph)
        print(f"{path.stem:20} {seconds:6.3f} s  {reason}", flush=True)
        reasons.add(reason)
    runs = {  # in turns, so that a slow minute falls on both sizes alike
        (seed, nodes): measure(import_model(random_model(seed, nodes).SerializeToString(), CompileOptions()).graph)
        for seed in SEEDS
        for nodes in (SMALL, LARGE)
    }
    for nodes in SMALL, LARGE:
        times, stops = zip(*(runs[seed, nodes] for seed in SEEDS), strict=True)
        means[nodes] = sum(times) / len(times)
        print(f"{f'{nodes} random nodes':20} {means[nodes]:6.3f} s  {', '.join(sorted(set(stops)))}", flush=True)
        reasons.update(stops)
    ratio = means[LARGE] / means[SMALL]
    print(f"{LARGE} nodes take {ratio:.1f} times as long as {SMALL}; at most {MAX_RATIO} is allowed")
    return ratio > MAX_RATIO or reasons != {"saturated"}


if __name__ == "__main__":
    sys.exit(main())
