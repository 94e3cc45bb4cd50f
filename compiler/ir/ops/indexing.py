"""Ops that move elements by indices held in a tensor. A negative index counts from the end, as in ONNX."""

from __future__ import annotations

import numpy as np

from compiler.ir.dims import highest
from compiler.ir.ops.registry import define, require
from compiler.ir.types import TensorType


def _gather_type(x: TensorType, indices: TensorType, axis: int) -> TensorType:
    require(0 <= axis < len(x.shape), f"its input has no axis {axis}")
    require(indices.dtype.kind == "i", "its indices are not integers")
    return TensorType(x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_elements_type(x: TensorType, indices: TensorType, axis: int) -> TensorType:
    require(len(x.shape) == len(indices.shape) > axis >= 0, "its input and indices differ in rank")
    return TensorType(x.dtype, indices.shape)


def _gather_elements(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    covered = tuple(slice(None if a == axis else size) for a, size in enumerate(indices.shape))
    return np.take_along_axis(x[covered], indices, axis)


def _gather_nd_type(x: TensorType, indices: TensorType, batch_dims: int) -> TensorType:
    require(indices.shape, "its indices are a scalar")
    used = batch_dims + highest(indices.shape[-1])
    require(used <= len(x.shape), "its indices name more axes than its input has")
    return TensorType(x.dtype, (*indices.shape[:-1], *x.shape[used:]))


def _gather_nd(x: np.ndarray, indices: np.ndarray, batch_dims: int) -> np.ndarray:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


def _scatter_nd_type(x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
    require(updates == _gather_nd_type(x, indices, 0), "its updates do not match its indices")
    return x


def _scatter_nd(x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


define("gather", _gather_type, lambda x, indices, axis: np.take(x, indices, axis), selects=True)
define("gather_elements", _gather_elements_type, _gather_elements)
define("gather_nd", _gather_nd_type, _gather_nd, {"batch_dims": 0})
define("scatter_nd", _scatter_nd_type, _scatter_nd)
