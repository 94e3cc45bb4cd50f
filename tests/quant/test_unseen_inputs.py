"""Ranges and tables must hold for inputs unlike the calibration samples."""

import numpy as np
import pytest

from compiler import compile_model
from compiler.calibration.scenes import scene_warnings
from compiler.calibration.variations import variations
from compiler.simulator import simulate
from tests.generators import networks
from tests.oracle import onnx_model, onnx_runtime
from tests.quant.models import SAME, Model, chain, noise

CURVES = {
    "silu": "s = Sigmoid(c)  y = Mul(c, s)",
    "sigmoid": "y = Sigmoid(c)",
    "tanh": "y = Tanh(c)",
    "gelu": "y = Gelu(c)",
    "hard_swish": "y = HardSwish(c)",
    "mish": "y = Mish(c)",
}


@pytest.mark.parametrize("centre", [-7, 0.1])
@pytest.mark.parametrize("curve", CURVES)
def test_a_table_is_right_where_no_sample_went(curve, centre):
    """The samples leave the bias alone to decide; the second input, which skips the product, then moves the sum."""
    text = f"""g (float[1,32,16,16] x, float[1,32,16,16] z) => (float[] y) {{
        p = {SAME}(x, w, b)  c = Add(p, z)  {CURVES[curve]} }}"""
    model = Model(
        onnx_model(text, 20, w=noise(32, 32, 3, 3)[0] / 200, b=np.full(32, centre, "f")), noise(1, 32, 16, 16)
    )
    result = compile_model(model.data, {}, [{"x": x, "z": x / 9} for x in model.samples])
    assert result.report["estimate"]["launches"] == 1
    sample = [model.samples[0], np.linspace(-9, 9, 8192, dtype="f").reshape(1, 32, 16, 16) - np.float32(centre)]
    ((got,),), ((want,),) = simulate(result.kmodel, [sample]), onnx_runtime(model.data, [sample])
    np.testing.assert_allclose(got, want, atol=0.04, rtol=0.015)


def test_a_mean_of_centred_values_is_not_scaled_up_to_its_noise():
    """Keras 3 centres a tensor, and then takes its mean again for the variance."""
    text = """g (float[1,20,64] x) => (float[] y) <int64[1] last = {-1}, float eps = {1e-3}> {
        h = MatMul(x, w)  m = ReduceMean(h, last)  d = Sub(h, m)  again = ReduceMean(d, last)  e = Sub(d, again)
        s = Mul(e, e)  v = ReduceMean(s, last)  t = Add(v, eps)  r = Sqrt(t)  q = Div(e, r)  y = MatMul(q, w) }"""
    model = Model(onnx_model(text, w=(64, 64)), [x + 2 for x in noise(1, 20, 64)])
    assert model.error(model.compile(), noise(1, 20, 64, seed=1)[0] + 2) < 0.04


def one_dull_scene(count=12):
    return [networks.images(1, 32)[0] / 8 + x / 200 for x in noise(1, 3, 32, 32, count=count)]


def test_one_dull_scene_is_warned_of_and_leaves_room_for_a_busy_one():
    busy = networks.images(3, 32)[2] / 2.5
    text = f"g (float[1,3,32,32] x) => (float[] y) {{ c = {SAME}(x, w)  r = Relu(c)  y = {SAME}(r, v) }}"
    model = Model(onnx_model(text, w=(32, 3, 3, 3), v=(32, 32, 3, 3)), one_dull_scene())
    result = model.compile()
    assert any("only one scene" in warning for warning in result.report["warnings"])
    assert model.error(result, busy) < 0.05 < model.error(model.compile(calibrate_method="NoClip"), busy)


def test_different_scenes_and_arrays_that_are_no_pictures_get_no_such_warning():
    assert not scene_warnings([[x] for x in networks.images(12, 32)])
    assert not scene_warnings([[np.ones((1, 20, 6), "f")]] * 12)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_variations_keep_the_shape_the_type_and_the_other_inputs(order):
    frames = [[(x * 50 + 99).astype("u1").transpose(order), np.array([7])] for x in one_dull_scene(3)]
    for frame, other in variations(frames, 2):
        assert (frame.shape, frame.dtype, other) == (frames[0][0].shape, np.uint8, 7)
        assert frame.std() > 3 * frames[0][0].std()


def test_clipped_values_are_counted_on_unseen_samples_and_their_layers_named(tmp_path):
    model = chain(3)
    assert all(tensor["error"] < 0.02 for tensor in model.compile().report["quantisation"]["clipped"])
    np.save(tmp_path / "loud.npy", np.stack(noise(1, 16, 8, 8, seed=1)) * 30)
    report = compile_model(model.data, {}, [{"x": x} for x in model.samples], evaluation=tmp_path).report
    clipped = report["quantisation"]["clipped"]
    assert {tensor["name"] for tensor in clipped} == {"x", "r0", "r1"} and clipped[0]["share"] > 0.3
    assert any(f'"{clipped[0]["name"]}"' in warning and "clipped" in warning for warning in report["warnings"])
