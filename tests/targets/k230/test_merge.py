import pytest

from compiler.ir.ops import make
from compiler.targets.k230.emit import function
from compiler.targets.k230.emit.function import unmerged
from compiler.targets.k230.online_cost import Merger, merger
from tests.targets.k230.builds import MergeEverything, build, faults
from tests.targets.k230.groupings import assert_each_work_runs_once_and_in_order, grouped, sizes
from tests.targets.k230.networks import case, conv, image, pool


def ddr_bytes(built):
    return sum(usage.ddr_bytes for usage in built.functions[0].usage.values())


def test_where_nothing_spills_nothing_changes():
    x = image(1, 3, 32, 32)
    network, merge = case([x], [conv(conv(conv(x, 8), 8), 8)]), merger(None)
    assert build(network, merge).kmodel == build(network, unmerged).kmodel
    assert not merge.fired and not merge.warnings


def test_a_map_larger_than_the_glb_never_reaches_ddr():
    x = image(1, 1, 360, 640)
    network, merge = case([x], [conv(conv(x, 24, 1), 1, stride=2)]), merger(None)
    apart, together = build(network, unmerged), build(network, merge)
    assert ddr_bytes(apart) - ddr_bytes(together) > 1.9 * 24 * 360 * 640
    assert together.functions[0].cycles < apart.functions[0].cycles
    assert merge.fired["merge_chain"]
    assert faults([together]) == [""]


@pytest.mark.parametrize("bands", [3, 200])
def test_a_diamond_becomes_one_group_with_equal_values(monkeypatch, bands):
    monkeypatch.setattr(function, "BUDGETS", ((1 << 20, bands),))
    x = image(1, 56, 56, 3)
    p = pool(make("transpose", x, perm=(0, 3, 1, 2)), "max")
    merge = Merger(MergeEverything())
    built, works, groups = grouped(case([x], [make("add", p, pool(p, "mean"))]), merge)
    assert merge.fired["merge_diamond"] and sizes(groups) == [len(works)]
    assert faults([built]) == [""]


def test_a_long_chain_saturates_in_groups_of_at_most_seven():
    y = x = image(1, 4, 8, 8)
    for _ in range(20):
        y = conv(y, 4)
    _, works, groups = grouped(case([x], [y]), Merger(MergeEverything()))
    assert max(sizes(groups)) == 7 and len(groups) == -(-len(works) // 7)
    assert_each_work_runs_once_and_in_order(works, groups)


@pytest.mark.parametrize(
    "readers",
    [
        lambda y: [conv(make("slice", y, starts=(0, 0, 2, 0), sizes=(1, 4, 8, 16), steps=(1, 1, 1, 1)), 4)],
        lambda y: [conv(make("reshape", y, shape=(1, 4, 8, 32)), 4)],
        lambda y: [conv(make("concat", y, conv(y, 4), axis=1), 4)],
        lambda y: [conv(y, 4), conv(y, 5)],
    ],
    ids=["sliced", "reshaped", "concatenated", "read by two outputs"],
)
def test_a_tensor_that_is_seen_from_outside_stays_whole(readers):
    x = image(1, 3, 16, 16)
    built, works, groups = grouped(case([x], readers(conv(x, 4).named("shared"))), Merger(MergeEverything()))
    assert [work.name for work in works].count("shared") == 1
    assert "shared" in [group.works[-1].name for group in groups] and max(sizes(groups)) > 1
    assert_each_work_runs_once_and_in_order(works, groups)
    assert faults([built]) == [""]


def test_a_merge_that_cannot_run_is_not_chosen():
    class OnlyPairsRun(MergeEverything):
        def cycles(self, candidates):
            return [1 if len(candidate.group.works) <= 2 else None for candidate in candidates]

    x = image(1, 4, 8, 8)
    _, _, groups = grouped(case([x], [conv(conv(conv(conv(x, 4), 4), 4), 4)]), Merger(OnlyPairsRun()))
    assert max(sizes(groups)) == 2
