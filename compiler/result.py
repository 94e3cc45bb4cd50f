"""What a compile gives back."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class BoardOutput:
    """What the kmodel should give, and how to compare a board's output with it."""

    values: np.ndarray
    parts: np.ndarray | None
    """Each element's part, if there are several."""
    row_axis: int | None
    """If it is a sorted list, whose rows may come in another order."""
    zero_point: int


@dataclass(frozen=True)
class BoardRun:
    inputs: list[np.ndarray]
    outputs: list[BoardOutput]
    sizes: Mapping[str, int]
    """Of the model's open dimensions."""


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
    board_runs: tuple[BoardRun, ...] = ()
    """`sample` and a second one, for the check on a board."""
    sample_ms: float | None = None
    """The estimated latency at the size of `sample`."""

    def sample_npz(self) -> bytes | None:
        """`sample` as a file of arrays called input_0, output_0 and so on, with all else that a bundle needs."""
        if self.sample is None:
            return None
        sides = zip(("input", "output"), self.sample, strict=True)
        arrays: dict[str, Any] = {f"{side}_{i}": array for side, arrays in sides for i, array in enumerate(arrays)}
        for run in self.board_runs[:1]:
            for i, y in enumerate(run.outputs):
                arrays |= {f"parts_{i}": y.parts, f"row_axis_{i}": y.row_axis, f"zero_point_{i}": y.zero_point or None}
        for run in self.board_runs[1:]:
            arrays |= {f"second_input_{i}": x for i, x in enumerate(run.inputs)}
            arrays |= {f"second_output_{i}": y.values for i, y in enumerate(run.outputs)}
        arrays["estimated_ms"], file = self.sample_ms, io.BytesIO()
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})
        return file.getvalue()
