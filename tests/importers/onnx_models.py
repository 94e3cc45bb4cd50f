"""Small ONNX models from text, and their comparison with ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from compiler.importers import import_model
from compiler.ir.dims import resolve
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=18, **constants):
    """A constant is a tuple for random weights of that shape, or else its value."""
    imports = f'"": {opset}, "acme": 1, "com.microsoft": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")
    random = np.random.default_rng(0)
    for name, value in constants.items():
        array = random.normal(size=value) / 2 if isinstance(value, tuple) else np.asarray(value)
        array = array.astype("f") if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def imported(model, **options):
    return import_model(model.SerializeToString(), CompileOptions(**options))


def ops_of(graph):
    return [node.op for node in graph.nodes if node.op not in ("input", "const")]


def runtime(model):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def assert_matches_runtime(model, ranges=None, atol=2e-5):
    """At every size of every open dimension. Returns the graph."""
    graph, session = imported(model, shape_bucket_range_info=ranges or {}).graph, runtime(model)
    random = np.random.default_rng(1)
    for lengths in itertools.product(*(v.lengths for v in graph.variables)):
        sizes = {v.name: n for v, n in zip(graph.variables, lengths, strict=True)}
        feeds = {}
        for x in graph.inputs:
            shape = resolve(x.shape, sizes)
            values = random.normal(size=shape) if x.dtype.kind == "f" else random.integers(0, 3, shape)
            feeds[x.name] = np.asarray(values, x.dtype)
        results = zip(graph.outputs, evaluate(graph, list(feeds.values())), session.run(None, feeds), strict=True)
        for node, got, want in results:
            assert (got.dtype, got.shape, resolve(node.shape, sizes)) == (want.dtype, want.shape, want.shape), sizes
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol, err_msg=str(sizes))
    return graph
