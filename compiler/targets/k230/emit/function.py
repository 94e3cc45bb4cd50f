"""One region, from its nodes to checked machine code.

The steps are: plan the works; decide which tensors stay in the GLB; merge layers around those that do not; have each
layer emit its tasks; give the buffers addresses; order the tasks; add their waits; and check the result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compiler.collector import without_collection
from compiler.ir.types import U8, TensorType
from compiler.kmodel import KpuFunction
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.checker import check
from compiler.targets.k230.emit.assembler import assemble, resolve
from compiler.targets.k230.emit.program import Program, Rdata
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.partition.regions import Region
from compiler.targets.k230.schedule import order as schedule
from compiler.targets.k230.schedule.branches import by_urgency
from compiler.targets.k230.schedule.groups import DoesNotFit, Group
from compiler.targets.k230.schedule.memory import allocate
from compiler.targets.k230.schedule.plan import Work, plan
from compiler.targets.k230.schedule.residency import settle
from compiler.targets.k230.schedule.synchronise import with_ccrs, with_fences

BUDGETS = ((3100 << 10, 3), (2500 << 10, 4), (1500 << 10, 6), (0, 12))
"""Bytes for resident tensors, and into how many shares the rest of the GLB is divided; a band may fill one share.
Each pair is tried if the buffers did not fit with the one before."""
UNITS = {"load": "DMA", "store": "DMA", "pu": "PU", "act1": "ACT1", "mfu": "MFU", "ai2d": "AI2D"}

Merge = Callable[[Sequence[Work]], list[Group]]
"""Groups a function's works. Each buffer's home says where it would lie if nothing were merged."""


def room_beside(resident: int, shares: int = BUDGETS[0][1]) -> int:
    """The bytes for one band, and for the constants that its layers keep."""
    return max(hw.GLB_BYTES - resident, 0) // shares


def unmerged(works: Sequence[Work]) -> list[Group]:
    return [Group((work,)) for work in works]


@dataclass
class Usage:
    """What one layer asks of the KPU."""

    cycles: int = 0
    pu_cycles: int = 0
    macs: int = 0
    ddr_bytes: int = 0
    units: tuple[str, ...] = ()


@dataclass(frozen=True)
class Compiled:
    function: KpuFunction
    cycles: int
    usage: dict[str, Usage]


@without_collection()
def compile_region(region: Region, rdata: Rdata, serial: bool, merge: Merge) -> Compiled:
    """If tensors spill, the function has one more output, which serves as scratch. Raises DoesNotFit."""
    inputs = tuple(x.inputs[0].type if x.op == "to_kpu" else x.type for x in region.inputs)
    outputs = tuple(y.type for y in region.outputs)
    for budget, shares in BUDGETS:
        try:
            program, scratch = _emit(plan(region, rdata), rdata, merge if budget else unmerged, budget, shares)
            break
        except DoesNotFit as error:
            culprit = error
    else:
        raise culprit
    return _finish(program, scratch, inputs, outputs, rdata, serial)


def compile_group(
    group: Group, room: int, inputs: tuple[TensorType, ...], output: TensorType, rdata: Rdata
) -> Compiled:
    """One group between arguments, in bands of `room`. Raises DoesNotFit."""
    program = Program(rdata)
    program.constant_budget = room
    group.emit(program, room)
    program.finish()
    return _finish(program, allocate(program.buffers, program.tasks), inputs, (output,), rdata, serial=False)


def _finish(
    program: Program,
    scratch: int,
    inputs: tuple[TensorType, ...],
    outputs: tuple[TensorType, ...],
    rdata: Rdata,
    serial: bool,
) -> Compiled:
    slots = {"scratch": len(inputs) + len(outputs), "rdata": len(inputs) + len(outputs) + bool(scratch)}
    outputs += (TensorType(U8, (scratch,)),) * bool(scratch)
    order = schedule.serial(program.tasks) if serial else schedule.overlapped(program.tasks)
    code = resolve(with_fences(order.tasks) if serial else with_ccrs(order.tasks), slots)
    check(code, [*(tensor.nbytes for tensor in inputs + outputs), rdata.nbytes])
    return Compiled(KpuFunction(assemble(code), inputs, outputs), order.cycles, _usage(program.tasks))


def _emit(works: Sequence[Work], rdata: Rdata, merge: Merge, budget: int, shares: int) -> tuple[Program, int]:
    works = by_urgency(works, budget)
    settle(unmerged(works), budget)
    groups, program = merge(works), Program(rdata, pools_tables=budget > 0)
    for group, resident in zip(groups, settle(groups, budget), strict=True):
        program.constant_budget = room = room_beside(resident, shares)
        group.emit(program, room)
    program.finish()
    return program, allocate(program.buffers, program.tasks)


def _usage(tasks: Sequence[Task]) -> dict[str, Usage]:
    busy: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    usage: dict[str, Usage] = defaultdict(Usage)
    for task in tasks:
        busy[task.layer]["PDP0" if task.on_pdp0 else UNITS[task.queue]] += task.cycles
        usage[task.layer].macs += task.macs
        usage[task.layer].ddr_bytes += task.ddr_bytes
    for name, units in busy.items():
        layer = usage[name]
        layer.cycles, layer.pu_cycles = max(units.values()), units.get("PU", 0)
        layer.units = tuple(unit for unit in units if unit != "DMA") or ("DMA",)
    return dict(usage)
