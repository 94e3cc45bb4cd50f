"""Pins the estimated cycles of generated networks, so that slower code cannot land unseen."""

import pytest

from compiler import compile_model
from compiler.targets.k230.timing import milliseconds
from tests.generators import networks
from tests.quant.models import noise

PINNED = {
    "classifier": (lambda: networks.classifier(4, 64, 64), (1, 3, 64, 64), 189_300),
    "detector": (lambda: networks.detector(128), (1, 3, 128, 128), 659_900),
    "mobile": (lambda: networks.mobile(96), (1, 3, 96, 96), 159_800),
    "encoder": (lambda: networks.encoder(48, 96), (1, 48, 96), 153_400),
}


@pytest.mark.parametrize("name", PINNED)
def test_a_networks_estimate_stays_within_5_percent(name):
    model, shape, cycles = PINNED[name]
    estimate = compile_model(model(), {}, [{"x": x} for x in noise(*shape, count=4)]).report["estimate"]
    assert estimate["launches"] == 1
    assert estimate["latency_ms"] / milliseconds(1) == pytest.approx(cycles, rel=0.05)
