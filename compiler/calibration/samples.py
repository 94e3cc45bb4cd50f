"""A calibration set as a sequence of samples. Opening it checks every header; values are read on demand."""

from __future__ import annotations

import math
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, chain, count, islice
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from compiler.calibration.draws import WithDraws
from compiler.calibration.files import blamed_on
from compiler.calibration.fitting import convert
from compiler.calibration.holdout import Sample, Subset, evenly
from compiler.calibration.listings import Upload
from compiler.calibration.reader import Reader, Source, Stack
from compiler.calibration.sanity_checks import look_over
from compiler.calibration.state import FedSequence, Loop
from compiler.errors import CompileError, quoted
from compiler.ir.graph import Graph, Node
from compiler.options import CompileOptions
from compiler.report.schema import State

if TYPE_CHECKING:
    from compiler.calibration.masks import MaskFinder

MAX_SAMPLES = 100_000
_FORMS = (
    "Calibration data is photos, WAV, .npz, .npy or raw .bin: as files, a folder or a .zip, or named by a data.yaml or "
    "by a .txt in UTF-8 with a path on each line"
)


class Samples(Sequence[list[np.ndarray]]):
    """Each sample is a list of arrays, one for each input of the graph, in that input's type."""

    def __init__(self, chosen: Sequence[Sample], steps: Sequence[Sample], resources: ExitStack) -> None:
        self._chosen = chosen
        self.steps = steps
        """For a model with state: the whole set in order, without the inputs that are fed back."""
        self.close = weakref.finalize(self, resources.close)
        self.warnings: list[str] = []
        self.is_noise = False

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: int) -> list[np.ndarray]:  # type: ignore[override]
        return list(self._chosen[range(len(self))[index]])

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return (self[index] for index in range(len(self)))


def open_samples(
    sources: Sequence[Source] | Source, graph: Graph, options: CompileOptions, layout: str, state: Sequence[State] = ()
) -> Samples:
    """The samples for `graph`, which is the graph after preprocessing. No sources give no samples."""
    if isinstance(sources, str | PathLike | Upload | Mapping | np.ndarray):
        sources = [sources]
    loop = Loop(graph, state)
    # If every input is drawn, only the data can say how many samples there are.
    stated = tuple(x for x in loop.given_inputs if "draw" not in x.attrs) or loop.given_inputs
    given = Graph(stated, graph.outputs, graph.output_names)
    with ExitStack() as resources:
        reader = Reader(given, graph.inputs, options, layout, resources)
        found = _Stacked(list(reader.stacks(sources)), given.inputs)
        # Every step of a sequence is run, whichever of them are kept.
        steps = Subset(found, found.choose(None if state else options.samples_count, bool(state)))
        if sources and not steps:
            seen = f"only {quoted(reader.skipped)}" if reader.skipped else "nothing"
            raise reader.misfit or CompileError(f"The calibration data holds no samples; {seen} was found. {_FORMS}.")
        whole = WithDraws(steps, loop.given_inputs) if stated != loop.given_inputs else steps
        fed: Sequence[Sample] = whole
        if state and steps:
            kept = evenly(len(steps), options.samples_count or len(steps))
            fed = FedSequence(loop, whole, found.restarts(steps.positions), kept, resources)
        warnings, is_noise = look_over(steps, given, options, layout) if steps else ([], False)
        samples = Samples(fed, whole if state else (), resources.pop_all())
    samples.warnings, samples.is_noise = [*reader.warnings(), *found.warnings(), *warnings], is_noise
    return samples


class _Stacked(Sequence[Sample]):
    """The samples of all the files, end to end."""

    def __init__(self, stacks: Sequence[Stack], inputs: Sequence[Node]) -> None:
        self._stacks, self._inputs = stacks, inputs
        self._starts = [0, *accumulate(stack.count for stack in stacks)]
        self._mask_finder: MaskFinder | None = None
        self._masks: list[int] = []
        self._damaged: dict[int, CompileError] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        stack, within = self._locate(index)
        with blamed_on(f"{stack.label}[{within}]" if stack.count > 1 else stack.label):
            return [convert(array, x) for array, x in zip(stack.read(within), self._inputs, strict=True)]

    def _locate(self, index: int) -> tuple[Stack, int]:
        place = bisect_right(self._starts, index) - 1
        return self._stacks[place], index - self._starts[place]

    def choose(self, limit: int | None, is_sequence: bool) -> list[int]:
        """The positions of up to `limit` usable samples, spread over the set."""
        wanted = min(len(self), limit or len(self))
        if wanted > MAX_SAMPLES:
            problem = f"There are {wanted:,} calibration samples, over the limit of {MAX_SAMPLES:,}."
            if is_sequence:
                raise CompileError(f"{problem} Give fewer or shorter recordings.")
            raise CompileError(f"{problem} Set samples_count.", {"samples_count": 500})
        chosen = sorted(islice(filter(self._is_usable, _spread_order(len(self), wanted)), wanted))
        if not chosen and self._masks:  # with no photos beside them, they are what the model takes
            masks, self._masks = sorted(self._masks), []
            chosen = [masks[pick] for pick in evenly(len(masks), wanted)]
        if not chosen and self._damaged:
            raise self._damaged[min(self._damaged)]
        return chosen

    def _is_usable(self, index: int) -> bool:
        if (photo := self._locate(index)[0].photo) is None:
            return True
        from compiler.calibration.masks import MaskFinder  # Pillow is slow to load

        try:
            self[index]
        except CompileError as error:
            self._damaged[index] = CompileError(str(error), error.fix)  # without the frames, which hold its pixels
            return False
        self._mask_finder = self._mask_finder or MaskFinder(stack.photo for stack in self._stacks if stack.photo)
        if is_mask := self._mask_finder.is_mask(photo):
            self._masks.append(index)
        return not is_mask

    def restarts(self, positions: Sequence[int]) -> set[int]:
        """Which of these steps begin a recording. Files of one sample each run on from one to the next."""
        places = map(self._locate, positions)
        return {step for step, (stack, within) in enumerate(places) if stack.is_recording and not within}

    def warnings(self) -> list[str]:
        def labels(positions: Sequence[int]) -> str:
            return quoted([self._locate(index)[0].label for index in sorted(positions)])

        warnings = []
        if self._damaged:
            first = self._damaged[min(self._damaged)]
            warnings.append(f"These photos cannot be read and were skipped: {labels(list(self._damaged))}. {first}")
        if self._masks:
            warnings.append(f"These pictures look like label masks and were skipped: {labels(self._masks)}.")
        return warnings


def _spread_order(total: int, wanted: int) -> Iterator[int]:
    """Every position once: `wanted` evenly spaced ones, then stand-ins, which golden-ratio strides keep apart."""
    first = evenly(total, wanted)
    taken = set(first)
    stride = next(step for step in count(int(total * 0.618) + 1) if math.gcd(step, total) == 1)
    return chain(first, (at for step in range(total) if (at := step * stride % total) not in taken))
