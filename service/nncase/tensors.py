"""Arrays as nncase's interface passes them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compiler.errors import CompileError


@dataclass
class TensorDesc:
    dtype: np.dtype
    start: int
    size: int
    """In bytes."""


class RuntimeTensor:
    """As in nncase, it shares the memory of the array that it is made from, and `to_numpy` copies."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @staticmethod
    def from_numpy(array: np.ndarray) -> RuntimeTensor:
        return RuntimeTensor(np.asarray(array, order="C"))

    def to_numpy(self) -> np.ndarray:
        return self._array.copy()

    def copy_to(self, other: RuntimeTensor) -> None:
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            raise CompileError(f"Cannot copy a tensor of {self.dtype}{self.shape} to {other.dtype}{other.shape}.")
        other._array[...] = self._array

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)
