"""The report leads from every node of the source model to a layer, or says what became of it."""

import numpy as np

from compiler import compile_model
from tests.importers.onnx_models import parse


def test_every_source_node_is_accounted_for():
    model = parse(
        """(float[1,8,16,w] x) => (float[1,8,16,w] y) {
        [first] a = Conv(x, w1)
        [half] bias = Mul(b, b)
        [shift] c = Add(a, bias)
        [relu] d = Relu(c)
        [idle] e = Identity(d)
        [second] f = Conv(e, w2)
        [spare] g = Neg(f)
        [last] y = Relu(f) }""",
        w1=(8, 8, 1, 1),
        w2=(8, 8, 1, 1),
        b=(8, 1, 1),
    )
    samples = {"x": np.random.default_rng(0).normal(size=(4, 1, 8, 16, 32)).astype("f")}
    options = {"shape_bucket_range_info": {"w": [16, 32, 16]}, "shape_bucket_segments_count": 1}
    report = compile_model(model.SerializeToString(), options, samples).report
    layers = {layer["name"]: layer for layer in report["layers"]}
    found = {node["name"]: (node["fate"], node["layer"]) for node in report["origins"]}
    first, second = (name for name, layer in layers.items() if layer["op"] == "conv")
    assert found == {
        "first": ("merged", first),
        "half": ("constant", first),
        "shift": ("merged", first),
        "relu": ("kept", first),
        "idle": ("no-op", first),
        "second": ("merged", second),
        "last": ("kept", second),
        "spare": ("unused", None),
    }
    assert report["estimate"]["sizes"] == {"w": 32}
