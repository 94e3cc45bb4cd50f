"""For every rule, graphs on which it must fire; with `miss` set, graphs that are almost those, on which it must not."""

import math

import numpy as np

from compiler.ir.dims import Variable, symbol
from compiler.ir.ops import const, make
from compiler.ir.types import F16, F32, I8, I32, U8
from tests.optimise.drawing import SAME, TO_NCHW, VALID, channels, concat, mean, pad, relu, reshape, take, transpose

GRID = {"scale": 0.05, "zero": 3}
OTHER_GRID = {"scale": 0.05, "zero": 4}
ALL = slice(None)
EXAMPLES = []


def example(*rules):
    """The function gives one output or several."""

    def register(build):
        EXAMPLES.extend((rule, build) for rule in rules or [build.__name__])
        return build

    return register


def rounded(x, grid=GRID):
    return make("fake_quant", x, dtype=I8, **grid)


def quantised(x, grid=GRID):
    return make("quantize", x, dtype=I8, **grid)


def gather(x, order, axis=1):
    return make("gather", x, order, axis=axis)


def per_channel(d, miss=False):
    """A near miss varies along the rows, which are sometimes as many as the channels."""
    return d.positive(d.h, 1) if miss else d.positive(d.c, 1, 1)


def flat(x):
    return reshape(x, *x.shape[:2], x.shape[2] * x.shape[3])


def mixed(x):
    """A reshape that leaves no axis but the first whole."""
    return reshape(x, x.shape[0], x.shape[1] // 2, x.shape[2] * x.shape[3] * 2)


# Arithmetic


@example()
def constant_to_the_right(d, miss):
    return make("div" if miss else str(d.random.choice(["add", "mul", "min", "max"])), per_channel(d), d.input())


@example()
def drop_neutral_operand(d, miss):
    return make("tanh", make("mul", d.input(d.c, 1), np.ones((d.c, 3 if miss else 1), "f")))


@example()
def subtraction_as_addition(d, miss):
    return make("sub", d.input(dtype=U8), 3) if miss else make("sub", d.input(), per_channel(d))


@example()
def subtraction_from_constant(d, miss):
    return make("sub", d.input() if miss else per_channel(d), d.conv())


@example()
def negation_as_scale(d, miss):
    return make("neg", d.input(dtype=I32) if miss else d.conv())


@example()
def division_as_scale(d, miss):
    y = make("div", d.input(), per_channel(d))
    return make("floor", y) if miss else y


@example("division_as_scale")
def division_by_a_number_whose_reciprocal_underflows(d, miss):
    return make("div", d.input(), 3e38 if miss else 3.0)


@example()
def simple_power(d, miss):
    return make("pow", make("exp", d.input()), 1.5 if miss else float(d.random.choice([2, 3, 0.5, -0.5])))


@example()
def reciprocal_root(d, miss):
    return make("div", 2.0 if miss else 1.0, make("sqrt", make("exp", d.input())))


@example()
def merge_scales(d, miss):
    return make("mul", make("mul", d.input(), per_channel(d)), per_channel(d, miss))


@example()
def merge_shifts(d, miss):
    step = 1.5 * 2**23 if miss else 1.5
    return make("add", make("add", d.input(), step), 1 - step)


@example()
def scale_before_shift(d, miss):
    shifted = make("add", make("matmul", d.input(), d.normal(d.w, 3)), d.normal(3))
    return make("mul", shifted, 0.25), *([shifted] if miss else [])


@example()
def bound_as_clamp(d, miss):
    return make(str(d.random.choice(["min", "max"])), d.input(), per_channel(d) if miss else 0.5)


@example()
def merge_clamps(d, miss):
    bounds = [(-1.0, 1.0), (-1.0, 1.0), (2.0, 3.0), (-3.0, 0.5)][d.random.integers(4)]
    inner = make("clamp", d.input(), low=-1.0, high=1.0)
    return make("clamp", make("neg", inner) if miss else inner, low=bounds[0], high=bounds[1])


@example()
def constant_condition(d, miss):
    condition = np.arange(d.w) > (0 if miss else d.random.choice([-1, d.w]))
    return make("where", condition, d.input(), d.input())


# Quantisation


@example()
def round_trip_as_fake_quant(d, miss):
    return make("dequantize", quantised(d.input()), **(OTHER_GRID if miss else GRID))


@example()
def drop_second_rounding(d, miss):
    return rounded(rounded(d.input()), {"scale": 0.07, "zero": 3} if miss else GRID)


@example("drop_second_rounding", "quantise_on_own_grid")
def integers_of_another_width(d, miss):
    x = make("dequantize", d.input(dtype=U8 if miss else I8), **GRID)
    return rounded(x), quantised(x)


@example()
def quantise_on_own_grid(d, miss):
    return quantised(rounded(d.input()), OTHER_GRID if miss else GRID)


@example()
def quantise_through_pad(d, miss):
    return rounded(pad(d.input(), value=0.33 if miss else 0.0))


@example()
def quantise_through_transpose(d, miss):
    return quantised((mixed if miss else transpose)(d.input()))


@example()
def quantise_through_reshape(d, miss):
    return quantised((transpose if miss else mixed)(d.input()))


@example("quantise_through_concat", "activation_into_parts", "arithmetic_into_parts")
def work_on_a_concat(d, miss):
    def whole():
        return concat(d.conv(), d.conv(outputs=3))

    a, b, c = [whole()] * 3 if miss else [whole() for _ in range(3)]
    return quantised(a), relu(b), make("mul", c, d.normal(d.c + 3, 1, 1))


@example()
def transpose_before_dequantise(d, miss):
    x = make("dequantize", d.input(dtype=U8), **GRID)
    return transpose(x), *([x] if miss else [])


@example()
def drop_trip_through_float16(d, miss):
    whole = make("floor", d.input())
    return make("tanh", make("cast", make("cast", whole, dtype=I32 if miss else F16), dtype=F32))


# Spellings


@example()
def swish(d, miss):
    x = d.input()
    return make("mul", make("sigmoid", d.input() if miss else x), x)


@example()
def swish_with_slope(d, miss):
    x = d.input()
    return make("mul", x, make("sigmoid", make("mul", x, per_channel(d) if miss else 1.702)))


@example()
def swish_as_quotient(d, miss):
    x = d.input()
    return make("div", x, make("add", 2.0 if miss else 1.0, make("exp", make("neg", x))))


def relu6_gate(x, miss):
    return make("clamp", make("add", x, 3.0), low=0.0, high=5.0 if miss else 6.0)


@example("hard_swish")
def hard_swish_of_paddle(d, miss):
    x = d.input()
    return make("div", make("mul", x, relu6_gate(x, miss)), 6.0)


@example("hard_swish")
def hard_swish_of_keras(d, miss):
    x = d.input()
    return make("mul", make("mul", relu6_gate(x, miss), 1 / 6), x)


@example("hard_swish")
def hard_swish_by_hard_sigmoid(d, miss):
    x = d.input()
    return make("mul", x, make("clamp", make("add", make("mul", x, 0.2 if miss else 1 / 6), 0.5), low=0.0, high=1.0))


@example()
def gelu(d, miss):
    x = d.input()
    gate = make("add", make("erf", make("div", x, 1.5 if miss else math.sqrt(2))), 1.0)
    a, b, c = d.random.permutation(np.array([x, gate, const(0.5)], object))
    return make("mul", make("mul", a, b), c)


@example("softplus", "mish")
def mish(d, miss):
    x = d.input()
    return make("mul", x, make("tanh", make("log", make("add", make("exp", x), 2.0 if miss else 1.0))))


@example()
def leaky_relu(d, miss):
    x = d.input()
    return make("max", make("mul", x, 1.5 if miss else 0.1), x)


@example()
def prelu_with_one_slope(d, miss):
    return make("prelu", d.input(), per_channel(d) if miss else np.full((d.c, 1, 1), d.random.normal(), "f"))


def moments(d, miss):
    x, axes = d.input(), (1,) if miss else [(3,), (2, 3)][d.random.integers(2)]
    centred = make("sub", x, mean(x, *axes))
    return x, mean(x, *axes), centred, make("add", mean(make("pow", centred, 2.0), *axes), 1e-3)


@example("layer_norm", "affine_into_layer_norm")
def layer_norm(d, miss):
    _, _, centred, variance = moments(d, miss)
    return make("add", make("mul", make("div", centred, make("sqrt", variance)), d.normal(d.w)), d.normal(d.w))


@example()
def affine_into_layer_norm(d, miss):
    norm = make("layer_norm", d.input(), d.normal(d.w), d.normal(d.w), axis=3, epsilon=1e-5)
    return make("mul", norm, d.normal(d.h, 1) if miss else d.normal(1, d.w))


@example()
def layer_norm_by_reciprocal(d, miss):
    _, _, centred, variance = moments(d, miss)
    return make("mul", make("rsqrt", variance), centred)


@example()
def layer_norm_of_keras(d, miss):
    x, middle, _, variance = moments(d, miss)
    gain = make("mul", make("rsqrt", variance), d.normal(d.w))
    return make("add", make("mul", x, gain), make("sub", d.normal(d.w), make("mul", middle, gain)))


def mean_square(d, miss):
    x = d.input()
    return x, make("add", mean(make("pow", x, 2.0), 1 if miss else 3), 1e-3)


@example()
def rms_norm(d, miss):
    x, squares = mean_square(d, miss)
    return make("div", x, make("sqrt", squares))


@example()
def rms_norm_by_reciprocal(d, miss):
    x, squares = mean_square(d, miss)
    return make("mul", x, make("div", 1, make("sqrt", squares)))


# Layout


@example()
def merge_transposes(d, miss):
    x = transpose(d.input())
    return transpose(make("cumsum", x, axis=1) if miss else x, (1, *d.random.permutation([0, 2, 3])))


@example()
def merge_reshapes(d, miss):
    x = (transpose if miss else flat)(d.input())
    return reshape(x, 2, x.type.size // 2)


@example()
def unit_axes_into_reshape(d, miss):
    x = flat(d.input())
    return transpose(x, (0, 2, 1)) if miss else reshape(x, 1, *x.shape)


@example()
def merge_broadcasts(d, miss):
    x = make("expand", d.input(d.c, 1, 1), shape=(d.c, d.h, 1))
    return make("expand", make("cumsum", x, axis=1) if miss else x, shape=d.shape)


@example()
def activation_through_transpose(d, miss):
    x = transpose(d.input())
    return transpose(make("cumsum", x, axis=1) if miss else make("leaky_relu", x, alpha=0.2))


@example()
def activation_through_reshape(d, miss):
    x = mixed(d.input())
    return make("softmax", x, axis=2) if miss else make("tanh", x)


@example()
def arithmetic_through_transpose(d, miss):
    x = transpose(d.input(d.n, d.c, d.h, 1) if miss else d.input())
    return (
        make("prelu", make("sub", d.input(d.h, d.w, 1), x), d.normal(d.c))
        if not miss
        else make("add", x, d.input(3, 1))
    )


@example("arithmetic_through_transpose")
def bias_and_activation_between_transposes(d, miss):
    x = transpose(d.input(1, d.c, 1, d.w))
    y = make("add", reshape(x, 1, d.w, d.c), d.normal(2, 1, d.c) if miss else d.normal(d.c))
    return y if miss else transpose(reshape(make("leaky_relu", y, alpha=0.2), *x.shape), TO_NCHW)


@example()
def arithmetic_through_reshape(d, miss):
    x = (mixed if miss else flat)(d.input())
    return make("prelu", x, d.normal(x.shape[1], 1))


@example("arithmetic_through_reshape")
def two_reshaped_operands(d, miss):
    return make("sub", flat(d.input()), flat(d.input(d.n, d.c, d.h * 2, d.w // 2) if miss else d.input()))


@example("pad_through_transpose", "slice_through_transpose", "concat_through_transpose")
def per_axis_work_on_a_transpose(d, miss):
    """A near miss works along an axis that the operand does not have."""
    x = transpose(d.input())
    x = reshape(x, 1, 1, *x.shape) if miss else x
    padded = make("pad", x, pads=[(0, 1), (2, 1), (0, 3), (1, 0), (0, 0), (0, 0)][: x.rank], mode="edge")
    return padded, take(padded if miss else x, ALL, slice(3, 0, -2)), concat(x, d.input(*x.shape))


@example()
def reduce_through_transpose(d, miss):
    x = transpose(d.input())
    return make("arg_reduce", x, kind="max", axis=1) if miss else mean(x, 1, 3)


@example()
def softmax_through_transpose(d, miss):
    return make("softmax", transpose(d.input(d.n, 1 if miss else d.c, d.h, d.w)), axis=3)


@example()
def transpose_away_from_conv(d, miss):
    x = d.input(d.n, d.h, d.w, d.c)
    choices = [make("mul", x, d.normal(d.c)), pad(x, (*SAME, (0, 0))), gather(x, d.order(d.c), 3)]
    return d.conv(transpose(make("mul", x, x) if miss else choices[d.random.integers(3)], TO_NCHW))


@example()
def conv_1d_along_rows(d, miss):
    op = str(d.random.choice(["conv", "conv_transpose"]))
    x = d.input(d.n, d.c, d.h + 4, 3 if miss and op == "conv" else 1)
    width = 3 if miss else 1
    return d.conv(x, kernel=(3, width), op=op, strides=(2, 1), dilations=(2, 1), pads=((1, 2), (0, 0)))


@example()
def broadcast_into_arithmetic(d, miss):
    wide = make("expand", d.input(d.c, 1), shape=(d.c, 5))
    return make("add", d.input(d.c, 5), make("tanh", wide) if miss else wide)


# Parts


@example()
def merge_slices(d, miss):
    x = take(d.input(), ALL, slice(1, None), slice(None, None, -1), slice(1, None, 2))
    return take(make("cumsum", x, axis=1) if miss else x, ALL, slice(1, None, 2), slice(1, 3), slice(None, None, -1))


@example()
def gather_as_slice(d, miss):
    return gather(d.input(), const([0, 1, 3] if miss else [[1, 3], -2, [[-3], [-2]]][d.random.integers(3)]))


@example()
def slice_of_concat(d, miss):
    spans = [(d.c, 3 * d.c), (d.c + 1, 2 * d.c, 2), (0, d.c)]
    return channels(concat(d.input(), d.input(), d.input()), *((1, d.c + 1) if miss else spans[d.random.integers(3)]))


@example()
def slice_into_parts(d, miss):
    return take(concat(d.input(), d.input()), ALL, slice(None, None, -1 if miss else 1), slice(1, 3))


@example()
def slice_through_reshape(d, miss):
    return channels((mixed if miss else flat)(concat(d.input(), d.input())), 0, 2)


@example()
def concat_of_slices(d, miss):
    x = d.input()
    return concat(d.input(), channels(x, 0, 1), channels(x, 2 if miss else 1, 3), channels(x, 0, 2))


@example("concat_of_slices")
def stack_of_a_vector_s_items(d, miss):
    vector, other = d.input(5), d.input(5)
    items = [gather(other if miss and i == 1 else vector, const(i), 0) for i in range(3)]
    return concat(*(reshape(item, 1) for item in items), axis=0)


# Channels


@example()
def channel_shuffle(d, miss):
    split = reshape(d.input(), d.n, 2, d.c // 2, d.h * d.w)
    return d.conv(reshape(transpose(split, (0, 1, 3, 2) if miss else (0, 2, 1, 3)), *d.shape))


@example()
def gather_as_shuffle(d, miss):
    return gather(d.input(d.n, 6, d.h), const([0, 3, 1, 4, 5, 2] if miss else [0, 3, 1, 4, 2, 5]))


@example()
def gather_through_transpose(d, miss):
    return gather(transpose(d.input()), const([[1, 0], [3, 1]] if miss else [[1, 0, 3], [2]][d.random.integers(2)]), 3)


@example()
def reversal_as_gather(d, miss):
    return d.conv(channels(d.input(), None, 0 if miss else None, -1))


@example()
def swapped_parts_as_gather(d, miss):
    x = d.input()
    return d.conv(concat(channels(x, 1, None), channels(d.input() if miss else x, 0, 1)))


@example()
def channel_order_through_transpose(d, miss):
    x = d.input()
    return transpose(gather(x, d.order(d.h), 2) if miss else gather(x, d.order(d.w), 3), TO_NCHW)


def reordered(d, miss, x=None):
    """A near miss takes one channel twice."""
    return gather(x or d.input(), const([1, 1, *range(2, d.c)]) if miss else d.order(d.c))


@example()
def channel_order_through_layer(d, miss):
    return make("resize", pad(relu(reordered(d, miss))), size=(5, 9), mode="linear")


@example()
def channel_order_through_arithmetic(d, miss):
    return make("mul", make("add", reordered(d, miss), per_channel(d)), d.normal(d.w))


@example()
def channel_order_into_next_conv(d, miss):
    return d.conv(reordered(d, miss), groups=int(d.random.choice([1, d.c])))


@example("channel_order_into_next_conv", "channel_order_into_conv")
def channel_order_across_groups(d, miss):
    return reordered(d, False, d.conv(reordered(d, False), groups=2 if miss else 1))


# Windows


@example()
def merge_pads(d, miss):
    return pad(pad(d.input(), ((1, 0), (2, 1)), value=1.0), value=2.0 if miss else 1.0)


@example()
def pad_into_conv(d, miss):
    wrong = [{"value": 5.0}, {"mode": "reflect"}, {"pads": ((1, 1), *SAME)}][d.random.integers(3)]
    return d.conv(pad(d.input(), **{"pads": ((0, 1), (2, 1)), **(wrong if miss else {})}), strides=(2, 1))


@example()
def pad_into_conv_transpose(d, miss):
    padded = pad(d.input(), ((0, 1), (1, 0)), value=float(miss))
    return d.conv(padded, op="conv_transpose", strides=(2, 1), pads=((0, 2), (1, 1)))


@example()
def crop_into_conv_transpose(d, miss):
    return take(d.conv(op="conv_transpose", strides=(2, 2)), ALL, ALL, slice(1, -2), slice(0, -1, 2 if miss else 1))


@example("pad_into_pool")
def zeros_before_a_max_pool(d, miss):
    x = d.input()
    return make("pool", pad(make("neg", relu(x)) if miss else relu(x)), kind="max", window=(2, 2), strides=(2, 2))


@example("pad_into_pool")
def zeros_before_a_mean_pool(d, miss):
    return make("pool", pad(d.input()), kind="mean", window=(3, 3), pads=SAME if miss else VALID)


@example("pad_into_pool")
def a_window_of_padding_alone(d, miss):
    return make("pool", pad(d.input(), value=-math.inf), kind="max", window=(1, 1) if miss else (2, 2))


def atrous(d, between=lambda x: x, **attributes):
    spread = make("space_to_batch", d.input(), block=(2, 2), pads=((2, 2), (1, 3)))
    conv = d.conv(spread, kernel=(2, 2), **{"pads": VALID, **attributes})
    return make("batch_to_space", between(conv), block=(2, 2), crops=((0, 1), (2, 0)))


@example()
def dilated_conv(d, miss):
    wrong = [{"strides": (2, 2)}, {"pads": SAME}][d.random.integers(2)]
    return atrous(d, **(wrong if miss else {"groups": 2, "clamp": (0.0, 6.0)}))


@example("dilated_conv")
def dilated_conv_of_open_length(d, miss):
    length = symbol(Variable("length", 7, 20))
    extra = (0, -length % 3)
    spread = make("space_to_batch", d.input(1, d.c, 1, length), block=(1, 3), pads=((0, 0), extra))
    conv = d.conv(spread, kernel=(1, 3), pads=VALID)
    return make("batch_to_space", conv, block=(3, 1) if miss else (1, 3), crops=((0, 0), (0, 0) if miss else extra))


@example("activation_through_batch_to_space", "dilated_conv")
def rounding_before_batch_to_space(d, miss):
    return atrous(d, lambda x: make("softmax", x, axis=3) if miss else make("tanh", x))


@example()
def unit_block(d, miss):
    block = (2, 2) if miss else (1, 1)
    spread = make("space_to_batch", d.input(), block=block, pads=((0, 2), (1, 1)))
    return make("batch_to_space", spread, block=block, crops=((1, 0), (0, 2)))


@example("split_space_to_batch", "split_batch_to_space")
def blocks_with_no_conv_between(d, miss):
    block = (1, 1) if miss else (2, 3)
    spread = make("space_to_batch", d.input(), block=block, pads=((0, 2), (1, -(d.w + 1) % 3)))
    return make("batch_to_space", make("cumsum", spread, axis=0), block=block, crops=((1, 0), (0, 2)))


@example()
def focus_into_conv(d, miss):
    last = bool(d.random.integers(2))
    x = d.input(d.n, d.h, d.w, d.c) if last else d.input()
    corners = [(0, 0), (1, 0), (0, 1), (0, 0) if miss else (1, 1)]
    phases = [take(x, *[ALL] * (2 - last), slice(i, None, 2), slice(j, None, 2)) for i, j in corners]
    return d.conv(transpose(concat(*phases, axis=3), TO_NCHW) if last else concat(*phases), outputs=5)


@example()
def space_to_depth_into_conv(d, miss):
    perm = (0, 1, 2, 4, 3, 5) if miss else [(0, 3, 5, 1, 2, 4), (0, 1, 3, 5, 2, 4)][d.random.integers(2)]
    blocks = transpose(reshape(d.input(), d.n, d.c, d.h // 2, 2, d.w // 2, 2), perm)
    return d.conv(reshape(blocks, d.n, 4 * d.c, d.h // 2, d.w // 2), outputs=5, strides=(1, 2))


# Fusion


def any_filter(d, x=None, **attributes):
    op, groups = str(d.random.choice(["conv", "conv_transpose"])), int(d.random.choice([1, 2, d.c]))
    return d.conv(x, op=op, groups=groups, **attributes)


@example()
def clamp_into_conv(d, miss):
    conv = any_filter(d, clamp=(-1.0, 1.0))
    return relu(conv), *([conv] if miss else [])


@example()
def scale_into_conv(d, miss):
    return make("mul", any_filter(d, clamp=(0.0, math.inf)), per_channel(d, miss))


@example("scale_into_conv")
def negative_scale_after_a_clamp(d, miss):
    return make("mul", any_filter(d, clamp=(-0.5, 1.0)), -2.0 if miss else 2.0)


@example("scale_into_conv", "shift_into_conv")
def uneven_change_after_a_clamp(d, miss):
    clamp = (0.0, 1.0) if miss else (-math.inf, math.inf)
    return [make(op, any_filter(d, clamp=clamp), per_channel(d)) for op in ("mul", "add")]


@example()
def shift_into_conv(d, miss):
    return make("add", any_filter(d, clamp=(0.0, 1.0)), per_channel(d, True) if miss else 0.25)


@example()
def scale_into_next_conv(d, miss):
    return any_filter(d, make("mul", d.input(), per_channel(d, miss)))


@example("scale_into_next_conv", "scale_into_next_matmul")
def scale_before_quantised_weights(d, miss):
    def scaled(k):
        return make("mul", rounded(d.input()) if miss else d.input(), k)

    return d.conv(scaled(per_channel(d))), make("matmul", scaled(d.positive(d.w)), d.normal(d.w, 3))


@example()
def shift_into_next_conv(d, miss):
    return d.conv(make("add", d.input(), per_channel(d)), groups=2, pads=SAME if miss else VALID)


@example("scale_into_next_conv", "shift_into_next_conv")
def normalisation_that_quantising_needs(d, miss):
    spread = np.geomspace(1, 1000 if miss else 10, d.c, dtype="f").reshape(-1, 1, 1)
    return d.conv(make("div", d.input(), spread)), d.conv(make("sub", d.input(), 300.0 if miss else 0.5), pads=VALID)


@example()
def scale_past_shift_into_conv(d, miss):
    return d.conv(make("add", make("mul", d.input(), 0.0 if miss else -0.3), per_channel(d)))


@example()
def scale_into_matmul(d, miss):
    return make("mul", make("matmul", d.input(), d.normal(d.w, d.h)), d.normal(d.h, 1) if miss else d.normal(d.h))


@example()
def scale_into_next_matmul(d, miss):
    return make("matmul", make("mul", d.input(), d.positive(d.h, 1) if miss else d.positive(d.w)), d.normal(d.w, 3))
