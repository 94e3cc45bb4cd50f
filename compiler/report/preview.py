"""Both models' answers on a few calibration photos: a picture for a compile that was given no evaluation set."""

from __future__ import annotations

from contextlib import ExitStack
from os import PathLike
from typing import Any

from compiler.calibration import Upload
from compiler.calibration.holdout import evenly
from compiler.calibration.reader import Reader
from compiler.errors import CompileError
from compiler.evaluation.data_sets import DataSet, Item
from compiler.evaluation.evaluator import Evaluator
from compiler.options import CompileOptions
from compiler.preparing import Prepared, usual_fit
from compiler.report.schema import Example
from compiler.verdict import Reference

TRIED = 12


def preview(
    prepared: Prepared, calibration: Any, options: CompileOptions, layout: str, kmodel: bytes, reference: Reference
) -> list[Example]:
    """The worst of those tried. They set the ranges, so they give no metric and no verdict."""
    given = calibration if isinstance(calibration, list | tuple) else [calibration]
    sources = [source for source in given if isinstance(source, str | PathLike | Upload)]
    graph, task = prepared.source, prepared.task
    if not task or prepared.state:
        return []
    if options.photo_fit == "auto":
        options = options.model_copy(update={"photo_fit": usual_fit(task)})
    with ExitStack() as resources:
        stacks = Reader(graph, graph.inputs, options, layout, resources).stacks(sources)
        photos = [Item(stack.photo.label, stack.photo) for stack in stacks if stack.photo]
        data = DataSet([photos[at] for at in evenly(len(photos), TRIED)])
        try:
            evaluator = Evaluator(data, graph, task, [], options, layout, resources)
            return evaluator.run(kmodel, reference, lambda _: None).worst
        except CompileError:  # no photos, or only damaged ones, of which calibration has warned
            return []
