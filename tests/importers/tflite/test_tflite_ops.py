import numpy as np
import pytest

from compiler.importers import import_model, supported_ops
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.simulator import simulate_many
from tests.importers.tflite.cases import CASES
from tests.importers.tflite.stateful import STATEFUL
from tests.oracle import cpu_kmodel
from tests.tflite_models import litert


def graph_of(net):
    return import_model(net.to_bytes(), CompileOptions(layer_state="reset")).graph


@pytest.fixture(scope="module")
def simulated():
    jobs = [(cpu_kmodel(graph_of(net)), [net.feeds]) for net in CASES.values()]
    return dict(zip(CASES, simulate_many(jobs, seconds=20), strict=True))


def assert_like_litert(results, net):
    for got, want, tensor in zip(results, litert(net.to_bytes(), net.feeds), net.outputs, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5)
        else:  # LiteRT's fixed-point arithmetic may round a quantised value the other way
            assert np.abs(got.astype(np.int64) - want).max() <= (tensor.scale is not None)


def test_every_op_in_the_table_has_a_case():
    tested = {op for net in (*CASES.values(), *STATEFUL.values()) for op, *_ in net.operators}
    untested = set(supported_ops()["tflite"]) - tested
    assert all(op.startswith("RANDOM") or not op.isupper() for op in untested)  # see test_tflite_custom.py


@pytest.mark.parametrize("title", CASES)
def test_an_op_means_what_litert_computes(title):
    net = CASES[title]
    assert_like_litert(evaluate(graph_of(net), net.feeds), net)


@pytest.mark.parametrize("title", CASES)
def test_an_op_runs_on_the_simulator_as_on_litert(title, simulated):
    assert isinstance(simulated[title], list), simulated[title]
    assert_like_litert(simulated[title][0], CASES[title])
