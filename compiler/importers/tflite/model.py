"""A TFLite file as plain values, with every index checked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from compiler.errors import CompileError
from compiler.importers.tflite import schema
from compiler.importers.tflite.flatbuffer import Bytes, Table, damaged

MAX_AXES = 16
ELSEWHERE = "is kept in another file"
_GRID_TYPES = ("INT8", "UINT8", "INT16")
_COMPILED = {
    "edgetpu-custom-op": ("the Edge TPU", "edgetpu_compiler"),
    "ethos-u": ("Arm's Ethos-U", "Vela"),
    "NeutronGraph": ("NXP's Neutron", "neutron-converter"),
}
"""By the custom op that stands for the compiled part: the chip, and its compiler."""

T = TypeVar("T")


@dataclass(frozen=True)
class SparseAxis:
    """One level of a sparse tensor. A dense level has only a size."""

    size: int
    segments: np.ndarray | None
    indices: np.ndarray | None


@dataclass(frozen=True)
class Sparsity:
    order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: Sequence[SparseAxis]


@dataclass(eq=False)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape with -1 for each open dimension."""
    data: np.ndarray
    is_variable: bool
    sparsity: Sparsity | None
    scales: np.ndarray = field(default_factory=lambda: np.empty(0))
    zeros: np.ndarray = field(default_factory=lambda: np.empty(0))
    scale_axis: int = 0
    oddity: str = ""
    """Why its values cannot be read, as a clause."""

    @property
    def grid(self) -> dict[str, Any] | None:
        """The attributes of `quantize` for a tensor with one scale."""
        if len(self.scales) != 1 or self.type not in _GRID_TYPES:
            return None
        return {"scale": float(self.scales[0]), "zero": int(self.zeros[0]), "dtype": schema.DTYPES[self.type]}


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    """The builtin's name, or a custom op's own."""
    is_custom: bool
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    """As in LiteRT, whatever is not stated reads as 0."""
    custom_options: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    carried: tuple[int, ...] = ()
    """The places of the operands that are a layer's state, if its last outputs are their next values."""


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: Sequence[Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: Sequence[Operator]


def read_subgraphs(data: bytes) -> list[Subgraph]:
    """Raises CompileError."""
    source = Bytes(data)
    model = source.root()
    codes = [_operator_code(table) for table in model.tables(1)]
    for chip, tool in (_COMPILED[name] for name, is_custom in codes if is_custom and name in _COMPILED):
        raise CompileError(
            f"The model file is already compiled for {chip}, and holds that chip's code in place of its layers. "
            f"Give the model as it was before {tool}."
        )
    buffers = [_buffer(table, source) for table in model.tables(4)] or [np.empty(0, np.uint8)]
    subgraphs = [_subgraph(table, codes, buffers) for table in model.tables(2)]
    if not subgraphs:
        raise damaged("it holds no graph")
    return subgraphs


def read_signatures(data: bytes, subgraphs: int) -> dict[str, int]:
    """The index of each one's subgraph, by its name. Raises CompileError."""
    tables = Bytes(data).root().tables(7)
    return {table.text(2): _pick(range(subgraphs), table.number(4, "I"), "subgraph") for table in tables}


def _pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index} of {len(items)}")
    return items[index]


def _operator_code(table: Table) -> tuple[str, bool]:
    code = max(table.number(0, "b"), table.number(3, "i"))  # codes past 127 moved to a wider field
    name = schema.OPERATOR_NAMES.get(code, f"BUILTIN_{code}")
    return (table.text(1) or name, True) if name == "CUSTOM" else (name, False)


def _buffer(table: Table, source: Bytes) -> np.ndarray:
    offset = table.number(1, "Q")  # newer converters put weights after the flatbuffer
    return source.array("u1", offset, table.number(2, "Q")) if offset > 1 else table.array(0, "u1")


def _subgraph(table: Table, codes: Sequence[tuple[str, bool]], buffers: Sequence[np.ndarray]) -> Subgraph:
    tensors = [_tensor(entry, buffers) for entry in table.tables(0)]
    inputs, outputs = ([_pick(tensors, index, "tensor") for index in table.numbers(slot)] for slot in (1, 2))
    operators = [
        Operator(
            *_pick(codes, entry.number(0, "I"), "op code"),
            tuple(None if index == -1 else _pick(tensors, index, "tensor") for index in entry.numbers(1)),
            tuple(_pick(tensors, index, "tensor") for index in entry.numbers(2)),
            _options(entry),
            entry.array(5, "u1"),
        )
        for entry in table.tables(3)
    ]
    made = [*inputs, *(y for operator in operators for y in operator.outputs)]
    if len(set(made)) != len(made):
        raise damaged("a tensor is written twice")
    _name_apart(tensors, [*inputs, *outputs])
    return Subgraph(tensors, inputs, outputs, operators)


def _name_apart(tensors: Sequence[Tensor], ports: Sequence[Tensor]) -> None:
    """Names may be missing or doubled. Inputs and outputs have the first claim."""
    places = {tensor: index for index, tensor in enumerate(tensors)}
    stated = {tensor.name for tensor in tensors}
    taken = {""}
    for tensor in dict.fromkeys([*ports, *tensors]):
        name = tensor.name
        while name in taken or (name != tensor.name and name in stated):
            name = f"{name or 'tensor'}_{places[tensor]}"
        taken.add(name)
        tensor.name = name


def _tensor(table: Table, buffers: Sequence[np.ndarray]) -> Tensor:
    shape, code, sparse = table.numbers(0), table.number(1, "b"), table.table(6)
    tensor = Tensor(
        name=table.text(3),
        type=schema.TYPE_NAMES.get(code, f"type {code}"),
        shape=shape,
        signature=table.numbers(7) or shape,
        data=_pick(buffers, table.number(2, "I"), "buffer"),
        is_variable=table.number(5, "?"),
        sparsity=_sparsity(sparse) if sparse else None,
    )
    if max(len(shape), len(tensor.signature)) > MAX_AXES:
        raise damaged(f'the tensor "{tensor.name}" has over {MAX_AXES} axes')
    if (quantisation := table.table(4)) and "INT" in tensor.type:
        _read_quantisation(tensor, quantisation)
    if table.number(10, "I"):
        tensor.oddity = ELSEWHERE
    return tensor


def _read_quantisation(tensor: Tensor, table: Table) -> None:
    scales, zeros = table.array(2, "<f4"), table.array(3, "<i8")
    if table.number(4, "B"):
        tensor.oddity = "is quantised by blocks or by a custom scheme"
    elif len(scales) > 1 or scales.any():  # a lone scale of 0 means none
        tensor.scales, tensor.scale_axis = scales, table.number(6, "i")
        tensor.zeros = zeros if len(zeros) else np.zeros(1, np.int64)
        if grid := tensor.grid:
            limits = np.iinfo(grid["dtype"])
            if not (0 < grid["scale"] < np.inf and limits.min <= grid["zero"] <= limits.max):
                raise damaged(f'the tensor "{tensor.name}" has scale {grid["scale"]} and zero point {grid["zero"]}')


def _sparsity(table: Table) -> Sparsity:
    return Sparsity(table.numbers(0), table.numbers(1), [_sparse_axis(level) for level in table.tables(2)])


def _sparse_axis(table: Table) -> SparseAxis:
    def vector(slot: int) -> np.ndarray:
        holder, dtype = table.table(slot + 1), {1: "<i4", 2: "<u2", 3: "u1"}.get(table.number(slot, "B"))
        if not holder or not dtype:
            raise damaged("a sparse tensor has no indices")
        return holder.array(0, dtype)

    return SparseAxis(table.number(1, "i"), *((vector(2), vector(4)) if table.number(0, "b") else (None, None)))


def _options(operator: Table) -> Mapping[str, Any]:
    options: dict[str, Any] = defaultdict(int)
    if table := operator.table(4):
        for slot, spec in enumerate(schema.OPTION_FIELDS.get(operator.number(3, "B"), "").split()):
            name, code, *default = spec.split(":")
            if code in "[s":
                options[name] = table.numbers(slot) if code == "[" else table.text(slot)
            else:
                options[name] = table.number(slot, code, *map(int, default))
    if operator.number(11, "B") == schema.COMPOSITE_OPTIONS and (table := operator.table(12)):
        options["decomposition"] = table.number(1, "i")
    return options
