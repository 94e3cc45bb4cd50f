"""Seeded random graphs over the whole op set: any rank, type and attributes, with or without open dimensions."""

import itertools
import math

import numpy as np

from compiler.errors import CompileError
from compiler.ir.dims import Variable, highest, lowest, minimum, product, resolve, symbol
from compiler.ir.graph import post_order
from compiler.ir.ops import OPS, const, dims, make
from compiler.ir.ops.elementwise import COMMUTATIVE, COMPARISONS, ORDERED, UNARY
from compiler.ir.ops.layout import with_axis
from compiler.ir.ops.resize import ROUNDINGS
from tests.oracle import graph_of, placeholder

FLOATS = ("float32",)
NUMBERS = ("float32", "float32", "int8", "uint8", "int16", "int32", "int64")
ANY = (*NUMBERS, "bool", "float16")
DRAWN_OPS = sorted({name for name, op in OPS.items() if op.dialect == "plain"} - {"input", "const", "as_shape"})


class Draw:
    """Builds one graph. Each public method takes the first operand and invents the rest."""

    def __init__(self, seed, is_open):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.fillers = [], []
        ranges = [Variable("L", 1, 6), Variable("L", 3, 9), Variable("L", 4, 16, 4), Variable("L", 6, 12, 2)]
        self.variables = [self.pick(ranges), Variable("M", 2, 4)][: self.pick([1, 1, 2])] if is_open else []

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def dim(self):
        if self.variables and self.rng.random() < 0.4:
            return symbol(self.pick(self.variables))
        return self.pick([1, 1, 2, 3, 4, 5, 9])

    def values(self, shape, dtype):
        if np.dtype(dtype).kind == "f":  # halves make ties, for rounding and for sorting
            x = self.rng.normal(size=shape) * 2
            return np.asarray(np.where(self.rng.random(shape) < 0.3, np.round(x * 2) / 2 + 0.0, x), dtype)
        low, high = {"bool": (0, 1), "uint8": (0, 9)}.get(np.dtype(dtype).name, (-9, 9))
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def input(self, shape, dtype, fill=None):
        self.inputs.append(placeholder(f"x{len(self.inputs)}", shape, dtype))
        self.fillers.append(fill or (lambda shape: self.values(shape, dtype)))
        return self.inputs[-1]

    def weights(self, *shape):
        return const(self.values(shape, "float32") / 4)

    def partner(self, x, dtype=None, fill=None):
        """An operand that broadcasts to `x`."""
        shape = [self.pick([d, d, 1]) for d in x.shape[self.pick([0, 0, self.number(0, x.rank)]) :]]
        return self.input(shape, dtype or x.dtype, fill)

    def indices(self, shape, length):
        low = lowest(length)
        dtype = self.pick(["int32", "int64"])
        return self.input(shape, dtype, lambda shape: np.asarray(self.rng.integers(-low, low, shape), dtype))

    def axis(self, x):
        return self.number(0, x.rank - 1)

    def pair(self, low, high):
        return self.number(low, high), self.number(low, high)

    def pads(self, x, most=2):
        """For an image; sometimes as SAME padding leaves them at an open length."""
        return [self.pick([self.pair(0, most), self.pair(0, most), (d % 2, 1), (1, d % 3)]) for d in x.shape[2:]]

    def start(self, op):
        """A first operand that suits `op`."""
        ranks, dtypes = NEEDS[op]
        shape = [self.dim() for _ in range(self.pick(ranks))]
        while math.prod(map(highest, shape)) > 3000:
            shape[self.number(0, len(shape) - 1)] = 2
        if op in ("conv", "conv_transpose", "lstm", "gru"):
            shape[1 if op.startswith("conv") else 2] = self.pick([1, 2, 4])
        return self.input(shape, self.pick(dtypes))

    def apply(self, op, x):
        ranks, dtypes = NEEDS[op]
        if x.rank not in ranks or x.dtype.name not in dtypes:
            raise CompileError("unsuitable")
        if hasattr(self, f"_{op}"):
            return getattr(self, f"_{op}")(x)
        if op in UNARY:
            extra = {"clamp": {"low": self.pick([-math.inf, 0.0]), "high": self.pick([1.5, math.inf])}}
            return make(
                op, x, **({"alpha": self.pick([0.2, 1.5])} if op in ("elu", "leaky_relu") else extra.get(op, {}))
            )
        if op in ("softmax", "log_softmax", "cumsum"):
            return make(op, x, axis=self.axis(x))
        if op in ("div", "mod", "floor_div", "floor_mod"):
            return make(
                op,
                x,
                self.partner(x, fill=lambda shape: np.asarray(self.rng.choice([-3, -2, 1, 4], shape)).astype(x.dtype)),
            )
        if op == "pow" and x.dtype.kind != "f":
            return make(op, x, self.pick([1, 2]))
        return make(op, *self.pick([tuple, reversed])([x, self.partner(x)]))

    def _grid(self):
        return {"scale": self.pick([0.5, 1.0, 0.013]), "zero": self.number(0, 3)}

    def _fake_quant(self, x):
        return make("fake_quant", x, **self._grid(), dtype=np.dtype(self.pick(["uint8", "int8", "int16"])))

    def _quantize(self, x):
        return make("quantize", x, **self._grid(), dtype=np.dtype(self.pick(["uint8", "int8", "int16", "int32"])))

    def _dequantize(self, x):
        return make("dequantize", x, **self._grid())

    def _cast(self, x):
        return make("cast", make("abs", x) if x.dtype.kind == "f" else x, dtype=np.dtype(self.pick(ANY)))

    def _bit_cast(self, x):
        bits = make("bit_cast", x, dtype=np.dtype(self.pick(["int32", "uint32"])))
        return self.pick([bits, make("bit_cast", bits, dtype=x.dtype)])

    def _where(self, x):
        return make("where", self.partner(x, "bool"), *self.pick([tuple, reversed])([x, self.partner(x)]))

    def _dims(self, x):
        d = self.dim()
        return make(
            "concat", dims([d, 7, (2 - d) // 3, d * self.dim(), minimum(d, 3)]), self.input([1], "int64"), axis=0
        )

    def _iota(self, x):
        return make("add", x, make("cast", make("iota", size=x.shape[-1]), dtype=x.dtype))

    def _reshape(self, x):
        cut, end = sorted(self.pair(0, x.rank))
        merged = (*x.shape[:cut], product(x.shape[cut:end]), *x.shape[end:])
        return make("reshape", x, shape=self.pick([merged, merged, x.shape[::-1]]))

    def _transpose(self, x):
        return make("transpose", x, perm=self.rng.permutation(x.rank).tolist())

    def _slice(self, x):
        def bounds(d):
            whole, last, reverse = (0, d, 1), (d - 1, 1, 1), (d - 1, d, -1)
            return self.pick(
                [
                    whole,
                    whole,
                    last,
                    reverse,
                    (0, (d + 1) // 2, self.pick([1, 2])),
                    (d // 2, d - d // 2, 1),
                    (min(lowest(d) - 1, 1), 1, 1),
                ]
            )

        starts, sizes, steps = zip(*map(bounds, x.shape), strict=True)
        return make("slice", x, starts=starts, sizes=sizes, steps=steps)

    def _concat(self, x):
        axis = self.axis(x)
        parts = [x, *(self.input(with_axis(x.shape, axis, self.dim()), x.dtype) for _ in range(self.number(1, 2)))]
        return make("concat", *self.pick([tuple, reversed])(parts), axis=axis)

    def _pad(self, x):
        pads = [self.pick([(0, 0), (0, 0), self.pair(0, 3), (0, self.number(1, 5)), (d % 2, -d % 4)]) for d in x.shape]
        mode = self.pick(["constant", "constant", "reflect", "reflect", "symmetric", "edge"])
        return make("pad", x, pads=pads, mode=mode, value=self.pick([0.0, 1.0]))

    def _expand(self, x):
        return make(
            "expand", x, shape=[*[self.dim()] * self.number(0, 1), *(self.dim() if d == 1 else d for d in x.shape)]
        )

    def _space_to_batch(self, x):
        block = self.pair(1, 3)
        return make(
            "space_to_batch", x, block=block, pads=[(1, -(d + 1) % b) for d, b in zip(x.shape[2:], block, strict=True)]
        )

    def _batch_to_space(self, x):
        stacked = make("concat", x, self.input(x.shape, x.dtype), axis=0)
        return make(
            "batch_to_space", stacked, block=(1, 2), crops=((0, 0), self.pick([(0, 1), (1, 0), (0, x.shape[3] % 2)]))
        )

    def _gather(self, x):
        axis = self.axis(x)
        return make("gather", x, self.indices([self.dim() for _ in range(self.number(0, 2))], x.shape[axis]), axis=axis)

    def _gather_elements(self, x):
        axis = self.axis(x)
        shape = with_axis([self.pick([d, d, 1]) for d in x.shape], axis, self.dim())
        return make("gather_elements", x, self.indices(shape, x.shape[axis]), axis=axis)

    def _gather_nd(self, x):
        batch = self.axis(x)
        depth = self.number(1, x.rank - batch)
        shape = [*x.shape[:batch], *[self.dim()] * self.number(0, 1), depth]
        return make("gather_nd", x, self.indices(shape, min(map(lowest, x.shape[batch:]))), batch_dims=batch)

    def _scatter_nd(self, x):
        depth = self.number(1, x.rank)
        indices = self.indices([1, depth], min(map(lowest, x.shape)))
        return make("scatter_nd", x, indices, self.input([1, *x.shape[depth:]], x.dtype))

    def _reduce(self, x):
        axes = sorted({self.axis(x) for _ in range(self.number(1, 3))})
        kind = self.pick(["max", "min"] if x.dtype == bool else ["sum", "mean", "mean", "max", "min", "prod"])
        return make("reduce", make("tanh", x) if kind == "prod" and x.dtype.kind == "f" else x, kind=kind, axes=axes)

    def _arg_reduce(self, x):
        return make("arg_reduce", x, kind=self.pick(["max", "min"]), axis=self.axis(x), last=self.pick([False, True]))

    def _top_k(self, x):
        axis = self.axis(x)
        return make("top_k", x, k=self.number(1, lowest(x.shape[axis])), axis=axis, largest=self.pick([False, True]))

    def _layer_norm(self, x):
        axis = self.axis(x)
        return make("layer_norm", x, *(self.input(x.shape[axis:], x.dtype) for _ in "sb"), axis=axis, epsilon=1e-2)

    def _rms_norm(self, x):
        return make("rms_norm", x, axis=self.axis(x), epsilon=1e-2)

    def _filter(self, op, x, pads):
        channels = highest(x.shape[1])
        groups = self.pick([1, channels])
        w = self.weights(2 * groups, channels // groups, *self.pick([(1, 1), self.pair(1, 3), self.pair(1, 3)]))
        geometry = {"strides": self.pair(1, 2), "dilations": self.pair(1, 2), "pads": pads} if self.number(0, 3) else {}
        clamp = self.pick([(-math.inf, math.inf), (0.0, 2.0)])
        return make(op, x, w, self.weights(2 * groups), groups=groups, clamp=clamp, **geometry)

    def _conv(self, x):
        return self._filter("conv", x, self.pads(x))

    def _conv_transpose(self, x):
        return self._filter("conv_transpose", x, self.pick([self.pads(x, 3), [self.pair(-1, 2), self.pair(-1, 4)]]))

    def _pool(self, x):
        kind = self.pick(["max", "min", "mean", "mean"] if x.dtype.kind == "f" else ["max", "min"])
        pads = self.pads(x, 1)
        window = [self.number(1 + max(map(highest, sides)), 3) for sides in pads]
        return make(
            "pool", x, kind=kind, window=window, strides=self.pair(1, 2), pads=pads, count_pads=self.pick([False, True])
        )

    def _resize(self, x):
        return make(
            "resize",
            x,
            size=[self.pick([d, d * 2, d * 2, d * 3, (d + 1) // 2, d * 3 // 2, 5]) for d in x.shape[2:]],
            mode=self.pick(["nearest", "linear"]) if x.dtype.kind == "f" else "nearest",
            coordinates=self.pick(["asymmetric", "half_pixel", "half_pixel", "pytorch_half_pixel", "align_corners"]),
            rounding=self.pick(list(ROUNDINGS)),
        )

    def _matmul(self, x):
        batch = [self.pick([d, 1]) for d in x.shape[self.number(0, x.rank - 2) : -2]]
        return make("matmul", x, self.input([*batch, x.shape[-1], self.dim()], x.dtype))

    def _lstm(self, x):
        states = [self.input([x.shape[1], 3], "float32") for _ in "hc"]
        return make("lstm", x, self.weights(12, highest(x.shape[2])), self.weights(12, 3), self.weights(12), *states)

    def _gru(self, x):
        weights = self.weights(9, highest(x.shape[2])), self.weights(9, 3), self.weights(9), self.weights(9)
        return make("gru", x, *weights, self.input([x.shape[1], 3], "float32"), reset_after=self.pick([False, True]))

    def finish(self, outputs):
        """The graph, and a sample for every size of its variables."""
        for variable in self.variables:  # an input from which each can be read
            self.input([symbol(variable)], "float32")
        graph = graph_of(self.inputs, outputs)
        names = [v.name for v in self.variables]
        points = [dict(zip(names, p, strict=True)) for p in itertools.product(*(v.lengths for v in self.variables))]
        return graph, [
            [fill(resolve(x.shape, at)) for x, fill in zip(self.inputs, self.fillers, strict=True)] for at in points
        ]


ALL_RANKS, SOME_AXIS = (0, 1, 2, 3, 4, 5, 6), (1, 2, 3, 4, 5, 6)
NEEDS = {
    **dict.fromkeys((*UNARY, "quantize", "bit_cast"), (ALL_RANKS, FLOATS)),
    **dict.fromkeys((*COMMUTATIVE, *ORDERED, *COMPARISONS, "abs", "neg", "sign"), (ALL_RANKS, NUMBERS)),
    **dict.fromkeys(("not", "and", "or", "xor"), (ALL_RANKS, ("bool",))),
    **dict.fromkeys(("equal", "where", "cast", "reshape", "expand", "dims"), (ALL_RANKS, ANY)),
    **dict.fromkeys(("transpose", "slice", "concat", "pad", "gather", "gather_elements"), (SOME_AXIS, ANY)),
    **dict.fromkeys(("gather_nd", "scatter_nd"), (SOME_AXIS, ANY)),
    **dict.fromkeys(("arg_reduce", "top_k", "cumsum", "iota"), (SOME_AXIS, NUMBERS)),
    **dict.fromkeys(("softmax", "log_softmax", "layer_norm", "rms_norm"), (SOME_AXIS, FLOATS)),
    **dict.fromkeys(("conv", "conv_transpose"), ((4,), FLOATS)),
    **dict.fromkeys(("pool", "resize"), ((4,), (*FLOATS * 3, "uint8"))),
    **dict.fromkeys(("space_to_batch", "batch_to_space"), ((4,), ANY)),
    **dict.fromkeys(("lstm", "gru"), ((3,), FLOATS)),
    "reduce": (SOME_AXIS, (*FLOATS * 4, *NUMBERS, "bool")),
    "dequantize": (ALL_RANKS, ("uint8", "int8", "int16", "int32")),
    "matmul": ((2, 3, 4, 5), (*FLOATS * 2, "int32")),
}
"""The ranks and types of each op's first operand."""


def single_op(op, seed, is_open):
    """A graph that holds `op`, and its samples."""
    attempts = itertools.count()
    while True:
        draw = Draw([seed, next(attempts), *op.encode()], is_open)
        try:
            y = draw.apply(op, draw.start(op))
        except CompileError:
            continue
        if y.type.size <= 20_000:
            return draw.finish([y])


def chain(ops, seed, length):
    """A graph of `length` of `ops`, each applied to an earlier result, with open dimensions; and its samples."""
    draw = Draw(seed, is_open=True)
    results = [draw.input([1, 2, draw.dim(), symbol(draw.variables[0])], "float32")]
    while len(results) <= length:
        try:
            y = draw.apply(draw.pick(ops), draw.pick([*results, *results[-1:] * 6]))
        except CompileError:
            continue
        if y.type.size <= 5_000:
            results.append(y)
    read = {x for node in post_order(results) for x in node.inputs}
    return draw.finish([y for y in results if y not in read])
