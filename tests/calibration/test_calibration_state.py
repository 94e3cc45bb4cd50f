import numpy as np
import pytest

from compiler import CompileError, CompileOptions, compile_model
from compiler.calibration import open_samples, state_pairs
from compiler.importers import import_model
from compiler.simulator import simulate
from tests.calibration.sets import waves
from tests.oracle import onnx_model, onnx_runtime, relative_error

CELL = onnx_model(
    """g (float[1,512] x, float[1,128] h) => (float[1,64] y, float[1,128] next) {
    a = MatMul(x, w)  b = MatMul(h, u)  s = Add(a, b)  next = Tanh(s)  y = MatMul(next, v) }""",
    w=(512, 128),
    u=np.random.default_rng(0).normal(0, 0.06, (128, 128)).astype("f"),
    v=(128, 64),
)
STEPS = waves(24, 1, 512)
STATE = {"state": {"h": "next"}}


def looped(run, steps, initial=0):
    """The state that each step is fed, and the last step's answer."""
    states = [np.full((1, 128), initial, "f")]
    for x in steps:
        ((y, state),) = run([[x, states[-1]]])
        states.append(state)
    return states[:-1], y


def on_float(samples):
    return onnx_runtime(CELL, samples)


def fed_states(sources, **values):
    options = CompileOptions(**STATE, **values)
    graph = import_model(CELL, options).graph
    return [h for _, h in open_samples(sources, graph, options, "NCHW", state_pairs(graph, options))]


def test_each_sample_has_the_state_that_the_steps_before_it_left():
    states, _ = looped(on_float, STEPS[:5], 0.5)
    got = fed_states(list(STEPS[:5]), state_initial={"h": 0.5}, samples_count=3)
    np.testing.assert_allclose(got, states[::2], atol=1e-4)


def test_each_recording_starts_anew():
    states = looped(on_float, STEPS[:3])[0] + looped(on_float, STEPS[3:6])[0]
    np.testing.assert_allclose(fed_states([STEPS[:3], STEPS[3:6]]), states, atol=1e-4)


def test_the_kmodel_stays_right_on_its_own_state():
    result = compile_model(CELL, STATE, STEPS)
    got, want = (looped(run, STEPS[5:9])[1] for run in (lambda samples: simulate(result.kmodel, samples), on_float))
    error = relative_error([got], [want])
    assert error < 0.05 and error / 3 < result.report["feedback"]["error"] < error * 3
    assert result.report["state"] == [{"input": "h", "output": "next", "initial": 0}]


def test_an_error_that_builds_up_spoils_the_verdict():
    """A recurrence with a gain of 3 is chaotic: any rounding grows until the two runs have nothing in common."""
    text = """g (float[1,256] x, float[1,256] h) => (float[1,256] next) {
        a = MatMul(x, w)  b = MatMul(h, u)  s = Add(a, b)  next = Tanh(s) }"""
    w, u = np.random.default_rng(0).normal(0, 1 / 16, (2, 256, 256)).astype("f")
    report = compile_model(onnx_model(text, w=w / 10, u=u * 3), STATE, waves(24, 1, 256)).report
    assert report["accuracy"][0]["error"] < 0.05
    assert report["verdict"]["level"] == "bad" and "build up" in report["verdict"]["reason"]


def test_an_input_that_never_varies_gets_the_option_that_would_feed_it():
    samples = [{"x": x, "h": np.zeros((1, 128), "f")} for x in STEPS[:4]]
    warnings = " ".join(compile_model(CELL, {"target": "cpu"}, samples).report["warnings"])
    assert '"h" never varies' in warnings and '{"h": "next"}' in warnings and '"x" never' not in warnings


@pytest.mark.parametrize(
    ("state", "message"),
    [({"next": "h"}, "input comes first"), ({"h": "y"}, "cannot be fed back"), ({"h": "z"}, 'gives "y", "next"')],
)
def test_a_wrong_pair_is_refused(state, message):
    with pytest.raises(CompileError, match=message):
        compile_model(CELL, {"state": state})
