"""How the time and memory of an evaluation grow with its photos.

python -m benchmarks.evaluation [MODEL DATA]

DATA is a folder in Ultralytics' layout, whose `val` photos are repeated. Without it, the example is used.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
from pathlib import Path

from benchmarks.suite import run_command

COUNTS = 0, 50, 500
MOST_TIME, MOST_MEMORY = 11, 1.3


def repeated(photos: list[Path], count: int, folder: Path) -> Path:
    for kind in "images", "labels":
        (folder / kind).mkdir(parents=True)
    for number, photo in zip(range(count), itertools.cycle(photos)):
        labels = photo.parents[2] / "labels" / photo.parent.name / f"{photo.stem}.txt"
        (folder / "images" / f"{number}{photo.suffix}").write_bytes(photo.read_bytes())
        (folder / "labels" / f"{number}.txt").write_text(labels.read_text() if labels.exists() else "0 .5 .5 .3 .3")
    return folder


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run_command("example", scratch)
        model, source = scratch / "model.onnx", scratch / "photos"
        if sys.argv[1:]:
            model, source = Path(sys.argv[1]), Path(sys.argv[2], "images", "val").resolve()
        command = "compile", model, "--preset", "yolo", "--calibration", source, "--samples-count", "8"
        used = []
        for count in COUNTS:
            data = ("--evaluation", repeated(sorted(source.iterdir()), count, scratch / str(count))) if count else ()
            used.append(run_command(*command, *data, "-o", scratch / "model.kmodel"))
            print(f"{count} photos: {used[-1][0]:.1f} s, {used[-1][1]:.0f} MB", flush=True)
    (alone, _), (small, before), (large, after) = used
    print(f"{large / small:.1f} times the time, or {(large - alone) / (small - alone):.1f} without the compile")
    print(f"{after / before:.2f} times the memory")
    return large / small > MOST_TIME or after / before > MOST_MEMORY


if __name__ == "__main__":
    sys.exit(main())
