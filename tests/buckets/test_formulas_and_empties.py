"""Dimensions that are formulas of others, and lengths of 0."""

import numpy as np
import pytest

from compiler import CompileError, compile_model
from compiler.executor import ExecutionError, Executor
from compiler.importers import inspect_model
from compiler.simulator import simulate
from tests.llm.decoders import NEW, PAST, Recipe, decoder_model
from tests.oracle import assert_executor_agrees, assert_matches_onnx_runtime, onnx_model, onnx_runtime, relative_error

DECODER = decoder_model(Recipe(layers=1, width=96, hidden=192)).SerializeToString()
RANGES = {"shape_bucket_range_info": {PAST: [0, 12], NEW: [1, 4]}, "shape_bucket_segments_count": 2}
RANDOM = np.random.default_rng(0)


def step(past, new):
    cache = {f"past_key_values.0.{kind}": RANDOM.normal(size=(1, 2, past, 12)).astype("f") for kind in ("key", "value")}
    tokens, positions = RANDOM.integers(0, 300, (1, new)), np.arange(past, past + new)[None]
    return {"input_ids": tokens, "attention_mask": np.ones((1, past + new), "i8"), "position_ids": positions, **cache}


STEPS = [list(step(*sizes).values()) for sizes in ((0, 1), (0, 4), (1, 1), (7, 2), (12, 4))]


def test_a_decoder_is_an_ordinary_model_whose_mask_has_the_sum_of_two_lengths():
    kmodel = compile_model(DECODER, RANGES).kmodel
    assert_matches_onnx_runtime(kmodel, DECODER, STEPS, atol=1e-4)
    tokens, mask, *rest = STEPS[3]
    with pytest.raises(ExecutionError, match="must equal"):
        Executor(kmodel).run([tokens, mask[:, 1:], *rest])
    assert not inspect_model(DECODER).unsupported


def test_it_runs_on_the_kpu_with_an_empty_cache_among_the_samples():
    result = compile_model(DECODER, RANGES, [step(past, 4 - past % 3) for past in (0, 0, 2, 5, 12, 8, 3, 9)])
    assert result.report["estimate"]["launches"] and result.report["verdict"]["level"] == "good"
    got = simulate(result.kmodel, STEPS)
    assert_executor_agrees(result.kmodel, STEPS, got)
    assert max(map(relative_error, got, onnx_runtime(DECODER, STEPS))) < 0.06


def test_without_ranges_it_is_taken_for_a_language_model():
    with pytest.raises(CompileError, match="key-value cache") as caught:
        compile_model(DECODER)
    assert caught.value.fix == {"context_length": 256}


def test_a_sample_that_breaks_the_formula_is_refused():
    with pytest.raises(CompileError, match="attention_mask"):
        compile_model(DECODER, RANGES, [step(3, 2) | {"attention_mask": np.ones((1, 4), "i8")}])


def lengths(formula, **options):
    model = onnx_model("g (float[N,L] x, float[N,M] z) => (float[] y) { y = Concat<axis=1>(x, z) }")
    given = {"input_shapes": {"z": [-1, formula]}, "shape_bucket_range_info": {"L": [4, 9]}} | options
    return compile_model(model, given)


@pytest.mark.parametrize(
    ("formula", "at_seven"), [("2*L - 1", 13), ("floor(L/2) + N", 4), ("(L + 1)//2", 4), ("Max(L, 8)", 8)]
)
def test_formulas_as_exporters_write_them(formula, at_seven):
    executor = Executor(lengths(formula).kmodel)
    assert executor.run([np.ones((1, 7), "f"), np.ones((1, at_seven), "f")])[0].shape == (1, 7 + at_seven)
    with pytest.raises(ExecutionError, match="must equal"):
        executor.run([np.ones((1, 7), "f"), np.ones((1, at_seven + 1), "f")])


@pytest.mark.parametrize(
    ("formula", "message"), [("L - 5", "from -1 to 4"), ("L + other", "leaves .* open"), ("L ** 9", "leaves .* open")]
)
def test_a_formula_that_cannot_be_worked_out_is_refused(formula, message):
    with pytest.raises(CompileError, match=message):
        lengths(formula)


def test_a_formula_with_a_range_of_its_own_is_just_a_name():
    report = lengths("L + 1", shape_bucket_range_info={"L": [4, 9], "L + 1": [1, 3]}).report
    assert report["inputs"][1]["shape"] == [1, "L + 1"]


def from_zero(body):
    model = onnx_model(f"g (float[2,L,3] x) => (float[] y) {{ {body} }}", one=np.array([1]))
    return model, compile_model(model, {"shape_bucket_range_info": {"L": [0, 3]}}).kmodel


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=1>(x)",
        "y = ReduceSum(x, one)",
        "y = Unsqueeze(x, one)",
        "t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, x)",
    ],
)
def test_no_kernel_trips_over_an_empty_tensor(body):
    model, kmodel = from_zero(body)
    assert_matches_onnx_runtime(kmodel, model, [[RANDOM.normal(size=(2, n, 3)).astype("f")] for n in range(4)])


@pytest.mark.parametrize("body", ["y = ReduceMax(x, one)", "y = ReduceMean(x, one)", "y = ArgMax<axis=1>(x)"])
def test_an_op_that_has_no_value_on_nothing_is_refused(body):
    with pytest.raises(CompileError, match=r'Node "y" .* when "L" is 0'):
        from_zero(body)


@pytest.mark.parametrize("bounds", [[0, 0], [0, 8, 0], [0, 3, 4]])
def test_a_range_needs_a_step_and_some_length_above_zero(bounds):
    with pytest.raises(CompileError, match="The range of"):
        lengths("L", shape_bucket_range_info={"L": bounds})
