"""Short ranges get a body for each size, and long ones get masks that take no room."""

from dataclasses import replace

import numpy as np
import pytest

from compiler import buckets, compile_model
from compiler.buckets import bucket, split
from compiler.buckets.sizes import every_size
from compiler.executor import Executor
from compiler.importers import import_model
from compiler.ir.dims import Variable
from compiler.kmodel import write_kmodel
from compiler.optimise import optimise
from compiler.options import CompileOptions
from compiler.targets.cpu import generate
from compiler.targets.cpu.kernels import layout
from tests.buckets.models import MODELS, SAME, WIDTH, Model, padded
from tests.oracle import assert_matches_onnx_runtime, onnx_runtime, relative_error

STEPPED = {"L": [4, 12, 4]}
LENGTH = "s = Shape(x) n = Gather(s, i3) f = Cast<to=1>(n)"
BY_LENGTH = {
    "hinge": Model(f"{LENGTH} c = {SAME}(x, w, b) m = Div(c, f) y = {SAME}(m, v, g)", ranges=STEPPED),
    "table": Model(f"{LENGTH} c = {SAME}(x, w, b) t = Tanh(c) m = Div(t, f) y = {SAME}(m, v, g)", ranges=STEPPED),
    "weights": Model(
        f"s = Shape(x) n = Gather(s, i3) c = {SAME}(x, w, b) k = Slice(wq, i0, n, i0) y = MatMul(c, k)", ranges=STEPPED
    ),
}


def variants_of(model, **options):
    options = CompileOptions(**model.options(**options))
    return split(optimise(import_model(model.data, options).graph).graph, options)


def arrays(model):
    return [list(sample.values()) for sample in model.samples()]


def compiled(model, **options):
    calibration = [sample for seed in (1, 2, 3) for sample in model.samples(seed)]
    return compile_model(model.data, model.options(shape_bucket_segments_count=None, **options), calibration)


@pytest.mark.parametrize(
    ("ranges", "segments", "count"),
    [
        ([(128, 384, 32)], None, 9),
        ([(128, 384, 32)], 4, None),
        ([(32, 320, 8)], None, None),
        ([(1, 12)], None, None),
        ([(1, 12)], 12, 12),
        ([(8, 32, 8), (16, 48, 16)], None, 12),
    ],
)
def test_only_a_few_sizes_get_a_body_each(ranges, segments, count):
    sizes = every_size([Variable(name, *bounds) for name, bounds in zip("LM", ranges, strict=False)], segments)
    assert (sizes and len(sizes)) == count


@pytest.mark.parametrize("name", ["two variables on one tensor", "tuple output", "causal attention"])
def test_a_body_for_each_size_is_static_and_matches_onnx_runtime(name):
    model = replace(MODELS[name], ranges=dict.fromkeys(MODELS[name].ranges, STEPPED["L"]))
    variants = variants_of(model, shape_bucket_segments_count=None)
    assert all(x.type.is_static or x.op in ("input", "as_shape") for one in variants for x in one.graph.nodes)
    assert not all(y.type.is_static for y in variants[-1].graph.outputs)
    assert_matches_onnx_runtime(write_kmodel([generate(variants)]), model.data, arrays(model), atol=1e-4)


@pytest.mark.parametrize("name", BY_LENGTH)
def test_constants_that_depend_on_the_length_are_not_shared_between_buckets(name):
    model = replace(BY_LENGTH[name], inputs=f"float[1,4,{WIDTH},L] x")
    result, samples = compiled(model), arrays(model)
    assert all(one["estimate"]["launches"] == 1 for one in result.report["buckets"])
    for sample, want in zip(samples, onnx_runtime(model.data, samples), strict=True):
        assert relative_error(Executor(result.kmodel).run(sample), want) < 0.06


def test_a_scheme_gives_the_same_kmodel_again_whether_its_bodies_were_padded_or_not(monkeypatch):
    model = replace(MODELS["conv after bias"], ranges={"L": [4, 20, 4]})
    exact = compiled(model, export_quant_scheme=True)
    with monkeypatch.context() as patch:
        patch.setattr(buckets, "every_size", lambda *_: None)
        masked = compiled(model, export_quant_scheme=True)
    assert exact.kmodel != masked.kmodel
    for result in exact, masked:
        options, scheme = model.options(shape_bucket_segments_count=None), result.quant_scheme
        assert compile_model(model.data, options, quant_scheme=scheme.encode()).kmodel == result.kmodel


@pytest.mark.parametrize("name", ["max pool", "edge pad", "reversal"])
def test_masks_and_positions_that_are_filled_in_mean_the_same_as_stored_ones(name, monkeypatch):
    monkeypatch.setattr(bucket, "LONG_MASK", 0)
    monkeypatch.setattr(layout, "MAX_STORED_COUNT", 0)
    model = MODELS[name]
    assert_matches_onnx_runtime(write_kmodel([generate(variants_of(model))]), model.data, arrays(model), atol=1e-4)


@pytest.mark.parametrize("model", [padded("reflect", (3, 3)), padded("reflect", (200, 200))])
def test_a_long_range_with_no_step_stores_nothing_of_its_length(model):
    model = replace(model, inputs="float[1,4,1,L] x", ranges={"L": [1600, 60_000]})
    kmodel = write_kmodel([generate(variants_of(model, shape_bucket_segments_count=None))])
    assert len(kmodel) < 60_000
    sample = [np.random.default_rng(0).normal(size=(1, 4, 1, 2345)).astype(np.float32)]
    assert relative_error(Executor(kmodel).run(sample), onnx_runtime(model.data, [sample])[0]) < 1e-5
