from itertools import combinations

import pytest

from compiler.egraph import EGraph
from tests.egraph.terms import add, equal, random_terms


def closure(terms, pairs):
    """Congruence by its definition."""
    group = list(range(len(terms)))

    def congruent(a, b):
        (f, xs), (g, ys) = terms[a], terms[b]
        return f == g and [group[x] for x in xs] == [group[y] for y in ys]

    while pending := [
        (a, b)
        for a, b in combinations(range(len(terms)), 2)
        if group[a] != group[b] and (congruent(a, b) or [a, b] in pairs or [b, a] in pairs)
    ]:
        keep, drop = (group[i] for i in pending[0])
        group = [keep if g == drop else g for g in group]
    return group


@pytest.mark.parametrize("seed", range(40))
def test_a_rebuild_gives_the_congruence_closure(seed):
    egraph, terms, classes, pairs = random_terms(seed, 24, 4)
    group = closure(terms, pairs)
    for a, b in combinations(range(len(terms)), 2):
        assert (classes[a] == classes[b]) == (group[a] == group[b])
    assert len({node.key for node in egraph}) == len(list(egraph)) == len(egraph)


def test_congruence_waits_for_the_rebuild():
    egraph = EGraph()
    fx, fy = add(egraph, ("f", "x")), add(egraph, ("f", "y"))
    egraph.union(add(egraph, "x"), add(egraph, "y"))
    assert egraph.find(fx) != egraph.find(fy)
    egraph.rebuild()
    assert equal(egraph, ("f", "x"), ("f", "y"))


class Sums:
    def make(self, node, operands):
        return sum(operands) if operands and None not in operands else node.data

    def join(self, a, b):
        return b if a is None else a


def test_a_fact_learnt_later_reaches_every_user():
    egraph = EGraph(Sums())
    top = add(egraph, ("add", ("add", "x", 1), ("add", "x", 10)))
    assert egraph.facts[top] is None
    egraph.union(add(egraph, "x"), add(egraph, 100))
    egraph.rebuild()
    assert egraph.facts[egraph.find(top)] == 211
