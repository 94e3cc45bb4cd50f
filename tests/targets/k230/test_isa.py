import random

import pytest

from compiler.errors import CompileError
from compiler.targets.k230.emit.assembler import ARGUMENT_SHIFT, assemble
from compiler.targets.k230.emit.isa import ENUMS, FORMS, decode
from compiler.targets.k230.online_cost.replay import replay


def some_value(field, rng):
    if field.kind in ENUMS:
        return rng.choice(ENUMS[field.kind])
    least = -(1 << field.width - 1) if field.kind == "i" else 0
    most = least + (1 << field.width) - 1
    return rng.choice([least, most, rng.randint(least, most)])


def test_every_instruction_decodes_to_what_was_encoded():
    rng = random.Random(0)
    code = [(form, [some_value(field, rng) for field in form.fields]) for form in FORMS.values() for _ in range(20)]
    rng.shuffle(code)
    text = b"".join(form.encode(*values) for form, values in code)
    assert [(form, values) for _, form, values in decode(text)] == code


@pytest.mark.parametrize(
    ("mnemonic", "values"),
    [("pu_fetchif_conf1", (32, 1, 0)), ("addi", (1, 0, 2048)), ("addi", (1, 0, -2049)), ("ccr_set", (0, 16))],
)
def test_a_value_too_wide_for_its_field_is_refused_not_wrapped(mnemonic, values):
    with pytest.raises(ValueError, match="does not fit"):
        FORMS[mnemonic].encode(*values)


def test_unknown_bytes_are_named_by_their_offset():
    with pytest.raises(CompileError, match="0x2"):
        list(decode(FORMS["fence"].encode() + b"\x7f\x00"))


def test_registers_hold_the_values_that_instructions_asked_for():
    rng = random.Random(1)

    def address():
        base = rng.choice([1 << 28, 1 << 28, rng.randint(1, 40) << ARGUMENT_SHIFT])
        return base + rng.choice([0, 2047, 2048, rng.randrange(5000), rng.randrange(1 << 27)])

    def shape():
        return tuple(rng.choice([0, 1, 65535, rng.randrange(50)]) for _ in range(4))

    code = [("l2_load", address(), address(), shape()) for _ in range(3000)]
    assert [instruction for _, instruction in replay(assemble(code))] == code
