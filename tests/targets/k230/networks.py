"""Small float networks, written out layer by layer, for the back end's tests."""

import numpy as np

from compiler.ir.graph import Graph
from compiler.ir.naming import name_all
from compiler.ir.ops import const, make
from compiler.ir.types import F32, TensorType
from tests.generators.layers import Case


def image(*shape, name="x"):
    return make("input", name=name, type=TensorType(F32, shape)).named(name)


def conv(x, outputs, kernel=3, stride=1, groups=1, relu=True):
    shape = outputs, x.shape[1] // groups, kernel, kernel
    weights = np.random.default_rng(shape).normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
    geometry = {"strides": (stride, stride), "pads": [(kernel // 2, kernel // 2)] * 2, "groups": groups}
    y = make("conv", x, const(weights, F32), const(np.zeros(outputs), F32), **geometry)
    return make("clamp", y, low=0.0, high=np.inf) if relu else y


def pool(x, kind, stride=1):
    return make("pool", x, kind=kind, window=(3, 3), strides=(stride, stride), pads=((1, 1), (1, 1)))


def case(inputs, outputs, **options):
    graph = name_all(Graph(tuple(inputs), tuple(outputs), tuple(f"y{n}" for n in range(len(outputs)))))
    sample = [np.random.default_rng(n).standard_normal(x.shape, F32) for n, x in enumerate(inputs)]
    return Case(graph, [sample], {"finetune_weights_method": "NoFineTuneWeights", "int16_budget": 0, **options})
