"""Compiles the networks that `export_architectures.py` wrote, and prints the table of docs/architectures.md.

python -m benchmarks.architectures FOLDER [NAME ...]

Each report is kept in the folder, so a run that names a few models measures those and lists all that have one.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from benchmarks.suite import measure, models_of

MOST_ERROR = 0.1
MOST_CPU_SHARE = 0.1


def main(folder: Path, names: list[str]) -> None:
    print("| Library | Network | Input | Estimate, ms | On the CPU | Launches | Error |\n|" + " --- |" * 7)
    errors, shares, launches = [], [], []
    for model in models_of(folder, folder):
        kept = model.with_suffix(".report")
        if not names or model.stem in names:
            kept.unlink(missing_ok=True)
            try:
                kept.write_text(json.dumps(measure(model).report))
            except SystemExit as failure:
                print(failure, file=sys.stderr)
        library, network = model.stem.split("-", 1)
        if not kept.exists():
            print(f"| {library} | {network} | not compiled | | | | |")
            continue
        report = json.loads(kept.read_text())
        estimate, shape = report["estimate"], "x".join(map(str, report["inputs"][0]["shape"][1:]))
        errors.append(max(output["error"] for output in report["accuracy"]))
        shares.append(estimate["cpu_ms"] / estimate["latency_ms"])
        launches.append(estimate["launches"])
        figures = f"{estimate['latency_ms']:.2f} | {shares[-1]:.0%} | {launches[-1]} | {errors[-1]:.3f}"
        print(f"| {library} | {network} | {shape} | {figures} |", flush=True)
    print(
        f"\n{len(errors)} compile. {sum(error < MOST_ERROR for error in errors)} have an error under {MOST_ERROR}, "
        f"{sum(share < MOST_CPU_SHARE for share in shares)} spend under {MOST_CPU_SHARE:.0%} of their time on the CPU, "
        f"and {launches.count(1)} take one launch."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
