"""What a compile gives back."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import numpy as np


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

    def sample_npz(self) -> bytes | None:
        """`sample` as a file of arrays called input_0, output_0 and so on."""
        if self.sample is None:
            return None
        file, sides = io.BytesIO(), zip(("input", "output"), self.sample, strict=True)
        np.savez(file, **{f"{side}_{i}": array for side, arrays in sides for i, array in enumerate(arrays)})
        return file.getvalue()
