"""The integer sums of one pass, from float32 matrix products.

Such a product is exact as long as no sum can pass 2**24, and a deeper one is cut into parts that cannot. A 16-bit
operand takes two passes, one for each byte. The high byte's sums are multiplied by 16. The low byte's are divided by
16, rounding down, for each row of the kernel, since the PU adds to its accumulators one row at a time.
"""

from __future__ import annotations

import numpy as np

from compiler.executor.errors import ExecutionError
from compiler.executor.kpu.memory import F32, I32
from compiler.executor.kpu.windows import Windows

EXACT_SUM = 1 << 24
"""float32 holds every integer up to this."""
ACCUMULATOR_MAX = (1 << 31) - 1
_LARGEST_PRODUCT = 255 * 255
_EXACT_DEPTH = EXACT_SUM // _LARGEST_PRODUCT
_FACTORS = {"none": 1.0, "left_shift_4": 16.0, "right_shift_4": 1 / 16}


class Product:
    """`weights` is [output, kernel row, kernel column, input], and `zeros` a column of their zero points."""

    __slots__ = ("_depth", "_factor", "_weights", "_windows", "_zeros", "bound")

    def __init__(self, windows: Windows, weights: np.ndarray, zeros: np.ndarray | None, shift: str) -> None:
        groups, depth, _ = windows.matrix.shape
        if not weights.size or len(weights) % groups or weights.size != len(weights) * depth:
            raise ExecutionError(f"weights of {list(weights.shape)} do not fit {groups} groups of {depth} inputs")
        self._windows, self._weights, self._zeros = windows, weights, zeros
        self._depth, self._factor = depth, _FACTORS[shift]
        self.bound = int(depth * _LARGEST_PRODUCT * self._factor) + depth
        """No sum is larger than this."""

    def sums(self) -> np.ndarray:
        """[outputs, pixels], in float32 if that is exact and else in int32."""
        outputs, kernel_rows = self._weights.shape[:2]
        if self._factor < 1:
            rows = self._row_sums()
            if self.bound > EXACT_SUM:
                return np.add.reduce(rows.astype(I32), 1, I32).reshape(outputs, -1)
            return (np.add.reduce(rows, 1, F32) if kernel_rows > 1 else rows.astype(F32, copy=False)).reshape(
                outputs, -1
            )
        weights, matrix = self._operands()
        if self._depth <= _EXACT_DEPTH:
            return (weights @ matrix).reshape(outputs, -1)
        parts = (slice(at, at + _EXACT_DEPTH) for at in range(0, self._depth, _EXACT_DEPTH))
        first, *rest = ((weights[:, :, part] @ matrix[:, part]).astype(I32) for part in parts)
        for sums in rest:
            first += sums
        return first.reshape(outputs, -1)

    def saturated(self, before: np.ndarray | None) -> np.ndarray:
        """`before` plus the sums, where that may not fit int32."""
        rows = self._row_sums().astype(np.int64).swapaxes(0, 1)
        total = np.zeros_like(rows[0]) if before is None else before.reshape(rows[0].shape)
        for row in rows:
            total = (total + row).clip(-ACCUMULATOR_MAX - 1, ACCUMULATOR_MAX)
        return total.astype(I32)

    def _operands(self) -> tuple[np.ndarray, np.ndarray]:
        """[group, output, depth] and [group, depth, pixel]."""
        matrix = self._windows.gather()
        weights = self._weights.astype(F32, order="C").reshape(-1, self._depth)
        if self._zeros is not None:
            weights -= self._zeros.astype(F32)
        if self._factor != 1:
            weights *= self._factor
        return weights.reshape(len(matrix), -1, self._depth), matrix

    def _row_sums(self) -> np.ndarray:
        """[group, kernel row, output, pixel]."""
        (weights, matrix), kernel_rows = self._operands(), self._weights.shape[1]
        groups, depth = len(matrix), self._depth // kernel_rows
        weights = weights.reshape(groups, -1, kernel_rows, depth).swapaxes(1, 2)
        if depth > _EXACT_DEPTH:
            weights = weights.astype(np.float64)
        sums = weights @ matrix.reshape(groups, kernel_rows, depth, -1)
        return np.floor(sums, out=sums)
