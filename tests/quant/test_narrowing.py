"""Tensors of over four axes and very wide pools stay on the KPU."""

import numpy as np
import pytest

from compiler.ir.ops import evaluate, make
from compiler.targets.k230.layout.narrow import narrow
from compiler.targets.k230.ops.table import refusal
from tests.oracle import graph_of, onnx_model, placeholder
from tests.quant.models import SAME, Model, noise


@pytest.mark.parametrize("seed", range(40))
def test_any_transpose_between_reshapes_becomes_steps_that_the_kpu_takes(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 2, 3, 3], random.integers(5, 9)).tolist()
    values, perm = random.standard_normal(np.prod(shape), np.float32), random.permutation(len(shape)).tolist()
    x = placeholder("x", values.shape)
    moved = make("mul", make("transpose", make("reshape", x, shape=shape), perm=perm), 2)
    graph = narrow(graph_of([x], [make("reshape", moved, shape=values.shape)]))
    assert not any(refusal(node) for node in graph.nodes if node.inputs)
    np.testing.assert_array_equal(evaluate(graph, [values])[0], 2 * values.reshape(shape).transpose(perm).ravel())


@pytest.mark.parametrize(
    "op",
    [
        'DepthToSpace<blocksize=2, mode="CRD">',
        "SpaceToDepth<blocksize=4>",
        "AveragePool<kernel_shape=[1280,1280], strides=[1280,1280], ceil_mode=1>",
        "AveragePool<kernel_shape=[66,66], pads=[1,1,1,1], count_include_pad=1>",
        "AveragePool<kernel_shape=[32,32], strides=[32,32]>",
        "MaxPool<kernel_shape=[20,64], strides=[20,64]>",
    ],
)
def test_it_is_one_launch_with_the_right_values(op):
    text = f"g (float[1,3,64,64] x) => (y) {{ c = {SAME}(x, w)  r = Relu(c)  y = {op}(r) }}"
    model = Model(onnx_model(text, w=(8, 3, 3, 3)), noise(1, 3, 64, 64, count=2))
    result = model.compile()
    assert {layer["placement"] for layer in result.report["layers"]} == {"kpu"}
    assert model.error(result) < 0.02
