"""Variables and layers' states as inputs and outputs, and the choice of a signature."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from compiler import compile_model
from compiler.calibration.state import Loop, state_pairs
from compiler.errors import CompileError
from compiler.executor import Executor
from compiler.importers import import_model, inspect_model
from compiler.importers.files import open_model
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.verdict.handover import hand_over
from compiler.verdict.runtimes import load_tflite
from tests.importers.tflite.cases import real
from tests.importers.tflite.stateful import STATEFUL, handle, read
from tests.tflite_models import Net, litert_steps, one_op, pack

CARRY = CompileOptions(layer_state="carry")


def frames_for(net, count=6):
    random, (x,) = np.random.default_rng(0), net.feeds
    limit = 2 if x.dtype.kind == "f" else 127
    return [[frame] for frame in random.uniform(-limit, limit, (count, *x.shape)).astype(x.dtype)]


def as_the_verdict_runs_it(model, graph, options):
    handover = hand_over(open_model(model), graph, options)
    return load_tflite(handover.model, handover.inputs, handover.outputs)


def assert_near(got, want):
    for a, b in zip(got, want, strict=False):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4 if b.dtype.kind == "f" else 1)


@pytest.mark.parametrize("title", STATEFUL)
def test_fed_its_own_state_a_model_follows_litert_from_run_to_run(title):
    model, frames = STATEFUL[title].to_bytes(), frames_for(STATEFUL[title])
    imported = import_model(model, CARRY)
    loop = Loop(imported.graph, state_pairs(imported.graph, imported.completed(CARRY)))
    state, reference = loop.initial(), as_the_verdict_runs_it(model, imported.graph, CARRY)
    assert state
    for frame, want in zip(frames, litert_steps(model, frames), strict=True):
        got = evaluate(imported.graph, inputs := loop.inputs(frame, state))
        assert_near(got, want)
        assert_near(got, reference(inputs))
        state = loop.carried(got)


def test_only_the_variables_that_change_and_matter_are_state():
    model = STATEFUL["uniform start"].to_bytes()
    assert [(x.input.name, x.output, x.initial) for x in import_model(model, CARRY).state] == [
        ("total", "total_next", 0.5)
    ]
    summary = inspect_model(model)
    assert not summary.unsupported and '"total"' in summary.warnings[0]


def test_a_layer_over_a_sequence_keeps_its_state_only_on_request():
    states = {
        title: len(import_model(STATEFUL[title].to_bytes(), CompileOptions()).state) for title in ("lstm", "sequence")
    }
    assert states == {"lstm": 2, "sequence": 0}


def test_a_kmodel_is_fed_as_its_report_says():
    model, frames = (net := STATEFUL["ring buffer"]).to_bytes(), frames_for(net)
    result = compile_model(model, {}, [np.stack([x for (x,) in frames])])
    assert result.report["state"] == [{"input": "frames", "output": "frames_next", "initial": -9}]
    assert (result.report["measurement"]["reference"], result.report["feedback"]["error"] < 0.05) == ("LiteRT", True)
    state, executor = np.full((3, 4), -9, np.int8), Executor(result.kmodel)
    for frame, want in zip(frames, litert_steps(model, frames), strict=True):
        y, state = executor.run([*frame, state])
        assert_near([y], want)


def test_a_variable_that_nothing_sets_is_named():
    net = Net()
    net.add("ADD", real(3), read(net, handle(net, "gain")))
    with pytest.raises(CompileError, match='"gain" is a variable, and nothing sets it'):
        import_model(net.to_bytes(), CARRY)


def with_signatures(*names):
    """Their subgraphs take the sine and the magnitude."""
    model = one_op("SIN", real(3)).model()
    one_op("ABS", real(3))._write(model)
    model.signatureDefs = [schema.SignatureDefT() for _ in names]
    for index, (signature, name) in enumerate(zip(model.signatureDefs, names, strict=True)):
        signature.signatureKey, signature.subgraphIndex = name, index
        signature.inputs, signature.outputs = [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", 1)]
    return pack(model)


@pytest.mark.parametrize("wanted", ["", "encode", "serving_default"])
def test_the_default_or_the_named_signature_is_compiled(wanted):
    model, options, x = with_signatures("encode", "serving_default"), CompileOptions(signature=wanted), real(3).feed
    want = Interpreter(model_content=model).get_signature_runner(wanted or "serving_default")(x=x).values()
    imported = import_model(model, options)
    assert_near(evaluate(imported.graph, [x]), want)
    assert_near(as_the_verdict_runs_it(model, imported.graph, options)([x]), want)
    assert any('"encode"' in warning for warning in imported.warnings) == (not wanted)


@pytest.mark.parametrize("wanted", ["", "decoder"])
def test_a_signature_is_never_guessed(wanted):
    model = with_signatures("encode", "decode")
    with pytest.raises(CompileError, match='"encode", "decode"'):
        import_model(model, CompileOptions(signature=wanted))
    assert '"decode"' in inspect_model(model).warnings[0]
