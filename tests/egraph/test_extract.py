import random
from itertools import product

import pytest

from compiler.egraph import EGraph, extract, extract_exact, to_dot
from tests.egraph.terms import add, random_terms


def cheapest_by_trying_all(egraph, roots, cost):
    totals = []
    for nodes in product(*egraph.classes.values()):
        choice = dict(zip(egraph.classes, nodes, strict=True))
        used, grounded = set(roots), set()
        for _ in choice:
            used |= {child for e_class in used for child in choice[e_class].children}
            grounded |= {e_class for e_class, node in choice.items() if grounded.issuperset(node.children)}
        if used <= grounded:
            totals.append(sum(cost(choice[e_class]) for e_class in used))
    return min(totals)


def assert_is_a_graph(extraction, roots, cost):
    made = set()
    for e_class, node in extraction.nodes.items():
        assert node.e_class == e_class and made.issuperset(node.children)
        made.add(e_class)
    assert made.issuperset(roots)
    assert extraction.cost == sum(map(cost, extraction.nodes.values()))


@pytest.mark.parametrize("seed", range(60))
def test_on_cyclic_e_graphs_greedy_is_acyclic_and_exact_is_the_cheapest(seed):
    egraph, _, classes, _ = random_terms(seed, 18, 6)
    dice = random.Random(seed)
    cost = {node: dice.choice([0, 1, 5, 20]) for node in egraph}.get
    roots = classes[-3:]
    greedy, exact = extract(egraph, roots, cost), extract_exact(egraph, roots, cost)
    assert_is_a_graph(greedy, roots, cost)
    assert_is_a_graph(exact, roots, cost)
    assert greedy.cost >= exact.cost == cheapest_by_trying_all(egraph, roots, cost)


def two_ways(*pairs):
    egraph = EGraph()
    roots = [add(egraph, first) for first, _ in pairs]
    for root, (_, second) in zip(roots, pairs, strict=True):
        egraph.union(root, add(egraph, second))
    egraph.rebuild()
    return egraph, roots


@pytest.mark.parametrize("extractor", [extract, extract_exact])
def test_a_shared_node_is_paid_once(extractor):
    egraph, roots = two_ways((("f", "shared"), "own_f"), (("g", "shared"), "own_g"))
    costs = {"shared": 10, "f": 1, "g": 1, "own_f": 8, "own_g": 8}
    assert extractor(egraph, roots, lambda node: costs[node.op]).cost == 12


@pytest.mark.parametrize("extractor", [extract, extract_exact])
def test_no_piece_of_work_is_done_twice(extractor):
    egraph, roots = two_ways((("b", "a"), "ab"), (("c", "a"), "ac"))
    costs = {"a": 5, "b": 5, "c": 5, "ab": 1, "ac": 1}
    chosen = extractor(egraph, roots, lambda node: costs[node.op], work=lambda node: list(node.op))
    assert [node.op for node in chosen.nodes.values()] == ["a", "b", "c"]


def test_a_deep_ladder_neither_overflows_nor_hides_a_small_saving():
    egraph = EGraph()
    top = add(egraph, "x")
    for _ in range(3000):
        top = egraph.add("add", None, [top, egraph.add("f", None, [top])])
    root = egraph.add("dear", None, [top])
    egraph.union(root, egraph.add("cheap", None, [top]))
    egraph.rebuild()
    assert extract(egraph, [root], lambda node: 2 if node.op == "dear" else 1).cost == 6002


def test_dot_marks_the_choice_and_quotes_labels():
    egraph, roots = two_ways(('say "hi"', "a_long_alternative"))
    text = to_dot(egraph, extract(egraph, roots, lambda node: len(node.op)))
    assert r'[label="say \"hi\"", style=filled]' in text
    assert '[label="a_long_alternative"]' in text
