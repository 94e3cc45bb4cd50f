"""Runs the trials on the kmodel's bytes and on the user's model, and scores the one against the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from compiler.compare import Arrays, OutputScore, Yardstick
from compiler.errors import CompileError
from compiler.executor import ExecutionError, Executor, NotExecutable
from compiler.ir.graph import Graph
from compiler.report.schema import Evaluation, Feedback, Measurement, OutputAccuracy, PartAccuracy, Verdict
from compiler.result import BoardRun
from compiler.verdict import grading
from compiler.verdict.board import board_runs
from compiler.verdict.reference import Reference
from compiler.verdict.trials import Trials


@dataclass(frozen=True)
class Subject:
    kmodel: bytes
    graph: Graph
    """The source model with its preprocessing, before any rewrite."""
    is_quantised: bool
    twin_outputs: Sequence[Arrays] | None = None
    """For the counted trials, if the kmodel's ranges have seen them: what a fit without them gave."""
    weakest: str = ""
    """Sentences on where quantisation loses most, and the remedy."""


@dataclass(frozen=True)
class Findings:
    verdict: Verdict
    accuracy: list[OutputAccuracy] = field(default_factory=list)
    measurement: Measurement | None = None
    warnings: list[str] = field(default_factory=list)
    board_runs: tuple[BoardRun, ...] = ()
    counted: Sequence[Arrays] = ()
    yardstick: Yardstick | None = None
    """Its first samples are the counted ones."""
    feedback: Feedback | None = None
    evaluation: Evaluation | None = None

    def worsened(self, level: str, reason: str) -> Findings:
        """With a warning, and with this verdict if that is worse than the one so far."""
        order = ["good", "doubtful", "unmeasured", "bad"]
        is_worse = order.index(level) > order.index(self.verdict.level)
        verdict = Verdict.model_validate({"level": level, "reason": reason}) if is_worse else self.verdict
        return replace(self, verdict=verdict, warnings=[*self.warnings, reason])


def measure(subject: Subject, reference: Reference, trials: Trials) -> Findings:
    every = [*trials.counted, *trials.spot_checks]
    wanted = [reference(trial.inputs) for trial in every]
    usable = [(trial, want) for trial, want in zip(every, wanted, strict=True) if want is not None]
    if any(want is None for want in wanted[: len(trials.counted)]):
        reason = f"The source model cannot run on {trials.description}: an index is out of range. Give real samples."
        return Findings(Verdict(level="unmeasured", reason=reason))

    results, given, trial = [], [], every[0]
    try:
        executor = Executor(subject.kmodel)
        for trial, want in usable:
            given.append(executor.run(trial.inputs))
            results.append(_shaped_as(want, given[-1], subject.graph))
    except NotExecutable as error:
        return Findings(Verdict(level="unmeasured", reason=f"The kmodel could not be run here. {error}"))
    except ExecutionError as error:
        if isinstance(error.__cause__, MemoryError):  # the machine's shortage, and no fault of the kmodel's
            raise error.__cause__ from None
        reason = f"The kmodel fails on {trial.label}. {error} {grading.OUR_FAULT}"
        return Findings(Verdict(level="bad", reason=reason), warnings=[reason])

    inputs, counted = [trial.inputs for trial, _ in usable], range(len(trials.counted))
    yardstick = Yardstick(subject.graph, inputs, [want for _, want in usable])
    own = unseen = yardstick.score({number: results[number] for number in counted})
    if subject.twin_outputs and trials.are_held:
        twin = {n: _shaped_as(results[n], outputs, subject.graph) for n, outputs in enumerate(subject.twin_outputs)}
        unseen = [max(pair, key=lambda score: score.error) for pair in zip(own, yardstick.score(twin), strict=True)]
    evidence = grading.Evidence(
        names=subject.graph.output_names,
        own=own,
        unseen=unseen,
        each=[(trial, yardstick.score({n: results[n]}, counted)) for n, (trial, _) in enumerate(usable)],
        source_gives_nan=any(np.isnan(y).any() for _, want in usable[: len(counted)] for y in want),
        reference=reference.name,
        trials=trials,
        is_quantised=subject.is_quantised,
        weakest=subject.weakest,
    )
    verdict, warnings = grading.grade(evidence)
    return Findings(
        verdict,
        list(map(_accuracy, subject.graph.output_names, unseen)),
        Measurement(reference=reference.name, samples=len(counted), measured_on=trials.description),
        [*reference.warnings, *warnings],
        board_runs(executor, subject.graph, inputs, given, yardstick),
        inputs[: len(counted)],
        yardstick,
    )


def _shaped_as(want: Arrays, got: Arrays, graph: Graph) -> Arrays:
    """The kmodel merges or adds leading axes where the board cannot deliver a shape; nothing else may differ."""
    for name, ours, theirs in zip(graph.output_names, got, want, strict=True):
        is_respelled = ours.size == theirs.size and (ours.size == 1 or theirs.ndim > ours.ndim > 4)
        if ours.shape != theirs.shape and not is_respelled:
            raise ExecutionError(f'Output "{name}" has the shape {list(ours.shape)}, not {list(theirs.shape)}.')
    return [ours.reshape(theirs.shape) for ours, theirs in zip(got, want, strict=True)]


def _accuracy(name: str, score: OutputScore) -> OutputAccuracy:
    parts = [PartAccuracy(name=part.name, cosine=part.cosine, error=part.error) for part in score.parts]
    return OutputAccuracy(name=name, cosine=score.cosine, error=score.error, parts=parts if len(parts) > 1 else [])


def verify(subject: Subject, findings: Findings) -> Findings:
    """With each output's cosine on the vendor's simulator, which overrules a better one of the executor's."""
    from compiler.simulator import simulate

    if not findings.yardstick:
        raise CompileError(
            f'"verify" needs an input that the kmodel can run. {findings.verdict.reason}', {"verify": None}
        )
    outputs = enumerate(simulate(subject.kmodel, findings.counted))
    scores = findings.yardstick.score(
        {n: _shaped_as(findings.yardstick.wanted[n], y, subject.graph) for n, y in outputs}
    )
    pairs = list(zip(findings.accuracy, scores, strict=True))
    return replace(
        findings,
        verdict=grading.overruled(findings.verdict, pairs),
        accuracy=[row.model_copy(update={"simulator_cosine": score.cosine}) for row, score in pairs],
    )
