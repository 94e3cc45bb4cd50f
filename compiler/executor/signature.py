"""Holds inputs to a kmodel's signature. The runtime itself reads whatever bytes it is given."""

from collections.abc import Sequence

import numpy as np

from compiler.executor.errors import ExecutionError
from compiler.kmodel import Tensor


def checked_inputs(inputs: Sequence[np.ndarray], signature: Sequence[Tensor]) -> list[np.ndarray]:
    """The inputs in row-major order and in this machine's byte order. Raises ExecutionError."""
    if len(inputs) != len(signature):
        raise ExecutionError(f"The kmodel takes {len(signature)} inputs, but {len(inputs)} were given.")
    arrays = [np.asarray(array, order="C") for array in inputs]
    for index, (array, wanted) in enumerate(zip(arrays, signature, strict=True)):
        given = Tensor(array.dtype.name, array.shape)
        alike = given.dtype == wanted.dtype and array.ndim == len(wanted.shape)
        if not alike or any(size not in (None, found) for size, found in zip(wanted.shape, array.shape, strict=True)):
            raise ExecutionError(f"Input {index} of the kmodel is {wanted}, but the array for it is {given}.")
    return [array.astype(array.dtype.name, copy=False) for array in arrays]
