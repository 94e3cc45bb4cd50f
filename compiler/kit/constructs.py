"""One small model for each unit and mode of the KPU that the back end uses. A test holds this list to the back end."""

from __future__ import annotations

from compiler.kit.layers import Layers, as_bytes, integers
from compiler.kmodel import read_kmodel
from compiler.targets.k230.emit import isa
from compiler.targets.k230.emit.program import ENGINES

SCHEDULES = ("overlapped", "serial")
_IMAGE = 1, 24, 12, 12
"""Its channels fill the lanes, so that only the constructs that say so stack any."""
_CONV = "Conv<pads=[1,1,1,1]>(x, w24x24x3x3)"
_DEPTHWISE = "Conv<group=24, pads=[1,1,1,1]>"
_PAIR = f"a = {_CONV} b = Relu(a) y = Conv(b, w8x24x1x1)"
_FUSED = f"a = Conv(x, w24x24x1x1) b = Relu(a) c = {_DEPTHWISE}(b, w24x1x3x3) y = Conv(c, w8x24x1x1)"
_STACKED = "y = Conv<pads=[1,1,1,1]>(x, w32x32x3x3)"
_POOLED = "a = Conv(x, w24x24x1x1) b = {} y = Conv(b, w8x24x1x1)"
_SIGNED, _WIDE = {"quant_type": "int8", "w_quant_type": "int8"}, {"quant_type": "int16"}


def _resize(mode: str) -> str:
    return f's = Constant<value_floats=[1.0, 1.0, 2.0, 2.0]>() y = Resize<mode="{mode}">(x, , s)'


def _transposed(order: str) -> Layers:
    return Layers((2, 6, 10, 12), f"a = Relu(x) y = Transpose<perm={[*map('NCHW'.index, order)]}>(a)")


CONSTRUCTS = {
    "convolution": Layers(_IMAGE, _PAIR),
    "convolution on uint8 frames": Layers((1, 3, 32, 32), "y = Conv<strides=[2,2]>(x, w8x3x3x3)", as_bytes()),
    "convolution on int8 frames": Layers(_IMAGE, _PAIR, as_bytes("int8") | _SIGNED),
    "convolution with int16 activations": Layers(_IMAGE, _PAIR, _WIDE),
    "convolution with int16 weights": Layers(_IMAGE, _PAIR, {"w_quant_type": "int16"}),
    "convolution in several tiles and passes": Layers((1, 56, 36, 36), "y = Conv<strides=[1,1]>(x, w40x56x3x3)"),
    "convolution with a large kernel": Layers((1, 4, 20, 20), "y = Conv<pads=[3,3,3,3]>(x, w8x4x7x7)"),
    "convolution with stacked rows": Layers((1, 32, 12, 12), _STACKED),
    "convolution with stacked rows of int16": Layers((1, 32, 12, 12), _STACKED, _WIDE),
    "convolution with stacked columns": Layers(
        (1, 32, 1, 96), "y = Conv<pads=[0,6,0,6], dilations=[1,2]>(x, w32x32x1x7)"
    ),
    "convolution in phases of rows": Layers((1, 24, 32, 32), "y = Conv<pads=[1,1,1,1]>(x, w8x24x3x3)"),
    "convolution in phases of columns": Layers((1, 24, 1, 1024), "y = Conv<pads=[0,3,0,3]>(x, w1x24x1x7)"),
    "dilated convolution": Layers(_IMAGE, "y = Conv<dilations=[2,2]>(x, w8x24x3x3)"),
    "grouped convolution": Layers(_IMAGE, "y = Conv<group=4>(x, w24x6x3x3)"),
    "transposed convolution": Layers(_IMAGE, "y = ConvTranspose<strides=[2,2]>(x, w24x8x4x4)"),
    "curve straight from the sums": Layers(_IMAGE, f"a = {_CONV} b = Sigmoid(a) c = Mul(a, b) y = Conv(c, w8x24x1x1)"),
    "depthwise convolution": Layers(_IMAGE, f"y = {_DEPTHWISE}(x, w24x1x3x3)"),
    "depthwise convolution straight from the sums": Layers(_IMAGE, _FUSED),
    "depthwise convolution in int8": Layers(_IMAGE, _FUSED, _SIGNED),
    "depthwise convolution in int16": Layers(_IMAGE, _FUSED, _WIDE),
    "depthwise convolution of 5x5": Layers(_IMAGE, "y = Conv<group=24>(x, w24x1x5x5)"),
    "depthwise convolution with rows as lanes": Layers(
        (1, 4, 48, 48), "y = Conv<group=4, pads=[2,2,2,2]>(x, w4x1x5x5)"
    ),
    "depthwise convolution with whole images as lanes": Layers((1, 8, 6, 64), "y = Conv<group=8>(x, w8x1x5x5)"),
    "dilated depthwise convolution": Layers(_IMAGE, "y = Conv<group=24, dilations=[2,2]>(x, w24x1x3x3)"),
    "product with weights": Layers((1, 20, 48), "y = MatMul(x, w48x40)"),
    "product of two tensors": Layers((1, 2, 20, 32), "y = MatMul(x, z)", second=(1, 2, 32, 24)),
    "sum of two tensors": Layers(_IMAGE, f"a = {_CONV} b = Add(a, x) y = Conv(b, w8x24x1x1)"),
    "sum of two tensors in int8": Layers(_IMAGE, "y = Add(x, z)", as_bytes("int8"), _IMAGE),
    "sum of two tensors in int16": Layers(_IMAGE, f"a = {_CONV} b = Add(a, x) y = Conv(b, w8x24x1x1)", _WIDE),
    "broadcast multiplication": Layers(_IMAGE, "y = Mul(x, z)", second=(1, 24, 1, 1)),
    "curve": Layers(_IMAGE, "y = Tanh(x)"),
    "hinge for each channel": Layers(_IMAGE, "y = PRelu(x, w24x1x1)"),
    "max pool": Layers(_IMAGE, _POOLED.format("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)")),
    "max pool in int8": Layers(_IMAGE, _POOLED.format("MaxPool<kernel_shape=[2,2]>(a)"), _SIGNED),
    "max pool in int16": Layers(_IMAGE, _POOLED.format("MaxPool<kernel_shape=[2,2]>(a)"), _WIDE),
    "max pool by rows, then columns": Layers(_IMAGE, "y = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)"),
    "mean pool": Layers(_IMAGE, "y = AveragePool<kernel_shape=[3,3]>(x)"),
    "global mean": Layers((1, 8, 40, 40), "y = GlobalAveragePool(x)"),
    "minimum": Layers(_IMAGE, f"k = {integers(3)} y = ReduceMin(x, k)"),
    "softmax": Layers((1, 4, 24, 40), "y = Softmax(x)"),
    "layer norm": Layers((1, 24, 64), "y = LayerNormalization(x, w64)"),
    **{f"transpose to {order}": _transposed(order) for order in isa.ENUMS["mfu_trans_permute"][1:]},
    "transpose of bytes": Layers((1, 12, 12, 4), "a = Transpose<perm=[0,3,1,2]>(x) y = Conv(a, w8x4x3x3)", as_bytes()),
    "result in bytes": Layers(_IMAGE, f"a = {_CONV} s = Constant<value_float=0.02>() y = QuantizeLinear(a, s)"),
    "bilinear resize": Layers(_IMAGE, _resize("linear")),
    "bilinear resize in int8": Layers(_IMAGE, _resize("linear"), _SIGNED),
    "bilinear resize in int16": Layers(_IMAGE, _resize("linear"), _WIDE),
    "nearest resize": Layers(_IMAGE, _resize("nearest")),
    "slice, concat and pad": Layers(
        _IMAGE,
        f"f = {integers(1, 1)} t = {integers(9, 12)} k = {integers(1, 3)} s = {integers(1, 2)} "
        f"p = {integers(0, 0, 1, 2, 0, 0, 1, 0)} a = Slice(x, f, t, k, s) b = Tanh(a) c = Concat<axis=1>(a, b) "
        "y = Pad(c, p)",
    ),
    "layers in bands, larger than the chip": Layers(
        (1, 3, 288, 288),
        "a = Conv<pads=[1,1,1,1]>(x, w56x3x3x3) b = Relu(a) y = Conv<strides=[4,4]>(b, w2x56x3x3)",
        as_bytes(),
    ),
}


def modes(kmodel: bytes) -> set[str]:
    """The instructions in its KPU code that start work, and each choice or switch that any instruction makes."""
    found = set()
    for module in read_kmodel(kmodel).modules:
        for function in module.functions if module.kind == "k230" else ():
            for _, form, values in isa.decode(function.text):
                found |= {form.mnemonic} & {*ENGINES, "ccr_set"}
                chosen = list(zip(form.fields, values, strict=True))
                found |= {
                    f"{form.mnemonic} {f.name}" for f, register in chosen if f.name == "rhtoc_window" and register
                }
                found |= {f"{form.mnemonic} {f.name}={v}" for f, v in chosen if f.kind in isa.ENUMS or f.width == 1}
    return found
