"""Models to measure, and a compile of one in a fresh process.

A suite is a folder of NAME.onnx and NAME.tflite files. Beside each, the folder NAME holds its calibration data and
NAME.json its options, if it has any.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tests.generators import networks

ACCOUNTANT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""
"""A small process between us and the compile, because a child's peak memory starts at its parent's."""


class Measured(NamedTuple):
    report: dict[str, Any]
    cpu_seconds: float
    peak_mb: float


def write_model(folder: Path, name: str, model: bytes, samples: np.ndarray) -> Path:
    (folder / name).mkdir()
    for index, sample in enumerate(samples):
        np.save(folder / name / f"{index:04}.npy", sample)
    (path := folder / f"{name}.onnx").write_bytes(model)
    return path


def models_of(suite: Path | None, scratch: Path) -> list[Path]:
    """Without a suite, generated ones."""
    if suite:
        return sorted(path for path in suite.iterdir() if path.suffix in (".onnx", ".tflite"))
    generated = ("classifier", networks.classifier(), 64), ("detector", networks.detector(), 320)
    return [write_model(scratch, name, model, networks.images(8, size)) for name, model, size in generated]


def run_command(*words: str | Path) -> tuple[float, float]:
    """The CPU seconds and peak MB of `kpuforge WORDS`, as a user runs it, start-up included."""
    command = [sys.executable, "-m", "service.cli", *map(str, words)]
    done = subprocess.run([sys.executable, "-c", ACCOUNTANT, *command], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)}: {done.stderr}")
    cpu_seconds, peak_mb = map(float, done.stdout.split())
    return cpu_seconds, peak_mb


def measure(model: Path) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        extras = ("--calibration", model.with_suffix("")), ("--options", model.with_suffix(".json"))
        given = (word for pair in extras if pair[1].exists() for word in pair)
        used = run_command("compile", model, "-o", f"{scratch}/out.kmodel", "--report", report, *given)
        return Measured(json.loads(report.read_text()), *used)
