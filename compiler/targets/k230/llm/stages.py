"""From a quantised decoder to its kmodel: a function for one token and one for a block, both checked and timed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from compiler.errors import CompileError
from compiler.ir.graph import Graph, Variant
from compiler.kmodel import Kmodel, KpuFunction, Module, kpu_module, write_kmodel
from compiler.kmodel.writer import section_offset
from compiler.llm.interface import SECTION, Interface, Language
from compiler.llm.quantise import QuantisedDecoder
from compiler.llm.target import Built
from compiler.options import CompileOptions
from compiler.report.estimate import cpu_estimate
from compiler.report.layers import shape_of
from compiler.report.schema import Estimate, Port
from compiler.targets import cpu
from compiler.targets.k230 import timing
from compiler.targets.k230.checker import check
from compiler.targets.k230.checker.limits import WIDTHS, weight_bytes
from compiler.targets.k230.emit.isa import listing
from compiler.targets.k230.emit.task import Instruction
from compiler.targets.k230.llm import entry
from compiler.targets.k230.llm.code import DoesNotFit
from compiler.targets.k230.llm.constants import Constants
from compiler.targets.k230.llm.loops import unrolled
from compiler.targets.k230.llm.network import Variety, function, row_bytes
from compiler.targets.k230.online_cost.estimate import Timeline
from compiler.trace import Trace

BLOCKS = (32, 16)
"""Tokens in one run of a prompt, tried in turn. Either fills whole lines of the GLB."""
MAX_BYTES = 2 << 30
"""The most memory that a K230 has."""
CODE_LINE_BYTES, CODE_LINES = 64, 64
"""The KPU's cache of instructions, a guess."""


def build(decoder: QuantisedDecoder, language: Language, options: CompileOptions, trace: Trace) -> Built:
    with trace.stage("kpu"):
        constants = Constants(decoder)
        if constants.nbytes > MAX_BYTES:
            raise CompileError(f"The weights take {constants.nbytes >> 20:,} MiB, and no K230 has more than 2 GiB.")
        scoring, *functions = _functions(decoder, constants, options.schedule == "serial")
        costs = [_checked_cost(one, constants.nbytes) for one in functions]
        if options.dump_asm:
            titled = zip(("one token", "a block", "an encoder's frames"), functions, strict=False)
            trace.dump("asm", "\n".join(f"; {title}\n{listing(one.text)}" for title, one in titled))
    with trace.stage("stackvm"):
        variants = entry.variants(decoder, constants, functions)
        code, weights = cpu.generate(variants), kpu_module(functions, constants.to_bytes())
        if options.dump_asm:
            trace.dump("asm", cpu.listing(code))
        shape, block = decoder.architecture, variants[-1].sizes[entry.LENGTH]
        sizes = constants.records.shape[1], shape.vocabulary, shape.context, block, row_bytes(decoder), shape.frames
        kmodel = _write(code, weights, constants, language, sizes)
        scorer = cpu.generate(entry.variants(decoder, constants, scorers := [scoring, *functions[2:]]))
    graph, loaded = variants[-1].graph, len(code.rdata) + len(weights.rdata)
    each = zip(variants, costs, strict=True)
    one_token, one_block, *_ = (_estimate(*run, loaded) for run in each)
    return Built(
        kmodel,
        Kmodel((scorer, kpu_module(scorers, weights.rdata)), scorer.functions[0]),
        _ports(graph, "inputs"),
        _ports(graph, "outputs"),
        one_token,
        one_block,
        code_bytes=sum(len(one.text) for one in functions),
        cycles_of_bytes=lambda nbytes: int(timing.on_bus(nbytes)),
    )


def _functions(decoder: QuantisedDecoder, constants: Constants, serial: bool) -> list[KpuFunction]:
    for block in BLOCKS:
        varieties = [Variety(block, block, "all"), Variety(1, block), Variety(block, block)]
        varieties += [Variety(block, block, "no")] * bool(decoder.architecture.frames)
        try:
            return [function(decoder, constants, variety, serial) for variety in varieties]
        except DoesNotFit:
            pass
    shape = decoder.architecture
    raise CompileError(
        f"One head's cache of {max(shape.context, shape.frames)} tokens, beside layers up to {shape.hidden} wide, "
        "does not fit the KPU's 4 MiB. Lower context_length.",
        {"context_length": shape.context // 2},
    )


class _Cost(NamedTuple):
    cycles: int
    ddr_bytes: int


def _checked_cost(function: KpuFunction, rdata_bytes: int) -> _Cost:
    timeline, code, fetched, cache = Timeline(), [], 0, [-1] * CODE_LINES
    for at, instruction in unrolled(function.text):
        if cache[(line := at // CODE_LINE_BYTES) % CODE_LINES] != line:
            cache[line % CODE_LINES], fetched = line, fetched + CODE_LINE_BYTES
        timeline.issue(fetched, instruction[0], list(instruction[1:]))
        code.append(instruction)
    check(code, [*(tensor.nbytes for tensor in function.inputs + function.outputs), rdata_bytes])
    return _Cost(timeline.last_end, sum(_transfers(code)))


def _transfers(code: Sequence[Instruction]) -> Iterator[int]:
    """The bytes of each."""
    settings = {}
    for mnemonic, *values in code:
        settings[mnemonic] = values
        if mnemonic in ("l2_load", "l2_store"):
            yield math.prod(values[2]) * WIDTHS[settings[f"{mnemonic}_conf"][3]]
        elif mnemonic == "l2_load_w":
            yield weight_bytes(*settings["l2_load_w_conf"][1:4:2])


def _write(code: Module, weights: Module, constants: Constants, language: Language, sizes: Sequence[int]) -> bytes:
    """The runtime loads none of the sections after the weights. A table that the head does not share is among them."""
    interface, is_tied = Interface._make([0, 0, *sizes, language.end_tokens]), constants.records_offset is not None
    sections = {
        **weights.sections,
        **({} if is_tied else {".embeddings": constants.records.tobytes()}),
        ".tokenizer": language.tokenizer,
        SECTION: interface.to_bytes(),
    }
    modules = code, replace(weights, sections=sections)
    records = section_offset(modules, ".rdata" if is_tied else ".embeddings") + (constants.records_offset or 0)
    interface = interface._replace(records_offset=records, tokenizer_offset=section_offset(modules, ".tokenizer"))
    sections[SECTION] = interface.to_bytes()
    return write_kmodel(modules)


def _ports(graph: Graph, side: str) -> list[Port]:
    return [Port(name=x.name, dtype=x.dtype.name, shape=shape_of(x)) for x in getattr(graph, side)]


def _estimate(variant: Variant, cost: _Cost, loaded: int) -> Estimate:
    cycles, ddr_bytes = cost
    on_cpu, kpu_ms = cpu_estimate(variant.graph), timing.milliseconds(cycles + timing.LAUNCH_CYCLES)
    return Estimate(
        latency_ms=round(kpu_ms + on_cpu.cpu_ms, 4),
        kpu_ms=round(kpu_ms, 4),
        cpu_ms=on_cpu.cpu_ms,
        bound_ms=round(timing.milliseconds(timing.bound(0, ddr_bytes)), 4),
        launches=1,
        ddr_bytes=ddr_bytes,
        peak_memory_bytes=loaded + on_cpu.peak_memory_bytes,
    )
