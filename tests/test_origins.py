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


def test_a_product_leads_to_the_layer_that_multiplies_and_not_to_one_that_prepares_its_operand():
    model = parse(
        """(float[1,4,40,16] x) => (float[1,40,64] y) {
        a = Transpose<perm=[0,2,1,3]>(x)  b = Reshape(a, rows)  [product] c = MatMul(b, w)  y = Add(c, bias) }""",
        rows=[1, 40, 64],
        w=(64, 64),
        bias=(64,),
    )
    samples = {"x": np.random.default_rng(0).normal(size=(4, 1, 4, 40, 16)).astype("f")}
    report = compile_model(model.SerializeToString(), {}, samples).report
    (product,) = (node["layer"] for node in report["origins"] if node["name"] == "product")
    assert [product] == [layer["name"] for layer in report["layers"] if layer["macs"]]
