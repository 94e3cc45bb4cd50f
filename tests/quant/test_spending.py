"""Time goes to 16 bits where that pays, and accuracy that costs no time is taken."""

import json

import numpy as np
import pytest

from compiler.targets.k230.precision import budget
from compiler.targets.k230.precision.budget import Plan
from tests.oracle import onnx_model
from tests.quant.models import SAME, Model, chain, layers, noise

PLAIN = {"int16_budget": 0, "target_cosine": 0.01}


def latency(result):
    return result.report["estimate"]["latency_ms"]


def two_layers(first, second, between="r = Relu(c)", reader=SAME, samples=None):
    text = f"g (float[1,16,48,48] x) => (y) {{ c = {SAME}(x, w) {between} y = {reader}(r, v) }}"
    return Model(onnx_model(text, w=first, v=second), samples or noise(1, 16, 48, 48))


def test_a_model_that_is_accurate_in_8_bits_pays_nothing():
    model = two_layers(*(w / 12 for w in noise(96, 16, 3, 3, count=1) + noise(8, 96, 3, 3, count=1)))
    default, generous = model.compile(), model.compile(int16_budget=1)
    assert latency(default) == latency(model.compile(**PLAIN)) < latency(generous)
    assert model.error(default) < 0.03


def test_a_layer_that_magnifies_its_inputs_rounding_gets_16_bits():
    """It takes differences of channels that are nearly equal."""
    common, own = (w / 12 for w in noise(16, 16, 3, 3, count=2))
    differences = (np.eye(16) - np.eye(16)[np.arange(16) ^ 1]).astype(np.float32)[..., None, None]
    model = two_layers(common[np.arange(16) // 2] + own / 12, differences, reader="Conv")
    default = model.compile(target_cosine=0.01)
    assert layers(default)["r"]["dtype"] == "int16"
    assert model.error(default) < 0.8 * model.error(model.compile(**PLAIN))


@pytest.mark.parametrize(("error", "least_error", "count"), [(0.3, 0.02, 2), (0.15, 0.14, 0)])
def test_a_rescue_stops_where_more_time_would_buy_little(error, least_error, count):
    plan = Plan(outlook=[(100, 1.0), (120, 0.4), (140, 0.02), (300, 0.01), (900, 0.0)])
    assert plan.worth_taking(error, least_error) == count


def one_sided(reader):
    """Half of the middle tensor's channels are never negative, and the others never positive."""
    first = np.abs(noise(16, 16, 3, 3, count=1)[0]) * (np.arange(16) % 2 * 2 - 1)[:, None, None, None]
    samples = [np.sign(x[:, :1]).clip(0).repeat(16, 1) for x in noise(1, 16, 48, 48)]
    second = noise(8, 16, 3, 3, count=1)[0]
    return two_layers(first.astype(np.float32) / 99, second, "r = Identity(c)", reader, samples)


def test_channels_on_either_side_of_zero_each_use_all_their_steps():
    model = one_sided("Conv")
    lifted = model.compile(export_quant_scheme=True, **PLAIN)
    assert model.compile(lifted.quant_scheme.encode(), calibrated=False).kmodel == lifted.kmodel
    scheme = json.loads(lifted.quant_scheme)
    del scheme["Kpuforge"]["Lifts"]  # as the first release wrote it
    assert model.error(lifted) < 0.7 * model.error(model.compile(scheme, **PLAIN))


def test_a_reader_that_pads_keeps_one_zero_point():
    model = one_sided(SAME)
    assert model.error(model.compile(**PLAIN)) < 0.03


def test_a_channel_that_calibration_never_opened_has_room_to():
    """Channel 0 of the SiLU opens only when input 0 is large, as it is in no sample."""
    text = "g (float[1,16,32,32] x) => (y) { c = Conv(x, w, b) s = Sigmoid(c) t = Mul(c, s) y = Conv(t, v) }"
    (w,), (v,), bias = noise(64, 16, 1, 1, count=1), noise(16, 64, 1, 1, count=1), np.zeros(64, np.float32)
    gains = np.r_[1, 30, np.ones(62)].astype(np.float32)[:, None, None, None]  # so that one scale will not do
    w[:, 0], w[0] = 0, 0
    w[0, 0], bias[0], v[:, 0] = 4, -11, 4
    model = Model(onnx_model(text, w=w * gains / 4, b=bias, v=v / gains.swapaxes(0, 1)), noise(1, 16, 32, 32))
    unseen = model.samples[0].copy()
    unseen[:, 0] = 13
    assert model.error(model.compile(**PLAIN), unseen) < 0.06


def test_an_error_that_is_already_small_is_not_worth_much_time(monkeypatch):
    monkeypatch.setattr(budget, "TIME_FOR_ERROR", 50)  # so that nothing but the cap stops it
    model = chain(6, side=48)
    plain, default, generous = (latency(model.compile(**x)) for x in (PLAIN, {}, {"int16_budget": 5}))
    assert plain < default < min(1.25 * plain, generous)


def test_a_model_that_clips_the_held_samples_gets_room_for_louder_ones():
    model = chain(4, side=48)
    model.samples[2] *= 2.5  # one of those that are held back
    louder = noise(1, 16, 48, 48, seed=1)[0] * 6
    default = model.compile()
    assert model.error(default, louder) < 0.5 * model.error(model.compile(target_cosine=0.01), louder)
