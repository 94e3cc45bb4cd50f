"""Shared test support: small ONNX models from text, and ONNX Runtime and the vendor's simulator as references.

Every kmodel that is simulated here also runs on the executor, which must give the same outputs.
"""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from compiler.ir.graph import Graph, Variant
from compiler.ir.ops import evaluate, make
from compiler.ir.types import TensorType
from compiler.kmodel import write_kmodel
from compiler.simulator import SimulationError, simulate, simulate_many
from compiler.targets.cpu import generate
from tests.executor import agreement


def onnx_model(text, opset=18, **weights):
    """The bytes of a graph in ONNX's text form, such as `g (float[1,L] x) => (float[1,L] y) { y = Relu(x) }`.

    Each keyword is an initializer: an array, or a tuple that is the shape of seeded random floats.
    """
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]>\n{text}')
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = (rng.normal(size=value) / np.sqrt(np.prod(value[1:]))).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model.SerializeToString()


def onnx_runtime(model, samples):
    """ONNX Runtime's outputs for each sample; a sample is a list of arrays in the order of the inputs."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, settings)
    names = [x.name for x in session.get_inputs()]
    return [session.run(None, dict(zip(names, sample, strict=True))) for sample in samples]


def placeholder(name, shape, dtype="float32"):
    return make("input", name=name, type=TensorType(np.dtype(dtype), tuple(shape))).named(name)


def graph_of(inputs, outputs):
    return Graph(tuple(inputs), tuple(outputs), tuple(f"y{index}" for index in range(len(outputs))))


def cpu_kmodel(graph):
    return write_kmodel([generate([Variant({}, graph)])])


def in_source_shape(got, want):
    """A kmodel gives a scalar or shape [1] as [1, 1], and rank 6 in a lower rank: the board cannot repeat those."""
    boxed = got.shape == (1, 1) and want.shape in ((), (1,))
    lowered = got.ndim < want.ndim and want.ndim >= 6 and got.size == want.size
    return got.reshape(want.shape) if boxed or lowered else got


def assert_close(got, want, rtol=1e-4, atol=1e-5, label=""):
    """Two lists of outputs have the same types, shapes and values."""
    assert len(got) == len(want), label
    for a, b in zip(map(in_source_shape, got, want), want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), label
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, err_msg=label)
        else:
            np.testing.assert_array_equal(a, b, err_msg=label)


def relative_error(got, want):
    """The norm of the difference over the norm of `want`, for the worst of a list of outputs."""
    got = [in_source_shape(a, b) for a, b in zip(got, want, strict=True)]
    assert [a.shape for a in got] == [b.shape for b in want]
    return max(
        float(np.linalg.norm(a.astype(np.float64) - b) / max(np.linalg.norm(b.astype(np.float64)), 1e-12))
        for a, b in zip(got, want, strict=True)
    )


def assert_executor_agrees(kmodel, samples, simulated, label=""):
    """The executor gives the simulator's integers, and its floats to within 1e-5 of each output's largest."""
    gap = agreement.difference(kmodel, samples, simulated)
    assert gap <= agreement.TOLERANCE, f"the executor is {gap:.2g} from the simulator {label}"


def assert_matches_onnx_runtime(kmodel, model, samples, **tolerances):
    simulated = simulate(kmodel, samples)
    assert_executor_agrees(kmodel, samples, simulated)
    for index, pair in enumerate(zip(simulated, onnx_runtime(model, samples), strict=True)):
        assert_close(*pair, label=f"sample {index}", **tolerances)


def assert_match_evaluator(cases, **tolerances):
    """Each (graph, samples) gives the evaluator's outputs as CPU code on the simulator. One child runs them all."""
    jobs = [(cpu_kmodel(graph), samples) for graph, samples in cases]
    for (graph, samples), (kmodel, _), outcome in zip(cases, jobs, simulate_many(jobs, seconds=20), strict=True):
        label = "; ".join(f"{node.op} {dict(node.attrs)}" for node in graph.nodes[:8])
        assert not isinstance(outcome, SimulationError), f"{label}: {outcome}"
        for sample, got in zip(samples, outcome, strict=True):
            assert_close(got, evaluate(graph, sample), label=f"{label} on {sample}", **tolerances)
        assert_executor_agrees(kmodel, samples, outcome, label)
