import pytest

from compiler.egraph import Each, EGraph, Either, Op, Some, Var
from tests.egraph.terms import add

X, Y = Var("x"), Var("y")
NEGATED = Op("neg", X)


@pytest.mark.parametrize(
    ("pattern", "term", "expected"),
    [
        (Op("mul", X, Y), ("mul", "a", "b"), [{"x": "a", "y": "b"}]),
        (Op("mul", X, X), ("mul", "a", "b"), []),
        (Op("mul", X, X), ("mul", "a", "a"), [{"x": "a"}]),
        (Op("mul", X), ("mul", "a", "b"), []),
        (Op(("add", "mul")), ("mul", "a", "b"), [{}]),
        (Op("mul", NEGATED, Y), ("mul", "a", ("neg", "b")), []),
        (Op("mul", NEGATED, Y, any_order=True), ("mul", "a", ("neg", "b")), [{"x": "b", "y": "a"}]),
        (Op("f", Either(NEGATED, Y)), ("f", ("neg", "a")), [{"x": "a"}, {"y": "neg"}]),
        (Op("f", Var("y", holding=NEGATED)), ("f", ("neg", "a")), [{"x": "a", "y": "neg"}]),
        (Op("f", Op("number", where=lambda node: node.data > 1)), ("f", 1), []),
        (Op("f", Op("number", where=lambda node: node.data > 1)), ("f", 2), [{}]),
        (Op("list", Some(NEGATED)), ("list", ("neg", "a"), "b", ("neg", "c")), [{"x": "a"}, {"x": "c"}]),
        (Op("list", Each(NEGATED)), ("list", ("neg", "a"), "b"), []),
        (Op("list", Each(Either(NEGATED, Var()))), ("list", ("neg", "a"), "b"), [{"x": ("a", None)}]),
    ],
)
def test_a_pattern_binds_what_it_should(pattern, term, expected):
    egraph = EGraph()

    def op_of(bound):
        if isinstance(bound, tuple):
            return tuple(map(op_of, bound))
        return None if bound is None else egraph.classes[bound][0].op

    found = pattern.match(egraph, add(egraph, term), {})
    assert [{name: op_of(bound) for name, bound in match.items()} for match in found] == expected
