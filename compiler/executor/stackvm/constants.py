"""Types and tensors in a module's constant section, .rdata."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from compiler.executor.errors import NotExecutable
from compiler.kmodel.records import TYPE_NAMES

RECORD_TYPE = 241
"""The type code of an opaque record, such as a scale with its zero point. A UUID and a 32-bit size follow it."""
UUID_BYTES = 16


@dataclass(frozen=True)
class Address:
    offset: int
    """In bytes, from the start of .rdata."""


def element_type(name: str) -> np.dtype:
    if name in ("utf8char", "bfloat16"):
        raise NotExecutable(f"The kmodel has a tensor of type {name}, which the executor does not implement.")
    return np.dtype(TYPE_NAMES[TYPE_NAMES.index(name)])


def type_at(rdata: bytes, address: Address) -> np.dtype:
    if not 0 <= address.offset < len(rdata):
        raise ValueError("its type lies outside the constants")
    if (code := rdata[address.offset]) != RECORD_TYPE:
        return element_type(TYPE_NAMES[code])
    size = np.frombuffer(rdata, "<u4", 1, address.offset + 1 + UUID_BYTES)[0]
    return np.dtype(f"V{size}")


def tensor_at(rdata: bytes, address: Address, dtype: np.dtype, shape: list[int], strides: list[int]) -> np.ndarray:
    """A read-only view. Strides count elements."""
    count = math.prod(shape)
    if min(shape, default=0) < 0 or not 0 <= address.offset <= len(rdata) - count * dtype.itemsize:
        raise ValueError(f"a tensor of shape {shape} lies outside the constants")
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if count and length > 1 and stride != math.prod(shape[axis + 1 :]):
            raise ValueError(f"a constant of shape {shape} has strides {strides}, but most kernels assume dense rows")
    return np.require(np.frombuffer(rdata, dtype, count, address.offset).reshape(shape), requirements="A")
