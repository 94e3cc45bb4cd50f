"""What a compile gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CompileResult:
    kmodel: bytes
    report: dict[str, Any]
    """JSON in the form of `compiler.report.Report`."""
    dumps: dict[str, str]
    """Text by file name, in pipeline order."""
    quant_scheme: str | None = None
    """JSON, if `export_quant_scheme` is set and the model was quantised."""
    sample: tuple[list[Any], list[Any]] | None = None
    """NumPy arrays: one set of inputs, and the outputs that the kmodel should give for them."""
