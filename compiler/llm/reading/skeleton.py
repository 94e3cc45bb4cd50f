"""An ONNX file without its large tensors, which stay on disk until they are asked for.

Parsing a model copies every weight. So this walks the outer levels of the protocol buffer in the mapped file, and
rewrites each large initializer as external data that points back into the same file.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from compiler.errors import CompileError
from compiler.importers import inspect_model
from compiler.importers.files import neighbours_of
from compiler.importers.onnx.proto import ModelProto, TensorProto
from compiler.importers.onnx.tensors import read_tensor
from compiler.ir.ops import InvalidNode

LARGE_ELEMENTS = 1 << 14
MAX_FIELDS = 1 << 20
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""Field numbers, in a model, a graph and a tensor."""
_ITSELF = "\0"
"""Stands for the model's own file, whatever it is called."""


@dataclass(frozen=True)
class Skeleton:
    path: Path
    model: ModelProto

    def open(self, location: str) -> BinaryIO:
        return self.path.open("rb") if location == _ITSELF else neighbours_of(self.path)(location)

    def read(self, tensor: TensorProto) -> np.ndarray:
        try:
            return read_tensor(tensor, self.open)
        except InvalidNode as error:
            raise CompileError(f'Constant "{tensor.name}": {error}.') from None

    @property
    def large(self) -> dict[str, TensorProto]:
        tensors = self.model.graph.initializer
        return {t.name: t for t in tensors if len(t.dims) > 1 and math.prod(t.dims) >= LARGE_ELEMENTS}


def read_skeleton(path: Path) -> Skeleton:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            model = _model(data)
        if model.graph.output and model.opset_import:
            return Skeleton(path, model)
    except (DecodeError, ValueError, IndexError):
        pass
    inspect_model(path)  # says what is wrong with the file, if anything is
    raise CompileError("A language model must be an ONNX file. Export it with `optimum-cli export onnx`.")


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    end: int


def _model(data: mmap.mmap) -> ModelProto:
    model = ModelProto()
    for outer in _fields(data, 0, len(data)):
        if outer.number != _GRAPH:
            model.MergeFromString(data[outer.start : outer.end])
            continue
        for field in _fields(data, outer.body, outer.end):
            if field.number == _INITIALIZER:
                _fill_tensor(model.graph.initializer.add(), data, field)
            else:
                model.graph.MergeFromString(data[field.start : field.end])
    return model


def _fill_tensor(tensor: TensorProto, data: mmap.mmap, whole: _Field) -> None:
    for field in _fields(data, whole.body, whole.end):
        if field.number == _RAW_DATA and field.end - field.body >= LARGE_ELEMENTS:
            place = {"location": _ITSELF, "offset": field.body, "length": field.end - field.body}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        else:
            tensor.MergeFromString(data[field.start : field.end])
    if any(entry.value == _ITSELF for entry in tensor.external_data):
        tensor.data_location = TensorProto.EXTERNAL


def _fields(data: mmap.mmap, at: int, stop: int) -> Iterator[_Field]:
    for _ in range(MAX_FIELDS):
        if at == stop:
            return
        tag, body = _varint(data, at)
        match tag & 7:
            case 0:
                end = _varint(data, body)[1]
            case 2:
                length, body = _varint(data, body)
                end = body + length
            case kind:
                end = body + (8 if kind == 1 else 4)
        if end > stop:
            break
        yield _Field(tag >> 3, at, body, end)
        at = end
    raise DecodeError


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index in range(10):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    raise DecodeError
