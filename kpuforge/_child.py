"""`python -m kpuforge._child MODULE [ARG...]` is `python -m MODULE`, safe from a user's modules of the same name."""

import runpy
import sys

from kpuforge._imports import BUILTINS, loaded_name

if __name__ == "__main__":
    runpy.run_module(loaded_name(sys.argv.pop(1)), {"__builtins__": BUILTINS}, "__main__", alter_sys=True)
