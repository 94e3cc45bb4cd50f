"""Element types, and the values of stored tensors."""

from __future__ import annotations

import math

import numpy as np

from compiler.errors import CompileError
from compiler.importers.files import OpenNeighbour
from compiler.importers.onnx.proto import TensorProto
from compiler.importers.source import Unsupported
from compiler.ir.ops.build import MAX_TENSOR_BYTES
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I8, U8

NUMPY_TYPES: dict[int, np.dtype] = {
    getattr(TensorProto, name.upper()): np.dtype(name if name != "float" else F32)
    for name in "float float16 double bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
}
_LIST_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.INT64: "int64_data",
    TensorProto.INT32: "int32_data",
}


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def working_type(code: int) -> np.dtype:
    """The dtype that we compute in for an ONNX element type."""
    if code in NUMPY_TYPES and NUMPY_TYPES[code].kind != "f":
        return NUMPY_TYPES[code]
    if code in NUMPY_TYPES or code == TensorProto.BFLOAT16:
        return F32
    raise Unsupported(f"a kmodel has no element type {type_name(code)}")


def read_tensor(tensor: TensorProto, open_neighbour: OpenNeighbour) -> np.ndarray:
    """Floats of any width become float32, and integers of under 8 bits become 8-bit ones."""
    shape, code = tuple(tensor.dims), tensor.data_type
    require(min(shape, default=0) >= 0, f"its shape, {list(shape)}, is negative")
    require(math.prod(shape) * 4 <= MAX_TENSOR_BYTES, f"its shape, {list(shape)}, is over the limit for one tensor")
    raw = external_bytes(tensor, open_neighbour) if tensor.data_location == TensorProto.EXTERNAL else tensor.raw_data
    try:
        if raw and code in NUMPY_TYPES:
            array = np.frombuffer(raw, NUMPY_TYPES[code]).reshape(shape)
        elif code in _LIST_FIELDS:
            array = np.array(getattr(tensor, _LIST_FIELDS[code]), NUMPY_TYPES[code]).reshape(shape)
        else:
            array = _decode_rare(tensor, raw)
    except (ValueError, TypeError, KeyError):
        raise CompileError(
            f'The model is damaged: the data of "{tensor.name}" are not {list(shape)} values of type '
            f"{type_name(code)}. Download or export it again."
        ) from None
    if array.dtype.kind != "f" or array.dtype == F32:
        return array
    # The extremes of float64 stand for "no limit"; infinity in their place would turn a masked row into NaN.
    limit = float(np.finfo(F32).max)
    return (np.where(np.isinf(array), array, array.clip(-limit, limit)) if array.itemsize > 4 else array).astype(F32)


def _decode_rare(tensor: TensorProto, raw: bytes) -> np.ndarray:
    from onnx import numpy_helper

    name = type_name(tensor.data_type)
    if not name.startswith(("int", "uint", "float", "bfloat", "bool", "double")):
        raise Unsupported(f"a kmodel has no element type {name}")
    if tensor.data_location == TensorProto.EXTERNAL:  # onnx must never open a file itself
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
    array = numpy_helper.to_array(tensor)
    if tensor.data_type in NUMPY_TYPES:
        return array
    return array.astype(I8 if name.startswith("int") else U8 if name.startswith("uint") else F32)


def external_bytes(tensor: TensorProto, open_neighbour: OpenNeighbour) -> bytes:
    place = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, offset, length = place.get("location", ""), place.get("offset", "0"), place.get("length", "0")
    require(offset.isdecimal() and length.isdecimal() and len(offset + length) < 40, "its file offset is not a number")
    with open_neighbour(location) as file:
        available = file.seek(0, 2) - int(offset)
        wanted = int(length) or available
        if tensor.data_type in NUMPY_TYPES:
            wanted = math.prod(tensor.dims) * NUMPY_TYPES[tensor.data_type].itemsize
        if not 0 <= wanted <= min(available, 2 * MAX_TENSOR_BYTES):
            raise CompileError(
                f'"{location}" is too short to hold "{tensor.name}": it is cut off, a Git LFS pointer, or belongs to '
                "another model. Download or export it again."
            )
        file.seek(int(offset))
        return file.read(wanted)
