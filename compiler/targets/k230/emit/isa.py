"""The KPU's instruction set: one table, from which come the encoder, the decoder and the field checks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

from compiler.errors import CompileError

ENUMS: dict[str, tuple[str, ...]] = {
    "l2_datatype": ("i8", "fp16", "i16"),
    "ddr_datatype": ("i8", "fp16", "fp32", "i4", "i6", "i16"),
    "l1_type": ("if_", "w", "psum"),
    "quant_type": ("disable", "u8", "i8", "i16"),
    "dm_load_w_dest": ("pu", "pdp0"),
    "act0_channel": ("pu", "pdp0"),
    "pu_output_dest": ("psum", "act0"),
    "pu_compute_mode": ("pu_mode_normal", "pu_mode_deconv"),
    "pu_of_shift_mode": ("none", "left_shift_4", "right_shift_4"),
    "pu_pdp0_mode": ("dw", "min", "max", "sum", "average"),
    "act0_output_dest": ("psum", "dm", "psum_dm"),
    "act_output_type": ("u8", "i8", "fp16", "i16"),
    "pdp_function": ("min", "max", "average", "sum"),
    "slice_location": ("l1", "l2"),
    "act1_source_type": ("l2", "psum"),
    "mfu_act1_function": ("add", "mul"),
    "mfu_trans_permute": tuple(map("".join, permutations("NCHW"))),
}

# Mnemonic, fixed bits, then name:kind@lowest bit for each field. Kinds: x, a scalar register; ss, a shape register;
# uN and iN, N-bit numbers; else an enum and its width. The K230 has one PU, so the fields that pick one are left at 0.
_TABLE = """
lui 0x2 rd:x@7 imm:u20@12
auipc 0x4 rd:x@7 imm:u20@12
addi 0xe rd:x@7 rs:x@12 imm:i12@20
add 0xc rd:x@7 rs1:x@12 rs2:x@22
sub 0x2000c rd:x@7 rs1:x@12 rs2:x@22
mul 0x4000c rd:x@7 rs1:x@12 rs2:x@22
div 0x6000c rd:x@7 rs1:x@12 rs2:x@22
divu 0x8000c rd:x@7 rs1:x@12 rs2:x@22
rem 0xa000c rd:x@7 rs1:x@12 rs2:x@22
remu 0xc000c rd:x@7 rs1:x@12 rs2:x@22
lw 0x6 rd:x@7 rs:x@12 offset:i12@20
lh 0x20006 rd:x@7 rs:x@12 offset:i12@20
lhu 0x40006 rd:x@7 rs:x@12 offset:i12@20
lb 0x60006 rd:x@7 rs:x@12 offset:i12@20
lbu 0x80006 rd:x@7 rs:x@12 offset:i12@20
sw 0x8 rd:x@7 rs:x@12 offset:i12@20
sh 0x20008 rd:x@7 rs:x@12 offset:i12@20
sb 0x40008 rd:x@7 rs:x@12 offset:i12@20
beq 0x10 rs1:x@7 rs2:x@12 offset:i12@20
bne 0x20010 rs1:x@7 rs2:x@12 offset:i12@20
blt 0x40010 rs1:x@7 rs2:x@12 offset:i12@20
bltu 0x60010 rs1:x@7 rs2:x@12 offset:i12@20
bge 0x80010 rs1:x@7 rs2:x@12 offset:i12@20
bgeu 0xa0010 rs1:x@7 rs2:x@12 offset:i12@20
jal 0x12 rd:x@7 offset:i20@12
jalr 0x14 rd:x@7 rs:x@12 offset:i12@20
intr 0x1 rs:x@7
end 0x3 rs:x@7
fence 0x5
fence_i 0x7
extrw 0x16 extrd:u10@7 rs:x@17 imm:u10@22
extraw 0x18 extrd:u10@7 rs:x@17 imm:u10@22
ccr_decl 0x41 rnum:x@7
ccr_set 0x43 ccr:u5@7 value:u4@12
ccr_clr 0x45 ccr:u5@7
mmu_conf 0x44 rstart:x@7 rdepth:x@12 mmu_id:u4@17
mmu_setid 0x49 rd:x@7 mmu_id:u4@12
ss_pack_shape 0x40 rn:x@7 rc:x@12 rh:x@17 rw:x@22 rss:ss@27
ss_pack_stride 0x42 rn:x@7 rc:x@12 rh:x@17 rss:ss@27
l2_load_conf 0x46 rstride_d:ss@7 rstride_s:ss@10 l2_datatype:l2_datatype2@13 ddr_datatype:ddr_datatype3@15
l2_load_w_conf 0x48 rlen_compressed:x@7 rlen_decompressed:x@12 l2_datatype:l2_datatype2@17
    ddr_datatype:ddr_datatype3@19 enable_decompress:u1@22
l2_load_w 0x57 raddr_d:x@7 raddr_s:x@12 rvalid_c_num:x@17
l2_store_conf 0x4a rstride_d:ss@7 rstride_s:ss@10 l2_datatype:l2_datatype2@13 ddr_datatype:ddr_datatype3@15
l2_load 0x4c raddr_d:x@7 raddr_s:x@12 rshape:ss@17
l2_store 0x4e raddr_d:x@7 raddr_s:x@12 rshape:ss@17
dm_conf_broadcast 0x4b broadcast_if:u1@10 broadcast_w:u1@11 psum_cascade:u1@12
dm_load_l1_conf 0x50 rstride_s:ss@17 datatype:l2_datatype2@20 l1_type:l1_type2@22
dm_load_w_conf 0x2050 kernel_h:u5@17 kernel_w:u5@22 rstride_oc:x@27
dm_load_w_conf2 0xa050 rgroups:x@17 rgoc:x@22
dm_load_w_conf_deq 0x4050 quant_type:quant_type2@17
dm_store_of_conf 0x8050 rstride_d:ss@17 datatype:l2_datatype2@20
dm_load_l1 0x52 raddr_s:x@13 rhtoc_window:x@18 rshape:ss@23 l1_type:l1_type2@26
dm_load_w 0x54 raddr_s:x@13 raddr_bw:x@18 r_iochannels:ss@23 dest_type:dm_load_w_dest2@26
dm_load_act0 0x56 raddr_s:x@13 rlen:x@18 dest_channel:act0_channel1@23 is_by_channel:u1@24
dm_store_of 0x58 raddr_d:x@13 rshape:ss@18 src_channel:act0_channel1@21
pu_fetchif_conf1 0x5a stride_w:u5@17 stride_h:u5@22 rstride_s:ss@27
pu_fetchif_conf2 0x205a rgic:x@17 rgic_last:x@22
pu_fetchif_conf3 0x405a raddr_s:x@17 rgroups:x@22 rshape:ss@27
pu_fetchif_conf4 0x605a rpad_value:x@17 sspad:ss@27
pu_fetchif_conf_deq 0x805a ric:x@17 rbx:x@22 quant_type:quant_type2@27
pu_w_conf 0xa05a kernel_h:u5@17 kernel_w:u5@22
pu_of_conf1 0xc05a rgoc:x@17 rgoc_last:x@22 rstride_d:ss@27
pu_of_conf2 0xe05a raddr_d:x@17 rshape_d:ss@27
pu_compute_conf 0x1005a load_psum:u1@17 clr_psum:u1@18 dest_target:pu_output_dest1@19 release_if:u1@20
    mode:pu_compute_mode1@21
pu_compute 0x4d of_shift_mode:pu_of_shift_mode2@10
pu_forward_psum 0x5c raddr:x@13 rlen:x@18
pu_pdp0_mode_conf 0x5e mode:pu_pdp0_mode3@17
pu_pdp0_fetchif_conf1 0x205e stride_w:u5@17 stride_h:u5@22
pu_pdp0_fetchif_conf2 0x405e rgic:x@17 rgic_last:x@22
pu_pdp0_fetchif_conf3 0x605e rshape:ss@27
pu_pdp0_fetchif_conf4 0x805e rpad_value:x@17 sspad:ss@22
pu_pdp0_conf_deq 0xa05e rbx:x@17 quant_type:quant_type2@22
pu_pdp0_w_conf 0xc05e kernel_h:u5@17 kernel_w:u5@22
pu_pdp0_of_conf 0xe05e rstride_d:ss@17 rshape_d:ss@20
pu_pdp0_compute 0x4f raddr_s:x@10
act0_src1_conf 0x60 channel:act0_channel1@16 rshape:ss@17 rshift_bits:u5@20
act0_compute 0x74 raddr_d:x@12 channel:act0_channel1@20 target:act0_output_dest2@21 dest_datatype:act_output_type2@23
    is_by_channel:u1@25
mfu_memcpy 0x64 raddr_d:x@7 raddr_s:x@12 rstride_d:ss@17 rstride_s:ss@20 rshape:ss@23
mfu_memset 0x66 raddr_d:x@7 rv:x@12 rstride:ss@17 rshape:ss@20 l2_datatype:l2_datatype2@23
mfu_transpose_conf 0x62 rstride_d:ss@12 rstride_s:ss@15 l2_datatype:l2_datatype2@18 permute:mfu_trans_permute5@20
mfu_transpose 0x68 raddr_d:x@7 raddr_s:x@12 rshape:ss@17
mfu_pdp1_conf1 0xe2 stride_w:u5@12 stride_h:u5@17 rstride_s:ss@22 funct2:pdp_function2@25 rstride_d:ss@27
mfu_pdp1_conf2 0x162 rcount_w:x@12 rcount_h:x@17 rpe_h:x@22 rpe_last_h:x@27
mfu_pdp1_conf3 0x1e2 rpe_channels:x@12 rpe_last_channels:x@17 rpad_value:x@22 sspad:ss@27
mfu_pdp1_conf4 0x262 rwindow_w:x@12 rwindow_h:x@17 rscale:x@22 enable_h2c:u1@27 enable_bw:u1@28
mfu_pdp1_conf_deq 0x362 rscale:x@12 rbias:x@17 quant_type:quant_type2@22 rshift_bits:u5@24
mfu_pdp1_conf_quant 0x3e2 rscale:x@12 rbias:x@17 quant_type:quant_type2@22 rshift_bits:u5@24
mfu_pdp1_compute 0x6a raddr_d:x@7 raddr_s:x@12 rshape:ss@17
mfu_act1_conf_stride 0x462 rstride_s1:ss@12 rstride_s2:ss@15 rstride_d1:ss@18
mfu_act1_conf_src1 0x4e2 rslice:x@12 rright_repeats:x@17 rslice_repeats:x@22 sid:u1@27 slice_loc:slice_location1@28
mfu_act1_conf_src2 0x562 rleft_repeats:x@12 rshape:ss@17 sid:u1@20 source_type:act1_source_type1@21
mfu_act1_conf_dest 0x5e2 rlen:x@12 rshape:ss@17
mfu_act1_conf_deq 0x662 rscale:x@12 rbias:x@17 quant_type:quant_type2@22 sid:u1@24 rshift_bits:u5@25
mfu_act1_conf_quant 0x6e2 quant_type:quant_type2@12 rshift_bits:u5@14
mfu_act1_conf 0x762 funct4:mfu_act1_function4@12 is_by_channel:u1@16 is_16_segments:u1@17
mfu_act1_compute 0x72 raddr_d1:x@7 raddr_s1:x@12 raddr_s2:x@17 raddr_arg:x@22
ai2d_compute 0x51
"""


class Field(NamedTuple):
    name: str
    kind: str
    width: int
    lsb: int

    def encode(self, value: Any) -> int:
        number = ENUMS[self.kind].index(value) if self.kind in ENUMS else int(value)
        least = -(1 << self.width - 1) if self.kind == "i" else 0
        if not least <= number < least + (1 << self.width):
            raise ValueError(f"{self.name} = {value} does not fit {self.width} bits")
        return (number & (1 << self.width) - 1) << self.lsb

    def decode(self, word: int) -> int | str:
        number = word >> self.lsb & (1 << self.width) - 1
        if self.kind == "i":
            return number - (number >> self.width - 1 << self.width)
        names = ENUMS.get(self.kind, ())
        return names[number] if number < len(names) else number


@dataclass(frozen=True)
class Form:
    mnemonic: str
    bits: int
    size: int
    fields: tuple[Field, ...]

    def encode(self, *values: Any) -> bytes:
        word = self.bits + sum(field.encode(value) for field, value in zip(self.fields, values, strict=True))
        return word.to_bytes(self.size, "little")


def _form(row: str) -> Form:
    mnemonic, fixed = row.split()[:2]
    fields = tuple(
        Field(name, kind, int(width or {"x": 5, "ss": 3}[kind]), int(lsb))
        for name, kind, width, lsb in re.findall(r"(\w+):(\w+?)(\d?\d?)@(\d+)", row)
    )
    bits = int(fixed, 16)
    return Form(mnemonic, bits, 2 if bits & 1 and mnemonic != "l2_load_w" else 4, fields)


FORMS = {form.mnemonic: form for form in map(_form, re.split(r"\n(?=\S)", _TABLE.strip()))}
_OPCODE_MASK = 0x7F


def decode(text: bytes) -> Iterator[tuple[int, Form, list[Any]]]:
    """Each instruction's offset, form and field values."""
    by_opcode: dict[int, list[tuple[int, Form]]] = {}
    for form in FORMS.values():
        free = sum((1 << field.width) - 1 << field.lsb for field in form.fields)
        by_opcode.setdefault(form.bits & _OPCODE_MASK, []).append((~free, form))
    at = 0
    while at < len(text):
        for mask, form in by_opcode.get(text[at] & _OPCODE_MASK, ()):
            word = int.from_bytes(text[at : at + form.size], "little")
            if word & mask == form.bits:
                break
        else:
            raise CompileError(f"The KPU code holds no known instruction at {at:#x}. The kmodel is damaged.")
        yield at, form, [field.decode(word) for field in form.fields]
        at += form.size


def listing(text: bytes) -> str:
    """Straight-line code as text, with each register shown as the value that it holds."""
    if any(form.mnemonic == "jal" for _, form, _ in decode(text)):
        return _listing_by_number(text)
    x: list[tuple[str, int]] = [("", 0)] * 32  # the argument that it points into, if any, and a number
    ss = ["?"] * 8
    lines = []

    def show(field: Field, value: Any) -> str:
        if field.kind == "x":
            base, number = x[value]
            if not base and field.name.startswith("raddr") and number >> 28:
                base, number = f"glb{number >> 28}+", number & (1 << 28) - 1
            return f"{base}{number}"
        return ss[value] if field.kind == "ss" else str(value)

    for at, form, values in decode(text):
        match form.mnemonic, values:
            case "lui", [target, number]:
                x[target] = "", number << 12
            case "addi", [target, source, number]:
                x[target] = x[source][0], x[source][1] + number & 0xFFFFFFFF
            case "lw", [target, 0, offset]:
                x[target] = f"arg{offset // 4}+", 0
            case "add", [target, a, b]:
                x[target] = x[a][0] + x[b][0], x[a][1] + x[b][1]
            case (("ss_pack_shape" | "ss_pack_stride"), [*lanes, target]):
                ss[target] = "(" + ",".join(str(x[lane][1]) for lane in lanes) + ")"
            case _:
                operands = (f"{f.name}={show(f, v)}" for f, v in zip(form.fields, values, strict=True))
                lines.append(" ".join((f"{at:06x} ", form.mnemonic, *operands)))
    return "\n".join(lines) + "\n"


def _listing_by_number(text: bytes) -> str:
    """For code with loops, where what a register holds changes from round to round."""
    lines = []
    for at, form, values in decode(text):
        pairs = zip(form.fields, values, strict=True)
        operands = (f"{f.name}={f.kind if f.kind in ('x', 'ss') else ''}{value}" for f, value in pairs)
        lines.append(" ".join((f"{at:06x} ", form.mnemonic, *operands)))
    return "\n".join(lines) + "\n"
