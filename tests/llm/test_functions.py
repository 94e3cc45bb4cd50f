"""The float16 functions of a decoder, as KPU code, against NumPy. One column may be a million times another."""

import numpy as np
import pytest
from scipy import special

from compiler.executor import Executor
from compiler.ir.graph import Graph, Variant
from compiler.ir.ops import make
from compiler.ir.types import F32, TensorType
from compiler.kmodel import KpuFunction, kpu_module, write_kmodel
from compiler.simulator import simulate
from compiler.targets.cpu import generate
from compiler.targets.k230.llm import functions
from compiler.targets.k230.llm.code import Tensor, copying
from compiler.targets.k230.llm.loops import Argument, Sum
from compiler.targets.k230.llm.vectors import Vectors
from tests.oracle import placeholder


def on_the_kpu(function, x):
    code, tables, type = Vectors(serial=False), [], TensorType(F32, x.shape)
    source, target = (Tensor.at(Sum.of(Argument(slot)), F32, *x.shape) for slot in range(2))
    code.step(*copying(source, loaded := code.new(*x.shape), "load"))
    code.step(*copying(function(code, loaded), target, "store"))
    text = code.assemble(lambda data: tables.append(data) or Sum.of(Argument(2)))
    given = placeholder("x", x.shape)
    y = make("result", make("call", given, function=0, results=(type,)), index=0, type=type)
    modules = (
        generate([Variant({}, Graph((given,), (y,), ("y",)))]),
        kpu_module([KpuFunction(text, (type,), (type,))], *tables),
    )
    ((got,),) = simulate(write_kmodel(modules), [[x]])
    np.testing.assert_array_equal(Executor(write_kmodel(modules)).run([x])[0], got)
    return got


def in_float16(x):
    return np.clip(x, -6e4, 6e4).astype(np.float16).astype(np.float32)


@pytest.mark.parametrize(("rows", "centred"), [(8, False), (576, False), (768, True), (4000, False)])
def test_a_norm_is_right_at_every_size(rows, centred):
    x = np.random.default_rng(0).normal(0.3, 1, (rows, 32)) * np.geomspace(1e-4, 1e3, 32)
    x[3, ::2] *= 3000
    x[:, 5], x[:, 7] = 0, np.resize([3.99, -3.99], rows)
    x = in_float16(x)
    shifted = x - x.mean(0) * centred
    want = shifted / np.sqrt((shifted**2).mean(0) + 1e-5)
    got = on_the_kpu(lambda code, x: functions.standardise(code, x, centred, 1e-5), x)
    assert (np.linalg.norm(got - want, axis=0) <= 2.5e-3 * np.linalg.norm(want, axis=0)).all()


def test_softmax_is_right_for_flat_peaked_and_masked_scores():
    x = np.random.default_rng(0).normal(0, 1, (300, 32)) * np.geomspace(0.01, 30, 32)
    x[100:, ::3], x[1:, 4] = -6e4, -6e4
    x = in_float16(x)
    got = on_the_kpu(lambda code, x: code.multiply(*functions.exponentials(code, x)), x)
    assert np.abs(got - special.softmax(x, 0)).sum(0).max() < 0.008
    assert not got[x == -6e4].any()


@pytest.mark.parametrize(
    ("name", "gate"),
    [
        ("silu", special.expit),
        ("gelu", special.ndtr),
        ("gelu_tanh", lambda x: 0.5 + 0.5 * np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    ],
)
def test_an_activation_is_right_near_zero_and_far_from_it(name, gate):
    sizes = np.geomspace(1e-3, 6e4, 2048)
    x = in_float16(np.r_[sizes, -sizes].reshape(-1, 16))
    error = np.abs(on_the_kpu(lambda code, x: functions.activate(code, x, name), x) - x * gate(x.astype(float)))
    assert (error <= 2e-3 * np.abs(x)).all() and error[x < 0].max() < 3e-3
