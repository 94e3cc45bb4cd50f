"""What an evaluation set adds to the verdict. It can only make it worse."""

from __future__ import annotations

from dataclasses import replace

from compiler.report.schema import Evaluation, Metric
from compiler.verdict.measuring import Findings

DOUBTFUL_LOSS, BAD_LOSS = 0.02, 0.1
"""Of a metric that runs from 0 to 1. Quantisation commonly costs under one point."""
DOUBTFUL_SHARE, BAD_SHARE = 0.1, 0.3
"""Answers that change mostly do so between near ties, and as often for the better. So more of them may."""


def with_evaluation(findings: Findings, evaluation: Evaluation, warnings: list[str]) -> Findings:
    findings = replace(findings, evaluation=evaluation, warnings=[*findings.warnings, *warnings])
    labelled = [metric for metric in evaluation.metrics if metric.name != "agreement"]
    if labelled and not any(metric.float for metric in labelled):
        note = "The float model itself scores 0 on the evaluation data. Check its labels, input_range, mean and std."
        return findings.worsened("good", note)
    if not evaluation.metrics:
        return findings.worsened("good", "Neither model finds any object in the evaluation data, so it shows nothing.")
    worst = max(labelled or evaluation.metrics, key=_loss)
    doubtful, bad = (DOUBTFUL_LOSS, BAD_LOSS) if labelled else (DOUBTFUL_SHARE, BAD_SHARE)
    loss = _loss(worst) - 1 / evaluation.samples  # one sample may go either way
    if loss <= doubtful:
        return findings
    return findings.worsened(
        "bad" if loss > bad else "doubtful",
        f"On {evaluation.samples} evaluation samples, {worst.name} falls from {worst.float:.1%} to {worst.kmodel:.1%}. "
        "Calibrate on samples like those, or set target_cosine.",
    )


def _loss(metric: Metric) -> float:
    return metric.float - metric.kmodel
