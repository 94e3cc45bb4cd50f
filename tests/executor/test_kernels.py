"""Each CPU kernel, on its own, against the vendor's simulator. Most must give its very bits."""

import struct
from itertools import product

import numpy as np
import pytest

from compiler.executor import ExecutionError, Executor, NotExecutable
from compiler.executor.stackvm.kernels import KERNELS
from compiler.kmodel.records import TYPE_NAMES
from compiler.simulator import SimulationError, simulate_many
from compiler.targets.cpu.isa import ENUMS
from tests.executor.bytecode import kernel_kmodel

F32 = np.float32
EDGES = F32([0, -0.0, np.nan, np.inf, -np.inf, 0.5, -0.5, 1.5, -1.5, 2.5, -3.5, 1e-40, 100, -100, 3e9, -3e9, 1e19, 300])
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
NO_CLAMP = F32([-np.inf, np.inf])
RESULT_COUNTS = {"top_k": 2, "split": 3, "lstm": 3}
FROM_THE_C_LIBRARY = {"acos", "acosh", "asin", "asinh", "cosh", "sinh", "pow", "lrn", "log_softmax", "selu"}
"""These are computed in double precision, so the last bit may differ."""


def floats(rng, *shape):
    return (rng.normal(size=shape) * 3).astype(F32)


def whole(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def elementwise(rng):
    wide = np.concatenate([EDGES, floats(rng, 4000), floats(rng, 78) * 1e4])
    for op in ENUMS["unary"]:
        if op not in ("bitwise_not", "rsqrt"):
            yield ("unary", op), wide
    for op, part in product(("round", "exp", "neg", "sign", "rsqrt"), EDGES.reshape(3, 6)):
        yield ("unary", op), part  # too short for the vector kernel
    for op, dtype in product(("abs", "neg", "sign", "square"), ("int32", "int64")):
        yield ("unary", op), whole(rng, dtype, 20) >> np.arange(20, dtype=dtype)
    yield ("unary", "logical_not"), EDGES > 0
    for op in ("add", "sub", "mul", "div", "mod", "min", "max", "pow", "logical_and"):
        yield ("binary", op), EDGES[:, None], EDGES
        yield ("binary", op), EDGES[:, None], np.delete(EDGES, 2)
        for dtype in INTEGERS:
            yield ("binary", op), whole(rng, dtype, 3, 1, 5), np.array([[1], [2], [-7], [100]]).astype(dtype)
    for op in ("logical_and", "logical_or", "logical_xor"):
        yield ("binary", op), EDGES[:, None] > 0, EDGES > 1
    for relation in ENUMS["compare"]:
        yield ("compare", relation), EDGES[:, None], EDGES
    yield "clamp", EDGES, -1.0, 2.0
    yield "clamp", whole(rng, "int32", 9), np.int32(-(2**30)), np.int32(2**30)
    yield ("where", False), EDGES[:, None] > 0, EDGES, 2.0
    yield ("where", True), EDGES > 0, F32([]), F32([])


def conversions(rng):
    for dtype in (*INTEGERS, "bool", "float16"):
        yield ("cast", dtype, 0), EDGES
        yield ("cast", "float32", 0), floats(rng, 9).astype(dtype) if dtype not in INTEGERS else whole(rng, dtype, 9)
    for source, target in product(("int8", "uint32", "int64"), INTEGERS):
        yield ("cast", target, 0), whole(rng, source, 9)
    for dtype, (zero_point, scale) in product(("uint8", "int8", "int16"), [(0, 1), (3, 1), (101, 0.037)]):
        parameter = np.frombuffer(struct.pack("<if", zero_point, scale), np.uint8)
        yield ("quantize", dtype), np.concatenate([EDGES, floats(rng, 999)]), parameter
        yield ("dequantize", "float32"), whole(rng, dtype, 99), parameter


def activations(rng):
    x = np.concatenate([EDGES, floats(rng, 20000)])
    for name in ("relu", "softsign", "softplus", "sigmoid", "swish", "hard_swish", "erf"):
        yield name, x
    for name in ("elu", "celu", "leaky_relu", "gelu"):
        yield name, x, 0.7
    for name in ("selu", "hard_sigmoid"):
        yield name, x, 0.3, 0.6
    yield "prelu", floats(rng, 2, 3, 4), floats(rng, 3, 1)


def normalisation(rng):
    x, (a, b, c) = floats(rng, 2, 5, 7, 300), floats(rng, 3, 5)
    for name, axis in product(("softmax", "log_softmax"), (0, 2, -1)):
        yield name, x, axis
    yield "softmax", x.ravel(), 0
    yield "softmax", F32([[0, np.nan], [-np.inf, -np.inf], [-np.inf, 0], [np.inf, 0], [-99, 0]]), 1
    yield ("layer_norm", -1, 1e-5, False), x, floats(rng, 300), floats(rng, 300)
    yield ("layer_norm", 2, 0.1, True), x, floats(rng, 7, 300), floats(rng, 7, 300)
    yield "instance_normalization", x, a, b, 1e-5
    yield "batch_normalization", x, a, b, c, a * a, 1e-5, None
    for size in (3, 4):
        yield "lrn", x[:1, ..., :3], 0.1, 0.75, 1.0, size


def reductions(rng):
    x = floats(rng, 3, 40, 50)
    holed = np.where(x > 5, F32(np.nan), x)
    for kind, axes in product(("sum", "mean", "min", "max"), ([0], [-1], [2, 0], [0, 1, 2])):
        yield ("reduce", kind), holed if kind in ("min", "max") else x, axes, 0.5, len(axes) == 1
        yield ("reduce", kind), whole(rng, "int32", 2, 3, 4), axes, np.int32(7), True
    yield ("reduce", "prod"), x[:, :4], [1], 5.0, False
    near = F32(rng.integers(0, 3, (4, 5, 9)) + rng.integers(0, 2, (4, 5, 9)) * 5e-7)
    for kind, values, axis, last in product(("min", "max"), (near, holed), (1, -1), (False, True)):
        yield ("reduce_arg", kind, TYPE_NAMES.index("int32" if last else "int64")), values, axis, last, last
    for axis, k, largest in product((1, 2), (1, 3, 5), (0, 1)):
        yield "top_k", near.round(), k, axis, largest, 1
        yield "top_k", rng.integers(0, 6, (2, 30, 30)), k, axis, largest, 1
    yield "hardmax", near.round(), 1
    for exclusive, reverse in product((False, True), repeat=2):
        yield "cum_sum", x, 1, exclusive, reverse


def indexing(rng):
    x = floats(rng, 3, 4, 5)
    for axis, positions in product((0, -1), (np.int64(-1), np.int32([[2, -3], [0, 0]]))):
        yield ("gather", axis), x, positions
    yield "gather_elements", x, 1, rng.integers(0, 4, (2, 6, 5))
    yield "gather_nd", x, 0, [[1, 2], [2, 3]]
    yield "gather_nd", x, 1, rng.integers(0, 4, (3, 2, 1))
    yield "gather_nd", x, 0, [1, 2, 3]
    yield "scatter_nd", x, [[1, 2], [0, 3], [1, 2]], floats(rng, 3, 5)
    for source, index in (x, [1, -1]), (x[0], 2), (x[0, 0], -1), ((x, x[0]), 1):
        yield "get_item", source, index
    for wraps, axis in product((0, 1), (0, 2, -1)):
        yield ("one_hot", wraps), [[0, -1, 2], [3, 1, -4]], 4, F32([0.5, 2]), axis
    yield "reverse_sequence", x, [1, 3, 2, 3], 1, 0
    for diagonal, upper in product((-1, 2), (0, 1)):
        yield "trilu", x, diagonal, upper


def layout(rng):
    x = floats(rng, 4, 3, 4, 6)
    yield "range", 0, 5, 2
    yield "range", 1.0, -2.0, -0.7
    yield "constant_of_shape", [2, 3], np.int16(7)
    yield "broadcast", x[0, 0, 0], [2, 6]
    yield "expand", x[:, :1], [1, 2, 1, 1]
    yield "tile", x, [1, 2, 1, 3]
    yield "transpose", x, [2, 0, 3, 1]
    yield ("concat", -2), (x, x[:, :, :1])
    for axis in (0, 4, -1):
        yield "stack", (x, -x), axis
    for axis in (0, -1):
        yield "split", x, axis, [1, 2, x.shape[axis] - 3]
    for begin, end, step in (1, 99, 1), (-5, -1, 2), (99, -99, -1), (4, 0, -3), (2, 2, 1), (-99, 3, 2):
        yield "slice", x, [1, begin], [3, end], [0, -1], [1, step]
    for mode, pads in product(range(4), ([[0, 0], [1, 2], [0, 0], [3, 1]], [[0, 1]] * 4, [[1, -1]] * 4)):
        yield ("pad", mode), x, pads, 7.0
    yield ("pad", 0), x, [[0, 0], [-1, 2], [1, -2], [-1, -1]], 7.0
    yield "bucket_pad", x, [4, 5, 4, 8]
    yield "space_to_batch", x, [2, 3], [[1, 0], [1, 1]]
    yield "batch_to_space", x, [2, 2], [[1, 0], [1, 2]]


def shapes(rng):
    x = floats(rng, 2, 1, 6, 1)
    yield from ((name, x) for name in ("rank", "shape_of", "size_of"))
    yield ("require", "Never shown.", False), True, x
    yield "fix_shape", x, None
    yield "flatten", x, -2
    for name, setting in ("reshape", [3, -1]), ("reshape", [5]), ("squeeze", [1, -1]), ("unsqueeze", [0, -2]):
        yield name, x, setting
        yield f"{name}_shape", list(x.shape), setting
    yield "transpose_shape", [2, 3, 4], [2, 0, 1]
    yield "broadcast_shape", ([2, 1, 4], [3, 1])
    for a, b in ([2, 1, 3, 4], [5, 4, 6]), ([4], [2, 4, 6]), ([3, 4], [4]):
        yield "mat_mul_shape", a, b
    image, weights, pads = [1, 3, 9, 12], [4, 3, 3, 2], [[1, 0], [2, 1]]
    yield "conv2d_shape", image, weights, pads, [2, 1], [1, 2], 1
    yield "conv2d_transpose_shape", image, weights, [2, 1], [1, 2], pads, [1, 0], 2
    for same, lower in product((False, True), repeat=2):
        yield "get_paddings", image, weights, [2, 1], [2, 1], same, lower


def windows(rng):
    x = floats(rng, 2, 3, 9, 14) - 4
    for kind, counts_pads in product(("mean", "sum", "min", "max"), (False, True)):
        start = {"min": np.inf, "max": -np.inf}.get(kind, 0.0)
        yield ("reduce_window2d", kind), x, start, [3, 2], [2, 1], [[1, 1], [0, 1]], [1, 2], None, counts_pads
    for mapping, size in product(range(5), ([18, 6], [1, 41])):
        for mode, rounding in (0, 0), *((1, rounding) for rounding in range(4)):
            yield ("resize_image", mode, mapping, rounding, False), x, None, [2, 3, *size], None, None, None
    yield ("resize_image", 0, 0, 0, False), whole(rng, "int8", 1, 1, 4, 4), None, [1, 1, 7, 9], None, None, None


def products(rng):
    shapes = (
        [(2, 1, 5, 99), (3, 99, 40)],
        [(99,), (2, 99, 3)],
        [(30, 99), (99,)],
        [(99,), (99,)],
        [(1, 9000), (9000, 2)],
    )
    for a, b in shapes:
        yield "mat_mul", floats(rng, *a), floats(rng, *b)
    yield "mat_mul", whole(rng, "int32", 3, 4), whole(rng, "int32", 4, 5)
    x, bias, pads = floats(rng, 2, 6, 9, 8), floats(rng, 6), [[1, 2], [0, 1]]
    for groups in (1, 2, 6):
        weights = floats(rng, 6, 6 // groups, 3, 2)
        yield ("conv2d", 0), x, weights, bias, [2, 1], pads, [1, 2], groups, F32([-9, 20]) if groups > 1 else NO_CLAMP
        yield ("conv2d_transpose", 0), x, weights, bias, [2, 6, 17, 9], [2, 1], pads, None, [1, 2], groups, NO_CLAMP
    for direction, ways in (0, 1), (1, 1), (2, 2):
        weights = floats(rng, ways, 12, 4) / 9, floats(rng, ways, 12, 3) / 9, floats(rng, ways, 24) / 9
        states = floats(rng, 2, ways, 1, 3)
        yield ("lstm", direction, 0, ()), floats(rng, 5, 1, 4), *weights, [5], *states, *[None] * 4, 3, None, 3


FAMILIES = (
    elementwise,
    conversions,
    activations,
    normalisation,
    reductions,
    indexing,
    layout,
    shapes,
    windows,
    products,
)


def name_of(call):
    return call if isinstance(call, str) else call[0]


def difference(call, got, want):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    same = (got == want) | ((got != got) & (want != want))
    if not FROM_THE_C_LIBRARY.isdisjoint([call] if isinstance(call, str) else call) and got.dtype.kind == "f":
        same |= np.isclose(got, want, rtol=1e-6, atol=1e-6)
    return None if same.all() else f"{(~same).sum()} of {same.size}: {got[~same][:4]}, not {want[~same][:4]}"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_kernel_gives_the_results_of_the_simulator(family):
    cases = list(family(np.random.default_rng(0)))
    kmodels = [kernel_kmodel(*case, result_count=RESULT_COUNTS.get(name_of(case[0]), 1)) for case in cases]
    outcomes, wrong = simulate_many([(kmodel, [[]]) for kmodel in kmodels], seconds=5), []
    for index, ((call, *_), kmodel, outcome) in enumerate(zip(cases, kmodels, outcomes, strict=True)):
        assert not isinstance(outcome, SimulationError), f"case {index}, {call}: {outcome}"
        for got, want in zip(Executor(kmodel).run([]), outcome[0], strict=True):
            if found := difference(call, got, want):
                wrong.append(f"case {index}, {call}: {found}")
    assert not wrong, "\n".join(wrong)


def test_every_kernel_has_a_case():
    assert {name_of(case[0]) for family in FAMILIES for case in family(np.random.default_rng(0))} == set(KERNELS)


REFUSED = [
    ("must have one type", ("binary", "add"), 1.0, 1),
    ("no bitwise_and for int64", ("binary", "bitwise_and"), 1, 1),
    ("no add for bool", ("binary", "add"), True, True),
    ("divides an integer by 0", ("binary", "div"), 1, 0),
    ("no abs for uint8", ("unary", "abs"), np.uint8(1)),
    ("cannot convert float32 to float64", ("cast", "float64", 0), 1.0),
    ("cannot reflect 2 and 0", ("pad", 1), [1, 2], [[2, 0]], 0),
    ("nothing finite", ("reduce_arg", "max", TYPE_NAMES.index("int64")), F32([np.nan]), 0, True, False),
    ("no kernel for it", "relu6", 1.0),
    ("Too long.", ("require", "Too long.", False), False, 1.0),
]


def test_what_stops_the_simulator_is_an_error_that_says_why():
    kmodels = [kernel_kmodel(*case) for _, *case in REFUSED]
    outcomes = simulate_many([(kmodel, [[]]) for kmodel in kmodels], seconds=5)
    for (message, *_), kmodel, outcome in zip(REFUSED, kmodels, outcomes, strict=True):
        assert isinstance(outcome, SimulationError), message
        with pytest.raises(ExecutionError, match=message) as caught:
            Executor(kmodel).run([])
        assert not isinstance(caught.value, NotExecutable)


@pytest.mark.parametrize(
    ("message", "case"),
    [
        ("index 3 lies outside an axis of length 3", (("gather", 0), [1, 2, 3], 3)),
        ("index -1 lies outside", ("gather_elements", [1, 2, 3], 0, [-1])),
        (r"cannot be viewed as \[4\]", ("reshape", [1, 2, 3], [4])),
        ("rank 5", ("mat_mul", np.ones((1,) * 5), np.ones((1,) * 5))),
        ("no board can hold", ("tile", [1], [1 << 40])),
    ],
)
def test_what_would_read_stray_memory_or_never_end_is_an_error(message, case):
    with pytest.raises(ExecutionError, match=message):
        Executor(kernel_kmodel(*case)).run([])
