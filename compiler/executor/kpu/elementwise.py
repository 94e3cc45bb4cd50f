"""ACT1, the element-wise unit: one or two sources, added or multiplied, then a piecewise-linear function.

With one source, or two of 8 bits, there are at most 65,536 different inputs. Once a function has seen about that many
elements, it is worked out for every input, and from then on only looked up.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compiler.executor.errors import ExecutionError
from compiler.executor.kpu import half
from compiler.executor.kpu.memory import F16, PSUM_LANE_BYTES, QUANT_TYPES, U8, U16, Shape
from compiler.executor.kpu.piecewise import Piecewise, peak_of
from compiler.executor.kpu.unit import Step, Unit

MAX_FUNCTIONS = 1024
"""Kept for one KPU function, with their look-up tables."""
_CALL_ELEMENTS = 4096
"""The fixed cost of working a function out, as a number of elements."""
_BLOCK_ELEMENTS = 1 << 15
"""Large arrays go in blocks whose temporaries stay in the processor's cache."""


class _Reading(NamedTuple):
    """How a source's elements become float16."""

    dtype: np.dtype
    scale_bits: int
    zero: int
    shift: int


class _Recipe(NamedTuple):
    """All that decides a result, but for the table, which lies in memory."""

    readings: tuple[_Reading, ...]
    combine: str
    shift: int
    dtype: np.dtype
    table_shape: Shape


class _Function:
    def __init__(self, recipe: _Recipe, table: np.ndarray) -> None:
        self._recipe, self._piecewise = recipe, Piecewise(table, recipe.dtype, recipe.shift)
        self._by_channel = len(table) > 1
        widths = [reading.dtype.itemsize for reading in recipe.readings]
        self._inputs = 256 ** sum(widths)
        self._until_lookup = math.inf if self._by_channel or sum(widths) > 2 else self._inputs // 2
        self._lookup: np.ndarray | None = None
        self._byte_values = [
            half.dequantise(np.arange(256, dtype=U8).view(dtype), *rest) if dtype.itemsize == 1 else None
            for dtype, *rest in recipe.readings
        ]

    def __call__(self, sources: list[np.ndarray], target: np.ndarray) -> None:
        """The sources are bit patterns, in the target's shape."""
        if self._lookup is None:
            self._until_lookup -= target.size + _CALL_ELEMENTS
            if self._until_lookup > 0:
                self._compute(sources, target)
                return
            self._lookup = self._tabulate()
        index = sources[0] if len(sources) == 1 else sources[1] * np.uint16(256) + sources[0]
        target[...] = self._lookup.take(index, mode="wrap")

    def _tabulate(self) -> np.ndarray:
        inputs = np.arange(self._inputs, dtype=U8 if self._inputs == 256 else U16).reshape(1, 1, 1, -1)
        sources = [inputs] if len(self._recipe.readings) == 1 else [inputs.astype(U8), (inputs >> 8).astype(U8)]
        lookup = np.empty(inputs.shape, self._recipe.dtype)
        self._compute(sources, lookup)
        return lookup.ravel()

    def _compute(self, sources: list[np.ndarray], target: np.ndarray) -> None:
        if target.size <= _BLOCK_ELEMENTS:
            self._block(sources, target)
            return
        sources = [source.copy() for source in sources]  # the target may lie over them
        axis = max((0, 2, 3) if self._by_channel else range(4), key=lambda a: (target.shape[a] > 1, -a))
        step = max(target.shape[axis] * _BLOCK_ELEMENTS // target.size, 1)
        for start in range(0, target.shape[axis], step):
            part = (*[slice(None)] * axis, slice(start, start + step))
            self._block([source[part] for source in sources], target[part])

    def _block(self, sources: list[np.ndarray], target: np.ndarray) -> None:
        x, *others = (
            half.dequantise(source.view(dtype), *rest) if values is None else values.take(source, mode="wrap")
            for source, values, (dtype, *rest) in zip(sources, self._byte_values, self._recipe.readings, strict=True)
        )
        adds = self._recipe.combine == "add"
        if adds:
            x += others[0] if others else 0
        elif others:
            x *= others[0]
        peak = peak_of(x)
        if others and adds and peak < half.MAX:
            half.round_to(half.round_to(x, 16), 11)
        elif others:
            x = half.nearest(half.wide_sum(x, np.zeros(1, x.dtype)) if adds else x)
        self._piecewise.apply(x.reshape(*target.shape[:2], -1), peak * 1.001 if peak <= half.MAX else math.inf, target)


class Elementwise:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._functions: dict[tuple[int, bytes], _Function] = {}
        self._recipes: dict[_Recipe, int] = {}

    def compute(self, address: int, first: int, second: int, table_address: int) -> Step | None:
        addresses, settings = self._unit
        *layouts, layout = settings["mfu_act1_conf_stride"]
        _, shape = settings["mfu_act1_conf_dest"]
        type_name, shift = settings["mfu_act1_conf_quant"]
        combine, by_channel, has_16_segments = settings["mfu_act1_conf"]
        target = addresses.box(address, QUANT_TYPES[type_name], shape, layout)
        if not target.size:
            return None
        table = addresses.glb(table_address, F16, (shape[1] if by_channel else 1, 49 if has_16_segments else 7))
        sources = [self._source(0, first, layouts[0], shape)]
        if all(settings["mfu_act1_conf_src2", 1][1]):
            sources.append(self._source(1, second, layouts[1], shape))
        readings, readers = zip(*sources, strict=True)
        recipe = _Recipe(readings, combine, shift, target.dtype, table.shape)
        number, functions = self._recipes.setdefault(recipe, len(self._recipes)), self._functions

        def step() -> None:
            key = number, table.tobytes()
            if key not in functions:
                if len(functions) >= MAX_FUNCTIONS:
                    functions.popitem()
                functions[key] = _Function(recipe, table.copy())
            functions[key]([read() for read in readers], target)

        return step

    def _source(self, side: int, address: int, layout: Shape, full: Shape) -> tuple[_Reading, Callable[[], np.ndarray]]:
        """And a function that gives its bit patterns, repeated to the shape `full`."""
        addresses, settings = self._unit
        run, each, again, _, _ = settings["mfu_act1_conf_src1", side]
        whole, shape, _, place = settings["mfu_act1_conf_src2", side]
        scale_bits, zero, type_name, _, shift = settings["mfu_act1_conf_deq", side]
        reading = _Reading(QUANT_TYPES[type_name], scale_bits, zero, shift)
        bits = U8 if reading.dtype.itemsize == 1 else U16
        if place == "psum":
            strides = 0, PSUM_LANE_BYTES, shape[3] * bits.itemsize, bits.itemsize
            x = addresses.chip.psum.view(address, bits, shape, strides)
        else:
            x = addresses.box(address, bits, shape, layout)
        repeats = whole * again * each
        if x.size * repeats != math.prod(full) or (again > 1 and (not run or x.size % run)):
            raise ExecutionError(f"a source of {list(shape)}, repeated {repeats} times, does not fill {list(full)}")
        if repeats == 1:
            return reading, (lambda: x) if shape == full else lambda: x.reshape(full)
        run = run if again > 1 else x.size

        def read() -> np.ndarray:
            repeated = np.empty((whole, x.size // run, again, run * each), bits)
            repeated[...] = (x.repeat(each) if each > 1 else x).reshape(-1, 1, run * each)
            return repeated.reshape(full)

        return reading, read
