"""Runs the kmodel on text that did not set its scales, and judges it by the float model's logits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.executor import Executor
from compiler.llm.decoder import Passage
from compiler.llm.interface import OUTPUTS
from compiler.llm.reference import Reference
from compiler.llm.session import Session
from compiler.llm.target import Built
from compiler.report.schema import OutputAccuracy, Verdict
from compiler.result import BoardOutput, BoardRun
from compiler.verdict.grading import BAD_ERROR, GOOD_ERROR, OUR_FAULT, SIMULATOR_SLACK

GOOD_AGREEMENT, BAD_AGREEMENT = 0.85, 0.6
"""Rounding alone changes the choice between two tokens that are about equally likely."""
LEAST_TOKENS = 32
REMEDY = "Start from a float export, keep 8 bits, and give more calibration text like that which the model will see."


@dataclass(frozen=True)
class Measured:
    accuracy: OutputAccuracy
    agreement: float
    perplexity: float
    float_perplexity: float
    verdict: Verdict
    runs: tuple[BoardRun, ...]
    """Two single steps, with the cache nearly full."""


def measure(
    built: Built, passages: Sequence[Passage], reference: Reference, advance: Callable[[float], None]
) -> Measured:
    """Every token is scored by the kmodel's code for a block. The kmodel itself then has to give the same."""
    scorer, blocks, wanted = Executor(built.scorer), [], reference.logits
    for tokens, heard in passages:
        session = _session(built.kmodel, scorer, heard)
        for logits in session.feed(tokens):
            blocks.append(logits)
            advance(sum(map(len, blocks)) / len(wanted) * 0.8)
    got, cache = np.concatenate(blocks), session.cache
    del scorer, session, blocks
    error, cosine = _difference(got, wanted)
    agreement = float(np.mean(got.argmax(-1) == wanted.argmax(-1)))

    own, runs = _own_runs(built.kmodel, passages[-1], cache)
    drift = max(_difference(logits, got[-1])[0] for logits in own)
    found = (
        f"On {len(got)} tokens, the kmodel picks the next token as {reference.name} does {agreement:.1%} of the "
        f"time, and its logits have a relative error of {error:.2g}."
    )
    if not np.isfinite(wanted).all():
        verdict = Verdict(level="doubtful", reason="The source model itself gives NaN or infinity on the text.")
    elif not drift <= 2 * error + SIMULATOR_SLACK:
        verdict = Verdict(level="bad", reason=f"One step and a block give logits {drift:.2g} apart. {OUR_FAULT}")
    elif len(got) < LEAST_TOKENS and error <= BAD_ERROR:
        verdict = Verdict(level="unmeasured", reason=f"{found} So few tokens say little: give more calibration data.")
    elif error <= GOOD_ERROR and agreement >= GOOD_AGREEMENT:
        verdict = Verdict(level="good", reason=found)
    else:
        is_usable = error <= BAD_ERROR and agreement >= BAD_AGREEMENT
        verdict = Verdict(level="doubtful" if is_usable else "bad", reason=f"{found} {REMEDY}")
    accuracy = OutputAccuracy(name=OUTPUTS[0], cosine=cosine, error=error)
    return Measured(accuracy, agreement, _perplexity(got, passages), _perplexity(wanted, passages), verdict, runs)


def _session(kmodel: bytes, executor: Executor, heard: np.ndarray | None) -> Session:
    session = Session(kmodel, executor.run)
    if heard is not None:
        session.listen(heard)
    return session


def _own_runs(kmodel: bytes, passage: Passage, cache: np.ndarray) -> tuple[list[np.ndarray], tuple[BoardRun, ...]]:
    """The logits after the last token, from a step and from a block, and the runs for a board."""
    executor, (tokens, heard) = Executor(kmodel), passage
    session, logits, runs = _session(kmodel, executor, heard), [], []
    for count in 1, min(session.interface.block, len(tokens)):
        session.position, session.cache[:] = len(tokens) - count, cache
        logits += [y[0] for y in session.feed(tokens[-count:])]
    context = session.interface.context
    session.cache = np.resize(cache[: len(tokens)], cache.shape)
    for session.position in context - 1, context - 2:
        inputs = session.inputs([tokens[session.position % len(tokens)]])
        runs.append(BoardRun(inputs, [BoardOutput(y, None, None, 0) for y in executor.run(inputs)], {}))
    return logits, tuple(runs)


def verify(kmodel: bytes, measured: Measured) -> Measured:
    """One step on the vendor's simulator, which has to give the executor's bits."""
    from compiler.simulator import simulate

    run = measured.runs[0]
    (outputs,) = simulate(kmodel, [run.inputs])
    accuracy, (error, cosine) = measured.accuracy, _difference(outputs[0], run.outputs[0].values)
    verdict = measured.verdict
    if not error <= SIMULATOR_SLACK or not np.array_equal(outputs[1], run.outputs[1].values):
        verdict = Verdict(level="bad", reason=f"The vendor's simulator gives other results for a step. {OUR_FAULT}")
    accuracy = accuracy.model_copy(update={"simulator_cosine": cosine * accuracy.cosine})
    return replace(measured, accuracy=accuracy, verdict=verdict)


def _difference(got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """The relative error and the cosine, without each token's mean, which softmax ignores."""
    sums = np.zeros(3)
    for a, b in zip(*(np.nan_to_num(x.reshape(-1, x.shape[-1])) for x in (got, wanted)), strict=True):
        a, b = a - a.mean(dtype=float), b - b.mean(dtype=float)
        sums += a @ a, a @ b, b @ b
    aa, ab, bb = sums + 1e-30
    return float(np.sqrt(max(aa - 2 * ab + bb, 0) / bb)), float(ab / np.sqrt(aa * bb))


def _perplexity(logits: np.ndarray, passages: Sequence[Passage]) -> float:
    losses, starts = [], np.cumsum([0, *(len(passage.tokens) for passage in passages)])
    for start, (tokens, _) in zip(starts, passages, strict=False):
        for row, following in zip(logits[start:], tokens[1:], strict=False):
            lowered = np.nan_to_num(row - row.max())
            losses.append(np.log(np.exp(lowered).sum()) - lowered[following])
    return float(np.exp(min(np.mean(losses, dtype=float), 700)))
