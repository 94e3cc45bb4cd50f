"""Runs a kmodel that has state as a board would: on its own state, step after step.

The verdict's trials give the kmodel the float model's state, so they show the error of one step. Fed back, that error
may die away or build up. Here both models run through the samples with no reset, each on its own state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler.calibration.holdout import evenly
from compiler.calibration.state import Loop
from compiler.compare import Arrays, Yardstick
from compiler.executor import ExecutionError, Executor
from compiler.ir.ops import evaluate
from compiler.report.schema import Feedback, State
from compiler.verdict.grading import BAD_ERROR, GOOD_ERROR
from compiler.verdict.measuring import Findings, Subject

LEAST_STEPS, USUAL_STEPS, MOST_STEPS = 8, 64, 256
"""A short set is repeated up to the usual number. Only a large model runs fewer."""
WORK = 200_000_000
"""The steps may compute this many tensor elements in all, which bounds their time."""
SCORED_STEPS = 32
BUILD_UP, NOTABLE_ERROR = 3, 0.03
"""An error that is still good gets a warning if it is this many times that of one step, and at least this large."""


def with_feedback(findings: Findings, subject: Subject, state: Sequence[State], steps: Sequence[Arrays]) -> Findings:
    """`steps` lack the inputs that are fed back. The verdict can only get worse."""
    if not (state and len(steps) and subject.is_quantised and findings.yardstick):
        return findings
    loop = Loop(subject.graph, state)
    affordable = WORK // max(sum(node.type.size for node in subject.graph.nodes if not node.is_const), 1)
    count = max(LEAST_STEPS, min(max(len(steps), USUAL_STEPS), MOST_STEPS, affordable))
    try:
        measured = _run(loop, Executor(subject.kmodel), steps, count)
    except ExecutionError as error:
        return findings.worsened("bad", f"The kmodel fails when it is fed its own state. {error}")
    if measured is None:
        return findings
    name, feedback = measured
    findings = replace(findings, feedback=feedback)
    builds_up = feedback.error > max(BUILD_UP * feedback.one_step_error, NOTABLE_ERROR)
    if feedback.error <= GOOD_ERROR and not builds_up:
        return findings
    reason = (
        f"{'Errors build up when the kmodel is fed its own state' if builds_up else 'Fed its own state'}: within "
        f'{feedback.steps} steps, output "{name}" has a relative error of {feedback.error:.2g}, against '
        f"{feedback.one_step_error:.2g} on the float model's state. Calibrate on recordings as long as the board will "
        "run, set quant_type and w_quant_type to int16, or reset the state more often."
    )
    level = "bad" if feedback.error > BAD_ERROR else "doubtful" if feedback.error > GOOD_ERROR else "good"
    return findings.worsened(level, reason)


def _run(loop: Loop, executor: Executor, steps: Sequence[Arrays], count: int) -> tuple[str, Feedback] | None:
    """The worst output's name and its figures. None if the float model itself cannot run for so long."""
    scored = {count // 2 + step for step in evenly(count - count // 2, SCORED_STEPS)}
    theirs = ours = loop.initial()
    inputs, wanted, looped, single = [], [], [], []
    for step in range(count):
        given = steps[step % len(steps)]
        try:
            want = evaluate(loop.graph, fed := loop.inputs(given, theirs))
        except IndexError:
            return None
        got = executor.run(loop.inputs(given, ours))
        if step in scored:
            inputs.append(fed)
            wanted.append(want)
            looped.append(_shaped_as(want, got))
            single.append(_shaped_as(want, executor.run(fed)))
        theirs, ours = loop.carried(want), loop.carried(got)
        if not all(np.isfinite(array).all() for array in theirs):
            return None
    yardstick, positions = Yardstick(loop.graph, inputs, wanted), range(len(loop.graph.outputs))
    own, one_step = (yardstick.score(dict(enumerate(results))) for results in (looped, single))
    worst = max([at for at in positions if at not in loop.state_outputs] or positions, key=lambda at: own[at].error)
    return loop.graph.output_names[worst], Feedback(
        steps=count, error=own[worst].error, one_step_error=one_step[worst].error
    )


def _shaped_as(want: Arrays, got: Arrays) -> Arrays:
    return [ours.reshape(theirs.shape) for ours, theirs in zip(got, want, strict=True)]
