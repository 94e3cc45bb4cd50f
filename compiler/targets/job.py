"""What the pipeline hands to an accelerator's back end. It gets back a `compiler.report.outcome.Outcome`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.calibration.holdout import Split
from compiler.ir.graph import Graph, Variant
from compiler.quant.scheme import Scheme
from compiler.verdict import Trials


@dataclass(frozen=True)
class Job:
    variants: Sequence[Variant]
    """The optimised graph, once for each bucket."""
    source: Graph
    """The graph before any rewrite, which shows the parts of its outputs best."""
    split: Split
    is_narrow: bool
    """The samples show too little of what the model will see: few scenes, or nothing for a detector to find."""
    trials: Trials
    """The inputs that the kmodel will be measured on."""
    scheme: Scheme
    """The ranges and types that are known without calibration."""
    has_scheme_file: bool
    cost_server: str | None
