from dataclasses import replace

import numpy as np
import pytest

from compiler import CompileError, compile_model
from compiler.calibration.holdout import hold_back
from compiler.simulator import simulate
from tests.oracle import onnx_model, onnx_runtime, relative_error
from tests.verdict import models
from tests.verdict.models import Job, waves


@pytest.mark.parametrize("total", [0, 1, 2, 7, 8, 33, 500])
def test_no_held_sample_sets_the_ranges(total):
    split = hold_back(range(total))
    assert sorted([*split.fitting, *split.held]) == list(range(total))
    assert bool(split.held) == (total > 1) and len(split.held) <= 8 and 0 not in split.held.positions


@pytest.mark.parametrize("count", [12, 80])
def test_the_claim_holds_on_new_inputs(count):
    job = replace(models.network(), samples=waves(1, 8, 16, 16, count=count))
    result, unseen = job.compile(), [[x] for x in waves(1, 8, 16, 16, seed=1)]
    got, want = (np.array(side) for side in (simulate(result.kmodel, unseen), onnx_runtime(job.model, unseen)))
    claim = result.report["accuracy"][0]["error"]
    assert claim / 2 < relative_error([got], [want]) < claim * 2
    assert result.report["measurement"]["reference"] == "ONNX Runtime"


def test_samples_unlike_the_others_are_not_called_good():
    job = models.network()
    for position in hold_back(job.samples).held.positions:
        job.samples[position] *= 6
    verdict = job.verdict()
    assert verdict["level"] == "doubtful" and "more samples" in verdict["reason"]


def test_noise_or_one_sample_leaves_a_kmodel_unmeasured():
    job, random = models.network(), np.random.default_rng(0)
    noise = [random.standard_normal((1, 8, 16, 16), np.float32) for _ in range(8)]
    levels = [replace(job, samples=samples).verdict()["level"] for samples in ([], job.samples[:1], noise)]
    assert levels == ["unmeasured"] * 3


def test_boxes_and_scores_are_measured_apart():
    (output,) = models.detector().compile().report["accuracy"]
    assert [part["name"] for part in output["parts"]] == ["0 to 3 on axis 1", "4 to 11 on axis 1"]
    assert output["error"] == max(part["error"] for part in output["parts"])


def test_rows_that_swap_places_raise_no_alarm():
    job = models.sorted_detector()
    result, samples = job.compile(), [[x] for x in job.samples]
    assert (
        relative_error([np.array(simulate(result.kmodel, samples))], [np.array(onnx_runtime(job.model, samples))])
        > 0.02
    )
    assert result.report["verdict"]["level"] == "good"


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("target", ["k230", "cpu"])
def test_a_spoilt_weight_is_refused_by_name(value, word, target):
    weights = np.ones((24, 40, 3, 3), np.float32)
    weights[3, 2, 1, 0] = value
    with pytest.raises(CompileError, match=f'{word}.*"w2"'):
        models.network(w2=weights).compile(target=target)


def test_a_mask_of_infinity_still_works():
    text = "g (float[1,8,16,16] x) => (float[1,8,16,16] y) { a = Conv(x, w) m = Add(a, mask) y = Softmax(m) }"
    mask = np.triu(np.full((16, 16), -np.inf, np.float32), 1)
    assert Job(onnx_model(text, w=(8, 8, 1, 1), mask=mask), waves(1, 8, 16, 16)).verdict()["level"] == "good"


def test_a_source_that_gives_nan_is_not_called_good():
    model = onnx_model("g (float[1,8,16,16] x) => (float[1,8,16,16] y) { y = Sqrt(x) }")
    verdict = compile_model(model, {"target": "cpu"}, [{"x": x} for x in waves(1, 8, 16, 16)]).report["verdict"]
    assert verdict["level"] == "doubtful" and "NaN" in verdict["reason"]
