"""On PYTHONPATH, this lets a test hold a real compile at its first dump, for as long as ../gate exists."""

import os
import sys
import time
from pathlib import Path

if sys.orig_argv[-1].endswith(".warm_parent"):
    from compiler import pipeline

    compile_model = pipeline.compile_model

    def gated(*arguments, on_dump, **keywords):
        def dump_and_wait(name, text):
            on_dump(name, text)
            gate = Path(__file__).parents[1] / "gate"
            ballast = b"x" * (400 << 20) if gate.with_suffix(".hog").exists() else b""
            if gate.with_suffix(".bug").exists():
                raise ZeroDivisionError("a planted bug")
            if gate.with_suffix(".talk").exists():
                print("at the gate \x1b[2J")
            while gate.exists():
                gate.with_suffix(f".{os.getpid()}").touch()
                time.sleep(0.02)
            del ballast

        return compile_model(*arguments, on_dump=dump_and_wait, **keywords)

    pipeline.compile_model = gated
