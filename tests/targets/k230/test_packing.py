"""Ways of filling the PU's lanes. Each must be chosen where it pays, and give the plain way's sums on the simulator."""

import numpy as np
import pytest

from compiler.ir.ops import const, make
from compiler.ir.types import F32
from tests.targets.k230.builds import build, build_cramped, faults
from tests.targets.k230.networks import case, image

WIDE, WIDE_WEIGHTS = {"quant_type": "int16"}, {"w_quant_type": "int16"}
SIGNED = {"quant_type": "int8", "w_quant_type": "int8"}


def layer(shape, outputs, kernel, strides=(1, 1), dilations=(1, 1), curve=False, **options):
    """With no `outputs`, it is depthwise."""
    random, groups = np.random.default_rng(0), 1 if outputs else shape[1]
    sides = outputs or groups, shape[1] // groups, *kernel
    weights, bias = random.normal(0, np.prod(sides[1:]) ** -0.5, sides), random.normal(0, 0.2, sides[0])
    pads = [((size - 1) * gap // 2,) * 2 for size, gap in zip(kernel, dilations, strict=True)]
    geometry = {"strides": strides, "dilations": dilations, "pads": pads, "groups": groups}
    y = make("conv", x := image(*shape), const(weights, F32), const(bias, F32), **geometry)
    return case([x], [make("swish", y) if curve else y], **options)


def plain_cycles(network):
    """A cycle for each pixel, tap, byte plane, and run of 24 channels. None of the layers has over 32 outputs."""
    (conv,) = (node for node in network.graph.nodes if node.op == "conv")
    planes = 1 + ("int16" in network.options.values())
    runs = -(-conv.inputs[0].shape[1] // 24)
    return conv.type.size // conv.shape[1] * np.prod(conv.inputs[1].shape[2:]) * planes * runs


LAYERS = {
    "8 channels are left over": (layer((1, 32, 30, 21), 32, (3, 3)), 0.75),
    "13 channels make uneven stacks": (layer((2, 13, 19, 19), 20, (3, 3), **SIGNED), 0.7),
    "stacks of 16-bit values, strided": (layer((1, 8, 41, 41), 20, (3, 3), (2, 2), curve=True, **WIDE), 0.4),
    "stacks of a wide kernel of 16 bits": (layer((1, 3, 20, 20), 20, (7, 7), **WIDE_WEIGHTS), 0.2),
    "a dilated kernel of one row": (layer((1, 32, 2, 300), 20, (1, 7), dilations=(1, 3), **WIDE), 0.8),
    "one channel under a long kernel": (layer((1, 1, 1, 700), 20, (1, 15)), 0.1),
    "phases of rows": (layer((1, 24, 64, 32), 8, (3, 3), curve=True), 0.7),
    "phases of strided rows": (layer((1, 3, 128, 64), 16, (3, 3), (2, 2)), 0.25),
    "phases of columns": (layer((1, 24, 1, 1024), 1, (1, 7), curve=True, **WIDE), 0.3),
    "a tall depthwise image": (layer((1, 3, 50, 40), 0, (5, 5)), 0.1),
    "a tall depthwise image, strided": (layer((2, 2, 61, 70), 0, (5, 5), (2, 2), curve=True, **WIDE), 0.1),
    "a dilated depthwise kernel": (layer((1, 2, 40, 40), 0, (3, 3), dilations=(2, 2), **SIGNED), 0.11),
    "short depthwise images share a pass": (layer((1, 10, 6, 90), 0, (5, 5), **WIDE_WEIGHTS), 0.15),
}


@pytest.fixture(scope="module")
def builds():
    return {label: build(network) for label, (network, _) in LAYERS.items()}


@pytest.mark.parametrize("label", LAYERS)
def test_a_narrow_layer_takes_a_fraction_of_the_plain_ways_passes(builds, label):
    (network, share), (compiled,) = LAYERS[label], builds[label].functions
    assert sum(usage.pu_cycles for usage in compiled.usage.values()) < share * plain_cycles(network)


def test_they_match_the_integer_reference(builds):
    assert not {label: fault for label, fault in zip(builds, faults(list(builds.values())), strict=True) if fault}


def test_they_match_it_when_cut_into_bands():
    networks = [
        layer((1, 8, 14, 12), 20, (3, 3)),
        layer((1, 24, 16, 16), 4, (3, 3)),
        layer((1, 1, 44, 40), 0, (5, 5), (2, 1)),
        layer((1, 2, 6, 90), 0, (5, 5)),
    ]
    assert not any(faults([build_cramped(network) for network in networks]))


def test_skipped_rows_and_separable_pools_match_it():
    def pooled(kind, window, strides, pads):
        x = image(1, 5, 17, 23)
        return case([x], [make("pool", x, kind=kind, window=window, strides=strides, pads=pads)])

    networks = [layer((1, 30, rows, 7), outputs, (1, 1), (2, 2)) for rows, outputs in ((8, 8), (9, 8), (8, 130))]
    networks += [pooled("max", (5, 5), (1, 1), ((2, 2), (2, 2))), pooled("min", (9, 7), (2, 3), ((4, 0), (1, 6)))]
    assert not any(faults([build(network) for network in networks]))


def test_a_classifier_that_waits_for_its_weights_keeps_small_depthwise_kernels():
    built = build(layer((1, 240, 7, 7), 0, (5, 5)))
    assert len(built.kmodel) < 4 * 240 * 5 * 5
