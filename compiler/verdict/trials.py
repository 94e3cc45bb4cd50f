"""The inputs that a kmodel is tried on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.calibration.holdout import MOST_HELD, Split, Subset
from compiler.compare import Arrays
from compiler.ir.dims import resolve
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops.elementwise import SINGULAR
from compiler.ir.ops.evaluator import sizes_of
from compiler.quant.statistics import resized, variant_for

FLOAT_SAMPLES = 4
"""Float code is right to rounding or plainly wrong, so a few samples tell."""
TOUCHY_SAMPLES = 7
"""With one that is held back, all of the eight samples that people commonly give."""


@dataclass(frozen=True)
class Trial:
    label: str
    inputs: Arrays
    is_resized: bool = False


@dataclass(frozen=True)
class Trials:
    counted: list[Trial]
    """The report's figures are pooled over these."""
    spot_checks: list[Trial]
    """These only look for gross faults that the others could miss."""
    description: str
    """Of the counted ones."""
    caveat: str = ""
    """Why they cannot speak for real inputs, and the remedy."""
    is_made_up: bool = False
    are_held: bool = False
    """The counted ones start with the calibration samples that were held back."""
    of_evaluation: Sequence[Arrays] = ()
    """The inputs of those that come from an evaluation set."""


def choose_trials(
    variants: Sequence[Variant],
    split: Split,
    is_noise: bool,
    sets_ranges: bool,
    evaluation: Callable[[int], Iterable[Arrays]] | None = None,
) -> Trials:
    """`is_noise` says that the user's samples look like noise; `sets_ranges`, that this compile calibrates.

    `evaluation` gives up to so many samples of an evaluation set. They join the held samples, which still count in
    case the two sets overlap.
    """
    trials = _from_calibration(variants, split, is_noise, sets_ranges)
    unseen = enumerate(evaluation(MOST_HELD) if evaluation else (), 1)
    if not (more := [Trial(f"one of the evaluation samples ({number})", x) for number, x in unseen]):
        return trials
    description = f"{len(more)} samples from across the evaluation data"
    if trials.caveat:
        trials = Trials(more, list(_other_sizes(variants, more)), description)
    else:
        trials = replace(trials, counted=trials.counted + more, description=f"{description}, and {trials.description}")
    return replace(trials, of_evaluation=[trial.inputs for trial in more])


def _from_calibration(variants: Sequence[Variant], split: Split, is_noise: bool, sets_ranges: bool) -> Trials:
    graph, total = variants[-1].graph, len(split.every)
    caveat = "Noise says little about real inputs: give a few dozen real samples as calibration."
    if not total:
        made_up = [Trial("seeded noise", noise(graph, seed)) for seed in (0, 1)]
        checks = list(_other_sizes(variants, made_up))
        return Trials(made_up, checks, "seeded noise, as there are no samples", caveat, is_made_up=True)
    chosen, caveat = split.held, caveat * is_noise
    description = f"{len(chosen)} of the {total} calibration samples, held back while the ranges were set"
    if not sets_ranges:
        chosen = Subset(split.every, range(total)).spread(FLOAT_SAMPLES)
        description = f"{len(chosen)} of the {total} calibration samples" if total > 1 else "the one calibration sample"
    elif not chosen:
        chosen, description = split.fitting, "the one calibration sample, which also set the ranges"
        caveat = caveat or "New inputs will do worse: give a few dozen varied samples, so that some can be held back."
    counted, checks = _numbered(chosen), []
    # A logarithm, a division or a mask can be right on one input and far off on the next.
    if sets_ranges and split.held and any(n.op in (*SINGULAR, "where") and n.type.size > 1 for n in graph.nodes):
        checks = _numbered(split.fitting.spread(TOUCHY_SAMPLES))
    checks += _other_sizes(variants, [*counted, *checks])
    return Trials(
        counted,
        checks,
        description + ", which look like random noise" * is_noise,
        caveat,
        are_held=chosen is split.held,
    )


def _numbered(samples: Subset) -> list[Trial]:
    return [Trial(f"calibration sample {at + 1}", x) for at, x in zip(samples.positions, samples, strict=True)]


def _other_sizes(variants: Sequence[Variant], trials: Sequence[Trial]) -> Iterator[Trial]:
    """Each bucket has code of its own, and masks that only a padded input tests. None may go untried."""
    graph = variants[-1].graph
    reached = [(variant_for(variants, trial.inputs), sizes_of(graph, trial.inputs)) for trial in trials]
    for bucket, variant in enumerate(variants):
        sizes = {}
        for variable in graph.variables:
            floor, top = variants[bucket - 1].sizes[variable.name] if bucket else 0, variant.sizes[variable.name]
            lengths = [length for length in variable.lengths if floor < length <= top] or [top]
            sizes[variable.name] = lengths[(len(lengths) - 1) // 2]
        if not any(at == bucket and (tried != variant.sizes or tried == sizes) for at, tried in reached):
            at_sizes = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            label = f"{trials[0].label}, cut or repeated to {at_sizes}"
            yield Trial(label, resized(trials[0].inputs, graph, sizes), is_resized=True)


def noise(graph: Graph, seed: int = 0) -> list[np.ndarray]:
    """At the largest size. Wide integers may be indices, so they are 0 or 1."""
    random, sizes = np.random.default_rng(seed), {variable.name: variable.high for variable in graph.variables}

    def values(x: Node) -> np.ndarray:
        shape = resolve(x.shape, sizes)
        if x.dtype.kind == "f":
            return np.asarray(random.random(shape)).astype(x.dtype)
        return np.asarray(random.integers(256 if x.dtype.name in ("uint8", "int8") else 2, size=shape)).astype(x.dtype)

    return [values(x) for x in graph.inputs]
