"""Layers overlap wherever their data allows. Every build here has also passed the check for races."""

import numpy as np

from compiler.ir.ops import const, make
from compiler.ir.types import F32
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.isa import decode
from tests.targets.k230.builds import build, faults
from tests.targets.k230.networks import case, conv, image


def busy(compiled):
    """The cycles of the PU, and those of DDR."""
    usages = compiled.usage.values()
    return sum(usage.pu_cycles for usage in usages), timing.on_bus(sum(usage.ddr_bytes for usage in usages))


def test_several_layers_work_on_the_top_of_an_image_while_the_rest_loads():
    x = image(1, 24, 256, 24)
    (compiled,) = build(case([x], [conv(conv(conv(x, 24), 24), 1, 1)])).functions
    computing, moving = busy(compiled)
    assert compiled.cycles < moving + 0.4 * computing  # each of the two large layers is nearly half


def test_one_part_of_an_output_is_stored_while_the_next_is_computed():
    x = image(1, 24, 24, 24)
    late = x
    for _ in range(8):
        late = conv(late, 48)
    parts = [make("reshape", y, shape=(1, 96, y.type.size // 96)) for y in (conv(x, 96, 1), conv(late, 96, 1, 2))]
    (compiled,) = build(case([x], [make("concat", *parts, axis=2)])).functions
    storing = timing.on_bus(4 * parts[0].type.size)
    assert compiled.cycles < busy(compiled)[0] + storing


def test_conversions_that_move_ahead_of_a_concat_change_no_value():
    x = image(1, 6, 24, 24)
    skip = make("swish", conv(x, 12, relu=False))
    larger = make("resize", make("swish", conv(skip, 10, stride=2, relu=False)), size=(24, 24), mode="nearest")
    padding = const(np.full((1, 4, 24, 24), 0.25), F32)
    joined = make("concat", larger, skip, padding, axis=1)
    outputs = [conv(joined, 5), make("concat", make("add", skip, skip), padding, axis=1)]
    assert faults([build(case([x], outputs, **types)) for types in ({}, {"quant_type": "int16"})]) == ["", ""]


def test_heads_are_written_straight_into_a_row_of_anchors():
    x = image(1, 8, 10, 10)
    heads = conv(x, 40, 1), conv(x, 40, 3, 2), conv(x, 40, 1, 3)
    anchors = make("concat", *(make("reshape", y, shape=(1, 40, y.type.size // 40)) for y in heads), axis=2)
    built = build(case([x], [make("tanh", anchors)]))
    steps = [form.mnemonic for _, form, _ in decode(built.functions[0].function.text)]
    assert steps.count("mfu_act1_compute") < 20  # it would take one for each channel of each head
    assert faults([built]) == [""]
