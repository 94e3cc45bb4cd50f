"""E-graphs over nested tuples such as ("add", "x", 1), where a string is a symbol and an integer a number."""

import random

from compiler.egraph import EGraph


def add(egraph, term):
    if isinstance(term, tuple):
        return egraph.add(term[0], None, [add(egraph, operand) for operand in term[1:]])
    return egraph.add("number", term) if isinstance(term, int) else egraph.add(term)


def equal(egraph, a, b):
    return add(egraph, a) == add(egraph, b)


def random_terms(seed, count, unions):
    """A cyclic e-graph, its terms as (op, indices of earlier terms), their classes, and the pairs made equal."""
    dice, egraph = random.Random(seed), EGraph()
    terms, classes = [], []
    for index in range(count):
        operands = tuple(dice.randrange(index) for _ in range(dice.randint(1, 2))) if index > 1 else ()
        terms.append((dice.choice("fg") if operands else f"leaf{index}", operands))
        classes.append(egraph.add(terms[-1][0], None, [classes[i] for i in operands]))
    pairs = [dice.sample(range(count), 2) for _ in range(unions)]
    for a, b in pairs:
        egraph.union(classes[a], classes[b])
    egraph.rebuild()
    return egraph, terms, [egraph.find(e_class) for e_class in classes], pairs
