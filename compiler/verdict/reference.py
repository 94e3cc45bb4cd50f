"""What the user's own model gives, behind the preprocessing that the options state."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from compiler.compare import Arrays
from compiler.errors import CompileError
from compiler.importers import ImportedModel
from compiler.importers.files import open_model
from compiler.ir.graph import Graph
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.preprocess.steps import surroundings
from compiler.verdict import runtimes
from compiler.verdict.handover import hand_over

RUNTIME_NAMES = {"onnx": "ONNX Runtime", "tflite": "LiteRT"}
IMPORTED_GRAPH = "kpuforge's imported graph"
SECONDS_PER_SAMPLE = 120
"""On a server, the job's own limits hold as well."""
CAUSE_LENGTH = 300


class RuntimeFailure(Exception):
    """The message is a clause."""


class Reference:
    """The model as the user gave it, loaded once in a child process. If that fails, the imported graph takes over."""

    def __init__(self, model: Path | bytes, imported: ImportedModel, options: CompileOptions) -> None:
        self._model, self._graph, self._options = model, imported.graph, options
        self._before, self._after = surroundings(imported.graph, options, imported.layout)
        self._child: subprocess.Popen[bytes] | None = None
        self.name = ""
        self.warnings: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()
            self._child = None

    def __call__(self, sample: Arrays) -> Arrays | None:
        """`sample` is as the kmodel is fed. None if the model cannot take it, as when noise stands for indices."""
        fed = evaluate(self._before, sample)
        if self.name != IMPORTED_GRAPH:
            try:
                return _arranged(self._after, self._on_its_runtime(fed))
            except (RuntimeFailure, CompileError) as failure:
                cause = " ".join(str(failure).split())[:CAUSE_LENGTH].rstrip(".")
                self.warnings.append(
                    f"{self.name} could not run the model, so the kmodel was compared with {IMPORTED_GRAPH}. A fault "
                    f"in reading the model would not show. The cause: {cause}."
                )
                self.name = IMPORTED_GRAPH
                self.__exit__()
        try:
            return _arranged(self._after, evaluate(self._graph, fed))
        except IndexError:
            return None

    def _on_its_runtime(self, inputs: Arrays) -> Arrays:
        messages: list[Any] = [inputs]
        if self._child is None:
            file = open_model(self._model)
            self.name = RUNTIME_NAMES[file.format]
            handover = hand_over(file, self._graph, self._options)
            messages.insert(0, (file.format, handover.model, handover.inputs, handover.outputs))
            self._child = start_runtime()
        if isinstance(outputs := ask(self._child, messages), str):
            raise RuntimeFailure(outputs)
        with np.errstate(all="ignore"):
            return [x.astype(y.dtype) for x, y in zip(outputs, self._graph.outputs, strict=True)]


def start_runtime() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", runtimes.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    )


def ask(child: subprocess.Popen[bytes], messages: list[Any]) -> Any:
    assert child.stdin and child.stdout
    deadline = threading.Timer(SECONDS_PER_SAMPLE, child.kill)
    deadline.start()
    try:
        with suppress(BrokenPipeError):  # it may have left a reason
            for message in messages:
                pickle.dump(message, child.stdin)
            child.stdin.flush()
        return pickle.load(child.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        status = child.wait()
        deadline.join(0.1)
        late = f"it took over {SECONDS_PER_SAMPLE} s"
        raise RuntimeFailure(f"it crashed with status {status}" if deadline.is_alive() else late) from None
    finally:
        deadline.cancel()


def _arranged(after: Graph, outputs: Arrays) -> Arrays:
    """Outputs of another rank than the importer expected are left as they are, for the comparison to report."""
    fits = all(array.ndim == y.rank for array, y in zip(outputs, after.inputs, strict=True))
    return evaluate(after, outputs) if fits and after.outputs != after.inputs else outputs
