"""Small random graphs for the optimiser's tests."""

import math
from collections import Counter

import numpy as np

from compiler.ir.dims import resolve
from compiler.ir.graph import Graph, post_order
from compiler.ir.ops import const, evaluate, make
from compiler.ir.types import F32, TensorType

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
SAME, VALID = ((1, 1), (1, 1)), ((0, 0), (0, 0))


class Draw:
    """Sizes and values from a seed. With every third seed all axes are equally long, where shapes tell nothing."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.count = 0
        self.c, self.h, self.w = (4, 4, 4) if seed % 3 == 2 else (2 * int(n) for n in self.random.integers(2, 5, 3))
        self.n = self.c if seed % 3 == 2 else 1 + seed % 3
        self.shape = self.n, self.c, self.h, self.w

    def input(self, *shape, dtype=F32):
        self.count += 1
        return make("input", name=f"x{self.count}", type=TensorType(dtype, shape or self.shape)).named(f"x{self.count}")

    def normal(self, *shape):
        return const(self.random.normal(size=shape))

    def positive(self, *shape):
        return const(self.random.uniform(0.5, 2, shape))

    def order(self, length):
        """A permutation that is neither its own inverse nor evenly spaced."""
        return const(np.roll(np.arange(length), self.random.choice([1, -1])))

    def conv(self, x=None, outputs=None, kernel=(3, 3), op="conv", groups=1, **attributes):
        x = x or self.input()
        outputs, depth = outputs or x.shape[1], x.shape[1] // groups
        w = const(self.random.normal(size=(outputs, depth, *kernel)) / math.sqrt(depth * math.prod(kernel)))
        attributes.setdefault("pads", tuple((k // 2, k // 2) for k in kernel))
        return make(op, x, w, self.normal(outputs), groups=groups, **attributes)


def graph_of(*outputs):
    inputs = tuple(node for node in post_order(outputs) if node.op == "input")
    return Graph(inputs, outputs, tuple(f"y{i}" for i in range(len(outputs))))


def feed(graph, sizes=None, seed=0):
    random = np.random.default_rng(seed)
    shapes = [resolve(x.shape, sizes or {}) for x in graph.inputs]
    return [
        random.normal(0, 2, shape).astype(F32) if x.dtype == F32 else random.integers(0, 100, shape).astype(x.dtype)
        for x, shape in zip(graph.inputs, shapes, strict=True)
    ]


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)


def assert_equivalent(after, before, sizes=None):
    assert (after.inputs, after.output_names) == (before.inputs, before.output_names)
    assert [y.type for y in after.outputs] == [y.type for y in before.outputs]
    inputs = feed(before, sizes)
    for got, want in zip(evaluate(after, inputs), evaluate(before, inputs), strict=True):
        assert_close(got, want)


def ops(graph):
    return Counter(node.op for node in graph.nodes if node.inputs)


def transpose(x, perm=TO_NHWC):
    return make("transpose", x, perm=perm)


def reshape(x, *shape):
    return make("reshape", x, shape=shape)


def relu(x):
    return make("clamp", x, low=0.0, high=math.inf)


def pad(x, pads=SAME, **attributes):
    return make("pad", x, pads=((0, 0),) * (x.rank - len(pads)) + pads, **attributes)


def concat(*parts, axis=1):
    return make("concat", *parts, axis=axis)


def take(x, *index):
    """`x[index]`, for Python slices."""
    index += (slice(None),) * (x.rank - len(index))
    spans = [range(size)[part] for size, part in zip(x.shape, index, strict=True)]
    return make(
        "slice", x, starts=[s.start for s in spans], sizes=[len(s) for s in spans], steps=[s.step for s in spans]
    )


def channels(x, start, stop, step=None):
    return take(x, slice(None), slice(start, stop, step))


def mean(x, *axes):
    return make("reduce", x, kind="mean", axes=axes)
