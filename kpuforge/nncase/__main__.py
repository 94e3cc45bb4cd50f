"""`python -m kpuforge.nncase SCRIPT [ARG...]` runs a script whose `import nncase` then gives kpuforge's."""

import runpy
import sys
from pathlib import Path

import kpuforge.nncase
from kpuforge._imports import load

USAGE = "usage: python -m kpuforge.nncase SCRIPT [ARG...]\nRuns a Python script with kpuforge in the place of nncase."


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        print(USAGE, file=sys.stdout if sys.argv[1:] else sys.stderr)
        return 0 if sys.argv[1:] else 2
    script = Path(sys.argv[1])
    if not script.is_file():
        print(f'error: There is no script "{script}".', file=sys.stderr)
        return 2
    del sys.argv[0]
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(script.resolve().parent)]  # as `python SCRIPT` has it
    sys.modules["nncase"] = kpuforge.nncase
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except load("compiler.errors").CompileError as error:
        print(f"error: {load('service.text').printable(str(error))}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
