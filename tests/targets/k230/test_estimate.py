import pytest

from compiler.errors import CompileError
from compiler.targets.k230.emit.isa import FORMS
from compiler.targets.k230.online_cost.estimate import function_cycles, milliseconds
from tests.generators.layers import LAYERS, random_case
from tests.targets.k230.builds import build
from tests.targets.k230.networks import case, conv, image


def test_a_wide_convolution_takes_about_as_long_as_its_multiplies():
    x = image(1, 96, 32, 32)
    multiplying = 32 * 32 * 9 * (96 // 24) * (256 // 32)
    storing = 256 * 32 * 32 * 4 // 4
    ms = milliseconds(build(case([x], [conv(x, 256)])).kmodel)
    assert 0.065 + multiplying / 8e5 < ms < 0.065 + 1.5 * (multiplying + storing) / 8e5


@pytest.mark.parametrize("kind", LAYERS)
def test_machine_code_gives_about_the_time_that_the_scheduler_expected(kind):
    (compiled,) = build(random_case(kind, 0, 6000)).functions
    assert function_cycles(compiled.function.text) == pytest.approx(compiled.cycles, rel=0.15)


@pytest.mark.parametrize(
    ("instruction", "message"), [(("jal", 0, 0), "straight-line"), (("l2_load", 0, 0, 0), "lacks what must come")]
)
def test_code_that_cannot_be_timed_is_refused(instruction, message):
    with pytest.raises(CompileError, match=message):
        function_cycles(FORMS[instruction[0]].encode(*instruction[1:]))
