"""Runs the user's model and the kmodel side by side through an evaluation set."""

from __future__ import annotations

import heapq
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from compiler.calibration.files import blamed_on
from compiler.calibration.fitting import convert
from compiler.calibration.framing import Placement
from compiler.calibration.holdout import evenly
from compiler.calibration.reader import Reader, Stack
from compiler.calibration.state import Loop
from compiler.compare import Arrays, Yardstick
from compiler.errors import CompileError, quoted
from compiler.evaluation.agreement import Likeness, likeness
from compiler.evaluation.data_sets import DataSet, Item, as_evaluation
from compiler.evaluation.examples import shown, thumbnail
from compiler.evaluation.labels import Labels
from compiler.evaluation.metrics import tallies_for
from compiler.executor import ExecutionError, Executor
from compiler.ir.graph import Graph
from compiler.options import CompileOptions
from compiler.report.schema import Evaluation, Example, Metric, State, Task
from compiler.tasks.answers import Answer, Reading, shown_size
from compiler.verdict.reference import Reference

WORST_KEPT = 6


@dataclass(frozen=True)
class Step:
    item: Item
    name: str
    inputs: Arrays
    """Without those that are fed back."""
    placement: Placement | None
    restarts: bool


@dataclass(order=True)
class _Kept:
    distance: float
    number: int
    step: Step = field(compare=False)
    answers: Sequence[Answer] = field(compare=False)
    """The float model's, the kmodel's, and the labels if there are any."""


class Evaluator:
    """It is made before the compile, so that a mistake in the data costs no wait. Raises CompileError."""

    def __init__(
        self,
        data: DataSet,
        graph: Graph,
        task: Task | None,
        state: Sequence[State],
        options: CompileOptions,
        layout: str,
        resources: ExitStack,
    ) -> None:
        self._graph, self._loop, self._damaged = graph, Loop(graph, state), dict[str, CompileError]()
        given = Graph(self._loop.given_inputs, graph.outputs, graph.output_names)
        self._reader = Reader(given, graph.inputs, options, layout, resources)
        with as_evaluation():
            stacks = zip(data.items, self._reader.each([item.file for item in data.items]), strict=True)
            self._stacks = [(item, stack) for item, stack in stacks if stack and stack.count]
            if not self._stacks:
                raise self._reader.misfit or CompileError("The evaluation data holds no samples that the model takes.")
            needs_photos = task is not None and task.name != "classify"
            self._task = None if needs_photos and not all(stack.photo for _, stack in self._stacks) else task
            self._labels = Labels(data, self._task) if self._task else None
            for item, _ in self._stacks if self._labels else ():
                self._labels.check(item)  # type: ignore[union-attr]
        self._is_labelled = bool(self._labels and self._labels.exist)
        self._ignores_labels = data.has_label_files and not self._is_labelled

    @property
    def warnings(self) -> list[str]:
        warnings = [
            "The evaluation data has labels, but the model's outputs are not those of a task that they suit, so only "
            'agreement was measured. Set "task" if that is wrong.'
        ] * self._ignores_labels
        if self._damaged:
            first = next(iter(self._damaged.values()))
            warnings.append(f"These evaluation photos were skipped: {quoted(list(self._damaged))}. {first}")
        return warnings

    def some_inputs(self, count: int) -> Iterator[Arrays]:
        """Spread over the set, each with the initial state."""
        picked = [self._stacks[at] for at in evenly(len(self._stacks), count)]
        steps = (next(self._steps([pair]), None) for pair in picked)
        return (self._loop.inputs(step.inputs, self._loop.initial()) for step in steps if step)

    def run(self, kmodel: bytes, reference: Reference, advance: Callable[[float], None]) -> Evaluation:
        task, total = self._task, sum(stack.count for _, stack in self._stacks)
        tallies = [tallies_for(task) if task and self._is_labelled else [] for _ in range(2)]
        pooled, count, worst = np.zeros(2), 0, list[_Kept]()
        for step, inputs, want, got in self._outputs(Executor(kmodel), reference):
            advance(count / total)
            count += 1
            answers = self._answers(step, want, got)
            for own, answer in zip(tallies, answers, strict=False):
                for tally in own:
                    tally.add(answer, answers[2], _compared_size(task, step.placement))
            like = likeness(answers[1], answers[0]) if answers else self._as_numbers(inputs, want, got)
            pooled += like[:2]
            keep = heapq.heappush if len(worst) < WORST_KEPT else heapq.heappushpop
            keep(worst, _Kept(like.distance, -count, step, answers))
        if not count:
            raise next(iter(self._damaged.values()))
        theirs, ours = ({name: value for tally in own for name, value in tally.results().items()} for own in tallies)
        metrics = [Metric(name=name, float=theirs[name], kmodel=ours[name]) for name in theirs]
        metrics += [Metric(name="agreement", float=1, kmodel=pooled[0] / pooled[1])] if pooled[1] else []
        return Evaluation(
            task=task.name if task else "other",
            samples=count,
            labelled=self._is_labelled,
            metrics=metrics,
            worst=[self._example(kept) for kept in sorted(worst, reverse=True)],
        )

    def _steps(self, stacks: Sequence[tuple[Item, Stack]]) -> Iterator[Step]:
        for item, stack in stacks:
            name = posixpath.join(item.folder, posixpath.basename(item.path))
            for index in range(stack.count):
                try:
                    with as_evaluation(), blamed_on(stack.label):
                        arrays, placement = self._reader.placed(stack, index)
                        inputs = list(map(convert, arrays, self._loop.given_inputs))
                except CompileError as error:
                    if not stack.photo:
                        raise
                    self._damaged[name] = CompileError(str(error))
                else:
                    label = f"{name}[{index}]" if stack.count > 1 else name
                    yield Step(item, label, inputs, placement, stack.is_recording and not index)

    def _outputs(self, executor: Executor, reference: Reference) -> Iterator[tuple[Step, Arrays, Arrays, Arrays]]:
        """Each step with the float model's inputs and outputs, and the kmodel's outputs. Each runs on its own state."""
        loop = self._loop
        theirs = ours = loop.initial()
        for step in self._steps(self._stacks):
            theirs, ours = (loop.initial(), loop.initial()) if step.restarts else (theirs, ours)
            if (want := reference(inputs := loop.inputs(step.inputs, theirs))) is None:
                raise CompileError(
                    f'The model cannot run on the evaluation sample "{step.name}": an index is out of range.'
                )
            try:
                got = executor.run(loop.inputs(step.inputs, ours))
            except ExecutionError as error:
                raise CompileError(f'The kmodel cannot run on the evaluation sample "{step.name}". {error}') from None
            yield step, inputs, want, [y.reshape(wanted.shape) for y, wanted in zip(got, want, strict=True)]
            theirs, ours = loop.carried(want), loop.carried(got)

    def _answers(self, step: Step, want: Arrays, got: Arrays) -> list[Answer]:
        if not (self._task and self._labels):
            return []
        answers = [Reading(self._graph, self._task).answer(outputs, step.placement) for outputs in (want, got)]
        with as_evaluation():
            return answers + ([self._labels.of(step.item, step.placement)] if self._is_labelled else [])

    def _as_numbers(self, inputs: Arrays, want: Arrays, got: Arrays) -> Likeness:
        """With no task, agreement is the cosine of the worst part of any output."""
        scores = Yardstick(self._graph, [inputs], [want]).score({0: got})
        return Likeness(max(min(score.cosine for score in scores), 0), 1, max(score.error for score in scores))

    def _example(self, kept: _Kept) -> Example:
        step, example = kept.step, Example(name=kept.step.name, distance=round(min(kept.distance, 1e9), 4))
        photo = small = 1, 1
        if step.placement:
            (example.photo, small), photo = thumbnail(step.item.file), step.placement.photo
        for key, answer in zip(("float", "kmodel", "labels"), kept.answers, strict=False):
            assert self._task
            setattr(example, key, shown(answer, self._task, photo, small))
        return example


def _compared_size(task: Task | None, placement: Placement | None) -> tuple[int, int]:
    if not (task and placement):
        return 1, 1
    return placement.photo if task.name == "obb" else shown_size(placement)
