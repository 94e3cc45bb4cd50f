"""Fills the inputs that stand for a model's random ops, so that calibration data need not hold them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.calibration.holdout import Sample
from compiler.ir.dims import Expr, resolve
from compiler.ir.graph import Node


class WithDraws(Sequence[Sample]):
    """`samples` lack those of `inputs` that have a `draw`. Each gets numbers of its own, the same at every read."""

    def __init__(self, samples: Sequence[Sample], inputs: Sequence[Node]) -> None:
        self._samples, self._inputs = samples, inputs

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        arrays = dict(zip((x for x in self._inputs if "draw" not in x.attrs), self._samples[index], strict=True))
        sizes = {
            dim.variables[0].name: size
            for x, array in arrays.items()
            for dim, size in zip(x.shape, array.shape, strict=True)
            if isinstance(dim, Expr) and dim.operator == "variable"
        }
        random = np.random.default_rng(index)
        for x in (x for x in self._inputs if x not in arrays):
            draw = x["draw"]
            generate = random.normal if draw.kind == "normal" else random.uniform
            arrays[x] = np.asarray(generate(draw.first, draw.second, resolve(x.shape, sizes)), x.dtype)
        return [arrays[x] for x in self._inputs]
