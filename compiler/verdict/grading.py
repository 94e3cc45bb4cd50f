"""From the scores to a level, and a reason that names the output, the cause and the remedy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from compiler.compare import OutputScore
from compiler.report.schema import OutputAccuracy, Verdict
from compiler.verdict.trials import Trial, Trials

GOOD_ERROR, BAD_ERROR = 0.1, 0.25
"""Classifiers and detectors keep nearly all their answers below the first. Above the second, few do."""
FLOAT_GOOD_ERROR, FLOAT_BAD_ERROR = 0.01, 0.1
"""Float code differs only by rounding. The room is for a source that computes in float16 or rounds to bytes itself."""
OUTLIER_ERROR = 0.15
"""One input that errs this much, and twice as much as the others, is named."""
SIZE_FACTOR = 10
"""Rounding noise hardly depends on an input's size. A size that errs this many times as much has another cause."""
SIMULATOR_SLACK = 0.01
OUR_FAULT = "This is a fault in kpuforge: do not use the kmodel, and please report it."


@dataclass(frozen=True)
class Evidence:
    names: Sequence[str]
    own: Sequence[OutputScore]
    """Of the kmodel's bytes, pooled over the counted trials."""
    unseen: Sequence[OutputScore]
    """The worse of that and its twin's, if it has one."""
    each: Sequence[tuple[Trial, Sequence[OutputScore]]]
    """For each trial alone."""
    source_gives_nan: bool
    reference: str
    trials: Trials
    is_quantised: bool
    weakest: str

    def worst(self, scores: Sequence[OutputScore]) -> tuple[float, str]:
        """The largest error, and a clause that says where it is."""
        name, score = max(zip(self.names, scores, strict=True), key=lambda pair: pair[1].error)
        part = f" ({score.worst.name})" if score.worst.name else ""
        return score.error, f'"{name}"{part} has a relative error of {score.error:.2g}'


def grade(evidence: Evidence) -> tuple[Verdict, list[str]]:
    """The verdict, and warnings for those who read nothing else."""
    outlier_error, outlier = _outlier(evidence)
    verdict = _verdict(evidence, outlier_error, outlier)
    warnings = [verdict.reason] if verdict.level in ("doubtful", "bad") else []
    error, clause = evidence.worst(evidence.unseen)
    if not warnings and error > GOOD_ERROR and not evidence.trials.is_made_up:
        warnings.append(f"Output {clause}. {evidence.weakest}".strip())
    return verdict, list(dict.fromkeys(filter(None, [*warnings, outlier])))


def _verdict(evidence: Evidence, outlier_error: float, outlier: str) -> Verdict:
    trials, quantised = evidence.trials, evidence.is_quantised
    good, bad = (GOOD_ERROR, BAD_ERROR) if quantised else (FLOAT_GOOD_ERROR, FLOAT_BAD_ERROR)
    for trial, scores in evidence.each:
        if names := [name for name, score in zip(evidence.names, scores, strict=True) if not score.is_finite]:
            reason = f'On {trial.label}, output "{names[0]}" is NaN or infinite where the source model\'s is not.'
            return Verdict(level="bad", reason=f"{reason} {evidence.weakest if quantised else OUR_FAULT}".strip())

    (own_error, own), (error, unseen) = evidence.worst(evidence.own), evidence.worst(evidence.unseen)
    how = f"against {evidence.reference}, on {trials.description}"
    float_remedy = f"Float code should agree to rounding, unless the source quantises as it runs. {OUR_FAULT}"
    remedy = evidence.weakest if quantised else float_remedy
    if own_error > bad and not (trials.is_made_up and quantised):  # noise may lie outside ranges that suit real inputs
        return Verdict(level="bad", reason=f"Output {own} {how}. {remedy}".strip())
    size_error, at_size = _worst_size(evidence)
    if size_error > max(good, SIZE_FACTOR * error) and not (trials.is_made_up and quantised):
        advice = "Give calibration samples of that size. If it stays so, please report it." if quantised else OUR_FAULT
        return Verdict(level="bad", reason=f"{at_size}, against {error:.2g} at the samples' own sizes. {advice}")
    if trials.caveat:
        return Verdict(
            level="unmeasured", reason=f"Measured only on {trials.description}: output {unseen}. {trials.caveat}"
        )
    if own_error > good:
        return Verdict(level="doubtful", reason=f"Output {own} {how}. {remedy}".strip())
    if error > good:
        reason = f"Output {unseen} {how}. The kmodel's ranges now include those, but new inputs may be as unlike them."
        return Verdict(level="doubtful", reason=f"{reason} Give more samples, and more varied ones.")
    if outlier_error > bad:
        return Verdict(level="doubtful", reason=outlier)
    if size_error > bad:
        return Verdict(level="doubtful", reason=f"{at_size}. Give calibration samples of that size too.")
    if evidence.source_gives_nan:
        reason = f"The source model itself gives NaN on {trials.description}. Check the samples and their scaling."
        return Verdict(level="doubtful", reason=reason)
    return Verdict(level="good", reason=f"At worst, output {unseen} {how}.")


def _worst_size(evidence: Evidence) -> tuple[float, str]:
    """The largest error at a size that no sample has, and a clause that says where it is."""
    found = [(*evidence.worst(scores), trial.label) for trial, scores in evidence.each if trial.is_resized]
    error, clause, label = max(found, default=(0, "", ""))
    return error, f"On {label}, output {clause}"


def _outlier(evidence: Evidence) -> tuple[float, str]:
    """The error of one trial that is far worse than the rest, and a warning. Otherwise 0."""
    *rest, (error, clause, label) = sorted((*evidence.worst(scores), trial.label) for trial, scores in evidence.each)
    if evidence.trials.is_made_up or not rest or error <= max(OUTLIER_ERROR, 2 * median(other[0] for other in rest)):
        return 0, ""
    return error, (
        f"On {label}, output {clause}, far more than on the others. If inputs like it matter, calibrate on some. "
        "A sample with little in it, such as an empty scene, silence or a fully masked row, also errs like this."
    )


def overruled(verdict: Verdict, simulated: Sequence[tuple[OutputAccuracy, OutputScore]]) -> Verdict:
    for claim, score in simulated:
        if not score.is_finite or score.error > 2 * claim.error + SIMULATOR_SLACK:
            found = f'output "{claim.name}" has a relative error of {score.error:.2g}, not {claim.error:.2g}'
            return Verdict(level="bad", reason=f"On the vendor's simulator, {found}. {OUR_FAULT}")
    return verdict
