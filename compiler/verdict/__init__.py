"""Runs the finished kmodel beside the user's own model, on inputs that it was not fitted to, and says how it did."""

from compiler.verdict.feedback import with_feedback
from compiler.verdict.measuring import Findings, Subject, measure, verify
from compiler.verdict.reference import Reference
from compiler.verdict.task_loss import with_evaluation
from compiler.verdict.trials import Trials, choose_trials, noise

__all__ = [
    "Findings",
    "Reference",
    "Subject",
    "Trials",
    "choose_trials",
    "measure",
    "noise",
    "verify",
    "with_evaluation",
    "with_feedback",
]
