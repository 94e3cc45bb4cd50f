"""Small hand-assembled programs, on values that compiled models seldom hold, against the vendor's simulator."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from compiler import kmodel
from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu import KpuModule
from compiler.ir.graph import Variant
from compiler.ir.ops import make
from compiler.ir.types import F16, F32, I8, I16, U8, TensorType
from compiler.simulator import simulate
from compiler.targets import cpu
from compiler.targets.k230.emit.assembler import ARGUMENT_SHIFT, assemble
from compiler.targets.k230.emit.isa import FORMS
from tests.oracle import graph_of, placeholder

GLB, INPUT, OUTPUT = 1 << 28, 1 << ARGUMENT_SHIFT, 2 << ARGUMENT_SHIFT
ROW = 1024
TYPE_NAMES = {U8: "u8", I8: "i8", I16: "i16", F16: "disable"}
NO_PADS = 0, 0, 0, 0
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(F16)
SPECIAL = np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 65504, -65504, 6e-8, -6e-8, 1, -1], F16)


def bits(value):
    return int(np.float16(value).view(np.uint16))


def halves(rng, shape, special=0.1, spread=4.0):
    """Of all sizes, with a share of zeros, infinities and NaNs."""
    with np.errstate(over="ignore"):
        usual = (rng.normal(size=shape) * 2 ** rng.normal(0, spread, shape)).astype(F16)
    return np.where(rng.random(shape) < special, rng.choice(SPECIAL, shape), usual)


def values(rng, dtype, shape):
    if dtype == F16:
        return halves(rng, shape)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


class Bench:
    """A function that loads its input into GLB, runs `code` there, and stores all of it as its output."""

    def __init__(self):
        self.image, self.code, self.results = bytearray(), [], []

    def put(self, array):
        address = GLB + len(self.image)
        self.image += array.tobytes() + bytes(-array.nbytes % 96)
        return address

    def result(self, label, dtype, shape):
        self.results.append((label, len(self.image), dtype, shape))
        return self.put(np.zeros(shape, dtype))

    def build(self):
        image = np.frombuffer(self.image + bytes(-len(self.image) % ROW), U8).reshape(1, 1, -1, ROW)
        dense = image.shape[1:], image.shape[1:], "i8", "i8"
        head = [("mmu_conf", 0, 16, 0), ("mmu_conf", 16, image.size // 32, 1)]
        head += [("l2_load_conf", *dense), ("l2_load", GLB, INPUT, image.shape), ("fence",)]
        tail = [("fence",), ("l2_store_conf", *dense), ("l2_store", OUTPUT, GLB, image.shape), ("end", 0)]
        text = assemble(head) + (self.code if isinstance(self.code, bytes) else assemble(self.code)) + assemble(tail)
        type = TensorType(U8, image.shape)
        return kmodel.kpu_module([kmodel.KpuFunction(text, (type,), (type,))], bytes(8)), image

    def execute(self):
        module, image = self.build()
        return KpuModule(module).call(0, [image])

    def differences(self):
        module, image = self.build()
        x = placeholder("x", image.shape, "uint8")
        y = make("result", make("call", x, function=0, results=(x.type,)), index=0, type=x.type)
        on_cpu = cpu.generate([Variant({}, graph_of([x], [y]))])
        ((want,),) = simulate(kmodel.write_kmodel([on_cpu, module]), [[image]], seconds=60)
        kpu, found = KpuModule(module), {}
        for _ in range(2):  # the second call replays, and looks more up
            (got,) = kpu.call(0, [image])
            for label, start, dtype, shape in [*self.results, ("anywhere", 0, U8, image.shape)]:
                a, b = (np.ndarray(shape, f"u{dtype.itemsize}", side, start).ravel() for side in (got, want))
                if (wrong := np.flatnonzero(a != b)).size:
                    found[label] = wrong.size, [f"[{i:#x}] {a[i]:#x} for {b[i]:#x}" for i in wrong[:4]]
        return found


def act1(bench, label, sources, table, dtype, combine="add", shift=0):
    """A source is (array, scale, zero point, shift)."""
    shape = sources[0][0].shape
    layouts = [shape[1:], shape[1:] if sources[1:] else (0, 0, 0)]
    bench.code.append(("mfu_act1_conf_stride", *layouts, shape[1:]))
    for side, (x, scale, zero, right) in enumerate([*sources, (np.zeros((0,) * 4, F16), 1, 0, 0)][:2]):
        bench.code += [
            ("mfu_act1_conf_src1", max(x.shape[3], 1), 1, 1, side, "l2"),
            ("mfu_act1_conf_src2", 1, x.shape, side, "l2"),
            ("mfu_act1_conf_deq", bits(scale), zero, TYPE_NAMES[x.dtype], side, right),
        ]
    table, addresses = np.array(table, F16, ndmin=2), [*(bench.put(source[0]) for source in sources), 0][:2]
    bench.code += [
        ("mfu_act1_conf_dest", sources[0][0].size, shape),
        ("mfu_act1_conf_quant", TYPE_NAMES[dtype], shift),
        ("mfu_act1_conf", combine, len(table) > 1, table.shape[1] > 7),
        ("mfu_act1_compute", bench.result(label, dtype, shape), *addresses, bench.put(table)),
    ]


def random_table(rng, rows, segments, special):
    knees = np.sort(halves(rng, (rows, segments - 1), 0, 2), 1)
    unbounded = [[-np.inf, np.inf]] * rows
    with np.errstate(over="ignore"):
        bounds = np.sort(halves(rng, (rows, 2), special, 1) * 4, 1) if rng.random() < 0.4 else unbounded
    return np.hstack([knees, halves(rng, (rows, 2 * segments), special), bounds]).astype(F16)


@pytest.mark.parametrize("dtype", [F16, U8, I8, I16], ids=str)
def test_every_float16_passes_a_table_as_on_the_simulator(dtype):
    bench, x = Bench(), (EVERY_HALF.reshape(1, 1, 256, 256), 1, 0, 0)
    tables = {
        "identity": [0, 1, 1, 0, 0, -np.inf, np.inf],
        "overflow and zero times infinity": [1, 0, 300, 0.5, -60000, -65504, 65504],
        "subnormal, with a negative zero": [0, 1e-4, -3e-3, -0.0, 0, -9, 9],
    }
    for label, table in tables.items():
        act1(bench, label, [x], table, dtype)
    assert not bench.differences()


@pytest.mark.parametrize("special", [0, 0.1])
def test_random_element_wise_steps_match_the_simulator(special):
    bench, rng, types = Bench(), np.random.default_rng(1), [U8, I8, I16, F16]
    for case in range(120):
        sources = [
            (values(rng, types[rng.integers(4)], (2, 3, 5, 32)), 2 ** rng.normal(-4, 4), int(rng.integers(256)), right)
            for right in rng.choice([0, 0, 0, 3, 20], rng.integers(1, 3)).tolist()
        ]
        segments = 16 if case % 3 == 0 else 2
        table = random_table(rng, 3 if case % 5 == 0 else 1, segments, special)
        dtype, combine, shift = types[rng.integers(4)], ("add", "mul")[case % 2], 5 * (case % 7 == 0)
        label = f"{case}: {combine} {[str(s[0].dtype) for s in sources]} {table.shape} << {shift} to {dtype}"
        act1(bench, label, sources, table, dtype, combine, shift)
    assert not bench.differences()


def test_random_pools_match_the_simulator():
    bench, rng, types = Bench(), np.random.default_rng(2), [U8, I8, I16, F16]
    functions, nearly_all_nan = ("min", "max", "average", "sum"), np.array([np.nan] * 16 + [np.inf, -np.inf], F16)
    sources = [(dtype, None) for dtype in types] + [(F16, few) for few in (SPECIAL, SPECIAL[:2], nearly_all_nan)]
    for case, (function, (source, few), dtype) in enumerate(itertools.product(functions, sources, types)):
        x = values(rng, source, (1, 3, 9, 32)) if few is None else rng.choice(few, (1, 3, 9, 32))
        pad = int(rng.integers(2))
        fill, shape = (np.nan, 0, -65504)[rng.integers(3)], (1, 3, 4 + pad, 32)
        target = bench.result(f"{case}: {function} of {source} to {dtype}, {fill} x {pad}", dtype, shape)
        bench.code += [
            ("mfu_pdp1_conf1", 1, 2, x.shape[1:], function, shape[1:]),
            ("mfu_pdp1_conf2", 31 + pad, shape[2], 9, 9),
            ("mfu_pdp1_conf3", 3, 3, bits(fill), (pad, pad, pad, 0)),
            ("mfu_pdp1_conf4", 2, 3, bits(0.3), 0, 0),
            ("mfu_pdp1_conf_deq", bits(2 ** rng.normal(-3, 3)), 77, TYPE_NAMES[source], 2 * (case % 5 == 0)),
            ("mfu_pdp1_conf_quant", bits(2 ** rng.normal(1, 3)), bits(9), TYPE_NAMES[dtype], 3 * (case % 7 == 0)),
            ("mfu_pdp1_compute", target, bench.put(x), x.shape),
        ]
    assert not bench.differences()


def convolve(bench, label, x, weights, table, shift, dtype, shift_modes=("none",), fill=0, zero=3):
    """One pass for each shift mode, all on the same operands, with a column of padding on the left."""
    (_, inputs, rows, columns), (outputs, kernel_rows, kernel_columns, _) = x.shape, weights.shape
    shape = 1, outputs, rows - kernel_rows + 1, columns + 2 - kernel_columns
    addresses = bench.put(weights), bench.put(np.arange(outputs, dtype=U8))
    bench.code += [
        ("dm_load_l1_conf", x.shape[1:], "i8", "if_"),
        ("dm_load_l1", bench.put(x), 0, x.shape, "if_"),
        ("dm_load_w_conf", kernel_rows, kernel_columns, weights[0].size),
        ("dm_load_w_conf2", 1, outputs),
        ("dm_load_w_conf_deq", TYPE_NAMES[weights.dtype]),
        ("pu_w_conf", kernel_rows, kernel_columns),
        ("pu_fetchif_conf1", 1, 1, (24, rows, columns)),
        ("pu_fetchif_conf2", inputs, 0),
        ("pu_fetchif_conf3", 0, 1, (1, inputs, rows, columns + 1)),
        ("pu_fetchif_conf4", fill, (0, 0, 1, 0)),
        ("pu_fetchif_conf_deq", 31, zero, TYPE_NAMES[x.dtype]),
        ("pu_of_conf1", outputs, 0, shape[1:]),
        ("pu_of_conf2", 0, shape),
    ]
    for index, mode in enumerate(shift_modes):
        bench.code.append(("dm_load_w", *addresses, (0, inputs, outputs), "pu"))
        if last := index == len(shift_modes) - 1:
            bench.code += [
                ("dm_load_act0", bench.put(np.roll(table, -1, 1)), table.nbytes, "pu", len(table) > 1),
                ("dm_store_of_conf", shape[1:], "i8" if dtype.itemsize == 1 else "i16"),
                ("dm_store_of", bench.result(label, dtype, shape), shape, "pu"),
                ("act0_src1_conf", "pu", shape, shift),
                ("act0_compute", 0, "pu", "dm", "fp16" if dtype == F16 else TYPE_NAMES[dtype], len(table) > 1),
            ]
        bench.code += [
            ("pu_compute_conf", index > 0, 0, "act0" if last else "psum", last, "pu_mode_normal"),
            ("pu_compute", mode),
        ]


@pytest.mark.parametrize("special", [0, 0.1])
def test_random_convolution_passes_match_the_simulator(special):
    bench, rng, types = Bench(), np.random.default_rng(3), [U8, I8, I16, F16]
    for case in range(96):
        kernel = int(rng.choice([1, 3, 14])), int(rng.integers(1, 5))
        x = values(rng, types[rng.integers(2)], (1, int(rng.choice([1, 7, 24])), 16, 9))
        weights, dtype = values(rng, types[rng.integers(2)], (6, *kernel, 24)), types[case % 4]
        modes = rng.choice(["none", "left_shift_4", "right_shift_4"], rng.integers(1, 4)).tolist()
        shift, table = int(rng.integers(32)), random_table(rng, 6, 2, special)
        label = f"{case}: {x.dtype} {x.shape} by {weights.dtype} {kernel}, {modes} >> {shift} to {dtype}"
        convolve(bench, label, x, weights, table, shift, dtype, modes)
    assert not bench.differences()


def test_unusual_registers_of_a_pass_match_the_simulator():
    bench, rng = Bench(), np.random.default_rng(4)
    table = random_table(rng, 4, 2, 0)
    for dtype in U8, I8:
        x, weights = values(rng, dtype, (1, 5, 6, 6)), values(rng, U8, (4, 2, 2, 24))
        convolve(bench, f"{dtype}, one table", x, weights, table[:1], 12, F16)
        for number in 9, 200, 300, -7:
            convolve(bench, f"{dtype} padded with {number}", x, weights, table, 12, F16, fill=number)
            convolve(bench, f"{dtype} less {number}", x, weights, table, 12, F16, zero=number)
    assert not bench.differences()


def test_accumulators_overflow_as_on_the_simulator():
    bench, rng = Bench(), np.random.default_rng(5)
    x, table = rng.integers(200, 256, (1, 24, 32, 6)).astype(U8), np.array([[0, 1, 1, 0, 0, -np.inf, np.inf]] * 4, F16)
    weights = rng.integers(100, 128, (4, 31, 4, 24)).astype(I8) * np.array([1, -1, 1, -1], I8)[:, None, None, None]
    weights[2:, 20:] *= -1
    for passes in 1, 2, 3, 7:
        convolve(bench, f"{passes} passes", x, weights, table, 20, F16, ["left_shift_4"] * passes)
    convolve(bench, "one pass", x, np.full((4, 31, 4, 24), 255, U8), table, 20, F16, ["left_shift_4"])
    assert not bench.differences()


def test_transfers_convert_floats_as_on_the_simulator():
    bench, rng = Bench(), np.random.default_rng(6)
    exact = EVERY_HALF.astype(F32).view(np.uint32)
    wide = np.concatenate([exact + 0x1000, exact[::7] + 0xFFF, exact[::7] + 0x1001, rng.integers(0, 1 << 32, 13_000)])
    wide = wide[:96_000].astype(np.uint32).reshape(1, 1, -1, 1000)
    narrow, source = bench.result("narrowed", F16, wide.shape), bench.put(wide) - GLB
    widened, every = bench.result("widened", F32, (1, 1, 256, 256)), bench.put(EVERY_HALF)
    bench.code += [
        ("l2_load_conf", wide.shape[1:], wide.shape[1:], "fp16", "fp32"),
        ("l2_load", narrow, INPUT + source, wide.shape),
        ("l2_store_conf", (1, 256, 256), (1, 256, 256), "fp16", "fp32"),
        ("l2_store", OUTPUT, every, (1, 1, 256, 256)),
        ("l2_load_conf", (1, 256, 1024), (1, 256, 1024), "i8", "i8"),
        ("l2_load", widened, OUTPUT, (1, 1, 256, 1024)),
    ]
    assert not bench.differences()


def machine_code(*instructions):
    """Here the operands are numbers of registers."""
    return b"".join(FORMS[name].encode(*operands) for name, *operands in instructions)


def test_scalar_instructions_match_the_simulator():
    bench, pairs = Bench(), np.array([[7, 2], [-7, 2], [7, -2], [-70000, -70000], [2**31 - 1, 0x8081]], np.int32)
    bench.put(pairs)
    results = bench.result("results", pairs.dtype, (len(pairs), 24)) - GLB
    computed = [(name, 5, 3, 4) for name in ("add", "sub", "mul", "div", "divu", "rem", "remu")]
    computed += [(name, 5, 1, 4) for name in ("lh", "lhu", "lb", "lbu")]
    body = [("lw", 3, 1, 0), ("lw", 4, 1, 4)]
    for index, instruction in enumerate(computed):
        body += [instruction, ("sw", 2, 5, 4 * index)]
    for index, name in enumerate(("beq", "bne", "blt", "bltu", "bge", "bgeu")):
        body += [(name, 3, 4, 8), ("sh" if index % 2 else "sb", 2, 3, 52 + 4 * index)]
    body += [("auipc", 7, 0), ("jalr", 5, 7, 12), ("addi", 5, 0, -1), ("sub", 5, 5, 7), ("sw", 2, 5, 76)]
    body += [("jal", 5, 8), ("addi", 5, 0, -1), ("auipc", 7, 3), ("sub", 5, 7, 5), ("sw", 2, 5, 80)]
    body += [("addi", 1, 1, 8), ("addi", 2, 2, 96), ("addi", 6, 6, -1)]
    opening = [("addi", 1, 0, 0), ("mmu_setid", 1, 1), ("addi", 2, 1, results), ("addi", 6, 0, len(pairs))]
    bench.code = machine_code(*opening, *body, ("bne", 6, 0, -4 * len(body)))
    assert not bench.differences()


def test_code_that_branches_on_its_data_follows_each_sample():
    bench = Bench()
    bench.put(np.zeros(2, U8))
    bench.code = machine_code(("lui", 1, GLB >> 12), ("lbu", 2, 1, 0), ("beq", 2, 0, 8), ("sb", 1, 2, 1))
    module, image = bench.build()
    kpu = KpuModule(module)
    assert [kpu.call(0, [image + np.uint8(n)])[0].flat[1] for n in (0, 5, 0, 9)] == [0, 5, 0, 9]


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        (machine_code(("jal", 0, 0)), ExecutionError, "loops without end"),
        (machine_code(("jal", 0, 4000)), ExecutionError, "past its end"),
        (b"\x7f\x7f", ExecutionError, "is no instruction"),
        ([("l2_load", GLB, INPUT + 1, (1, 1, 1, ROW))], ExecutionError, "outside argument 0"),
        ([("mfu_memset", GLB + (4 << 20), 0, (1, 1, 1), (1, 1, 1, 1), "i8")], ExecutionError, "outside the KPU's"),
        ([("mfu_memset", GLB, 0, (0, 0, 0), (60000,) * 4, "i8")], ExecutionError, "outside the KPU's"),
        ([("pu_compute", "none")], ExecutionError, "no pu_compute_conf"),
        ([("l2_load_w_conf", 8, 8, "i8", "i8", 1), ("l2_load_w", GLB, INPUT, 23)], NotExecutable, "compressed"),
    ],
)
def test_faulty_code_is_refused_in_words(code, error, words):
    bench = Bench()
    bench.put(np.zeros(1, U8))
    bench.code = code
    with pytest.raises(ExecutionError, match=words) as caught:
        bench.execute()
    assert caught.type is error


def test_a_call_that_does_not_fit_the_function_is_refused():
    bench = Bench()
    bench.put(np.zeros(1, U8))
    module, image = bench.build()
    for index, inputs in (1, [image]), (0, [image[..., :9]]), (0, [image] * 3):
        with pytest.raises(ExecutionError):
            KpuModule(module).call(index, inputs)
    huge = replace(module.functions[0], parameters=(kmodel.Tensor("float32", (1 << 30, 1 << 30)),))
    with pytest.raises(ExecutionError, match="more than a K230 has"):
        KpuModule(replace(module, functions=(huge,))).call(0, [])


def test_an_output_may_be_many_times_the_chips_memory():
    bench = Bench()
    bench.put(np.full(1, 7, U8))
    module, image = bench.build()
    (function,), size = module.functions, 20 << 20
    roomy = replace(function, parameters=(function.parameters[0], kmodel.Tensor("uint8", (size,))))
    (output,) = KpuModule(replace(module, functions=(roomy,))).call(0, [image])
    assert (output.size, output[0]) == (size, 7)
