"""For each instruction that starts work: the limits that it must keep, and the memory that it touches."""

from __future__ import annotations

import math
from collections.abc import Callable

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.checker.accesses import Access, Memory, Settings, box, demand, run, strided
from compiler.targets.k230.emit.views import Shape

WIDTHS = {"i8": 1, "u8": 1, "i16": 2, "fp16": 2, "disable": 2, "fp32": 4}
STEPS: dict[str, Callable[..., list[Access]]] = {}


def weight_bytes(count: int, datatype: str) -> int:
    """In DDR, where weights may be packed."""
    return -(-count * int(datatype.lstrip("fpi")) // 8)


def step(rule: Callable[..., list[Access]]) -> Callable[..., list[Access]]:
    STEPS[rule.__name__] = rule
    return rule


def _covers_exactly(padded: Shape, result: Shape, kernel: Shape, strides: Shape) -> None:
    for axis in 0, 1:
        demand(padded[axis] == (result[axis] - 1) * strides[axis] + kernel[axis], "the windows cover the input exactly")


def _half_of_psum(offset: int, pixels: int) -> None:
    demand(
        offset in (0, hw.PSUM_HALF_BYTES) and pixels <= hw.PSUM_HALF_PIXELS, "a second stage's tile fits half of PSUM"
    )


@step
def l2_load(memory: Memory, settings: Settings, target: int, source: int, shape: Shape) -> list[Access]:
    near, far, near_type, far_type = settings["l2_load_conf"]
    return [
        memory.ddr(source, box(shape, far, WIDTHS[far_type])),
        memory.glb(target, box(shape, near, WIDTHS[near_type]), True),
    ]


@step
def l2_store(memory: Memory, settings: Settings, target: int, source: int, shape: Shape) -> list[Access]:
    far, near, near_type, far_type = settings["l2_store_conf"]
    return [
        memory.glb(source, box(shape, near, WIDTHS[near_type])),
        memory.ddr(target, box(shape, far, WIDTHS[far_type]), True),
    ]


@step
def l2_load_w(memory: Memory, settings: Settings, target: int, source: int, last_lane: int) -> list[Access]:
    (_, count, _, datatype, _), lanes = settings["l2_load_w_conf"], last_lane + 1
    demand(count <= hw.MAX_WEIGHT_LOAD and count % lanes == 0, "a weight load holds whole rows, and not too many")
    return [
        memory.ddr(source, run(weight_bytes(count, datatype))),
        memory.glb(target, strided((count // lanes, lanes), (hw.PU_INPUTS, 1)), True),
    ]


@step
def dm_load_l1(memory: Memory, settings: Settings, source: int, spread: int, shape: Shape, _: str) -> list[Access]:
    (layout, datatype, _), (images, channels, rows, columns) = settings["dm_load_l1_conf"], shape
    stride, window = divmod(spread, 1 << 16) if spread else (1, 1)
    demand(images == 1 and channels * window <= hw.PU_INPUTS, "L1 takes one image of 24 lanes")
    demand(rows * columns * WIDTHS[datatype] <= hw.L1_BYTES, "a tile fits L1")
    return [memory.glb(source, box((1, channels, (rows - 1) * stride + window, columns), layout, WIDTHS[datatype]))]


@step
def dm_load_w(memory: Memory, settings: Settings, source: int, zeros: int, channels: Shape, unit: str) -> list[Access]:
    (rows, columns, pitch), (_, inputs, outputs) = settings["dm_load_w_conf"], channels
    if unit == "pdp0":
        pattern, outputs = strided((rows * columns, inputs), (hw.PU_OUTPUTS, 1)), inputs
    else:
        demand(settings["pu_w_conf"] == (rows, columns), "both ends agree on the kernel")
        demand(columns <= hw.MAX_KERNEL_COLUMNS, "a pass takes at most 4 kernel columns")
        demand(math.prod(settings["dm_load_w_conf2"]) == outputs, "the groups hold their real values")
        offset = source % (1 << hw.SEGMENT_SHIFT)
        demand(offset % hw.PU_INPUTS == pitch % hw.PU_INPUTS == 0, "weights lie in whole rows of 24")
        pattern = strided((outputs, rows * columns, inputs), (pitch, hw.PU_INPUTS, 1))
    if settings["dm_load_w_conf_deq"] != ("u8",):
        return [memory.glb(source, pattern)]
    demand(zeros % hw.LINE_BYTES == 0, "zero points start on a line")
    return [memory.glb(source, pattern), memory.glb(zeros, run(outputs))]


@step
def dm_load_act0(memory: Memory, settings: Settings, source: int, length: int, *_: object) -> list[Access]:
    demand(length <= hw.PU_OUTPUTS * hw.HINGE_BYTES, "ACT0's table has at most 32 rows")
    return [memory.glb(source, run(length))]


@step
def dm_store_of(memory: Memory, settings: Settings, target: int, shape: Shape, _: str) -> list[Access]:
    layout, datatype = settings["dm_store_of_conf"]
    return [memory.glb(target, box(shape, layout, WIDTHS[datatype]), True)]


@step
def act0_compute(
    memory: Memory, settings: Settings, offset: int, channel: str, sink: str, datatype: str, _: int
) -> list[Access]:
    shape = settings["act0_src1_conf"][1]
    if sink == "dm":
        demand(WIDTHS[settings["dm_store_of_conf"][1]] == WIDTHS[datatype], "the store has the width of ACT0's output")
        return []
    demand(channel == "pu" and offset == settings["pu_of_conf2"][0], "only the PU's result stays in PSUM, in place")
    _half_of_psum(offset, shape[2] * shape[3])
    return [memory.psum(offset, shape[2] * shape[3], True)]


@step
def pu_compute(memory: Memory, settings: Settings, _: str) -> list[Access]:
    across, down, _ = settings["pu_fetchif_conf1"]
    (_, groups, window), (offset, result) = settings["pu_fetchif_conf3"], settings["pu_of_conf2"]
    adds, clears, _, _, mode = settings["pu_compute_conf"]
    demand(result[0] == 1 and result[1] == groups * settings["pu_of_conf1"][0] <= hw.PU_OUTPUTS, "32 output channels")
    demand(window[1] == groups * settings["pu_fetchif_conf2"][0] <= hw.PU_INPUTS, "24 input channels")
    pixels = result[2] * result[3]
    if mode == "pu_mode_normal":
        _covers_exactly(window[2:], result[2:], settings["pu_w_conf"], (down, across))
        demand(not clears, "only a transposed convolution clears PSUM")
    else:
        _, rows, pitch = settings["pu_of_conf1"][2]
        demand(rows * pitch // down <= hw.PSUM_PIXELS, "a transposed tile fits PSUM")
        offset, pixels = 0, hw.PSUM_PIXELS
    access = memory.psum(offset, pixels, True)
    return [] if adds else [access]


@step
def pu_forward_psum(memory: Memory, settings: Settings, offset: int, pixels: int) -> list[Access]:
    demand(settings["pu_compute_conf"][0], "PSUM is forwarded only after a pass that added to it")
    return []


@step
def pu_pdp0_compute(memory: Memory, settings: Settings, offset: int) -> list[Access]:
    (padded,), (fill, pads) = settings["pu_pdp0_fetchif_conf3"], settings["pu_pdp0_fetchif_conf4"]
    kernel, pixels = settings["pu_pdp0_w_conf"], (padded[2] - sum(pads[:2])) * (padded[3] - sum(pads[2:]))
    demand(max(kernel) <= hw.PDP0_KERNEL and padded[1] <= hw.PU_OUTPUTS and not fill, "PDP0 takes 3x3 on 32 channels")
    demand(settings["pu_fetchif_conf3"][1] == 1, "the pass before PDP0 has one group")
    _covers_exactly(padded[2:], settings["pu_pdp0_of_conf"][1][2:], kernel, settings["pu_pdp0_fetchif_conf1"][::-1])
    _half_of_psum(offset, pixels)
    return [memory.psum(offset, pixels)]


@step
def mfu_act1_compute(memory: Memory, settings: Settings, target: int, a: int, b: int, table: int) -> list[Access]:
    *layouts, target_layout = settings["mfu_act1_conf_stride"]
    (length, shape), (_, by_channel, sixteen) = settings["mfu_act1_conf_dest"], settings["mfu_act1_conf"]
    row_bytes = 2 * (3 * hw.TABLE_SEGMENTS + 1) if sixteen else hw.HINGE_BYTES
    demand(not (sixteen and (by_channel or b)), "16 segments take one source and one table")
    demand(table % 2 == 0, "a table is 2-byte aligned")
    accesses = [
        memory.glb(target, box(shape, target_layout, WIDTHS[settings["mfu_act1_conf_quant"][0]]), True),
        memory.glb(table, run(row_bytes * (shape[1] if by_channel else 1))),
    ]
    for side, address in enumerate((a, b)):
        elements, right, again, *_ = settings["mfu_act1_conf_src1", side]
        left, own, _, home = settings["mfu_act1_conf_src2", side]
        if not all(own):
            continue
        demand(max(elements, right, again, left) <= hw.MAX_DIM, "ACT1's runs and repeats fit 16 bits")
        demand(math.prod(own) * right * again * left == length, "a source stretches to the result")
        if home == "psum":
            demand(side == 0, "a PSUM source is source 0")
            demand(settings["mfu_act1_conf_deq", side][2] == "disable", "ACT1 reads PSUM as float16")
            accesses.append(memory.psum(address, own[2] * own[3]))
        else:
            width = WIDTHS[settings["mfu_act1_conf_deq", side][2]]
            accesses.append(memory.glb(address, box(own, layouts[side], width)))
    return accesses


def _aligned_pair(memory: Memory, *sides: tuple[int, Shape, Shape, int]) -> list[Access]:
    """A source, then a target, each as address, shape, layout and width."""
    for address, _, layout, width in sides:
        demand(address % hw.LINE_BYTES == layout[2] * width % hw.LINE_BYTES == 0, "rows start on lines")
    return [memory.glb(address, box(*rest), bool(writes)) for writes, (address, *rest) in enumerate(sides)]


@step
def mfu_pdp1_compute(memory: Memory, settings: Settings, target: int, source: int, shape: Shape) -> list[Access]:
    across, down, source_layout, _, target_layout = settings["mfu_pdp1_conf1"]
    columns, rows, pe_rows, pe_last_rows = settings["mfu_pdp1_conf2"]
    (abreast, last, _, pads), (kw, kh, *_) = settings["mfu_pdp1_conf3"], settings["mfu_pdp1_conf4"]
    demand(hw.pdp1_takes(kh, kw), "PDP1 takes this window")
    demand(max(pads[:2]) < kh and max(pads[2:]) < kw, "each pad is smaller than the window")
    demand(abreast == min(hw.PDP1_ROWS // kh, shape[1]) and last == (shape[1] % abreast or abreast), "PDP1's channels")
    demand((pe_rows, pe_last_rows) == (abreast * kh, last * kh), "PDP1's rows")
    _covers_exactly((shape[2] + sum(pads[:2]), shape[3] + sum(pads[2:])), (rows, columns), (kh, kw), (down, across))
    types = [settings[name][2] for name in ("mfu_pdp1_conf_deq", "mfu_pdp1_conf_quant")]
    demand(set(types) <= {"u8", "disable"}, "PDP1 works on uint8 and float16")
    return _aligned_pair(
        memory,
        (source, shape, source_layout, WIDTHS[types[0]]),
        (target, (*shape[:2], rows, columns), target_layout, WIDTHS[types[1]]),
    )


@step
def mfu_transpose(memory: Memory, settings: Settings, target: int, source: int, shape: Shape) -> list[Access]:
    target_layout, source_layout, datatype, order = settings["mfu_transpose_conf"]
    result, width = tuple(shape["NCHW".index(axis)] for axis in order), WIDTHS[datatype]
    return _aligned_pair(memory, (source, shape, source_layout, width), (target, result, target_layout, width))


@step
def ai2d_compute(memory: Memory, settings: Settings) -> list[Access]:
    registers = [settings["ai2d", number][0] for number in range(36)]
    sizes = [divmod(registers[30 + side], 1 << 16) for side in (0, 1)]
    demand(math.prod(sizes[0]) <= hw.AI2D_WINDOW_PIXELS, "AI2D's source window has at most 65,536 pixels")
    return [
        memory.glb(registers[4 * side + plane], strided(size, (registers[8 + 2 * side] & 0xFFFF, 1)), bool(side))
        for side, size in enumerate(sizes)
        for plane in range(registers[18] & 7)
    ]
