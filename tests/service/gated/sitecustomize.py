"""On PYTHONPATH, this holds a real compile at its first dump for as long as the file ../gate exists.

It holds the inspection of a model that has the word "gated" in it, too.
"""

import os
import sys
import time
from pathlib import Path

GATE = Path(__file__).parents[1] / "gate"


def wait():
    ballast = b"x" * (400 << 20) if GATE.with_suffix(".hog").exists() else b""
    if GATE.with_suffix(".bug").exists():
        raise ZeroDivisionError("a planted bug")
    if GATE.with_suffix(".talk").exists():
        print("at the gate \x1b[2J")
    while GATE.exists():
        GATE.with_suffix(f".{os.getpid()}").touch()
        time.sleep(0.02)
    del ballast


if sys.orig_argv[-1].endswith(".warm_parent"):
    from compiler import importers, pipeline

    compile_model, inspect_model = pipeline.compile_model, importers.inspect_model

    def gated_compile(*arguments, on_dump, **keywords):
        def dump_and_wait(name, text):
            on_dump(name, text)
            wait()

        return compile_model(*arguments, on_dump=dump_and_wait, **keywords)

    def gated_inspection(model):
        if b"gated" in model.read_bytes():
            wait()
        return inspect_model(model)

    pipeline.compile_model, importers.inspect_model = gated_compile, gated_inspection
