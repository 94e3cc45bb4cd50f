"""The StackVM instruction set: one table for the assembler and the disassembler."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

from compiler.errors import CompileError
from compiler.kmodel.records import TYPE_NAMES


def _table(text: str) -> dict[str, tuple[int, str]]:
    """Entries are `name:immediates`, in the order of their numbers.

    An immediate is a letter of `struct`, or s (a string), S (several), or y (counted bytes).
    """
    entries = (entry.partition(":") for entry in text.split())
    return {name: (number, layout) for number, (name, _, layout) in enumerate(entries)}


OPCODES = _table("""
    nop ldnull ldc_i4:i ldc_i4_0 ldc_i4_1 ldc_r4:f ldind_i1 ldind_i2 ldind_i4 ldind_i ldind_u1 ldind_u2 ldind_u4
    ldind_u ldind_br2 ldind_r4 stind_i1 stind_i2 stind_i4 stind_i stind_br2 stind_r4 lea_gp:Bi ldelem_i1 ldelem_i2
    ldelem_i4 ldelem_i ldelem_u1 ldelem_u2 ldelem_u4 ldelem_u ldelem_br2 ldelem_r4 stelem_i1 stelem_i2 stelem_i4
    stelem_i stelem_br2 stelem_r4 ldarg:H ldarg_0 ldarg_1 ldarg_2 ldarg_3 ldarg_4 ldarg_5 dup pop ldlocal:H
    stlocal:H ldtuple_elem ldtuple lddatatype ldtensor ldscalar neg add sub mul div div_u rem rem_u and or xor not
    shl shr shr_u clt clt_u cle cle_u ceq cge cge_u cgt cgt_u cne conv_i1 conv_i2 conv_i4 conv_i conv_u1 conv_u2
    conv_u4 conv_u conv_br2 conv_r4 br:i br_true:i br_false:i ret call:Hi ecall:H extcall:H? cuscall:syH throw break
    tensor:H
""")
KERNELS = _table("""
    batch_normalization batch_to_space binary:B bitcast:QQ broadcast broadcast_shape bucket_pad cast:BI celu clamp
    compare:B concat:i condition:? constant_of_shape conv2d:B conv2d_shape conv2d_transpose:B conv2d_transpose_shape
    cum_sum dequantize:B elu erf expand fake_dequantize:B fake_quantize:B fix_shape flatten gather:i gather_elements
    gather_nd gelu get_item get_paddings hardmax hard_sigmoid hard_swish index_of instance_normalization
    l2_normalization layer_norm:if? leaky_relu log_softmax lp_normalization lrn lstm:IIS mat_mul mat_mul_shape
    normal:B normal_like:B one_hot:B pad:B prelu prod quantize:B quant_param_of:I range range_of:? rank reduce:B
    reduce_arg:BB reduce_window2d:B relu relu6 require:s? reshape reshape_shape resize_image:BII? reverse_sequence
    scatter_nd select selu shape_of sigmoid size_of slice softmax softplus softsign space_to_batch split squeeze
    squeeze_shape stack swish tile top_k transpose transpose_shape trilu unary:B uniform:B uniform_like:B unsqueeze
    unsqueeze_shape where:?
""")

_REDUCTIONS = "mean min max sum prod"
_CHOICES = {
    "binary": """add sub mul div mod min max pow bitwise_and bitwise_or bitwise_xor
        logical_and logical_or logical_xor left_shift right_shift""",
    "unary": """abs acos acosh asin asinh ceil cos cosh exp floor log neg round rsqrt sin sinh sign sqrt square tanh
        bitwise_not logical_not""",
    "compare": "equal not_equal lower_than lower_or_equal greater_than greater_or_equal",
    "reduce": _REDUCTIONS,
    "reduce_window2d": _REDUCTIONS,
    "reduce_arg": "min max",
}
ENUMS = {kernel: tuple(names.split()) for kernel, names in _CHOICES.items()}
"""What the values of a kernel's first immediate are called."""
ENUMS |= dict.fromkeys(("cast", "quantize", "dequantize"), TYPE_NAMES)


def encode(name: str, *immediates: Any) -> bytes:
    """One instruction. A kernel's is `tensor`, the kernel's name, and the kernel's own immediates."""
    number, layout = OPCODES[name]
    if name == "tensor":
        kernel, *rest = immediates
        if kernel in ENUMS:
            rest[0] = ENUMS[kernel].index(rest[0])
        layout, immediates = layout + KERNELS[kernel][1], (KERNELS[kernel][0], *rest)
    return bytes([number]) + b"".join(_packed(letter, value) for letter, value in zip(layout, immediates, strict=True))


def _packed(letter: str, value: Any) -> bytes:
    if letter == "S":
        return b"".join(_packed("s", text) for text in (*value, ""))
    return value.replace("\0", "").encode() + b"\0" if letter == "s" else struct.pack("<" + letter, value)


def decode(text: bytes) -> Iterator[tuple[int, str, list[Any]]]:
    """The offset, name and immediates of each instruction, as `encode` takes them. Raises CompileError."""
    opcodes, kernels = list(OPCODES), list(KERNELS)
    at = 0

    def read(letter: str) -> Any:
        nonlocal at
        start = at
        if letter == "S":
            return list(iter(lambda: read("s"), ""))
        if letter == "s":
            at = text.index(0, at) + 1
            return text[start : at - 1].decode(errors="replace")
        if letter == "y":
            length = read("I")
            at += length
            return text[at - length : at]
        at += struct.calcsize("<" + letter)
        return struct.unpack_from("<" + letter, text, start)[0]

    while at < len(text):
        offset = at
        try:
            name = opcodes[read("B")]
            immediates = [read(letter) for letter in OPCODES[name][1]]
            if name == "tensor":
                kernel = kernels[immediates[0]]
                immediates = [kernel, *map(read, KERNELS[kernel][1])]
                if kernel in ENUMS and immediates[1] < len(ENUMS[kernel]):
                    immediates[1] = ENUMS[kernel][immediates[1]]
        except (IndexError, ValueError, struct.error):
            raise CompileError(f"The kmodel is damaged: byte {offset} of its CPU code starts no instruction.") from None
        yield offset, name, immediates
