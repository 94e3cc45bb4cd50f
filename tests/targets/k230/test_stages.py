"""Each stage as before and after. The first tests follow the convolution of docs/kpu.md."""

import re

import pytest

from compiler import compile_model
from tests.oracle import onnx_model
from tests.quant.models import noise

SAME = "Conv<pads=[1,1,1,1]>"
SHOWN = "clamp", "hinge", "layer", "curve", "combine", "perm"


def dumps_of(shape, body, options=None, **weights):
    model = onnx_model(f"g (float{list(shape)} x) => (float[] y) {{ {body} }}", **weights)
    options = {"dump_ir": True, "dump_asm": True, "int16_budget": 0} | (options or {})
    return compile_model(model, options, [{"x": x} for x in noise(*shape, count=2)]).dumps


def steps(dump):
    """Each line as its op, its type, and the attributes that tell most."""
    lines = re.findall(r": (\w+)\[\S*\] = (\w+)\((.*)\)", dump)
    shown = (re.findall(rf"\b(?:{'|'.join(SHOWN)})=(\S+?)(?:, |$)", arguments) for _, _, arguments in lines)
    return [" ".join([op, dtype, *values]) for (dtype, op, _), values in zip(lines, shown, strict=True)][1:]


@pytest.fixture(scope="module")
def conv():
    return dumps_of((1, 48, 40, 40), f"c = {SAME}(x, w, b)  y = Relu(c)", w=(32, 48, 3, 3), b=(32,))


def test_import_spells_relu_as_a_clamp(conv):
    assert steps(conv["01-import.ir"]) == ["conv float32 [-inf,inf]", "clamp float32"]


def test_optimise_folds_the_clamp_into_the_convolution(conv):
    assert steps(conv["03-optimise.ir"]) == ["conv float32 [0,inf]"]


def test_fake_quant_marks_the_border_and_stays_in_float(conv):
    after = ["to_kpu float32", "kpu_operand float32", "kpu_conv float32 clamp(0,inf)", "from_kpu float32"]
    assert steps(conv["05-fake-quant.ir"]) == after


def test_quantise_gives_the_convolution_bytes_and_keeps_the_rest_in_float16(conv):
    layers = ["layer uint8 Elementwise", "layer float16 Conv", "layer float16 Elementwise"]
    assert steps(conv["07-quantise.ir"]) == ["to_kpu float16", *layers, "from_kpu float32"]


def test_the_kpu_stage_leaves_one_call_of_two_tiles_with_two_passes_each(conv):
    assert steps(conv["08-kpu.ir"]) == ["call uint8", "result float32"]
    assert re.findall(r"dm_load_l1 .*rshape=(\S+)", conv["08-kpu.asm"]) == ["(1,24,21,40)"] * 4
    assert re.findall(r"dest_target=(\w+)", conv["08-kpu.asm"]) == ["psum", "act0"] * 2


def test_the_cpu_only_calls_the_kpu(conv):
    assert "extcall" in conv["09-stackvm.asm"] and " tensor " not in conv["09-stackvm.asm"]


def test_preprocess_puts_plain_ops_before_the_model():
    dumps = dumps_of((1, 3, 8, 8), "y = Tanh(x)", {"preprocess": True, "mean": [0.5], "std": [0.25], "target": "cpu"})
    assert steps(dumps["01-import.ir"]) == ["tanh float32"]
    assert steps(dumps["02-preprocess.ir"]) == ["sub float32", "mul float32", "tanh float32"]


def test_buckets_pad_an_open_input_and_crop_the_output():
    model = onnx_model("g (float[1,n,16] x) => (float[] y) { y = MatMul(x, w) }", w=(16, 8))
    options = {"dump_ir": True, "shape_bucket_range_info": {"n": [2, 8]}}
    dumps = compile_model(model, options, [{"x": x} for x in noise(1, 5, 16, count=2)]).dumps
    assert steps(dumps["03-optimise.ir"]) == ["matmul float32"]
    assert steps(dumps["04-buckets.ir"]) == ["pad float32", "matmul float32", "slice float32"]


def test_a_silu_is_recognised_and_becomes_a_table_behind_its_convolution():
    dumps = dumps_of((1, 8, 16, 16), f"c = {SAME}(x, w)  s = Sigmoid(c)  y = Mul(c, s)", w=(8, 8, 3, 3))
    assert steps(dumps["01-import.ir"])[1:] == ["sigmoid float32", "mul float32"]
    assert steps(dumps["03-optimise.ir"])[1:] == ["swish float32"]
    assert steps(dumps["05-fake-quant.ir"])[2:4] == ["kpu_conv float32 none", "kpu_table float32 swish"]
    assert "source_type=psum" in dumps["08-kpu.asm"]


def test_a_chain_of_dense_layers_is_transposed_only_at_its_ends():
    body = "a = MatMul(x, u)  r = Relu(a)  y = MatMul(r, v)"
    dumps = dumps_of((1, 40, 64), body, u=(64, 64), v=(64, 32))
    ops = [step.split()[0] for step in steps(dumps["05-fake-quant.ir"])]
    assert [op for op in ops if op in ("transpose", "kpu_conv")] == ["transpose", "kpu_conv", "kpu_conv", "transpose"]
