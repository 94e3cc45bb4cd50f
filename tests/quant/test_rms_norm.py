import pytest

from tests.oracle import onnx_model
from tests.quant.models import Model, layers, noise

AS_PYTORCH_WRITES_IT = """g (float[1,{tokens},64] x) => (float[1,{tokens},32] y)
<float two = {{2}}, float one = {{1}}, float tiny = {{1e-5}}> {{
    h = MatMul(x, w1)  squares = Pow(h, two)  mean = ReduceMean<axes=[-1]>(squares)  guarded = Add(mean, tiny)
    root = Sqrt(guarded)  gain = Div(one, root)  normal = Mul(h, gain)  scaled = Mul(g, normal)  y = MatMul(scaled, w2)
}}"""


@pytest.mark.parametrize(
    ("tokens", "options"), [(12, {}), ("n", {"shape_bucket_range_info": {"n": [4, 16]}})], ids=["static", "open"]
)
def test_rms_norm_runs_on_the_kpu_in_one_launch(tokens, options):
    data = onnx_model(AS_PYTORCH_WRITES_IT.format(tokens=tokens), opset=17, w1=(64, 48), g=(48,), w2=(48, 32))
    model = Model(data, noise(1, 12, 64))
    result = model.compile(**options)
    assert result.report["estimate"]["launches"] == 1
    assert {row["placement"] for name, row in layers(result).items() if name.startswith("normal")} == {"kpu"}
    assert model.error(result) < 0.03
