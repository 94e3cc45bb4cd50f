"""Matches arrays to the model's inputs: by name, by shape and by type. Messages are clauses about one file."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from compiler.errors import CompileError, quoted
from compiler.ir.dims import Dim, Expr, is_static, resolve
from compiler.ir.graph import Graph, Node

Shape = tuple[int, ...]


def pick_keys(keys: Collection[str], inputs: Sequence[Node]) -> list[str]:
    """Which array feeds each input."""
    names = [x.name for x in inputs]
    unnamed = [f"arr_{index}" for index in range(len(inputs))]  # what numpy.savez calls positional arrays
    if all(name in keys for name in names):
        return names
    if len(keys) == len(inputs) == 1:
        return list(keys)
    if set(keys) == set(unnamed):
        return unnamed
    missing = next(name for name in names if name not in keys)
    raise CompileError(
        f'it has no array for input "{missing}". It holds {quoted(list(keys))}; the model takes {quoted(names)}'
    )


def unnested(lists: Sequence[Sequence[np.ndarray]], graph: Graph) -> list[dict[str, np.ndarray]]:
    """Samples from a list for each input, as nncase's set_tensor_data takes them, or from a list for each sample."""
    names = [x.name for x in graph.inputs]
    if len(names) == 1:
        return [{names[0]: array} for arrays in lists for array in arrays]
    readings = []
    if len({len(arrays) for arrays in lists}) == 1:
        readings = [rows for rows in (list(zip(*lists, strict=True)), lists) if len(rows[0]) == len(names)]
    if not readings:
        raise CompileError(f"it must hold a list for each of {quoted(names)}, all of one length")
    try:
        fit_shapes([array.shape for array in readings[0][0]], graph)
    except CompileError:
        readings.reverse()
    return [dict(zip(names, row, strict=True)) for row in readings[0]]


def fit_shapes(shapes: Sequence[Shape], graph: Graph) -> tuple[int, list[Shape]]:
    """How many samples arrays of these shapes hold, and the shape that each input then has."""
    fits = [_fit(shape, x) for shape, x in zip(shapes, graph.inputs, strict=True)]
    if len({count for count, _ in fits}) > 1:
        counts = ", ".join(f'{count} for "{x.name}"' for (count, _), x in zip(fits, graph.inputs, strict=True))
        raise CompileError(f"its arrays hold different numbers of samples: {counts}")
    _check_lengths([shape for _, shape in fits], graph)
    return fits[0][0], [shape for _, shape in fits]


def _spellings(shape: tuple[Dim, ...]) -> Iterator[range]:
    """The axes that an array may have: people leave out the batch axis, and the channel axis of a grey image."""
    for end in (len(shape), len(shape) - 1) if len(shape) > 2 and shape[-1] == 1 else (len(shape),):
        for start in range(end + 1):
            yield range(start, end)
            if start == end or shape[start] != 1:
                break


def _fit(shape: Shape, x: Node) -> tuple[int, Shape]:
    for axes in _spellings(x.shape):
        if len(shape) - len(axes) in (0, 1):
            stack, rest = shape[: len(shape) - len(axes)], shape[len(shape) - len(axes) :]
            sizes = dict(zip(axes, rest, strict=True))
            if all(isinstance(x.shape[axis], Expr) or x.shape[axis] == size for axis, size in sizes.items()):
                return math.prod(stack), tuple(sizes.get(axis, 1) for axis in range(x.rank))
    if len(shape) > max(x.rank, 1) and 1 in shape[:2]:  # nested as nncase's scripts have it: [1, N, ...] or [N, 1, ...]
        with suppress(CompileError):
            return _fit((shape[0] * shape[1], *shape[2:]), x)
    batch = x.shape[0] if x.shape else None
    if isinstance(batch, int) and batch and shape and shape[1:] == x.shape[1:] and shape[0] % batch == 0:
        return shape[0] // batch, (batch, *shape[1:])
    problem = f'it has shape {list(shape)}, but input "{x.name}" takes {list(x.shape)}'
    if x.rank == 4 and x.type.is_static and sorted(shape[-3:]) == sorted(x.type.fixed_shape[1:]):
        problem += '. Transpose the data, or set "preprocess" and give its layout as input_layout'
    raise CompileError(problem)


def _check_lengths(shapes: Sequence[Shape], graph: Graph) -> None:
    sizes: dict[str, int] = {}
    for x, shape in zip(graph.inputs, shapes, strict=True):
        for dim, size in zip(x.shape, shape, strict=True):
            if isinstance(dim, Expr) and dim.operator == "variable":
                (v,) = dim.variables
                if size not in v.lengths:
                    steps = f" in steps of {v.step}" if v.step > 1 else ""
                    raise CompileError(
                        f'input "{x.name}" has {v.name} = {size}, outside its range of {v.low} to {v.high}{steps}. '
                        "Leave this sample out, or widen shape_bucket_range_info"
                    )
                sizes.setdefault(v.name, size)
    for x, shape in zip(graph.inputs, shapes, strict=True):
        if resolve(x.shape, sizes) != shape:
            known = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            raise CompileError(f'input "{x.name}" takes {list(x.shape)} with {known}, but its array is {list(shape)}')


def raw_shape(size: int, graph: Graph) -> Shape:
    """The shape of the one sample that a headerless file of `size` bytes holds."""
    (x,) = graph.inputs
    if len(graph.variables) > 1:
        raise CompileError(f'raw bytes cannot tell the open dimensions of "{x.name}" apart. Save it as .npy')
    elements = math.prod(x.shape)
    if is_static(elements):
        if size == x.type.nbytes:
            return x.type.fixed_shape
    elif isinstance(elements, Expr) and (found := np.flatnonzero(elements.table * x.dtype.itemsize == size)).size:
        (v,) = graph.variables
        return resolve(x.shape, {v.name: v.lengths[found[0]]})
    most = "" if x.type.is_static else "at most "
    raise CompileError(
        f'it has {size:,} bytes, but one sample of "{x.name}", {x.type}, has {most}{x.type.nbytes:,}. '
        "A raw file holds one sample in the input's own type; .npy files may hold others"
    )


def convert(array: np.ndarray, x: Node) -> np.ndarray:
    """A copy in the input's type. Floats may lose precision; nothing else may change."""
    with np.errstate(all="ignore"):
        result = array.astype(x.dtype, order="C")
    if x.dtype.kind == "f":
        if not np.isfinite(result).all():
            raise CompileError(f'it has NaN or infinite values for input "{x.name}". Leave this sample out')
    elif array.dtype != x.dtype and not np.array_equal(result, array):
        raise CompileError(
            f'input "{x.name}" takes {x.dtype}, which cannot hold its {array.dtype} values, {array.min():g} to '
            f"{array.max():g}. Give samples as the kmodel will be fed them, before any preprocessing"
        )
    return result
