"""Models that ONNX Runtime's own quantiser made go to the KPU with their scales, and with no calibration."""

from types import SimpleNamespace

import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from tests.quant.models import Model, layers, residual


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize(("activations", "per_channel"), [(QuantType.QUInt8, False), (QuantType.QInt8, True)])
def test_every_product_is_on_the_kpu(tmp_path, form, activations, per_channel):
    source = residual()
    (tmp_path / "float.onnx").write_bytes(source.data)
    feeds = iter({"x": x} for x in source.samples)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    how = {"quant_format": form, "activation_type": activations, "per_channel": per_channel, "reduce_range": True}
    quantize_static(tmp_path / "float.onnx", tmp_path / "quantised.onnx", reader, **how)
    model = Model((tmp_path / "quantised.onnx").read_bytes(), source.samples)

    result = model.compile(calibrated=False)
    products = [layer["placement"] for layer in layers(result).values() if layer["op"] in ("conv", "matmul")]
    assert products == ["kpu"] * 3
    assert result.report["quantisation"]["source"] == "model"
    assert model.error(result) < 0.02
