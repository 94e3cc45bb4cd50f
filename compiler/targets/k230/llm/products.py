"""Matrix products of 8-bit weights and 16-bit columns, and the streaming of weights from DDR.

A product is a convolution with one column of kernel: 24 inputs abreast, and up to 31 such groups as the kernel's
rows. Sixteen bits take two passes, but the PU is still three times as fast as DDR can bring the weights. Up to 32
columns take no longer than one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F16, I16, U8
from compiler.llm.rounding import ZERO
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import WEIGHT_ALIGNMENT
from compiler.targets.k230.emit.task import Instruction
from compiler.targets.k230.emit.views import even_size, round_up
from compiler.targets.k230.llm.code import Tensor, copying
from compiler.targets.k230.llm.curves import line
from compiler.targets.k230.llm.functions import measure
from compiler.targets.k230.llm.loops import TURN, Item, Number, Sum
from compiler.targets.k230.llm.vectors import Vectors

SUM_SHIFT = 15
"""With this, no 32-bit sum is beyond float16."""
SUM_UNIT = 16 << SUM_SHIFT
"""What 1 in a product stands for. The two passes of a 16-bit input leave its sum divided by 16."""
LEVELLED_UNIT = 8192
"""The integer for 1 in a column whose values are under 4."""
TRUNCATION_LOSS = 2.0**-11 * np.log(2)
"""ACT0 cuts each sum to float16 towards zero, which loses this share on average."""
LEVELLED_GAIN = SUM_UNIT / LEVELLED_UNIT * (1 + TRUNCATION_LOSS)
PIECE_BYTES = 256 << 10
"""Of weights. While one piece loads, there is time for the product of the last and for the steps between layers."""
MAX_PIECE_ROWS = 1024


class Columns(NamedTuple):
    """The right side of a product."""

    integers: Tensor
    """[24, groups, columns]."""
    sizes: Tensor
    """What each column was divided by."""


def levelled(code: Vectors, x: Tensor) -> Columns:
    sizes = measure(code, x)
    inverse = sizes.size(code, -1)
    return Columns(in_lanes(code, x, lambda out: code.multiply(x, inverse, line(LEVELLED_UNIT), out)), sizes.size(code))


def in_lanes(code: Vectors, x: Tensor, round_into: Callable[[Tensor], object]) -> Tensor:
    """Zeros fill the last group, so the weights need no padding of their own."""
    groups = -(-x.rows // hw.PU_INPUTS)
    integers = code.new(groups * hw.PU_INPUTS, x.columns, dtype=I16)
    round_into(integers.some_rows(0, x.rows))
    if integers.rows > x.rows:
        code.clear(integers.some_rows(x.rows, integers.rows - x.rows))
    return code.transpose(integers.rows_as(groups, hw.PU_INPUTS), "NHCW")


def product(code: Vectors, weights: Tensor, x: Tensor, slopes: Sequence[float] = (1,)) -> Tensor:
    """`(weights - ZERO) @ x / SUM_UNIT`, with the rows multiplied by `slopes` in turn."""
    out = code.new(weights.rows, x.columns)
    rows = [[slope, slope, 0, 0, -hw.FP16_MAX, hw.FP16_MAX, 0] for slope in np.resize(slopes, hw.PU_OUTPUTS)]
    table, zeros = code.table(np.array(rows, F16)), code.table(np.full(hw.PU_OUTPUTS, ZERO, U8))
    depth = even_size(x.rows, min(hw.MAX_KERNEL_ROWS, hw.L1_BYTES // 2 // x.columns))
    waits = code.follow(2)
    for tile, is_first_tile, is_last_tile in code.each(-(-weights.rows // hw.PU_OUTPUTS)):
        count = (weights.rows - 1) % hw.PU_OUTPUTS + 1 if is_last_tile else hw.PU_OUTPUTS
        block, target = (y.some_rows(tile * hw.PU_OUTPUTS, count) for y in (weights, out))
        for part, starts, ends in code.each(-(-x.rows // depth)):
            source = x.some_rows(part * depth, (x.rows - 1) % depth + 1 if ends else depth)
            prefix = waits if starts and is_first_tile else []
            code.emit(("dm_load_l1_conf", source.layout, "i16", "if_"))
            code.emit(*prefix, ("dm_load_l1", source.address, 0, source.shape, "if_"))
            for is_high in False, True:
                code.emit(*_pass_settings(source, count, block.pitch, is_high))
                address = block.address + part * (depth * hw.PU_INPUTS)
                code.emit(*([] if is_high else prefix), ("dm_load_w", address, zeros, (0, hw.PU_INPUTS, count), "pu"))
                if drains := ends and is_high:
                    _drain(code, target.rows_as(count, 1), table, is_last_tile)
                code.emit(
                    (
                        "pu_compute_conf",
                        is_high or not starts,
                        0,
                        "act0" if drains else "psum",
                        is_high,
                        "pu_mode_normal",
                    ),
                    ("pu_compute", "left_shift_4" if is_high else "right_shift_4"),
                )
    return out


def _pass_settings(source: Tensor, outputs: int, pitch: int, is_high: bool) -> list[Instruction]:
    return [
        ("dm_load_w_conf", source.rows, 1, pitch),
        ("dm_load_w_conf2", 1, outputs),
        ("dm_load_w_conf_deq", "u8"),
        ("pu_w_conf", source.rows, 1),
        ("pu_fetchif_conf1", 1, 1, source.shape[1:]),
        ("pu_fetchif_conf2", hw.PU_INPUTS, 0),
        ("pu_fetchif_conf3", hw.L1_BYTES // 2 * is_high, 1, source.shape),
        ("pu_fetchif_conf4", 0, (0, 0, 0, 0)),
        ("pu_fetchif_conf_deq", 31, 0, "i8" if is_high else "u8"),
        ("pu_of_conf1", outputs, 0, (outputs, 1, source.columns)),
        ("pu_of_conf2", 0, (1, outputs, 1, source.columns)),
    ]


def _drain(code: Vectors, target: Tensor, table: Sum, signals: bool) -> None:
    code.emit(
        ("dm_load_act0", table, hw.HINGE_BYTES * target.shape[1], "pu", 1),
        ("dm_store_of_conf", target.layout, "fp16"),
    )
    store = ("dm_store_of", target.address, target.shape, "pu")
    if signals:
        code.finish_link(store, [])
    else:
        code.emit(store)
    code.emit(("act0_src1_conf", "pu", target.shape, SUM_SHIFT), ("act0_compute", 0, "pu", "dm", "fp16", 1))


class Pieces(NamedTuple):
    """Equal pieces of data in DDR."""

    number: int
    nbytes: int
    load: Callable[[Number, Sum], list[Instruction]]
    """From an index and a place in the GLB."""


class Stream:
    """Two slots in the GLB take turns: one is read while the other is filled with whatever is needed next."""

    def __init__(self, code: Vectors, largest_piece: int) -> None:
        self._code, self._room = code, round_up(largest_piece, WEIGHT_ALIGNMENT)
        start, turn = code.reserve(2 * self._room, lasting=True), Sum.of(TURN)
        self._places = start + turn * self._room, start + self._room + turn * -self._room
        self._gap: list[Item] = []

    def restart(self) -> None:
        """The next piece may load from here on. Nothing reads either slot."""
        self._gap = self._code.beside()

    def through(self, *runs: Pieces) -> Iterator[tuple[int, Number, Sum]]:
        """Each piece's run, its index in that run, and its place. The caller's code for it may be a loop's body."""
        current, other = self._places
        for kind, run in enumerate(runs):
            if not run.number:
                continue
            assert run.nbytes <= self._room
            self._gap += run.load(0, other)
            if run.number > 1:
                with self._code.loop(run.number - 1) as index:
                    self._turn()
                    self._gap += run.load(index + 1, other)
                    yield kind, index, current
            self._turn()
            yield kind, run.number - 1, current

    def _turn(self) -> None:
        self._code.fence()
        self._code.emit(("turn",))
        self.restart()


class Layer(NamedTuple):
    """A linear layer in DDR."""

    weights: Tensor
    """[outputs, inputs]. With fewer than 8 bits, its rows are filled up to whole groups of 24 and then packed."""
    steps: Tensor
    """[outputs, 1], like the bias."""
    bias: Tensor | None
    bits: int

    @property
    def pitch(self) -> int:
        return round_up(self.weights.columns, hw.PU_INPUTS)

    def rows_at_once(self) -> int:
        return max(min(PIECE_BYTES // self.pitch, MAX_PIECE_ROWS) // hw.PU_OUTPUTS, 1) * hw.PU_OUTPUTS

    def piece_bytes(self, rows: int) -> int:
        return rows * (self.pitch + 2 * F16.itemsize)

    def piece(self, rows: int, place: Sum) -> list[Tensor]:
        """Its weights, steps and bias in the GLB."""
        vectors = (Tensor.at(place + rows * (self.pitch + k * F16.itemsize), F16, rows, 1) for k in range(2))
        return [Tensor.at(place, U8, rows, self.weights.columns, pitch=self.pitch), *vectors]

    def load(self, first: Number, rows: int, place: Sum) -> list[Instruction]:
        sources = (x and x.some_rows(first, rows) for x in (self.weights, self.steps, self.bias))
        loads = [copying(a, b, "load") for a, b in zip(sources, self.piece(rows, place), strict=True) if a]
        if self.bits < 8:
            loads[0], source = [], self.weights.some_rows(first, rows).address
            for start in range(0, rows * self.pitch, hw.MAX_WEIGHT_LOAD):
                count = min(hw.MAX_WEIGHT_LOAD, rows * self.pitch - start)
                loads[0] += (
                    ("l2_load_w_conf", count, count, "i8", f"i{self.bits}", 0),
                    ("l2_load_w", place + start, source + start * self.bits // 8, hw.PU_INPUTS - 1),
                )
        return [instruction for load in loads for instruction in load]


def linear(code: Vectors, stream: Stream, layer: Layer, x: Tensor, out: Callable[[Number, int], Tensor]) -> None:
    """`out` gives the place for a run of the result's rows: float16 in the GLB, or float32 in DDR."""
    columns, most = levelled(code, x), layer.rows_at_once()
    full, rest = divmod(layer.weights.rows, most)

    def pieces(number: int, rows: int, first: int) -> Pieces:
        def load(index: Number, place: Sum) -> list[Instruction]:
            return layer.load(first + index * most, rows, place)

        return Pieces(number, layer.piece_bytes(rows), load)

    for is_rest, index, place in stream.through(pieces(full, most, 0), pieces(bool(rest), rest, full * most)):
        weights, steps, bias = layer.piece(rest if is_rest else most, place)
        target = out((full if is_rest else index) * most, weights.rows)
        near = target if target.dtype == F16 else None
        y = code.multiply(product(code, weights, columns.integers), steps)
        y = code.multiply(y, columns.sizes, out=None if layer.bias else near)
        y = code.add(y, bias, out=near) if layer.bias else y
        if not near:
            code.step(*copying(y, target, "store"))
