"""How a compile grows with layers, weights and samples, and what the largest models take.

python -m benchmarks.scaling
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks.suite import Measured, measure, write_model
from tests.generators.networks import classifier, detector

MAX_RATIO, MAX_PEAK_MB = 12, 2048
TENFOLD = {
    "layers": ({"blocks": 20}, {"blocks": 200}),
    "weights": ({"width": 128}, {"width": 405}),
    "samples": ({"samples": 100}, {"samples": 1000}),
}


def measured(model: bytes, size: int, samples: int = 8) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        return measure(write_model(Path(scratch), "model", model, size, samples))


def in_stages(samples: int = 8, **shape: int) -> tuple[float, float]:
    """Seconds without start-up, which would flatter the ratio, and megabytes."""
    result = measured(classifier(**shape), 64, samples)
    return sum(stage["seconds"] for stage in result.report["stages"]), result.peak_mb


def main() -> int:
    passed = True
    for name, sides in TENFOLD.items():
        (small, before), (large, after) = (in_stages(**side) for side in sides)
        print(
            f"Ten times the {name}: {small:.2f} s to {large:.2f} s ({large / small:.1f} times), "
            f"{before:.0f} MB to {after:.0f} MB",
            flush=True,
        )
        passed &= large / small <= MAX_RATIO
    for name, build, size in (
        ("classifier", lambda: classifier(blocks=6, width=512, size=128), 128),
        ("detector at 1280x1280", lambda: detector(1280), 1280),
    ):
        result = measured(model := build(), size)
        print(f"A {len(model) / 1e6:.0f} MB {name}: {result.cpu_seconds:.1f} s, {result.peak_mb:.0f} MB", flush=True)
        passed &= result.peak_mb < MAX_PEAK_MB
    return not passed


if __name__ == "__main__":
    sys.exit(main())
