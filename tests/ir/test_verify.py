from dataclasses import replace

import pytest

import compiler.quant.fused_ops  # noqa: F401
from compiler.ir.graph import Graph
from compiler.ir.ops import make
from compiler.ir.types import F32, TensorType
from compiler.ir.verify import BrokenGraph, verify
from compiler.quant.pointwise import Hinge

IMAGE = TensorType(F32, (1, 2, 3, 4))
X, STRANGER = (make("input", name=name, type=IMAGE) for name in "xy")
ENTERED = make("to_kpu", X, type=IMAGE)


def left(node):
    return make("from_kpu", node, type=node.type)


@pytest.mark.parametrize(
    ("output", "dialect", "fault"),
    [
        (replace(make("tanh", X), type=TensorType(F32, (24,))), "plain", r"should have the type float32\[1,2,3,4\]"),
        (replace(make("transpose", X, perm=(1, 0, 2, 3)), attrs={"perm": (0, 0)}), "plain", "is invalid"),
        (make("add", X, STRANGER), "plain", "not among the graph's inputs"),
        (left(ENTERED), "plain", "no place in the plain dialect"),
        (left(make("add", ENTERED, X)), "fused", "across the border"),
        (make("kpu_map", X, hinge=Hinge()), "fused", "on the CPU's side"),
        (left(make("reshape", ENTERED, shape=(24,))), "fused", "four fixed axes"),
        (ENTERED, "fused", "still on the KPU"),
        (left(make("tanh", ENTERED)), "integer", "not lowered"),
    ],
)
def test_a_broken_graph_names_its_stage_and_its_fault(output, dialect, fault):
    with pytest.raises(BrokenGraph, match=f"After the stage some-stage.*{fault}"):
        verify(Graph((X,), (output,), ("out",)), dialect, "some-stage")
