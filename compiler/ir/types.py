"""Tensor types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from compiler.ir.dims import Dim, highest, is_static

BOOL, U8, I8, I16, I32, I64, F16, F32 = map(
    np.dtype, ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32")
)


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: np.dtype
    shape: tuple[Dim, ...]

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape of a tensor that is known to be static."""
        assert self.is_static, self
        return cast(tuple[int, ...], self.shape)

    @property
    def size(self) -> int:
        """Elements, with each open dimension at its largest."""
        return math.prod(map(highest, self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"
