"""Times the stages of a compile, reports its progress, and keeps its dumps and warnings."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from compiler.ir.graph import Graph
from compiler.ir.ops.registry import Dialect
from compiler.ir.text import to_text
from compiler.ir.verify import verify
from compiler.report.schema import Stage
from compiler.text import escaped

SHARES = {
    "import": 8,
    "preprocess": 1,
    "optimise": 5,
    "buckets": 2,
    "fake-quant": 3,
    "calibrate": 20,
    "quantise": 25,
    "kpu": 14,
    "stackvm": 2,
    "measure": 18,
    "verify": 2,
    "evaluate": 200,
}
"""The stages in order, with about how many hundredths of a compile each takes."""


class Trace:
    def __init__(
        self,
        dump_ir: bool,
        on_progress: Callable[[str, float], None] | None,
        on_dump: Callable[[str, str], None] | None,
        evaluates: bool = False,
    ) -> None:
        self._total = sum(SHARES.values()) - SHARES["evaluate"] * (not evaluates)
        self.stages: list[Stage] = []
        self.dumps: dict[str, str] = {}
        self.warnings: list[str] = []
        self.rules: dict[str, int] = {}
        self._dump_ir, self._on_progress, self._on_dump = dump_ir, on_progress, on_dump

    @contextmanager
    def stage(self, name: str) -> Iterator[Stage]:
        stage, start = Stage(name=name, seconds=0), time.perf_counter()
        self.stages.append(stage)
        self.advance(0)
        yield stage
        stage.seconds = round(time.perf_counter() - start, 3)

    def advance(self, fraction: float) -> None:
        """`fraction` is of the current stage."""
        if self._on_progress:
            name = self.stages[-1].name
            done = sum(list(SHARES.values())[: list(SHARES).index(name)])
            self._on_progress(name, (done + fraction * SHARES[name]) / self._total)

    def graph(self, graph: Graph, dialect: Dialect = "plain") -> None:
        """The current stage's result, which is verified here."""
        verify(graph, dialect, self.stages[-1].name)
        self.stages[-1].nodes = sum(not node.is_const for node in graph.nodes)
        if self._dump_ir:
            self.dump("ir", to_text(graph))

    def dump(self, ending: str, text: str) -> None:
        name = self.stages[-1].name
        self.file(f"{list(SHARES).index(name) + 1:02}-{name}.{ending}", text)

    @property
    def details(self) -> Callable[[str, str], None] | None:
        """For a stage that makes further dumps only if they are wanted."""
        return self.dump if self._dump_ir else None

    def file(self, name: str, text: str) -> None:
        self.dumps[name] = text = escaped(text)
        if self._on_dump:
            self._on_dump(name, text)
