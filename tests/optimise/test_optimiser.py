import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from compiler.ir.constant import Constant
from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import Node
from compiler.ir.ops import const, evaluate, make
from compiler.ir.types import F32, I8, U8, TensorType
from compiler.optimise import optimise
from tests.optimise.drawing import (
    TO_NCHW,
    VALID,
    Draw,
    assert_equivalent,
    channels,
    concat,
    graph_of,
    mean,
    ops,
    pad,
    relu,
    reshape,
    take,
    transpose,
)


def optimised(*outputs, sizes=None):
    graph = graph_of(*outputs)
    result = optimise(graph)
    assert result.stop_reason == "saturated"
    assert_equivalent(result.graph, graph, sizes)
    return result.graph


def nhwc_conv(d, x, **attributes):
    return transpose(d.conv(transpose(x, TO_NCHW), **attributes))


def batch_norm(d, x):
    shape = x.shape[1], 1, 1
    return make("add", make("div", make("sub", x, d.normal(*shape)), d.positive(*shape)), d.normal(*shape))


def rounded(x):
    return make("dequantize", make("quantize", x, scale=0.25, zero=0, dtype=I8), scale=0.25, zero=0)


@pytest.mark.parametrize("seed", range(3))
def test_no_transpose_is_left_between_the_convolutions_of_an_nhwc_network(seed):
    d = Draw(seed)
    x = nhwc_conv(d, d.input(d.n, d.h, d.w, d.c))
    for _ in range(3):
        branch = nhwc_conv(d, pad(relu(x), ((1, 1), (1, 1), (0, 0)), mode="reflect"), pads=VALID)
        squeezed = reshape(reshape(mean(branch, 1, 2), d.n, d.c), d.n, 1, 1, d.c)
        x = make("add", x, make("mul", branch, make("sigmoid", nhwc_conv(d, squeezed, kernel=(1, 1)))))
        x = nhwc_conv(
            d, concat(make("prelu", x, d.normal(d.c)), take(x, *[slice(None)] * 3, slice(1)), axis=3), outputs=d.c
        )
    assert ops(optimised(x))["transpose"] == 2


@pytest.mark.parametrize("frames", [9, symbol(Variable("frames", 6, 12))])
def test_a_vocoder_stays_in_rows_with_dilated_convolutions(frames):
    d = Draw()

    def as_image(x, layer):
        y = transpose(layer(transpose(reshape(x, x.shape[0], 1, *x.shape[1:]), TO_NCHW)))
        return reshape(y, y.shape[0], *y.shape[2:])

    def conv(x, size):
        return as_image(x, lambda image: d.conv(image, kernel=(1, size), pads=VALID))

    def dilated(x, block):
        extra = (0, 0), (0, -x.shape[1] % block)
        spread = as_image(x, lambda image: make("space_to_batch", image, block=(1, block), pads=extra))
        return as_image(conv(spread, 3), lambda image: make("batch_to_space", image, block=(1, block), crops=extra))

    def leaky(x):
        return make("leaky_relu", x, alpha=0.2)

    column = reshape(leaky(conv(d.input(1, frames, 4), 1)), 1, frames, 1, 4)
    x = reshape(
        nhwc_conv(d, column, op="conv_transpose", kernel=(4, 1), strides=(2, 1), pads=((1, 1), (0, 0))),
        1,
        2 * frames,
        4,
    )
    for block in 3, 9:
        wide = make("add", dilated(pad(leaky(x), ((block, block), (0, 0)), mode="reflect"), block), d.normal(4))
        x = make("add", conv(x, 1), conv(leaky(wide), 1))

    graph = optimised(x, sizes={"frames": 7})
    assert ops(graph) == {
        "conv": 7,
        "conv_transpose": 1,
        "leaky_relu": 5,
        "pad": 2,
        "add": 2,
        "transpose": 2,
        "reshape": 2,
    }
    assert {node.shape[:3] for node in graph.nodes if node.op in ("conv", "conv_transpose", "pad", "add")} == {
        (1, 4, 1)
    }


def test_a_shuffle_that_no_weights_can_absorb_is_done_channels_first():
    d = Draw()
    x = nhwc_conv(d, d.input(1, 5, 5, 8))
    x = reshape(transpose(reshape(x, 1, 5, 5, 2, 4), (0, 1, 2, 4, 3)), 1, 5, 5, 8)
    graph = optimised(nhwc_conv(d, make("add", x, nhwc_conv(d, x)), kernel=(1, 1)), transpose(x, TO_NCHW))
    assert not any(node.shape[1:3] == (5, 5) for node in graph.nodes if node.inputs and node not in graph.outputs)


def test_batch_norms_a_pad_and_a_relu_all_go_into_their_convolutions():
    d = Draw()
    x = relu(batch_norm(d, d.conv(batch_norm(d, d.input()), pads=VALID)))
    assert ops(optimised(relu(batch_norm(d, d.conv(pad(x), pads=VALID))))) == {"conv": 2}


def test_preprocessing_leaves_only_what_padding_forbids_folding():
    d = Draw()
    x = make("dequantize", transpose(d.input(1, 6, 6, 3, dtype=U8), TO_NCHW), scale=0.1, zero=0)
    x = make("resize", make("gather", x, const([2, 1, 0]), axis=1), size=(4, 6), mode="linear")
    x = make("mul", make("sub", pad(x, value=7.0), d.normal(3, 1, 1)), d.positive(3, 1, 1))
    graph = optimised(nhwc_conv(d, transpose(x)))
    assert ops(graph) == {"transpose": 2, "dequantize": 1, "resize": 1, "pad": 1, "add": 1, "conv": 1}
    assert graph.nodes[1].op == "transpose"  # while the pixels are bytes


def test_a_convolution_with_two_readers_is_not_doubled():
    d = Draw()
    conv = d.conv()
    assert ops(optimised(relu(conv), make("mul", conv, 2.0)))["conv"] == 1


def test_sharing_that_appears_only_through_a_rewrite_does_not_double_a_convolution():
    d = Draw()
    whole = concat(d.conv(), d.conv())
    part = channels(whole, 0, d.c)
    graph = optimised(relu(make("add", make("mul", part, d.normal(d.c, 1, 1)), 1.0)), whole)
    assert ops(graph)["conv"] == 2


def test_work_goes_into_the_parts_of_a_concat_only_where_that_is_cheaper():
    d = Draw()
    assert ops(optimised(relu(concat(d.conv(), d.conv())))) == {"conv": 2, "concat": 1}
    assert ops(optimised(relu(concat(d.input(), d.input())))) == {"clamp": 1, "concat": 1}
    whole = concat(d.input(), d.input())
    halves = [take(whole, slice(None), slice(None), slice(i, None, 2)) for i in range(2)]
    assert ops(optimised(*halves)) == {"slice": 2, "concat": 1}


def test_reshapes_that_make_the_classes_cyclic():
    d = Draw()
    b = reshape(make("cos", d.input(1, 1, 2, 84)), 1, 2, 84)
    graph = optimised(reshape(make("sin", reshape(b, 1, 1, 2, 84)), 1, 2, 84), make("sub", b, d.normal(1)))
    assert {op: count for op, count in ops(graph).items() if op != "reshape"} == {"cos": 1, "sin": 1, "add": 1}


def test_nothing_is_folded_across_a_rounding():
    d = Draw()
    x = rounded(pad(rounded(make("mul", rounded(d.input()), 0.5))))
    graph = optimised(rounded(make("mul", rounded(relu(d.conv(x, pads=VALID))), d.positive(d.c, 1, 1))))
    assert [node.op for node in graph.nodes if node.inputs] == [
        "fake_quant",
        "mul",
        "fake_quant",
        "conv",
        "fake_quant",
        "mul",
        "fake_quant",
    ]


def test_a_division_that_is_floored_stays_exact():
    graph = graph_of(make("floor", reshape(make("div", Draw().input(2, 50), 41.0), 100)))
    (got,) = evaluate(optimise(graph).graph, [41 * np.arange(100, dtype=F32).reshape(2, 50)])
    assert got.tolist() == list(range(100))


def named_network(d):
    w = replace(d.normal(9, d.c, 3, 3), name="kernel")
    conv = transpose(make("conv", transpose(d.input(1, 5, 5, d.c), TO_NCHW), w, d.normal(9))).named("c", "Conv")
    scaled = relu(make("mul", conv, d.normal(9)).named("m", "Mul")).named("r", "Relu")
    bent = make("tanh", scaled).named("t", "Tanh")
    return graph_of(nhwc_conv(d, bent, outputs=2).named("out", "Last"))


def test_tensors_keep_the_source_model_s_names():
    graph = optimise(named_network(Draw())).graph
    first, tanh, last = (node for node in graph.nodes if node.op in ("conv", "tanh"))
    assert [(node.name, node.source) for node in (first, tanh, last)] == [("r", "Relu"), ("t", "Tanh"), ("out", "Last")]
    assert first.inputs[1].name == "kernel"
    assert len({node.name for node in graph.nodes} - {""}) == len(graph.nodes)


def test_markers_follow_their_tensors_but_not_weights_that_were_scaled():
    result = optimise(named_network(Draw()), ranges={"x1": (-1, 1), "r": (0, 0.5), "kernel": (-99, 99)})
    assert result.ranges == {"x1": (-1, 1), "x1/transpose": (-1, 1), "r": (0, 0.5)}


def test_weights_are_not_read():
    d, kind = Draw(), TensorType(F32, (64, 8, 3, 3))
    w = Node("const", (), {"value": Constant(kind, "weights", lambda: pytest.fail("the weights were read"))}, kind)
    x = make("mul", make("gather", d.input(1, 8, 5, 5), d.order(8), axis=1), d.positive(8, 1, 1))
    assert ops(optimise(graph_of(batch_norm(d, make("conv", x, w, d.normal(64))))).graph) == {"conv": 1}


def test_a_transpose_crosses_a_chain_deeper_than_the_recursion_limit():
    d = Draw()
    x = transpose(d.conv())
    for _ in range(1500):
        x = make("sin", x)
    assert ops(optimised(transpose(x, TO_NCHW))) == {"conv": 1, "sin": 1500}


def test_dumps_show_matches_the_e_graph_and_costs():
    dumps = {}
    optimise(graph_of(relu(Draw().conv()).named("r")), dumps.__setitem__)
    assert dumps["matches.txt"].startswith("round 1\n  clamp_into_conv: 1\n")
    assert dumps["egraph.dot"].count('label="conv') == 2
    (after, *_), (total, *_, before) = (line.split() for line in dumps["cost.txt"].splitlines())
    assert int(after) == int(total) < int(before)


def test_the_result_does_not_depend_on_the_hash_seed():
    script = (
        "from tests.generators.graphs import random_model; from compiler.importers import import_model;"
        "from compiler.options import CompileOptions; from compiler.optimise import optimise;"
        "from compiler.ir.text import to_text;"
        "r = optimise(import_model(random_model(1, 300).SerializeToString(), CompileOptions()).graph);"
        "print(to_text(r.graph), r.fired)"
    )
    root = os.pathsep.join(sys.path)
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": root}
        )
        for seed in "12"
    ]
    assert runs[0] == runs[1]


def test_rows_that_are_gathered_at_run_time_stay_rows():
    scores = make("input", name="scores", type=TensorType(F32, (1, 80, 2100)))
    best = make("top_k", make("reduce", scores, kind="max", axes=(1,)), k=300, axis=2)
    rows = make("gather", transpose(scores, (0, 2, 1)), reshape(best, 300), axis=1)
    assert optimise(graph_of(rows)).graph.outputs[0].op == "gather"
