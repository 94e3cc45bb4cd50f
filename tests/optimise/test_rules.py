import numpy as np
import pytest

from compiler.egraph import extract, saturate
from compiler.ir.graph import Node
from compiler.ir.naming import name_all
from compiler.ir.ops import evaluate, run
from compiler.optimise import RULES, optimise
from compiler.optimise.axes import spell_out
from compiler.optimise.tensors import TensorEGraph
from compiler.quant.bounds import bounds_of
from compiler.quant.scheme import TensorRange
from tests.optimise.drawing import Draw, assert_close, assert_equivalent, feed, graph_of
from tests.optimise.examples import EXAMPLES

SEEDS = range(9)
SIZES = {"length": 11}


def draw(build, seed, miss):
    outputs = build(Draw(seed), miss)
    return name_all(graph_of(*([outputs] if isinstance(outputs, Node) else outputs)))


def observed_ranges(graph, inputs):
    return {node.name: (float(value.min()), float(value.max())) for node, value in run(graph, inputs)}


def assert_every_class_has_one_value(graph):
    """Extraction would hide a wrong rewrite that is not the cheapest."""
    egraph = TensorEGraph(graph, {})
    assert saturate(egraph, [egraph.rewrite(rule) for rule in RULES]).stop_reason == "saturated"
    built = {}

    def build(node):
        form, operands = node.data, tuple(built[child] for child in node.children)
        if node.op == "arrange":
            return spell_out(operands[0], form["axes"])
        return Node(form.op, operands, form.attrs, form.type) if operands else form

    for e_class, node in extract(egraph, list(egraph.classes), lambda _: 1).nodes.items():
        built[e_class] = build(node)
    pairs = [y for node in egraph for y in (build(node), built[node.e_class])]
    everything = graph_of(*pairs)
    values = evaluate(everything, feed(everything, SIZES))
    for got, want in zip(values[::2], values[1::2], strict=True):
        assert_close(got, want)


def as_known(ranges):
    return {name: TensorRange.between(*ends) for name, ends in ranges.items()}


def assert_markers_survive(graph, plain):
    inputs = feed(graph, SIZES)
    marked = optimise(graph, ranges=observed_ranges(graph, inputs))
    assert marked.fired == plain.fired
    assert_equivalent(marked.graph, graph, SIZES)
    ranges = {node.name: bound.range for node, bound in bounds_of(marked.graph, as_known(marked.ranges)).items()}
    for name, (least, greatest) in observed_ranges(marked.graph, inputs).items():
        low, high = ranges[name]
        slack = 1e-3 * max(1, abs(least), abs(greatest)) if np.isfinite([least, greatest]).all() else 0
        assert low <= least + slack and greatest - slack <= high, name
        assert np.isfinite([low, high]).all() or not np.isfinite([least, greatest]).all(), name


@pytest.mark.parametrize("rule", [rule.name for rule in RULES])
def test_a_rule_keeps_values_and_ranges_and_spares_a_near_miss(rule):
    builders = [build for name, build in EXAMPLES if name == rule]
    assert builders, "every rule needs an example"
    for build in builders:
        for seed in SEEDS:
            for miss in False, True:
                graph = draw(build, seed, miss)
                result = optimise(graph)
                assert (rule in result.fired) != miss, (build.__name__, seed, miss)
                assert_equivalent(result.graph, graph, SIZES)
                assert_every_class_has_one_value(graph)
                if not miss:
                    assert_markers_survive(graph, result)


def test_every_example_names_one_rule():
    assert sorted({name for name, _ in EXAMPLES}) == sorted(rule.name for rule in RULES)
