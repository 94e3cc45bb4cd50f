"""What a target makes of a quantised decoder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from compiler.kmodel import Kmodel
from compiler.llm.interface import Language
from compiler.llm.quantise import QuantisedDecoder
from compiler.options import CompileOptions
from compiler.report.schema import Estimate, Port
from compiler.trace import Trace


@dataclass(frozen=True)
class Built:
    kmodel: bytes
    scorer: Kmodel
    """For measuring: it has the kmodel's weights and its code for a block, but gives logits after every token."""
    inputs: list[Port]
    outputs: list[Port]
    step: Estimate
    block: Estimate
    code_bytes: int
    cycles_of_bytes: Callable[[int], int]
    """How long the KPU takes to read so many bytes."""


Build = Callable[[QuantisedDecoder, Language, CompileOptions, Trace], Built]
"""Raises CompileError."""
