"""Hashes the kmodels of a fixed set of generated models, to show that a refactoring changed nothing.

python -m benchmarks.replay > before.txt    # then make the change
python -m benchmarks.replay | diff before.txt -

Calibration uses BLAS, whose rounding depends on the processor, so compare runs of one machine.
"""

from __future__ import annotations

import argparse
import hashlib
from collections.abc import Iterator
from typing import Any

from compiler import compile_model
from tests.generators.graphs import random_inputs, random_model
from tests.generators.networks import classifier, detector, images

FRAMES = {"preprocess": True, "mean": [0.5] * 3, "std": [0.25] * 3, "swapRB": True}
OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "cpu": {"target": "cpu"},
    "int8": {"quant_type": "int8", "w_quant_type": "int8", "calibrate_method": "Kld"},
    "int16": {"w_quant_type": "int16", "schedule": "serial"},
    "mixed": {"target_cosine": 0.99999, "int16_budget": 0},
    "preprocess": FRAMES,
}


def compiles(graphs: int) -> Iterator[tuple[str, bytes, dict[str, Any], Any]]:
    for name, options in OPTIONS.items():
        yield f"classifier {name}", classifier(2, 24, 32), options, {"x": images(4, 32)}
    yield "detector", detector(64), {}, {"x": images(4, 64)}
    buckets = {"input_shapes": {"x": [1, 3, 32, "width"]}, "shape_bucket_range_info": {"width": [8, 32, 4]}}
    yield "buckets", classifier(1, 8, "side"), buckets, {"x": images(4, 32)}
    for seed in range(graphs):
        model = random_model(seed)
        yield f"graph {seed}", model.SerializeToString(), {}, random_inputs(model, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", type=int, default=60, help="how many random graphs")
    for name, *arguments in compiles(parser.parse_args().graphs):
        print(hashlib.sha256(compile_model(*arguments).kmodel).hexdigest()[:16], name, flush=True)


if __name__ == "__main__":
    main()
