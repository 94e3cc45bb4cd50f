import random
from itertools import chain, combinations

import pytest

from compiler.ir.ops import make
from compiler.targets.k230.partition.sides import Prices, place
from tests.optimise.drawing import Draw, graph_of, relu, reshape

CPU = {"conv": 100.0, "clamp": 2.0, "tanh": 2.0, "reshape": 0.0, "cumsum": 5.0, "add": 2.0}
KPU = {"conv": 1.0, "clamp": 1.0, "tanh": 3.0, "reshape": 0.0, "add": 1.0}


def prices(transfer=4.0, launch=1.0):
    return Prices(lambda node: CPU[node.op], lambda node: KPU.get(node.op), lambda _: transfer, launch)


def cpu_only(x):
    return make("cumsum", x, axis=1)


def test_a_lone_cheap_op_does_not_bounce():
    d = Draw()
    first = d.conv()
    last = d.conv(cpu_only(relu(cpu_only(first))))
    assert place(graph_of(last), prices()) == {first, last}


def test_a_chain_that_is_slower_on_the_kpu_stays_there_while_that_beats_the_round_trip():
    def between_convs(length):
        d = Draw()
        x = d.conv()
        for _ in range(length):
            x = reshape(make("tanh", reshape(x, x.type.size)), *x.shape)
        return sum(node.op == "tanh" for node in place(graph_of(d.conv(x)), prices()))

    assert (between_convs(8), between_convs(10)) == (8, 0)  # the trip costs 4 + 4 + 1


def test_a_conversion_that_many_share_is_paid_once():
    d = Draw()
    x, total = d.input(), d.input()
    for _ in range(8):
        total = make("add", total, relu(x))
    assert len(place(graph_of(total), prices())) == 16  # it saves 16, for three conversions and a launch


@pytest.mark.parametrize(("launch", "placed"), [(279, 3), (283, 0)])
def test_branches_side_by_side_share_a_launch_that_they_must_earn(launch, placed):
    d = Draw()
    x = d.input()
    assert len(place(graph_of(*(d.conv(x) for _ in range(3))), prices(launch=launch))) == placed  # they save 297 - 16


def test_constants_and_inputs_are_never_placed():
    d = Draw()
    conv = d.conv()
    graph = graph_of(conv, d.normal(3), conv.inputs[0])
    assert place(graph, Prices(lambda _: 100, lambda _: 0, lambda _: 1, 0)) == {conv}


@pytest.mark.parametrize("seed", range(40))
def test_without_launches_the_plan_is_the_cheapest_of_all(seed):
    dice, nodes = random.Random(seed), [Draw().input(2)]
    for _ in range(10):
        nodes.append(make("add", nodes[-1] if dice.random() < 0.7 else dice.choice(nodes), dice.choice(nodes)))
    graph = graph_of(nodes[-1], dice.choice(nodes))
    cpu, transfer = ({node: dice.randint(0, 9) for node in nodes} for _ in range(2))
    kpu = {node: dice.randint(0, 4) for node in graph.nodes[1:] if dice.random() < 0.85}

    def total(plan):
        crossing = {x for node in graph.nodes for x in node.inputs if (x in plan) != (node in plan)}
        crossing |= set(graph.outputs) & set(plan)
        return sum((kpu if node in plan else cpu)[node] for node in graph.nodes[1:]) + sum(map(transfer.get, crossing))

    plans = chain.from_iterable(combinations(kpu, size) for size in range(len(kpu) + 1))
    assert total(place(graph, Prices(cpu.get, kpu.get, transfer.get, 0))) == min(map(total, plans))


def test_the_dump_gives_the_cost_of_the_plan():
    dumps = {}
    place(graph_of(Draw().conv()), prices(), dumps.__setitem__)
    assert dumps["cost.txt"].split()[-4:] == [str((4 + 1 + 4 + 1) * 10**9), "ns", "in", "all"]
    assert "to_kpu input" in dumps["egraph.dot"]
