"""Sound code is broken in one place, and the check must name the rule."""

import pytest

from compiler.ir.ops import const, make
from compiler.kmodel import read_kmodel
from compiler.targets.k230.checker import Violation, check
from compiler.targets.k230.emit.isa import FORMS
from compiler.targets.k230.online_cost.replay import replay
from tests.targets.k230.builds import build
from tests.targets.k230.networks import case, conv, image, pool


def code_of(network):
    built = build(network)
    function = built.functions[0].function
    sizes = [tensor.nbytes for tensor in function.inputs + function.outputs]
    sizes.append(len(read_kmodel(built.kmodel).modules[1].rdata))
    return [instruction for _, instruction in replay(function.text)], sizes


@pytest.fixture(scope="module")
def every_unit():
    x = image(1, 8, 20, 20)
    y = make("swish", conv(conv(conv(conv(x, 64, 1), 64, groups=64), 24), 24, relu=False))
    y = make("resize", pool(y, "max", 2), size=(13, 13), mode="linear")
    y = make("conv_transpose", y, const([[[[0.1, 0.2], [0.3, 0.4]]] * 24], "float32"), const([0], "float32"))
    return code_of(case([x], [make("transpose", y, perm=(0, 1, 3, 2))]))


def changed(code, mnemonic, field, change):
    place = 1 + [f.name for f in FORMS[mnemonic].fields].index(field)
    assert any(instruction[0] == mnemonic for instruction in code)
    value = change if callable(change) else lambda _: change
    return [(*i[:place], value(i[place]), *i[place + 1 :]) if i[0] == mnemonic else i for i in code]


def lane(index, value):
    return lambda lanes: (*lanes[:index], value, *lanes[index + 1 :])


BREACHES = [
    ("mmu_conf", "rdepth", 140_000, "inside the GLB"),
    ("mmu_conf", "rstart", 0, "segments overlap"),
    ("l2_load", "raddr_d", lambda at: at + (4 << 20), "stays in its data segment"),
    ("l2_store", "raddr_d", lambda at: at + 4, "stays in its argument"),
    ("l2_store", "rshape", lane(1, 0), "moves nothing"),
    ("l2_load_w_conf", "rlen_decompressed", 24_000, "weight load"),
    ("dm_load_l1", "rshape", lane(1, 25), "24 lanes"),
    ("dm_load_l1", "rshape", lane(2, 1025), "fits L1"),
    ("pu_w_conf", "kernel_w", 5, "agree on the kernel"),
    ("dm_load_w_conf2", "rgroups", 0, "real values"),
    ("dm_load_w", "raddr_s", lambda at: at + 1, "rows of 24"),
    ("dm_load_w", "raddr_bw", lambda at: at + 1, "start on a line"),
    ("dm_load_act0", "rlen", 14 * 33, "at most 32 rows"),
    ("dm_store_of_conf", "datatype", "fp16", "width of ACT0's output"),
    ("pu_of_conf1", "rgoc", 33, "32 output channels"),
    ("pu_fetchif_conf2", "rgic", 25, "24 input channels"),
    ("pu_fetchif_conf3", "rshape", lambda shape: (*shape[:3], shape[3] + 1), "cover the input exactly"),
    ("pu_compute_conf", "clr_psum", 1, "only a transposed convolution clears"),
    ("pu_compute_conf", "load_psum", 0, "forwarded only after|may overtake"),
    ("pu_compute_conf", "release_if", 0, "has taken the last one"),
    ("act0_compute", "raddr_d", 64, "in place"),
    ("pu_pdp0_w_conf", "kernel_h", 4, "PDP0 takes 3x3"),
    ("pu_pdp0_compute", "raddr_s", 1024, "half of PSUM"),
    ("mfu_act1_compute", "raddr_arg", lambda at: at + 1, "2-byte aligned"),
    ("mfu_act1_conf", "is_by_channel", 1, "16 segments take"),
    ("mfu_act1_conf_src1", "rslice", 65_536, "fit 16 bits"),
    ("mfu_act1_conf_dest", "rlen", lambda length: length + 1, "stretches to the result"),
    ("mfu_pdp1_conf4", "rwindow_h", 17, "takes this window"),
    ("mfu_pdp1_conf3", "sspad", lane(0, 3), "smaller than the window"),
    ("mfu_pdp1_conf3", "rpe_channels", 16, "PDP1's channels"),
    ("mfu_pdp1_conf_deq", "quant_type", "i8", "uint8 and float16"),
    ("mfu_pdp1_compute", "raddr_s", lambda at: at + 2, "rows start on lines"),
    ("mfu_transpose", "raddr_d", lambda at: at + 16, "rows start on lines"),
    ("extrw", "rs", 300 << 16 | 300, "65,536 pixels"),
    ("ccr_decl", "rnum", lambda count: count + 1, "counts what follows"),
    ("ccr_set", "value", lambda count: count + 1, "only when it is 0|0 at the end"),
    ("ccr_clr", "ccr", lambda ccr: (ccr + 16) % 32, "as often as its setter said"),
]


def test_sound_code_passes(every_unit):
    assert check(*every_unit) is None


@pytest.mark.parametrize(("mnemonic", "field", "change", "rule"), BREACHES, ids=[f"{b[0]}.{b[1]}" for b in BREACHES])
def test_a_broken_limit_is_named(every_unit, mnemonic, field, change, rule):
    code, sizes = every_unit
    with pytest.raises(Violation, match=rule):
        check(changed(code, mnemonic, field, change), sizes)


def without_wait(code, position):
    """The `ccr_clr` there is gone, and the counts are mended, so that only the race is left to find."""
    code, ccr = list(code), code[position][1]
    setter = max(at for at in range(position) if code[at][:2] == ("ccr_set", ccr))
    code[setter] = ("ccr_set", ccr, code[setter][2] - 1)
    gone = [position, *[setter] * (code[setter][2] == 0)]
    for at in gone:
        declaration = max(before for before in range(at) if code[before][0] == "ccr_decl")
        code[declaration] = ("ccr_decl", code[declaration][1] - 1)
    return [instruction for at, instruction in enumerate(code) if at not in gone and instruction != ("ccr_decl", 0)]


def test_any_dropped_wait_of_a_chain_is_a_race():
    x = image(1, 8, 12, 12)
    code, sizes = code_of(case([x], [pool(conv(x, 8), "mean")]))
    waits = [at for at, instruction in enumerate(code) if instruction[0] == "ccr_clr"]
    assert len(waits) >= 4
    for position in waits:
        with pytest.raises(Violation, match="may overtake"):
            check(without_wait(code, position), sizes)


def test_serial_code_without_its_fences_is_a_race():
    x = image(1, 8, 12, 12)
    code, sizes = code_of(case([x], [conv(x, 8)], schedule="serial"))
    check(code, sizes)
    with pytest.raises(Violation, match="may overtake"):
        check([instruction for instruction in code if instruction != ("fence",)], sizes)
