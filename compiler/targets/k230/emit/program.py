"""A function under construction: tasks in program order, each with the memory that it reads and writes.

Layers say only what they touch. Who waits for whom follows from that, here and in `memory`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compiler.ir.types import U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.task import Instruction, Task
from compiler.targets.k230.emit.views import Address, Box, Buffer, Extent, View, boxes, chunk_size, round_up, whole

ENGINES = {
    "l2_load": "load",
    "l2_load_w": "load",
    "l2_store": "store",
    "dm_load_l1": "dm_input",
    "dm_load_w": "dm_weights",
    "dm_load_act0": "dm_table",
    "dm_store_of": "dm_output",
    "pu_compute": "pu",
    "pu_forward_psum": "pu",
    "pu_pdp0_compute": "pdp0",
    "act0_compute": "act0",
    "mfu_act1_compute": "act1",
    "mfu_pdp1_compute": "mfu",
    "mfu_transpose": "mfu",
    "ai2d_compute": "ai2d",
}
"""The instructions that start work, and the engine that each runs on."""
STORAGE_TYPES = {"uint8": "i8", "int8": "i8", "int16": "i16", "float16": "fp16"}
WEIGHT_ALIGNMENT = 96
"""Weights start at a multiple of 24 bytes, and their zero points at a multiple of 32."""
TRANSFER_BYTES = 48 << 10
"""Of one load or store: long enough that DDR's latency is under 1%, and short enough for the next layer to start."""
LEAST_TRANSFERS, SHORT_TRANSFER_BYTES = 8, 16 << 10
"""A small tensor still goes in several parts, down to this size, as nothing overlaps the first load or last store."""
CONSTANT_TASKS = 4000
"""A constant that has lain unused for this many tasks is loaded again rather than kept."""
POOL_BYTES = 1536
"""Of small tables that load as one."""
EVERYTHING: Extent = (0, 1 << 62, 0, 1 << 62)


class Rdata:
    """The KPU module's constants, each stored once however many functions use it."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self.nbytes = 0

    def address_of(self, data: bytes) -> Address:
        if data not in self._offsets:
            self._offsets[data] = self.nbytes
            self.nbytes += round_up(len(data), hw.LINE_BYTES)
        return Address(Buffer("rdata", len(data), 1), self._offsets[data])

    def to_bytes(self) -> bytes:
        return b"".join(part for data in self._offsets for part in (data, bytes(-len(data) % hw.LINE_BYTES)))


@dataclass(frozen=True)
class Blob:
    """Constants that are loaded together: plain bytes, then rows of `lanes` bytes that the load spreads to 24."""

    plain: bytes
    narrow: bytes = b""
    lanes: int = hw.PU_INPUTS

    @property
    def narrow_start(self) -> int:
        return round_up(len(self.plain), WEIGHT_ALIGNMENT)

    @property
    def nbytes(self) -> int:
        return self.narrow_start + len(self.narrow) // self.lanes * hw.PU_INPUTS


class _Pool(NamedTuple):
    """Tables that share a load."""

    buffer: Buffer
    load: Task
    data: bytearray


class Program:
    """Without `pools_tables`, no table outlives its layer's need for it, and so none can split the free memory."""

    def __init__(self, rdata: Rdata, pools_tables: bool = True) -> None:
        self._pools_tables = pools_tables
        self.tasks: list[Task] = []
        self.buffers: list[Buffer] = []
        self.layer = ""
        """The layer that new tasks are accounted to."""
        self.constant_budget = 0
        """A constant is kept while fewer bytes than this have been loaded since its last use."""
        self._rdata = rdata
        self._open: dict[Buffer, None] = {}  # read by the PU's unfinished tile
        self._kept: dict[Blob, tuple[Buffer, int]] = {}
        self._constant_bytes = 0
        self._tables: dict[bytes, Address] = {}
        self._pool: _Pool | None = None
        self._half = 0
        self._strands: dict[tuple[str, bool], int] = {}

    def begin(self, layer: str) -> None:
        """The tasks from here on are this layer's, and are bound to earlier ones only by the memory that they share."""
        self.layer = layer
        self._strands.clear()

    def add(
        self, task: Task, reads: Sequence[tuple[str, View | Buffer]] = (), write: View | Buffer | None = None
    ) -> Task:
        """Append `task`, which waits for whoever wrote what its engines read."""
        task.index, task.layer = len(self.tasks), task.layer or self.layer
        if not task.loads_constant:
            task.strand = self._strands.setdefault((task.queue, task.second_stage), task.index)
        self.tasks.append(task)
        for engine, source in reads:
            buffer, (first, last, start, end) = _cover(source)
            found = set()
            for (c0, c1, e0, e1), writer in reversed(buffer.writes):
                if c0 <= last and first <= c1 and e0 <= end and start <= e1 and writer.strand not in found:
                    found.add(writer.strand)
                    task.waits.append((engine, writer))
            self._open[buffer] = None
        if write is not None:
            buffer, extent = _cover(write)
            if not buffer.writes:
                buffer.first_use = task.index
                self.buffers.append(buffer)
            buffer.writes.append((extent, task))
            self._open[buffer] = None
        if task.signal:
            for buffer in self._open:
                buffer.last_use, buffer.last_tasks[task.strand, task.signal] = task.index, task
            self._open.clear()
        return task

    def still_reading(self, buffer: Buffer) -> None:
        """The next tile reads `buffer` too, but only what the same engines have waited for already."""
        self._open[buffer] = None

    def next_psum_half(self) -> int:
        self._half ^= hw.PSUM_HALF_BYTES
        return self._half ^ hw.PSUM_HALF_BYTES

    def constant(self, blob: Blob) -> Address:
        """Where `blob` lies in the GLB. It is loaded unless it was used a short while ago."""
        buffer, then = self._kept.get(blob, (None, 0))
        if (
            buffer is None
            or self._constant_bytes - then + blob.nbytes > self.constant_budget
            or not self._is_recent(buffer)
        ):
            buffer = Buffer("transient", blob.nbytes, blob.nbytes)
            self._load_blob(blob, buffer)
            self._constant_bytes += blob.nbytes
        self._kept[blob] = buffer, self._constant_bytes
        return Address(buffer, 0)

    def table(self, data: bytes) -> Address:
        """Where a table of ACT1 lies. Small ones load together, as each load first waits for DDR's latency."""
        if len(data) > POOL_BYTES // 4 or not self._pools_tables:
            return self.constant(Blob(data))
        known = self._tables.get(data)
        if known and self._is_recent(known.buffer):
            return known
        if not (self._pool and self._is_recent(self._pool.buffer)) or len(self._pool.data) + len(data) > POOL_BYTES:
            self.finish()
            task = Task("load", (), 0, "load", loads_constant=True, strand=len(self.tasks))
            self._pool = _Pool(Buffer("transient", POOL_BYTES, POOL_BYTES), task, bytearray())
            self.add(task, write=self._pool.buffer)
        self._tables[data] = Address(self._pool.buffer, len(self._pool.data))
        self._pool.data.extend(data)
        return self._tables[data]

    def _is_recent(self, buffer: Buffer) -> bool:
        return len(self.tasks) - buffer.last_use <= CONSTANT_TASKS

    def finish(self) -> None:
        """Completes the load of the last tables, which could not say how many they would be."""
        if self._pool:
            (buffer, task, data), self._pool = self._pool, None
            task.instructions = _plain_load(Address(buffer, 0), self._rdata.address_of(bytes(data)), len(data))
            task.cycles, task.ddr_bytes = timing.transfer(timing.beats(1, len(data))), len(data)

    def _load_blob(self, blob: Blob, buffer: Buffer) -> None:
        strand = len(self.tasks)

        def load(count: int, *instructions: Instruction) -> None:
            cycles = timing.transfer(timing.beats(1, count))
            task = Task("load", instructions, cycles, "load", ddr_bytes=count, loads_constant=True, strand=strand)
            self.add(task, write=buffer)

        source, step = self._rdata.address_of(blob.plain), hw.MAX_DIM + 1 - hw.LINE_BYTES
        for start in range(0, len(blob.plain), step):
            count = min(step, len(blob.plain) - start)
            load(count, *_plain_load(Address(buffer, start), source.plus(start), count))
        source, step = self._rdata.address_of(blob.narrow), hw.MAX_WEIGHT_LOAD // hw.PU_INPUTS * blob.lanes
        for start in range(0, len(blob.narrow), step):
            count = min(step, len(blob.narrow) - start)
            target = Address(buffer, blob.narrow_start + start // blob.lanes * hw.PU_INPUTS)
            spreading = ("l2_load_w_conf", count, count, "i8", "i8", 0)
            load(count, spreading, ("l2_load_w", target, source.plus(start), blob.lanes - 1))

    def transfer(self, source: View, target: View) -> None:
        """Copy between DDR and the GLB."""
        queue, ddr = ("load", source) if source.buffer.in_ddr else ("store", target)
        glb_type = STORAGE_TYPES[source.dtype.name]
        most = min(max(ddr.size * ddr.itemsize // LEAST_TRANSFERS, SHORT_TRANSFER_BYTES), TRANSFER_BYTES)
        for chunk in boxes(whole(source.shape), chunk_size(source.shape, most // ddr.itemsize)):
            for box in expressible(chunk, (source, target)):
                a, b, far = source(box), target(box), ddr(box)
                instructions = (
                    (f"l2_{queue}_conf", b.layout(), a.layout(), glb_type, "fp32" if ddr.widened else glb_type),
                    (f"l2_{queue}", b.address, a.address, a.shape),
                )
                cycles = timing.transfer(far.beats(), a.beats(), b.beats())
                self.add(Task(queue, instructions, cycles, queue, ddr_bytes=far.size * far.itemsize), [(queue, a)], b)


def _plain_load(target: Address, source: Address, nbytes: int) -> list[Instruction]:
    row = 1, 1, nbytes
    return [("l2_load_conf", row, row, "i8", "i8"), ("l2_load", target, source, (1, *row))]


def _cover(memory: View | Buffer) -> tuple[Buffer, Extent]:
    return (memory, EVERYTHING) if isinstance(memory, Buffer) else (memory.buffer, memory.extent())


def broadcast_box(box: Box, shape: Sequence[int]) -> Box:
    """The part of an operand of `shape` that the result's `box` reads."""
    return tuple(span if size > 1 else range(1) for span, size in zip(box, shape, strict=True))


def expressible(box: Box, views: Sequence[View]) -> Iterator[Box]:
    """`box`, cut along its outer axes until a stride register can describe that part of every view."""
    if all(view(broadcast_box(box, view.shape)).layout() for view in views):
        yield box
        return
    axis = next(axis for axis, span in enumerate(box) if len(span) > 1)
    for index in box[axis]:
        yield from expressible((*box[:axis], range(index, index + 1), *box[axis + 1 :]), views)


def as_bytes(*arrays: np.ndarray, alignment: int = 1) -> bytes:
    data = b"".join(np.ascontiguousarray(array).view(U8).tobytes() for array in arrays)
    return data + bytes(-len(data) % alignment)
