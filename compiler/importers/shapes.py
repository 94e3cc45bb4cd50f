"""Settles each dimension of a model's inputs: a number, or a variable with a range."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from compiler.errors import CompileError, quoted
from compiler.importers.formulas import is_formula, value_of
from compiler.importers.source import SourceTensor
from compiler.ir.dims import Dim, Variable, highest, symbol
from compiler.options import CompileOptions

UNNAMED = "-1"
"""What an open dimension answers to if the file gives it no name."""
BATCH_NAME = re.compile(r"(?i).*batch.*|bs?")

Shapes = dict[str, list[int | str]]


def resolve_shapes(
    inputs: Sequence[SourceTensor], options: CompileOptions
) -> tuple[dict[str, tuple[Dim, ...]], list[str]]:
    """The shape of each input by its name, and warnings."""
    ranges, fixed = options.shape_bucket_range_info, options.shape_bucket_fix_var_map
    shapes, aliases = _with_given_shapes(inputs, options.input_shapes)
    known = {*_open_names(shapes), *aliases}
    formulas = [name for name in _open_names(shapes) if name not in {*ranges, *fixed} and is_formula(name, known)]
    warnings = _settle_batch(shapes, {*ranges, *fixed, *formulas})
    names = [name for name in _open_names(shapes) if name not in formulas]
    for option, given in (("shape_bucket_range_info", ranges), ("shape_bucket_fix_var_map", fixed)):
        if strays := [name for name in given if name not in names]:
            free = [name for name in names if name not in ranges and name not in fixed]
            renamed = {free[0] if name in strays else name: value for name, value in given.items()} if free else {}
            problem = f"{option} names {quoted(strays)}, which "
            if strays[0] in aliases:
                raise CompileError(f"{problem}input_shapes has made {aliases[strays[0]]}. Keep one of the two.")
            stated = _describe({x.name: stated_shape(x) for x in inputs} | options.input_shapes)
            raise CompileError(
                f"{problem}is no open dimension of the model. Its inputs are {stated}.",
                {option: renamed} if len(free) == len(strays) == 1 else None if names else {option: None},
            )
    if both := [name for name in ranges if name in fixed]:
        raise CompileError(f"{quoted(both)} has both a range and a fixed size. Keep one of the two.")
    if loose := [name for name in names if name not in ranges and name not in fixed]:
        if not ranges and "input_ids" in shapes and any(name.startswith("past") for name in shapes):
            raise CompileError(
                "The model is a decoder with a key-value cache. Say how many tokens that holds, with context_length. "
                f"Or compile it as any other model, with a range for each of {quoted(loose)}.",
                {"context_length": 256},
            )
        raise CompileError(
            f"The model leaves {quoted(loose)} open: its inputs are {_describe(shapes)}. Give a range, as in "
            f'"shape_bucket_range_info": {json.dumps({name: [1, 256] for name in loose})}, '
            "or one size with shape_bucket_fix_var_map or input_shapes."
        )
    if (count := sum(shape.count(UNNAMED) for shape in shapes.values())) > 1:
        warnings.append(f'{count} open dimensions answer to "-1" and must be equal. input_shapes can name them apart.')
    sizes: dict[str, Dim] = {**fixed, **{name: _ranged(name, bounds, warnings) for name, bounds in ranges.items()}}
    operands = dict.fromkeys(known, 1) | sizes  # a batch is among those known, and is 1 by now
    operands |= {old: operands.get(new, 1) if isinstance(new, str) else new for old, new in aliases.items()}
    sizes |= {formula: value_of(formula, operands) for formula in formulas}
    return {name: tuple(sizes[d] if isinstance(d, str) else d for d in dims) for name, dims in shapes.items()}, warnings


def trial_shapes(inputs: Sequence[SourceTensor], size: int) -> dict[str, tuple[Dim, ...]]:
    """Shapes to inspect a model at: a batch of 1, `size` for other open dimensions, and none for an unknown rank."""
    shapes = {x.name: stated_shape(x) for x in inputs if x.shape is not None}
    sizes = dict.fromkeys(_open_names(shapes), 1)
    formulas = [name for name in sizes if is_formula(name, sizes)]
    _settle_batch(shapes, set(formulas))
    sizes |= dict.fromkeys(_open_names(shapes), size)
    for formula in formulas:
        with suppress(CompileError):  # it may hold at other sizes
            sizes[formula] = highest(value_of(formula, sizes))
    return {name: tuple(sizes[d] if isinstance(d, str) else d for d in shape) for name, shape in shapes.items()}


def stated_shape(tensor: SourceTensor) -> list[int | str]:
    return [UNNAMED if d is None else d for d in tensor.shape or ()]


def _open_names(shapes: Shapes) -> list[str]:
    return list(dict.fromkeys(d for shape in shapes.values() for d in shape if isinstance(d, str)))


def _describe(shapes: Shapes) -> str:
    return ", ".join(f'"{name}" [{", ".join(map(str, shape))}]' for name, shape in shapes.items())


def _with_given_shapes(inputs: Sequence[SourceTensor], given: Shapes) -> tuple[Shapes, dict[str, int | str]]:
    """The shapes under `input_shapes`, and what it makes of the file's names. Those hold for every input."""
    shapes = {x.name: stated_shape(x) for x in inputs}
    if strays := [name for name in given if name not in shapes]:
        raise CompileError(f"input_shapes names {quoted(strays)}, but the model's inputs are {_describe(shapes)}.")
    aliases: dict[str, int | str] = {}
    for x in inputs:
        if x.name not in given:
            if x.shape is None:
                raise CompileError(f'The model does not state the shape of its input "{x.name}". Set input_shapes.')
            continue
        wanted = [int(d) if re.fullmatch(r"-?[0-9]{1,18}", str(d)) else d for d in given[x.name]]
        stated: list[int | str] = [UNNAMED] * len(wanted) if x.shape is None else shapes[x.name]
        merged = [old if new == -1 else new for old, new in zip(stated, wanted, strict=False)]
        problem = f"input_shapes gives {_describe({x.name: wanted})}"
        if any(isinstance(d, int) and d < 1 for d in merged):
            raise CompileError(f"{problem}. A size must be at least 1.")
        if len(stated) != len(wanted) or any(
            isinstance(old, int) and old != new for old, new in zip(stated, merged, strict=True)
        ):
            raise CompileError(
                f"{problem}, but the model has {_describe({x.name: stated})}. Only open dimensions can be set; "
                "for other sizes, export the model again."
            )
        for old, new in zip(stated, merged, strict=True):
            if isinstance(old, str) and old not in (UNNAMED, new):
                aliases.setdefault(old, new)
        shapes[x.name] = merged
    for name, shape in shapes.items():
        if name not in given:
            shape[:] = [aliases.get(d, d) if isinstance(d, str) else d for d in shape]
    return shapes, aliases


def _settle_batch(shapes: Shapes, settled: set[str]) -> list[str]:
    """Makes 1 of an open batch that the options say nothing of. Returns warnings."""
    leading = {shape[0] for shape in shapes.values() if len(shape) > 1}
    names = [name for name in _open_names(shapes) if name != UNNAMED]
    batches = {name for name in names if BATCH_NAME.fullmatch(name)} or leading.intersection(names)
    unnamed_batch = UNNAMED not in settled or any(UNNAMED in shape[1:] for shape in shapes.values())
    warnings = []
    for name, shape in shapes.items():
        for axis, d in enumerate(shape):
            if (unnamed_batch and axis == 0 and len(shape) > 1) if d == UNNAMED else d in batches - settled:
                shape[axis] = 1
                warnings.append(f'Axis {axis} of input "{name}" ("{d}") is open, and is taken as a batch of 1.')
    return warnings


def _ranged(name: str, bounds: Sequence[int], warnings: list[str]) -> Dim:
    low, high, step = (*bounds, 1)[:3]
    if low > high or not step or high < step * (not low):
        raise CompileError(f'The range of "{name}" is {list(bounds)}. It must be [min, max] or [min, max, step].')
    last = high - (high - low) % step
    if last != high:
        warnings.append(f'Steps of {step} from {low} miss {high}, so "{name}" ends at {last}.')
    return symbol(Variable(name, low, last, step))
