"""The buckets' graphs mean what the open graph means, at every length."""

import numpy as np
import pytest

from compiler import optimise as rules
from compiler.buckets import split
from compiler.buckets.sizes import bucket_sizes
from compiler.importers import import_model
from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import post_order
from compiler.ir.naming import name_all
from compiler.ir.ops import OPS, evaluate, make, run
from compiler.ir.ops.evaluator import sizes_of
from compiler.kmodel import write_kmodel
from compiler.options import CompileOptions
from compiler.targets.cpu import generate
from tests.buckets.models import MODELS
from tests.oracle import assert_close, assert_matches_onnx_runtime, graph_of, onnx_runtime, placeholder
from tests.random_graphs import DRAWN_OPS, chain, single_op

TWO_BUCKETS = CompileOptions(shape_bucket_segments_count=2)
CHAINED = """conv conv conv_transpose pool resize pad slice concat reshape transpose reduce softmax log_softmax
    layer_norm matmul add mul div sigmoid clamp expand gather cumsum space_to_batch batch_to_space iota where"""


def variants_of(name, **options):
    options = CompileOptions(**MODELS[name].options(**options))
    return split(rules.optimise(import_model(MODELS[name].data, options).graph).graph, options)


def graph_for(variants, sample):
    sizes = sizes_of(variants[-1].graph, sample)
    return next(v.graph for v in variants if all(size <= v.sizes[name] for name, size in sizes.items()))


def count(graph, op):
    return sum(node.op == op for node in graph.nodes)


@pytest.mark.parametrize("name", MODELS)
def test_every_length_matches_onnx_runtime(name):
    data, variants = MODELS[name].data, variants_of(name)
    samples = [list(sample.values()) for sample in MODELS[name].samples()]
    for sample, want in zip(samples, onnx_runtime(data, samples), strict=True):
        assert_close(evaluate(graph_for(variants, sample), sample), want, atol=1e-4)
        assert_close(evaluate(variants[-1].graph, sample), want, atol=1e-4)
    assert_matches_onnx_runtime(write_kmodel([generate(variants)]), data, samples, atol=1e-4)


def moves_by_length(node):
    return not node.type.is_static or (node.op == "gather" and not node.inputs[1].is_const)


@pytest.mark.parametrize("name", MODELS)
def test_the_body_is_static_and_cut_only_where_elements_move_by_the_length(name):
    graph = variants_of(name)[-1].graph
    products = {node for node in graph.nodes if node.op in ("conv", "conv_transpose", "matmul")}
    assert all(x.type.is_static for node in products for x in (node, *node.inputs))
    moved = [n for n in graph.nodes if n not in graph.outputs and moves_by_length(n)]
    assert sum(not products.isdisjoint(post_order([node])) for node in moved) == MODELS[name].cuts


@pytest.mark.parametrize("name", MODELS)
def test_buckets_share_names_and_weights(name):
    *smaller, largest = (variant.graph.nodes for variant in variants_of(name))
    ops = {node.name: node.op for node in largest}
    weights = {node.inputs[1]["value"] for node in largest if node.op in ("conv", "conv_transpose")}
    for node in (node for nodes in smaller for node in nodes):
        assert node.name
        if node.op in ("conv", "conv_transpose", "matmul"):
            assert ops[node.name] == node.op and all(x.is_const or x.name in ops for x in node.inputs)
            assert node.op == "matmul" or node.inputs[1]["value"] in weights


def assert_same_in_buckets(graph, samples):
    variants = split(name_all(graph), TWO_BUCKETS)
    for sample in samples:
        assert_close(evaluate(graph_for(variants, sample), sample), evaluate(graph, sample), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("op", DRAWN_OPS)
def test_any_op_is_right_on_padded_tensors(op):
    for seed in range(3 if OPS[op].elementwise else 20):
        assert_same_in_buckets(*single_op(op, seed, is_open=True))


def test_random_graphs_are_right_whatever_earlier_ops_left_in_the_padding():
    for seed in range(100):
        assert_same_in_buckets(*chain(CHAINED.split(), seed, 6))


@pytest.mark.parametrize("op", ["log", "rsqrt", "sqrt", "acosh", "exp", "reciprocal", "root"])
def test_padding_stays_finite(op):
    x = placeholder("x", (1, symbol(Variable("L", 1, 4))))
    shifted = make("sub", 100, x) if op == "exp" else make("sub", x, float(op != "reciprocal"))
    y = {"reciprocal": lambda: make("div", 1, shifted), "root": lambda: make("pow", shifted, 0.5)}.get(
        op, lambda: make(op, shifted)
    )()
    graph = split(name_all(graph_of([x], [y])), TWO_BUCKETS)[-1].graph
    assert all(np.isfinite(value).all() for _, value in run(graph, [np.float32([[99]])]))


def test_a_mask_is_used_only_where_the_padding_is_read_and_is_not_zero():
    x = placeholder("x", (1, 2, 4, symbol(Variable("L", 4, 16, 4))))

    def conv(x, kernel, pad=0, stride=1):
        w, bias = np.ones((2, 2, kernel, kernel), np.float32), np.ones(2, np.float32)
        return make("conv", x, w, bias, pads=((pad, pad), (pad, pad)), strides=(1, stride))

    def masks(*outputs):
        return count(split(name_all(graph_of([x], outputs)), TWO_BUCKETS)[-1].graph, "mul")

    biased = conv(x, 1)
    assert masks(conv(make("tanh", x), 3, pad=1)) == 0
    assert masks(conv(biased, 1), conv(biased, 3), conv(biased, 3, pad=1, stride=2)) == 0
    assert masks(conv(biased, 3, pad=1), conv(make("tanh", biased), 3, pad=1)) == 1


def test_a_bucket_of_one_length_needs_no_mask_and_keeps_the_open_input():
    variants = variants_of("conv after bias", shape_bucket_segments_count=12)
    (sample, *_), first = MODELS["conv after bias"].samples(), variants[0].graph
    assert count(first, "mul") == 0 and sizes_of(first, [sample["x"]]) == {"L": 1}
    samples = [list(sample.values()) for sample in MODELS["conv after bias"].samples()]
    assert_matches_onnx_runtime(write_kmodel([generate(variants)]), MODELS["conv after bias"].data, samples)


def test_the_cpu_target_pads_nothing():
    (variant,) = variants_of("conv after bias", target="cpu")
    assert count(variant.graph, "pad") == count(variant.graph, "mul") == 0


@pytest.mark.parametrize(
    ("ranges", "segments", "sizes"),
    [
        ([(1, 12)], 3, [[4], [8], [12]]),
        ([(1, 600)], None, [[100], [200], [300], [400], [500], [600]]),
        ([(128, 384, 32)], None, [[192], [256], [320], [384]]),
        ([(5, 7)], 8, [[5], [6], [7]]),
        ([(4, 9)], 1, [[9]]),
        ([(1, 8), (10, 20, 10)], 4, [[2, 10], [4, 10], [6, 20], [8, 20]]),
    ],
)
def test_sizes_are_evenly_spaced_lengths_of_each_range(ranges, segments, sizes):
    variables = [Variable(name, *bounds) for name, bounds in zip("LM", ranges, strict=False)]
    assert [list(bucket.values()) for bucket in bucket_sizes(variables, segments)] == sizes
