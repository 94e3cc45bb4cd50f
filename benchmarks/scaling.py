"""How a compile grows with layers, weights, samples, nodes, steps and pixels, and what the largest models take.

python -m benchmarks.scaling
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.suite import Measured, measure, run_command, write_model
from tests.generators.networks import classifier, detector, filters, images, sums, unrolled

MAX_RATIO, MAX_PEAK_MB = 12, 2048


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((4, 1, *shape), np.float32)


TENFOLD: dict[str, tuple[Callable[[int], tuple[bytes, np.ndarray]], int, int]] = {
    "layers": (lambda blocks: (classifier(blocks), images(8, 64)), 20, 200),
    "weights": (lambda width: (classifier(width=width), images(8, 64)), 128, 405),
    "samples": (lambda count: (classifier(), images(count, 64)), 100, 1000),
    "nodes": (lambda count: (sums(count), images(8, 16)), 200, 2000),
    "steps": (lambda steps: (unrolled(steps), noise(steps, 32)), 20, 200),
    "pixels": (lambda width: (filters(width * 9 // 16, width), noise(3, width * 9 // 16, width)), 608, 1920),
}
"""What makes a model and its samples from a size, and two sizes."""


def measured(model: bytes, samples: np.ndarray) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        return measure(write_model(Path(scratch), "model", model, samples))


def without_start_up(model: bytes, samples: np.ndarray) -> tuple[float, float]:
    """Processor seconds and megabytes. Start-up is left out, since it would flatter the ratio."""
    result = measured(model, samples)
    return result.cpu_seconds - run_command("--version")[0], result.peak_mb


def main() -> int:
    passed = True
    for name, (build, *sizes) in TENFOLD.items():
        (small, before), (large, after) = (without_start_up(*build(size)) for size in sizes)
        print(
            f"Ten times the {name}: {small:.2f} s to {large:.2f} s ({large / small:.1f} times), "
            f"{before:.0f} MB to {after:.0f} MB",
            flush=True,
        )
        passed &= large / small <= MAX_RATIO
    for name, make, size in (
        ("classifier", lambda: classifier(blocks=6, width=512, size=128), 128),
        ("detector at 1280x1280", lambda: detector(1280), 1280),
    ):
        result = measured(model := make(), images(8, size))
        print(f"A {len(model) / 1e6:.0f} MB {name}: {result.cpu_seconds:.1f} s, {result.peak_mb:.0f} MB", flush=True)
        passed &= result.peak_mb < MAX_PEAK_MB
    return not passed


if __name__ == "__main__":
    sys.exit(main())
