import numpy as np
import pytest

from compiler.compare import Yardstick
from compiler.importers import import_model
from compiler.options import parse_options
from tests.oracle import onnx_model, onnx_runtime
from tests.verdict import models


def scorer(model, samples):
    """The wanted outputs, and a function that scores a changed copy of them."""
    samples = [[x] for x in samples]
    wanted = onnx_runtime(model, samples)
    yardstick = Yardstick(import_model(model, parse_options({})).graph, samples, wanted)
    return lambda change: yardstick.score({n: [change(y.copy())] for n, (y,) in enumerate(wanted)})[0]


def unchanged(values):
    """A model that gives its input, so that its graph says nothing about parts."""
    shape = ",".join(map(str, values.shape))
    return scorer(onnx_model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}"), [values.astype("f")])


def test_scores_of_zero_are_not_drowned_by_good_boxes():
    job = models.detector()
    score = scorer(job.model, job.samples)(lambda y: y * (np.arange(12) < 4)[:, None].astype("f"))
    assert (score.error, score.cosine, score.worst.name) == (1, 0, "4 to 11 on axis 1")


def test_parts_show_in_the_values_where_one_layer_makes_them_all():
    values = np.random.default_rng(0).uniform(0.1, 1, (1, 100, 12)) * np.where(np.arange(12) < 4, 640, 1)
    score = unchanged(values)(lambda y: y * np.where(np.arange(12) < 4, 1, 1.5).astype("f"))
    assert (score.error, score.worst.name) == (pytest.approx(0.5), "4 to 11 on axis 2")


def test_classes_that_seldom_fire_are_no_part_of_their_own():
    values = np.random.default_rng(0).random((1, 100, 12)) * np.where(np.arange(12) < 4, 1, 1e-4)
    assert unchanged(values)(lambda y: y + np.float32(1e-3)).error < 0.01


def test_a_sorted_list_is_matched_as_a_set_but_must_stay_sorted():
    job = models.sorted_detector()
    score = scorer(job.model, job.samples)
    swapped = score(lambda y: y[:, np.arange(20) ^ 1])
    assert all(part.error == 0 for part in swapped.parts if part.name != "order") and swapped.error < 0.02
    assert score(lambda y: y[:, ::-1]).worst.name == "order"
    assert score(lambda y: np.concatenate([y[..., :4] / 2, y[..., 4:]], 2)).error > 0.3


def test_labels_are_right_or_wrong_however_near():
    model = onnx_model("g (float[50,100] x) => (int64[50] y) { y = ArgMax<axis=1, keepdims=0>(x) }")
    assert scorer(model, [np.eye(100, dtype="f")[50:]])(lambda y: y + 1).error == 1


def test_a_mask_may_saturate_but_not_vanish():
    score = unchanged(np.where(np.eye(16), -1e30, np.random.default_rng(0).random((16, 16))))
    assert score(lambda y: np.maximum(y, -65504)).error == 0
    assert score(lambda y: np.where(y < 0, np.float32(1), y)).error > 0.25


def test_huge_quantities_are_compared_like_any_others():
    values = np.random.default_rng(0).uniform(1, 2, (16, 16)) * 1e25
    assert unchanged(values)(lambda y: y * np.float32(1.5)).error == pytest.approx(0.5)


def test_one_nan_is_seen():
    score = unchanged(np.ones((4, 4)))(lambda y: np.where(np.eye(4), np.float32("nan"), y))
    assert (score.is_finite, score.cosine, score.error) == (False, 0, 1)
