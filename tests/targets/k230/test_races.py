import numpy as np
import pytest

from compiler.targets.k230.checker import races
from compiler.targets.k230.checker.accesses import Access, run
from compiler.targets.k230.checker.ordering import ENGINE_NUMBERS, Step


def steps_of(touches):
    """Each is an engine, an access, and how many steps of engines 0 and 1 are over when it starts."""
    issued, steps = [0, 0], []
    for position, (engine, access, over) in enumerate(touches):
        issued[engine] += 1
        steps.append(Step(position, engine, issued[engine], [access], (*over, *[0] * (len(ENGINE_NUMBERS) - 2))))
    return steps


@pytest.mark.parametrize("seed", range(20))
def test_a_race_is_found_exactly_when_comparing_every_pair_finds_one(seed, monkeypatch):
    monkeypatch.setattr(races, "ACCESSES_AT_ONCE", 4)
    rng, touches, written = np.random.default_rng(seed), [], []
    for _ in range(80):
        start = int(rng.integers(6))
        if rng.random() < 0.5:
            touches.append((0, Access(start * 8, run(8), True), (0, len(touches) - len(written))))
            written.append(start)
        else:
            last = max((number for number, place in enumerate(written, 1) if place == start), default=0)
            touches.append((1, Access(start * 8, run(8), False), (last - (rng.random() < 0.02), 0)))
    steps = steps_of(touches)
    every = {
        (write.position, read.position)
        for read in steps
        for write in steps[: read.position]
        if (write.engine, read.engine) == (0, 1)
        and write.accesses[0].start == read.accesses[0].start
        and write.number > read.before[0]
    }
    found = races.find_race(steps)
    assert found in every if every else found is None


def test_engines_that_never_wait_for_each_other_cost_work_in_proportion_to_their_steps(monkeypatch):
    pairs, counted = races._pairs, []
    monkeypatch.setattr(races, "_pairs", lambda a, b: counted.append(np.maximum(b - a, 0).sum()) or pairs(a, b))

    def compared(count):
        counted.clear()
        touches = [(step % 2, Access(step % 4 * 8, run(8), True), (0, 0)) for step in range(count)]
        assert races.find_race(steps_of(touches)) is None
        return sum(counted)

    assert compared(20_000) < 12 * compared(2000)
