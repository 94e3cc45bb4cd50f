"""Chooses how each tensor is stored.

Only the PU needs integers. All else stays in float16, which the MFU reads as fast. Each channel may have its own
scale at no cost: the layer that makes it has a table row for it, and the weights that read it take it in.
Views share storage, so they tie their tensors to one type and zero point, and channels to one scale.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from compiler.compare import INFINITE
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS
from compiler.ir.types import F16, F32, I8, I16, U8
from compiler.quant.fused_ops import is_filter, on_kpu
from compiler.quant.pointwise import Grid
from compiler.quant.scheme import Scheme, TensorRange
from compiler.targets.k230.arithmetic import SATURATION, half, narrow
from compiler.targets.k230.precision.zero_points import best_zero, centred, effect_on_sums, may_be_lifted, steps_for

HALF_PEAK = 16.0
"""float16 tensors are scaled to about this, so that neither a product nor a sum of 256 overflows."""
HALF_CEILING = 2048.0
"""The most that one may reach when it must share the scale of an 8-bit tensor."""
UNSEEN_PEAK = 8.0
"""An activation that was only seen shut is still scaled for this share of its rise, so that it has room to open."""
INT16_PEAK, INT16_LIMIT = 8192.0, SATURATION[I16][1]
"""Results have 11 significant bits, so the rest of int16 is better spent on headroom."""
PER_STEP = {U8: 1.0, I8: 1.0, F16: 256 / HALF_PEAK, I16: 128 / INT16_PEAK}
"""A stored unit of each type, in 8-bit steps of the same range."""
MAX_OFFSET = 2.0**15
"""In stored units. A bias far above its channel's range must still fit float16, as must the sum that cancels it."""
INPUT_RANGE = 2.0**-8, 2.0**14
"""An input whose peak lies outside this is scaled on the CPU before it becomes float16."""


@dataclass(frozen=True, eq=False)
class Format:
    """real = (stored - zero - lift) * scale. `scale` and `lift` have one value, or one for each channel."""

    dtype: np.dtype
    scale: np.ndarray
    zero: int = 0
    lift: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """Whole steps. Only a convolution can read a tensor that has any: see `zero_points.py`."""

    @staticmethod
    def uniform(dtype: np.dtype, scale: float = 1.0, zero: int = 0) -> Format:
        return Format(dtype, np.array([scale]), zero)

    @staticmethod
    def of_grid(grid: Grid) -> Format:
        """int8 is stored as uint8, because the KPU's int8 has no -128 and no zero point."""
        return Format.uniform(U8, float(np.float32(grid.scale)), grid.zero + 128 * (grid.dtype == I8))

    @staticmethod
    def half_for(peak: float) -> Format:
        return Format.uniform(F16, 2.0 ** math.ceil(math.log2((peak or HALF_PEAK) / HALF_PEAK)))

    @property
    def zeros(self) -> np.ndarray:
        """What stands for 0 in each channel."""
        return self.zero + self.lift

    def channels(self, span: slice) -> Format:
        assert not self.lift.any()
        return self if len(self.scale) == 1 else Format(self.dtype, collapsed(self.scale[span]), self.zero)

    def same_as(self, other: Format) -> bool:
        alike = (self.scale == other.scale).all() and (self.lift == other.lift).all()
        return (self.dtype, self.zero) == (other.dtype, other.zero) and bool(alike)

    def ends(self) -> np.ndarray:
        """Two rows: the least and the greatest real value that each channel can hold."""
        return (np.array(SATURATION[self.dtype])[:, None] - self.zeros) * self.scale

    def encode(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a mask saturates
            scaled = np.clip(x / _by_channel(self.scale) + _by_channel(self.zeros), -1e6, 1e6)
        return narrow(half(scaled) if self.dtype == F16 else scaled, self.dtype)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return (stored - _by_channel(self.zeros)) * _by_channel(self.scale)


def _by_channel(values: np.ndarray) -> np.ndarray:
    return values.astype(F32)[:, None, None]


def collapsed(values: np.ndarray) -> np.ndarray:
    return values[:1] if (values == values[0]).all() else values


def range_of(node: Node, scheme: Scheme) -> TensorRange:
    if node.is_const:
        real = np.where(np.abs(node.array) < INFINITE, node.array, 0)
        return TensorRange(real.min((0, 2, 3)), real.max((0, 2, 3)))
    if node.op == "kpu_operand" and node.name not in scheme.tensors:
        return range_of(node.inputs[0], scheme)
    return scheme.tensors[node.name]


def operand_type(node: Node, scheme: Scheme, default: np.dtype) -> np.dtype:
    return U8 if node["uint8_only"] else np.dtype(scheme.types.get(node["tensor"], default))


def is_move(node: Node) -> bool:
    """Its stored values are its operands' own."""
    return OPS[node.op].selects or node.op == "resize" or (node.op == "pool" and node["kind"] != "mean")


def choose_formats(graphs: Sequence[Graph], scheme: Scheme, default: np.dtype) -> dict[Node, Format]:
    """Tensors of one name get one format, in every bucket."""
    solver = _Solver(scheme, default)
    for graph in graphs:
        inside = on_kpu(graph)
        for node in graph.nodes:
            if node in inside:
                solver.add(node, graph.users)
    return solver.solve()


class _Solver:
    def __init__(self, scheme: Scheme, default: np.dtype) -> None:
        self.scheme, self.default = scheme, default
        self.fixed: dict[Node, Format] = {}
        """Inputs, and tensors whose grid the model gives."""
        self.number: dict[Node, int] = {}
        self.numbers: dict[tuple[str, int], int] = {}
        self.channels: list[np.ndarray] = []
        """By tensor number, the unknown that is each channel's scale."""
        self.unknowns = 0
        self.equal_scales: list[tuple[np.ndarray, np.ndarray]] = []
        self.same_storage: list[tuple[int, int]] = []
        self.integer_types: dict[int, np.dtype] = {}
        self.demands: dict[int, list[TensorRange]] = {}
        self.float_peaks: dict[int, float] = {}
        """By tensor number, a least peak that holds only if the tensor stays in float16."""
        self.sums: list[Node] = []
        self.one_table: set[Node] = set()
        """Some of its channels come from a 16-segment table, which has one output scale."""
        self.never_lifted: set[int] = set()

    def add(self, node: Node, users: Mapping[Node, list[Node]]) -> None:
        if fixed := self._fixed_format(node):
            self.fixed[node] = fixed
            return
        key = node.name, node.type.fixed_shape[1]
        if key not in self.numbers:
            self.numbers[key] = len(self.channels)
            self.channels.append(np.arange(self.unknowns, self.unknowns + key[1]))
            self.unknowns += key[1]
        self.number[node] = self.numbers[key]
        if not (self.scheme.lifts and may_be_lifted(node, users[node])):
            self.never_lifted.add(self.number[node])
        if is_move(node):
            self._tie_move(node)
            return
        x = node.inputs[0]
        if node.op == "kpu_operand":
            dtype = self.integer_types[self.number[node]] = operand_type(node, self.scheme, self.default)
            own, room = range_of(node, self.scheme), self.scheme.room.get(node.name, ())
            if len(room) == len(own.low) == key[1]:  # a range that a user has edited has one value, and stands
                self._demand(node, TensorRange(own.low * room, own.high * room))
            if x in self.number and self._made_as_integers(node, dtype, users):
                self._tie(node, x, self._ids(node), self._ids(x))
                return
        self._demand(node, range_of(node, self.scheme))
        if node.op == "pool" and x in self.number:
            self.equal_scales.append((self._ids(node), self._ids(x)))
        elif node.op == "kpu_table":
            self._make_uniform(node, x)
            self.one_table.add(node)
            self.float_peaks[self.number[node]] = node["curve"].rise / UNSEEN_PEAK
        elif node.op == "kpu_matmul":  # its channels are attention's heads, each of which keeps its own scale
            self._make_uniform(*(x for x in node.inputs if x.shape[1] != node.shape[1]))
        elif node.op == "kpu_map" and len(node.inputs) == 2 and node["combine"] == "add":
            self.sums.append(node)

    def _fixed_format(self, node: Node) -> Format | None:
        x, function = node.inputs[0], node.attrs.get("hinge") or node.attrs.get("curve")
        if function and function.grid:
            return Format.of_grid(function.grid)
        if node.op == "to_kpu":
            if x.dtype == F16:
                return Format.uniform(F16)
            if x.dtype != F32:
                return Format.of_grid(Grid(1.0, 0, x.dtype))
            peak = range_of(node, self.scheme).peak
            return Format.uniform(F16) if INPUT_RANGE[0] <= peak <= INPUT_RANGE[1] else Format.half_for(peak)
        given = self.fixed.get(x)
        if not given:
            return None
        if node.op == "concat":
            alike = all(part in self.fixed and self.fixed[part].same_as(given) for part in node.inputs)
            return given if alike else None
        if is_move(node) or (node.op == "kpu_operand" and given.dtype == U8):
            return given
        if node.op == "pool":
            return Format(F16, given.scale * PER_STEP[F16] / PER_STEP[given.dtype])
        return _relabelled(node, given) if node.op == "kpu_map" and len(node.inputs) == 1 else None

    def _made_as_integers(self, node: Node, dtype: np.dtype, users: Mapping[Node, list[Node]]) -> bool:
        """Whether the operand's tensor is stored as the PU wants it, rather than in float16 with a converted copy."""
        made_by = x = node.inputs[0]
        rescaled = node.name in self.scheme.rescaled
        while is_move(made_by) and made_by.op != "concat" and not made_by.inputs[0].is_const:
            made_by = made_by.inputs[0]
        if made_by.op == "pool" or any(user.op == "from_kpu" for user in users[x]):
            return False
        if dtype != U8:
            return not is_move(x) and len(users[x]) == 1 and not (x in self.one_table and rescaled)
        if x.op == "kpu_map" and any(user.op != "kpu_operand" for user in users[x]):
            return False  # a residual path keeps its precision
        return not (x in self.one_table and rescaled)

    def _tie_move(self, node: Node) -> None:
        ids, start = self._ids(node), 0
        for x in node.inputs:
            count = x.type.fixed_shape[1]
            own = ids[start : start + count] if node.op == "concat" and node["axis"] == 1 else ids
            start += count
            if x in self.one_table:
                self.one_table.add(node)
            if x not in self.number:  # a constant, or a part that is converted on its way into a concat
                low, high = np.zeros((2, len(ids)))
                low[own - ids[0]], high[own - ids[0]] = range_of(x, self.scheme).by_channel(len(own))
                self._demand(node, TensorRange(low, high))
            elif node.op == "slice":
                self._tie(node, x, own, self._ids(x)[node["starts"][1] :: node["steps"][1]][: len(ids)])
            elif (
                node.op == "reshape"
                and node.shape[0] == x.shape[0]
                and max(count, len(ids)) % min(count, len(ids)) == 0
            ):
                most = max(count, len(ids))
                self._tie(node, x, ids.repeat(most // len(ids)), self._ids(x).repeat(most // count))
            elif node.op == "reshape" or (node.op == "transpose" and node["perm"][1] != 1):
                self._make_uniform(node, x)
                self._tie(node, x, ids[:1], self._ids(x)[:1])
            else:
                self._tie(node, x, own, self._ids(x))

    def _ids(self, node: Node) -> np.ndarray:
        return self.channels[self.number[node]]

    def _tie(self, node: Node, x: Node, own: np.ndarray, theirs: np.ndarray) -> None:
        self.same_storage.append((self.number[node], self.number[x]))
        self.equal_scales.append((own, theirs))

    def _make_uniform(self, *nodes: Node) -> None:
        self.equal_scales += [(self._ids(node), self._ids(node)[:1]) for node in nodes if node in self.number]

    def _demand(self, node: Node, wanted: TensorRange) -> None:
        self.demands.setdefault(self.number[node], []).append(wanted)

    def solve(self) -> dict[Node, Format]:
        family = components(len(self.channels), [list(np.array(self.same_storage, int).reshape(-1, 2).T)]).tolist()
        integer_types = {family[number]: dtype for number, dtype in self.integer_types.items()}
        dtypes = [integer_types.get(root, F16) for root in family]
        for node in self.sums:
            # ACT1 scales each source as a whole, so a float16 summand takes on the other's scales.
            if all(x in self.number for x in node.inputs) and F16 in (dtypes[self.number[x]] for x in node.inputs):
                self.equal_scales.append((self._ids(node.inputs[0]), self._ids(node.inputs[1])))
        labels = components(self.unknowns, self.equal_scales)
        members: dict[int, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {}
        for number, ranges in self.demands.items():
            ids = labels[self.channels[number]]
            if number in self.float_peaks and family[number] not in integer_types:
                ranges = [*ranges, TensorRange.between(0, self.float_peaks[number])]
            members.setdefault(family[number], []).extend((ids, *wanted.by_channel(len(ids))) for wanted in ranges)
        steps, zeros = np.zeros(self.unknowns), dict.fromkeys(family, 0)
        never_lifted, added = {family[number] for number in self.never_lifted}, dict[int, np.ndarray]()
        for root, dtype in integer_types.items():
            ids, low, high = map(np.concatenate, zip(*members[root], strict=True))
            if dtype != U8:
                np.maximum.at(steps, ids, np.maximum(-low, high) / 127)
                continue
            if root not in never_lifted:  # then all its members have the same channels
                own, lows, highs = zip(*members[root], strict=True)
                if moved := centred(np.min(lows, 0), np.max(highs, 0)):
                    ids, (low, high, added[root]) = own[0], moved
            zeros[root] = best_zero(low, high)
            np.maximum.at(steps, ids, steps_for(low, high, zeros[root]))
        taken = steps > 0
        for root, parts in members.items():
            for ids, low, high in parts if root not in integer_types else ():
                peak = np.maximum(-low, high)
                free = Format.half_for(float(peak.max())).scale * bool(peak.any())
                np.maximum.at(steps, ids, np.where(taken[ids], peak / HALF_CEILING, free) / PER_STEP[F16])
        for ids in self.channels:
            own = steps[labels[ids]]
            steps[labels[ids]] = np.where(own > 0, own, own.max() or 1 / PER_STEP[F16])
        for node, number in self.number.items():
            if "hinge" in node.attrs:
                source = family[self.number[node.inputs[0]]] if node.inputs[0] in self.number else -1
                least = _offsets(node, added.get(source)) / MAX_OFFSET / PER_STEP[dtypes[number]]
                np.maximum.at(steps, labels[self.channels[number]], least)
        formats = []
        for ids, dtype, root in zip(self.channels, dtypes, family, strict=True):
            scale = steps[labels[ids]] * PER_STEP[dtype]
            formats.append(Format(dtype, collapsed(scale), zeros[root], collapsed(np.rint(added.get(root, 0) / scale))))
        return self.fixed | {node: formats[number] for node, number in self.number.items()}


def _offsets(node: Node, added: np.ndarray | None) -> np.ndarray:
    """The size of what its table adds, for each channel. `added` is what its operand's channels were lifted by."""
    hinge, bias = node["hinge"], node.inputs[2].array if is_filter(node) else 0
    bias = bias if added is None else bias - effect_on_sums(node, added)
    sizes = np.maximum(np.abs(hinge.left * bias + hinge.left_bias), np.abs(hinge.right * bias + hinge.right_bias))
    return np.where(sizes < INFINITE, sizes, 0)


def _relabelled(node: Node, given: Format) -> Format | None:
    """The format in which an affine map of integers leaves them as they are."""
    hinge = node["hinge"]
    if given.dtype != U8 or not hinge.is_straight or hinge.is_clamped or np.ptp(hinge.left) or hinge.left[0] <= 0:
        return None
    scale = float(given.scale[0] * hinge.left[0])
    zero = given.zero - hinge.left_bias / scale
    nearest = round(float(zero[0]))
    return Format.uniform(U8, scale, nearest) if 0 <= nearest <= 255 and np.abs(zero - nearest).max() < 1e-3 else None


def components(count: int, edges: Iterable[Sequence[np.ndarray]]) -> np.ndarray:
    """For each of `count` vertices, the least one that it is connected to."""
    labels = np.arange(count)
    a, b = np.concatenate([np.zeros((2, 0), int), *(np.broadcast_arrays(*pair) for pair in edges)], 1)
    while (labels[a] != labels[b]).any():
        np.minimum.at(labels, np.maximum(labels[a], labels[b]), np.minimum(labels[a], labels[b]))
        while (labels != labels[labels]).any():
            labels = labels[labels]
    return labels
