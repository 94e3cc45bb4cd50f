import importlib.util
from dataclasses import replace

import numpy as np
import pytest

from compiler.errors import CompileError
from compiler.ir.ops import make
from compiler.kmodel import read_kmodel, write_kmodel
from compiler.simulator import simulate, simulate_many
from compiler.targets.cpu.isa import encode
from tests.executor.bytecode import kmodel_of
from tests.oracle import cpu_kmodel, graph_of, placeholder

X = placeholder("x", (2, 2), "int32")
DIVIDES = cpu_kmodel(graph_of([X], [make("div", 12, X)]))
GOOD = np.int32([[1, 2], [3, 4]])


def test_a_crash_or_a_hang_spoils_no_other_kmodel():
    (module,) = read_kmodel(DIVIDES).modules
    endless = write_kmodel([replace(module, functions=(replace(module.functions[0], text=encode("br", 0)),))])
    crashed, hung, fine = simulate_many([(DIVIDES, [[GOOD * 0]]), (endless, [[GOOD]]), (DIVIDES, [[GOOD]])], seconds=1)
    assert "crashed" in str(crashed)
    assert "stopped after 1 s" in str(hung)
    assert fine[0][0].tolist() == [[12, 6], [4, 3]]


def test_samples_of_equal_shapes_share_an_interpreter_so_a_stale_output_shows():
    """From its second run on, the runtime fails to refresh an output of shape [1]."""
    x = np.float32([1])
    negates = kmodel_of(encode("ldarg_0") + encode("tensor", "unary", "neg") + encode("ret"), inputs=[x])
    assert [y.item() for (y,) in simulate(negates, [[x], [x * 2]])] == [-1, -1]


def test_transposed_and_big_endian_arrays_are_read_by_value():
    outputs = simulate(DIVIDES, [[GOOD.T], [GOOD.astype(">i4")]])
    assert [y.tolist() for (y,) in outputs] == [[[12, 4], [6, 3]], [[12, 6], [4, 3]]]


@pytest.mark.parametrize(
    ("sample", "message"),
    [([], "takes 1 inputs"), ([GOOD[:1]], r"is int32\[2,2\], but .* int32\[1,2\]"), ([GOOD / 2], "float64")],
)
def test_inputs_that_do_not_fit_are_refused(sample, message):
    with pytest.raises(CompileError, match=message):
        simulate(DIVIDES, [sample])


def test_a_missing_simulator_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CompileError, match=r"pip install '\.\[verify\]'"):
        simulate(DIVIDES, [[GOOD]])
