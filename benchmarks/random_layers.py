"""Compiles seeded random layers and networks for the KPU, and checks them on the vendor's simulator.

python -m benchmarks.random_layers [--kinds conv,network] [--first 0] [--count 10] [--elements 20000] [--cramped]

Every node that the KPU can run is put there, whether or not that pays. The result must equal the integer
reference and the executor's, and be close to the float model's.
"""

from __future__ import annotations

import argparse
import sys
import traceback
from pathlib import Path

from tests.generators.layers import KINDS, random_case
from tests.targets.k230.builds import build, build_cramped, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS, help=", ".join(KINDS))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10, help="seeds for each kind")
    parser.add_argument("--elements", type=int, default=20_000, help="the most in an input")
    parser.add_argument("--cramped", action="store_true", help="spill, merge and cut into bands wherever it can")
    parser.add_argument("--keep", type=Path, help="a folder for the kmodels")
    arguments = parser.parse_args()
    wrong = 0
    for kind in arguments.kinds:
        builds, found = {}, {}
        for seed in range(arguments.first, arguments.first + arguments.count):
            try:
                builds[seed] = (build_cramped if arguments.cramped else build)(
                    random_case(kind, seed, arguments.elements)
                )
            except Exception:
                found[seed] = traceback.format_exc(-2)
        found |= zip(builds, faults(list(builds.values())), strict=True)
        for seed, fault in sorted(found.items()):
            if arguments.keep and seed in builds:
                (arguments.keep / f"{kind}-{seed}.kmodel").write_bytes(builds[seed].kmodel)
            if fault:
                wrong += 1
                print(f"{kind} {seed}: {fault}", flush=True)
    total = len(arguments.kinds) * arguments.count
    print(f"{total - wrong} of {total} right")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
