"""Mixed precision: raises tensors and weights to int16 until every output is close enough to float.

`budget.py` has ranked the changes that it could not afford, by the error that each removes for each cycle.
Bisection finds how many of the first are enough, running the integer model for each try. If the user set no
target, it stops short where the time that is added outweighs the error that is left.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from compiler.compare import Arrays, OutputScore, Yardstick
from compiler.ir.graph import Graph, Variant
from compiler.quant.clipping import ClippedValues
from compiler.quant.statistics import Sample, variant_for
from compiler.targets.k230.precision.accuracy import float_outputs, integer_outputs
from compiler.targets.k230.precision.quantiser import IntegerModel, Quantiser
from compiler.targets.k230.precision.ways import Choice

MARGIN = 0.6
"""A few samples flatter the model that was chosen on them, so it aims at this share of the allowed error."""
WORTHWHILE = 0.9
"""A target out of reach still gets all the 16 bits that there are, if they leave under this share of the error."""
STEPS = 16
"""The search tells this many amounts of raising apart."""


@dataclass(frozen=True)
class Raised:
    model: IntegerModel
    choices: Sequence[Choice]
    names: list[str]
    """Of the tensors and weights that they make int16."""
    cosine: float
    """Of the worst part of any output."""
    is_capped: bool = False
    """More would have helped, but was not worth its time."""


class Bench:
    """Some samples with their float outputs, on which integer models are scored."""

    def __init__(
        self, source: Graph, variants: Sequence[Variant], samples: Sequence[Sample], watched: IntegerModel | None = None
    ) -> None:
        """`source` is the graph before any rewrite, which shows the outputs' parts best.

        With a model that is `watched`, `clipped` counts the values of these samples that its formats cannot hold.
        """
        self._samples = samples = list(samples)
        self._buckets = [variant_for(variants, sample) for sample in samples]
        self.clipped = ClippedValues()
        wanted = [
            float_outputs(
                variants[bucket].graph, sample, watched.buckets[bucket].formats if watched else {}, self.clipped
            )
            for bucket, sample in zip(self._buckets, samples, strict=True)
        ]
        self._yardstick = Yardstick(source, samples, wanted)
        self._last: tuple[IntegerModel, list[Arrays]] | None = None

    def outputs(self, model: IntegerModel) -> list[Arrays]:
        if not self._last or self._last[0] is not model:
            runs = zip(self._buckets, self._samples, strict=True)
            self._last = model, [integer_outputs(model.buckets[bucket], sample) for bucket, sample in runs]
        return self._last[1]

    def scores(self, model: IntegerModel) -> list[OutputScore]:
        return self._yardstick.score(dict(enumerate(self.outputs(model))))

    def cosine(self, model: IntegerModel) -> float:
        return min(score.cosine for score in self.scores(model))


def raise_precision(
    quantiser: Quantiser, plain: IntegerModel, benches: Sequence[Bench], target: float, at_any_price: bool
) -> Raised:
    """The fewest changes that reach the target on every bench. Unless `at_any_price`, they must pay their way."""

    def tried(choices: Sequence[Choice]) -> Raised:
        model = quantiser.build(choices) if choices else plain
        names = [name for name, dtype in model.scheme.types.items() if dtype != plain.scheme.types.get(name)]
        return Raised(model, choices, names, min(bench.cosine(model) for bench in benches))

    aim, start = 1 - (1 - target) * MARGIN, tried([])
    if start.cosine >= aim or not (ranked := quantiser.plan.further):
        return start
    attempt = cache(lambda count: tried(ranked[:count]) if count else start)
    limit, best = len(ranked), attempt(len(ranked))
    if not at_any_price:
        limit = quantiser.plan.worth_taking(_error(start.cosine), _error(best.cosine))
    counts = sorted({-(-limit * step // STEPS) for step in range(1, STEPS + 1)})
    if (most := attempt(limit)).cosine < aim:
        kept = most if most.cosine >= target or 1 - most.cosine < (1 - start.cosine) * WORTHWHILE else start
        return replace(kept, is_capped=best.cosine >= target > kept.cosine)
    return attempt(counts[bisect_left(counts, True, hi=len(counts) - 1, key=lambda n: attempt(n).cosine >= aim)])


def _error(cosine: float) -> float:
    """The relative error that noise must have to leave this cosine."""
    return math.sqrt(2 * max(1 - cosine, 0))
