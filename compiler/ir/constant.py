"""Constant tensors as opaque handles: cheap to compare, and computed only when read."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from compiler.ir.types import TensorType

SMALL = 256
"""Constants of up to this many elements are folded at once and compare by value."""


class Constant:
    """Equal handles hold equal values. Large ones are equal only if they were made in the same way."""

    __slots__ = ("_array", "_compute", "_hash", "key", "type")

    def __init__(self, type: TensorType, key: Hashable, compute: Callable[[], np.ndarray]) -> None:
        self.type, self.key, self._hash = type, key, hash(key)
        self._compute: Callable[[], np.ndarray] | None = compute
        self._array: np.ndarray | None = None

    @staticmethod
    def of(array: np.ndarray) -> Constant:
        type = TensorType(array.dtype, array.shape)
        return Constant(type, (type, array.tobytes()) if array.size <= SMALL else object(), lambda: array)

    @property
    def array(self) -> np.ndarray:
        if self._array is None:
            assert self._compute
            self._array, self._compute = self._compute(), None
        return self._array

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Constant) and self._hash == other._hash and self.key == other.key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        if self.type.size > 6:
            return str(self.type)
        return "[" + ", ".join(map(str, self.array.ravel())) + "]" if self.type.shape else str(self.array)
