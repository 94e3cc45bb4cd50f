"""Scores outputs against the wanted ones: part by part, with sorted lists matched as sets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from compiler.compare.agreement import Agreement, LabelAgreement, without_masks
from compiler.compare.parts import Parts, parts_by_graph, parts_by_values
from compiler.compare.rankings import Ranking, partners, rankings, row_weights, score_column
from compiler.ir.graph import Graph, Node
from compiler.ir.ops.evaluator import sizes_of

Arrays = Sequence[np.ndarray]
ORDER = -1
"""The number of a further part: a sorted list's scores where they stand, which shows a wrong order."""


@dataclass(frozen=True)
class PartScore:
    name: str
    cosine: float
    error: float


@dataclass(frozen=True)
class OutputScore:
    """An output is as good as its worst part."""

    parts: list[PartScore]
    is_finite: bool
    """Wherever the wanted values are."""

    @property
    def worst(self) -> PartScore:
        return max(self.parts, key=lambda part: part.error, default=PartScore("", 1, 0))

    @property
    def error(self) -> float:
        return self.worst.error

    @property
    def cosine(self) -> float:
        return min((part.cosine for part in self.parts), default=1)


@dataclass(frozen=True)
class _Pair:
    """One part's values in one sample."""

    output: int
    part: int
    got: np.ndarray
    want: np.ndarray
    weights: np.ndarray | None = None


class Yardstick:
    """Holds the outputs that `graph` should give for some samples, and knows their parts."""

    def __init__(self, graph: Graph, samples: Sequence[Arrays], wanted: Sequence[Arrays]) -> None:
        self._outputs, self.wanted, self.rankings = graph.outputs, wanted, rankings(graph)
        from_graph = cache(lambda y, sizes: parts_by_graph(y, dict(sizes)))
        sizes = [tuple(sizes_of(graph, sample).items()) for sample in samples]
        values = [self._values(number, outputs)[1] for number, outputs in enumerate(wanted)]
        self.parts: list[list[Parts]] = [
            parts_by_values([from_graph(y, each) for each in sizes], [outputs[position] for outputs in values])
            for position, y in enumerate(graph.outputs)
        ]
        """By output, then by sample."""

    def score(self, results: Mapping[int, Arrays], beside: Sequence[int] = ()) -> list[OutputScore]:
        """Pools the samples that `results` has, by their numbers.

        A part is measured against its size in the samples `beside` if that is larger, since a small error is a
        large share of a quiet sample. A part that should be all zeros is measured against its whole output.
        """
        tallies, finite = self._tally(results)
        usual, _ = self._tally({number: self.wanted[number] for number in beside})
        scores = []
        for position, parts in enumerate(tallies):
            quantities = {part: tally for part, tally in parts.items() if isinstance(tally, Agreement)}
            total = sum(tally.want for tally in quantities.values())
            for part, tally in quantities.items():
                if isinstance(other := usual[position].get(part), Agreement):
                    tally.want = max(tally.want, other.want * len(results) / len(beside))
                if not tally.want and total:
                    tally.product, tally.got, tally.want = total, tally.got + total, total
            layout = self.parts[position][next(iter(results))]
            named = (("order" if n == ORDER else layout.describe(n), tally) for n, tally in sorted(parts.items()))
            scores.append(OutputScore([PartScore(name, t.cosine, t.error) for name, t in named], finite[position]))
        return scores

    def _values(self, number: int, outputs: Arrays) -> tuple[Arrays, Arrays]:
        """What was got and what is wanted, as floats."""
        got, want = [], []
        for y, *both in zip(self._outputs, outputs, self.wanted[number], strict=True):
            dtype = np.result_type(y.dtype, np.float32)
            ours, theirs = without_masks(*(np.asarray(x.astype(dtype) - zero_of(y)) for x in both))
            got.append(ours)
            want.append(theirs)
        return got, want

    def _tally(self, results: Mapping[int, Arrays]) -> tuple[list[dict[int, Agreement | LabelAgreement]], list[bool]]:
        tallies: list[dict[int, Agreement | LabelAgreement]] = [{} for _ in self._outputs]
        finite = [True] * len(self._outputs)
        for number, outputs in results.items():
            got, want = self._values(number, outputs)
            finite = [so_far and bool(np.isfinite(x).all()) for so_far, x in zip(finite, got, strict=True)]
            for pair in self._pairs([by_sample[number] for by_sample in self.parts], got, want):
                is_label = pair.part != ORDER and self.parts[pair.output][number].are_labels[pair.part]
                tally = tallies[pair.output].setdefault(pair.part, LabelAgreement() if is_label else Agreement())
                tally.add(pair.got, pair.want, pair.weights)
        return tallies, finite

    def _pairs(self, layouts: Sequence[Parts], got: Arrays, want: Arrays) -> Iterator[_Pair]:
        for ranking in self.rankings:
            yield from _matched_pairs(ranking, layouts, got, want)
        for position, parts in enumerate(layouts):
            if not any(position in ranking.axes for ranking in self.rankings):
                for part in range(len(parts.are_labels)):
                    if (inside := parts.numbers == part).any():
                        yield _Pair(position, part, got[position][inside], want[position][inside])


def _matched_pairs(ranking: Ranking, layouts: Sequence[Parts], results: Arrays, wanted: Arrays) -> Iterator[_Pair]:
    owners = ranking.table([np.broadcast_to(position, parts.numbers.shape) for position, parts in enumerate(layouts)])
    numbers = ranking.table([parts.numbers for parts in layouts])
    places = list(zip(owners[0, 0].tolist(), numbers[0, 0].tolist(), strict=True))  # each column's output and part
    distinct = list(dict.fromkeys(places))
    columns = np.array([distinct.index(place) for place in places])
    are_labels = np.array([layouts[position].are_labels[part] for position, part in places])
    for got, want in zip(ranking.table(results).astype(float), ranking.table(wanted).astype(float), strict=True):
        if (score := score_column(want, are_labels)) is not None:
            yield _Pair(places[score][0], ORDER, got[:, score], want[:, score])
        weights, matched = row_weights(want, score), got[partners(got, want, columns, are_labels)]
        for column, (position, part) in enumerate(distinct):
            ours, theirs = matched[:, columns == column], want[: len(matched), columns == column]
            yield _Pair(position, part, ours, theirs, np.broadcast_to(weights[:, None], ours.shape))


def zero_of(output: Node) -> int:
    """The integer that stands for 0 in a quantised output. Left in, it would flatter the error."""
    return output["zero"] if output.op == "quantize" else 0
