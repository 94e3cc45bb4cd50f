"""The preprocess stage: the model as its caller will see it, and the user's data opened against that."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler.calibration import Samples, Upload, open_samples, scaling_warnings, state_pairs
from compiler.errors import CompileError
from compiler.evaluation.data_sets import open_set
from compiler.importers import ImportedModel
from compiler.importers.metadata import Metadata
from compiler.ir.graph import Graph
from compiler.options import CompileOptions
from compiler.preprocess.steps import preprocess
from compiler.report.schema import Frame, State, Task
from compiler.targets import cpu
from compiler.tasks.recognising import DETECTION, recognise

if TYPE_CHECKING:
    from compiler.evaluation.evaluator import Evaluator


@dataclass(frozen=True)
class Prepared:
    source: Graph
    """With its preprocessing."""
    fitted: Graph
    """With outputs that the board can deliver, too."""
    state: list[State]
    task: Task | None
    samples: Samples
    evaluator: Evaluator | None
    warnings: list[str]
    frame: Frame | None = None


def prepare(
    imported: ImportedModel, options: CompileOptions, calibration: Any, evaluation: Any, resources: ExitStack
) -> Prepared:
    layout, data = imported.layout, open_set(_paths(evaluation), resources) if evaluation else None
    source, warnings = preprocess(imported.graph, options, layout)
    state = state_pairs(source, options)
    stated = recognise(source, layout, imported.metadata, options, Metadata())
    task = recognise(source, layout, imported.metadata, options, data.facts) if data else stated
    if options.photo_fit == "auto":  # not by the evaluation data, which must leave the kmodel as it is
        options = options.model_copy(update={"photo_fit": usual_fit(stated)})
    samples = open_samples(() if calibration is None else calibration, source, options, layout, state)
    evaluator = None
    if data:
        from compiler.evaluation.evaluator import Evaluator  # most compiles need neither Pillow nor the metrics

        evaluator = Evaluator(data, source, task, state, options, layout, resources)
    fitted, changed_ports = cpu.fit_ports(source)
    warnings = [*imported.warnings, *warnings, *changed_ports, *samples.warnings]
    warnings += scaling_warnings(imported.graph, options, layout, samples)
    frame = _frame(source, options, layout) if task and len(source.inputs) == 1 else None
    return Prepared(source, fitted, state, task, samples, evaluator, warnings, frame)


def _frame(graph: Graph, options: CompileOptions, layout: str) -> Frame | None:
    from compiler.calibration.photos import PhotoReader

    try:
        frame = PhotoReader(graph, options, layout).recipe()
    except CompileError:  # its input is no image
        return None
    grids = {n: (float(y["scale"]), int(y["zero"])) for n, y in enumerate(graph.outputs) if y.op == "quantize"}
    return frame and frame.model_copy(update={"output_grids": grids})


def _paths(evaluation: Any) -> list[Path] | Upload:
    if isinstance(evaluation, Upload):
        return evaluation
    return [Path(evaluation)] if isinstance(evaluation, str | PathLike) else list(map(Path, evaluation))


def usual_fit(task: Task | None) -> str:
    """As CanMV's own libraries fit a frame."""
    fits = dict.fromkeys(DETECTION, "letterbox") | {"classify": "crop"}
    return fits.get(task.name if task else "", "stretch")
