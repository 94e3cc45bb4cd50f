"""What the user's own model gives, behind the preprocessing that the options state."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler.compare import Arrays
from compiler.errors import CompileError
from compiler.importers import ImportedModel
from compiler.importers.files import ModelFile, open_model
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


@dataclass(frozen=True)
class Reference:
    name: str
    outputs: list[Arrays | None]
    """For each sample; None if the model cannot take it, as when noise stands for indices."""
    warnings: list[str]


@dataclass(frozen=True)
class Original:
    """The model as the user gave it."""

    model: Path | bytes
    imported: ImportedModel
    options: CompileOptions

    def run(self, samples: Sequence[Arrays]) -> Reference:
        """`samples` are as the kmodel is fed."""
        before, after = surroundings(self.imported.graph, self.options, self.imported.layout)
        fed, file = [evaluate(before, sample) for sample in samples], open_model(self.model)
        name, warnings = RUNTIME_NAMES[file.format], []
        results: Sequence[Arrays | None]
        try:
            results = self._on_its_runtime(file, fed)
        except RuntimeFailure as failure:
            cause = " ".join(str(failure).split())[:CAUSE_LENGTH].rstrip(".")
            warnings.append(
                f"{name} could not run the model, so the kmodel was compared with {IMPORTED_GRAPH}. A fault in "
                f"reading the model would not show. The cause: {cause}."
            )
            name, results = IMPORTED_GRAPH, [self._on_the_imported_graph(inputs) for inputs in fed]
        return Reference(
            name, [None if outputs is None else _arranged(after, outputs) for outputs in results], warnings
        )

    def _on_its_runtime(self, file: ModelFile, samples: Sequence[Arrays]) -> list[Arrays]:
        graph, seconds = self.imported.graph, SECONDS_PER_SAMPLE * len(samples)
        try:
            handover = hand_over(file, graph)
            child = subprocess.run(
                [sys.executable, "-P", runtimes.__file__],
                input=pickle.dumps((file.format, handover.model, handover.inputs, handover.outputs, samples)),
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                capture_output=True,
                timeout=seconds,
            )
        except CompileError as error:
            raise RuntimeFailure(str(error)) from None
        except subprocess.TimeoutExpired:
            raise RuntimeFailure(f"it took over {seconds} s") from None
        if child.returncode:
            raise RuntimeFailure(f"it crashed with status {child.returncode}")
        if isinstance(results := pickle.loads(child.stdout), str):
            raise RuntimeFailure(results)
        with np.errstate(all="ignore"):
            return [[x.astype(y.dtype) for x, y in zip(each, graph.outputs, strict=True)] for each in results]

    def _on_the_imported_graph(self, inputs: Arrays) -> Arrays | None:
        try:
            return evaluate(self.imported.graph, inputs)
        except IndexError:
            return None


def _arranged(after: Graph, outputs: Arrays) -> Arrays:
    """Outputs of another rank than the importer expected are left as they are, for the comparison to report."""
    fits = all(array.ndim == y.rank for array, y in zip(outputs, after.inputs, strict=True))
    return evaluate(after, outputs) if fits and after.outputs != after.inputs else outputs
