import pytest

from compiler.egraph import EGraph, Limits, Op, Rewrite, Var, saturate
from tests.egraph.terms import add, equal

A, B, C = Var("a"), Var("b"), Var("c")


def sums(egraph):
    def plus(*operands):
        return egraph.add("add", None, operands)

    return [
        Rewrite("commute", Op("add", A, B), lambda _, m: plus(m["b"], m["a"])),
        Rewrite("associate", Op("add", Op("add", A, B), C), lambda _, m: plus(m["a"], plus(m["b"], m["c"]))),
    ]


@pytest.mark.parametrize("matches", [10_000, 2])
def test_saturation_finds_every_way_to_add_five_terms_even_when_backing_off(matches):
    egraph = EGraph()
    add(egraph, ("add", ("add", ("add", ("add", "p", "q"), "r"), "s"), "t"))
    run = saturate(egraph, sums(egraph), Limits(matches=matches))
    assert run.stop_reason == "saturated"
    # One class for each non-empty subset; one node for each leaf and each ordered pair of disjoint subsets.
    assert (len(egraph.classes), len(egraph)) == (2**5 - 1, 5 + 3**5 - 2 * 2**5 + 1)
    assert ("commute" in run.matches[0]) == (matches > 4)


@pytest.mark.parametrize(
    ("limits", "reason", "size"), [(Limits(nodes=20), "node limit", 20), (Limits(rounds=3), "round limit", 8)]
)
def test_a_rule_that_never_ends_stops_at_a_limit_and_says_which(limits, reason, size):
    egraph = EGraph()
    add(egraph, ("f", "x"))
    grow = Rewrite("grow", Op("f", A), lambda _, m: egraph.add("f", None, [egraph.add("g", None, [m["a"]])]))
    run = saturate(egraph, [grow], limits)
    assert (run.stop_reason, len(egraph)) == (reason, size)
    assert run.describe().startswith("round 1\n  grow: 1\nround 2\n")


def test_a_change_deep_inside_a_pattern_wakes_its_rule():
    egraph = EGraph()
    term = ("f", ("g", ("pair", "x", ("same", ("same", "x")))))
    add(egraph, term)
    rules = [
        Rewrite("twins", Op("f", Op("g", Op("pair", A, A))), lambda _, m: m["a"]),
        Rewrite("same", Op("same", Op("same", A)), lambda _, m: m["a"]),
    ]
    assert saturate(egraph, rules).fired == {"same": 1, "twins": 1}
    assert equal(egraph, term, "x")


def test_two_nodes_never_retire_in_favour_of_each_other():
    egraph = EGraph()
    root = add(egraph, ("add", "p", "q"))
    swap = Rewrite("swap", Op("add", A, B), lambda _, m: egraph.term("add", None, [m["b"], m["a"]]), retires=True)
    saturate(egraph, [swap])
    assert sorted(node.retired for node in egraph.classes[egraph.find(root)]) == [False, True]
