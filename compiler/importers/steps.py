"""Finds the step of a range at whose every size a model is not valid.

A U-Net halves its image five times, doubles it again, and joins the two ways, so its width must be a multiple of 32.
The file does not say so: a node just fails on the range [128, 384]. The numbers that this node's shapes are divided by
give the primes that a step may hold, and their products are tried, smallest first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from compiler.importers.translation import Translation
from compiler.ir.dims import Expr, innermost_first

Ranges = dict[str, list[int]]
MAX_STEPS_TRIED = 24
_PRIMES = (2, 3, 5, 7, 11, 13)


def find_steps(ranges: Ranges, failed: Translation, attempt: Callable[[Ranges], Translation]) -> Ranges | None:
    """`ranges`, with a step in those that need one; None if no step cures `failed`. A given step is respected."""
    free = [name for name, bounds in ranges.items() if len(bounds) == 2 and bounds[0] < bounds[1]]
    pending, tried = _suspects(failed) if free else set(), set[int]()
    while pending and len(tried) < MAX_STEPS_TRIED:
        tried.add(step := min(pending))
        for stepped in _stepped(ranges, free, step):
            if not (translation := attempt(ranges | stepped)).failures:
                return _loosened(ranges, stepped, attempt)
            pending |= {step * prime for prime in _suspects(translation)}
        pending -= tried
    return None


def step_warnings(given: Ranges, found: Ranges) -> list[str]:
    return [
        f'The model is not valid at every "{name}" from {given[name][0]} to {given[name][1]}. '
        f"The kmodel takes {bounds[0]} to {bounds[1]} in steps of {bounds[2]}."
        for name, bounds in found.items()
        if bounds != given[name]
    ]


def _stepped(ranges: Ranges, names: list[str], step: int) -> Iterator[Ranges]:
    """Multiples of the step; then steps from each range's start, for models that take such sizes as 32 n + 1."""
    multiples = {name: ranges[name][0] + -ranges[name][0] % step for name in names}
    given = {name: ranges[name][0] for name in names}
    for starts in [multiples] if multiples == given else [multiples, given]:
        lengths = {name: range(start, ranges[name][1] + 1, step) for name, start in starts.items()}
        # With one size left, any step would seem to cure a model that was exported for that size alone.
        if stepped := {name: [sizes[0], sizes[-1], step] for name, sizes in lengths.items() if len(sizes) > 1}:
            yield stepped


def _loosened(ranges: Ranges, stepped: Ranges, attempt: Callable[[Ranges], Translation]) -> Ranges:
    """One step was tried on all the ranges at once. Each now gets the smallest that it needs."""
    found = ranges | stepped
    for name, (_, _, step) in stepped.items() if len(stepped) > 1 else ():
        smaller = [one for d in range(2, step) if step % d == 0 for one in _stepped(ranges, [name], d)]
        found |= next((one for one in [{name: ranges[name]}, *smaller] if not attempt(found | one).failures), {})
    return found


def _suspects(translation: Translation) -> set[int]:
    """The primes in what the failed nodes' open sizes are divided by, or are to be reshaped to."""
    numbers: set[int] = set()
    for failure in translation.failures:
        operands = [translation.values[name] for name in failure.node.inputs if name in translation.values]
        if failure.node.refusal or all(x.type.is_static for x in operands):
            continue
        numbers.add(2)
        seen: set[Expr] = set()
        for x in operands:
            if x.is_const and x.dtype.kind == "i" and x.rank == 1:
                numbers.update(x.array[:8].tolist())
            for dim in (*x.shape, *(x["values"] if x.op == "dims" else ())):
                for part in innermost_first(dim, seen) if isinstance(dim, Expr) else ():
                    seen.add(part)
                    if part.operator == "//" and isinstance(part.operands[1], int):
                        numbers.add(part.operands[1])
    return {prime for prime in _PRIMES if any(number > 0 and number % prime == 0 for number in numbers)}
