"""Dynamic models compiled for the K230 with calibration, on the vendor's simulator, against ONNX Runtime."""

from dataclasses import replace

import pytest

from compiler import compile_model
from compiler.kmodel import read_kmodel
from compiler.simulator import SimulationError, simulate, simulate_many
from tests.buckets.models import MODELS, OPS, REGIONS, SAME, Model
from tests.oracle import onnx_runtime, relative_error

QUANTISATION_ERROR = 0.06
"""Padding that leaks into a result gives several times this."""


def compiled(model, segments, **options):
    calibration = [sample for seed in (1, 2, 3) for sample in model.samples(seed)]
    return compile_model(model.data, model.options(shape_bucket_segments_count=segments, **options), calibration)


def arrays(model):
    return [list(sample.values()) for sample in model.samples()]


def errors(model, samples, outputs):
    return [relative_error(*pair) for pair in zip(outputs, onnx_runtime(model.data, samples), strict=True)]


def shortened(model):
    """With two lengths for each of two buckets: every run of a KPU function starts a simulator."""
    count = 4 // len(model.ranges)
    ranges = {
        name: [low, low + (count - 1) * (step or [1])[0], *step] for name, (low, _, *step) in model.ranges.items()
    }
    return replace(model, ranges=ranges)


@pytest.mark.parametrize("group", [REGIONS, OPS], ids=["regions", "ops"])
def test_every_length_is_right_on_the_kpu(group):
    models = {name: shortened(model) for name, model in group.items() if name != "vocoder"}
    jobs = [(compiled(model, 2).kmodel, arrays(model)) for model in models.values()]
    for (name, model), (kmodel, samples), outputs in zip(models.items(), jobs, simulate_many(jobs), strict=True):
        assert [module.kind for module in read_kmodel(kmodel).modules] == ["stackvm", "k230"], name
        assert max(errors(model, samples, outputs)) < QUANTISATION_ERROR, name


def test_a_vocoder_is_one_launch_at_every_length():
    model = MODELS["vocoder"]
    result, samples = compiled(model, 2), arrays(model)
    assert len(read_kmodel(result.kmodel).modules[1].functions) == 2
    assert max(errors(model, samples, simulate(result.kmodel, samples))) < QUANTISATION_ERROR


@pytest.mark.parametrize("name", ["conv after bias", "attention"])
def test_a_length_inside_a_bucket_is_about_as_accurate_as_a_static_compile(name):
    model = MODELS[name]
    fixed = replace(model, ranges={"L": [7, 7]})
    samples = [list(fixed.samples(seed)[0].values()) for seed in range(100, 104)]
    static = compile_model(model.data, {"shape_bucket_fix_var_map": {"L": 7}}, [fixed.samples(n)[0] for n in range(36)])
    outcomes = simulate_many([(result.kmodel, samples) for result in (compiled(model, 2), static)])
    bucketed, exact = (sum(errors(model, samples, outputs)) for outputs in outcomes)
    assert bucketed <= 1.5 * exact


def test_more_buckets_add_code_and_not_weights():
    weights = {"w": (64, 64, 3, 3), "v": (64, 64, 3, 3), "b": (64,)}
    body = f"c = {SAME}(x, w, b) m = Relu(c) y = {SAME}(m, v)"
    model = Model(body, inputs="float[1,64,4,L] x", weights=weights, ranges={"L": [1, 32]})
    two, eight = (read_kmodel(compiled(model, segments).kmodel).modules for segments in (2, 8))
    assert (len(two[1].functions), len(eight[1].functions)) == (2, 8)
    growth = sum(len(module.rdata) for module in eight) - sum(len(module.rdata) for module in two)
    assert growth < 0.1 * 2 * 64 * 64 * 9


def test_an_input_beyond_the_range_fails_with_the_dimension_and_the_limit():
    model = MODELS["conv after bias"]
    with pytest.raises(SimulationError, match=r'"L".*limit of 12'):
        simulate(compiled(model, 2).kmodel, arrays(replace(model, ranges={"L": [13, 13]})))
