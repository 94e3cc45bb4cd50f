import numpy as np
import pytest

from compiler.ir.ops import const, make
from tests.generators.layers import LAYERS, random_case
from tests.targets.k230.builds import build, build_cramped, faults
from tests.targets.k230.networks import case, conv, image, pool


def wrong(builds):
    return {label: fault for label, fault in zip(builds, faults(list(builds.values())), strict=True) if fault}


@pytest.mark.parametrize("seed", range(2))
def test_every_kind_of_layer_matches_the_integer_reference(seed):
    assert not wrong({kind: build(random_case(kind, seed, 6000)) for kind in LAYERS})


def test_networks_match_the_integer_reference():
    assert not wrong({seed: build(random_case("network", seed, 4000)) for seed in range(8)})


def test_networks_match_it_when_spilled_merged_and_cut_into_bands():
    builds = {seed: build_cramped(random_case("network", seed, 4000)) for seed in range(8, 16)}
    assert any(len(built.functions[0].function.outputs) > len(built.case.graph.outputs) for built in builds.values())
    assert not wrong(builds)


def test_shapes_at_the_edge_of_a_register_match_it():
    def weights(*shape):
        return const(np.random.default_rng(0).normal(0, np.prod(shape[1:]) ** -0.5, shape), np.float32)

    def strided(x, kernel, strides, pads):
        bias = const(np.zeros(5, np.float32))
        return make("conv", x, weights(5, x.shape[1], *kernel), bias, strides=strides, pads=pads)

    layers = {
        "one window, a stride above 31": ((2, 4, 8, 60), lambda x: strided(x, (1, 100), (1, 100), ((0, 0), (70, 10)))),
        "a batch of patches": ((2, 3, 64, 96), lambda x: strided(x, (32, 32), (32, 32), ((0, 0), (0, 0)))),
        "a batch of constant matrices": ((1, 4, 85, 25), lambda x: make("matmul", x, weights(4, 25, 2))),
        "a row of a prime length above 16 bits": (
            (1, 2, 1, 98317),
            lambda x: strided(x, (1, 3), (1, 3), ((0, 0),) * 2),
        ),
        "a pool that shortens such a row": ((1, 1, 1, 98317), lambda x: pool(x, "max", stride=16)),
        "2,048 channels": ((1, 2048, 3, 3), lambda x: conv(conv(x, 2048, groups=2048), 40, 1)),
        "1280x720": ((1, 1, 720, 1280), lambda x: pool(conv(x, 2, stride=2), "mean", stride=2)),
    }
    inputs = {label: image(*shape) for label, (shape, _) in layers.items()}
    assert not wrong({label: build(case([x], [layers[label][1](x)])) for label, x in inputs.items()})
