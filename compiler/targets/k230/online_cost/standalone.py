"""A candidate group as a kmodel of its own, with data to run it on."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compiler import kmodel
from compiler.ir.graph import Graph, Variant
from compiler.ir.ops import make
from compiler.ir.types import F16, F32, U8, TensorType
from compiler.targets import cpu
from compiler.targets.k230.emit.function import compile_group
from compiler.targets.k230.emit.program import Rdata
from compiler.targets.k230.emit.views import View, new_view
from compiler.targets.k230.schedule.groups import Group

STEPS_PER_DEVIATION = 32


class Standalone(NamedTuple):
    kmodel: bytes
    inputs: tuple[TensorType, ...]
    code: bytes
    """Its KPU function. With the inputs' types it settles the time, whatever the weights are."""


def detached(group: Group) -> Group:
    """The same layers between dense arguments in DDR: first its sources, then its result."""
    views: dict[View, View] = {}
    for slot, view in enumerate((*group.sources, group.target)):
        views[view] = new_view("argument", view.dtype, view.shape, widened=view.widened)
        views[view].buffer.slot = slot
    works = (
        replace(work, sources=tuple(views.get(x, x) for x in work.sources), target=views.get(work.target, work.target))
        for work in group.works
    )
    return Group(tuple(works))


def standalone(group: Group, room: int) -> Standalone:
    """`group` is detached. Raises DoesNotFit."""
    *inputs, output = (TensorType(F32 if x.widened else x.dtype, x.shape) for x in (*group.sources, group.target))
    rdata = Rdata()
    function = compile_group(group, room, tuple(inputs), output, rdata).function
    arguments = tuple(make("input", name=f"x{n}", type=tensor).named(f"x{n}") for n, tensor in enumerate(inputs))
    result = make("result", make("call", *arguments, function=0, results=(output,)), index=0, type=output).named("y")
    entry = cpu.generate([Variant({}, Graph(arguments, (result,), ("y",)))])
    data = kmodel.write_kmodel([entry, kmodel.kpu_module([function], rdata.to_bytes())])
    return Standalone(data, function.inputs, function.text)


def normal_data(tensor: TensorType) -> bytes:
    """N(0, 1), stored as a tensor of this type would store it."""
    values = np.random.default_rng(0).standard_normal(tensor.size, F32)
    if tensor.dtype not in (F16, F32):
        values = np.rint(values.clip(-3.9, 3.9) * STEPS_PER_DEVIATION)
    return (values + 128 * (tensor.dtype == U8)).astype(tensor.dtype).tobytes()
