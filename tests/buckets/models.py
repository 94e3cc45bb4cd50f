"""Small ONNX models with open dimensions, of the kinds that padding gets wrong."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import onnx

from tests.oracle import onnx_model

SAME = "Conv<pads=[1,1,1,1]>"
WIDTH = 96
"""Of a sequence model: enough for its products to be worth a launch."""
WEIGHTS = {
    "w": (4, 4, 3, 3),
    "v": (4, 4, 3, 3),
    "b": (4,),
    "tenth": np.float32(0.1),
    "g": (4,),
    **dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH)),
    **{f"i{n}": np.array([n]) for n in (0, 1, 2, 3, 99)},
    **{f"m{n}": np.array([-n]) for n in (1, 2, 99)},
}


@dataclass(frozen=True)
class Model:
    body: str
    outputs: str = "y"
    inputs: str = "float[1,4,16,L] x"
    weights: dict = field(default_factory=dict)
    ranges: dict = field(default_factory=lambda: {"L": [1, 12]})
    cuts: int = 0
    """How many nodes move a feature map on the CPU, apart from the padding of inputs and the cropping of outputs."""

    @property
    def data(self):
        words = set(self.body.translate(str.maketrans("(),", "   ")).split())
        weights = {name: value for name, value in (WEIGHTS | self.weights).items() if name in words}
        outputs = ", ".join(f"float[] {name}" for name in self.outputs.split())
        return onnx_model(f"g ({self.inputs}) => ({outputs}) {{ {self.body} }}", **weights)

    def options(self, **more):
        return {"shape_bucket_range_info": self.ranges, "shape_bucket_segments_count": 3, **more}

    def samples(self, seed=0):
        """One for every size, as dictionaries by input name."""
        rng, inputs = np.random.default_rng(seed), onnx.load_from_string(self.data).graph.input

        def array(tensor, sizes):
            shape = [sizes.get(d.dim_param, d.dim_value) for d in tensor.shape.dim]
            is_float = tensor.elem_type == onnx.TensorProto.FLOAT
            return rng.normal(size=shape).astype(np.float32) if is_float else rng.integers(-9, 9, shape)

        lengths = [range(low, high + 1, *step) for low, high, *step in self.ranges.values()]
        points = (dict(zip(self.ranges, point, strict=True)) for point in itertools.product(*lengths))
        return [{x.name: array(x.type.tensor_type, sizes) for x in inputs} for sizes in points]


def between_convs(middle, **more):
    """`middle` makes `m` of `c`, whose padding the bias has filled."""
    return Model(f"c = {SAME}(x, w, b) {middle} y = {SAME}(m, v, g)", **more)


def padded(mode, pads, **more):
    return between_convs(
        f'm = Pad<mode="{mode}">(c, pads)', weights={"pads": np.array([0, 0, 0, pads[0], 0, 0, 0, pads[1]])}, **more
    )


def resized(attributes, scale, **more):
    return between_convs(
        f'm = Resize<{attributes}>(c, "", scales)', weights={"scales": np.float32([1, 1, 1, scale])}, **more
    )


def recurrent(op, gates, direction, outputs, **more):
    sides = 1 + (direction == "bidirectional")
    return Model(
        f'p = MatMul(x, wq) {outputs.replace(" ", ", ")} = {op}<hidden_size=6, direction="{direction}">(p, rw, rr, rb)',
        outputs,
        f"float[L,1,{WIDTH}] x",
        {"rw": (sides, gates * 6, WIDTH), "rr": (sides, gates * 6, 6), "rb": (sides, gates * 12)},
        {"L": [1, 6]},
        **more,
    )


def vocoder():
    """MelGAN in small: reflect pads, transposed and dilated convolutions, and LeakyRelu between transposes."""
    lines, weights = ["h = Transpose<perm=[0,2,1]>(x)"], {}

    def reflected(name, source, kernel, dilation, channels):
        side = kernel // 2 * dilation
        weights.update(
            {f"{name}p": np.array([0, 0, side, 0, 0, side]), f"{name}w": (*channels, kernel), f"{name}b": channels[:1]}
        )
        lines.append(f'{name}r = Pad<mode="reflect">({source}, {name}p)')
        lines.append(f"{name} = Conv<dilations=[{dilation}]>({name}r, {name}w, {name}b)")
        return name

    def activated(name, source):
        lines.append(f"{name}t = Transpose<perm=[0,2,1]>({source}) {name}a = LeakyRelu<alpha=0.2>({name}t)")
        lines.append(f"{name} = Transpose<perm=[0,2,1]>({name}a)")
        return name

    last = reflected("first", "h", 7, 1, (16, 8))
    for stage, stride in enumerate((4, 2)):
        up, source = f"up{stage}", activated(f"act{stage}", last)
        weights[f"{up}w"] = (16, 16, 2 * stride)
        lines.append(f"{up} = ConvTranspose<strides=[{stride}], pads=[{stride // 2},{stride // 2}]>({source}, {up}w)")
        last = up
        for dilation in (1, 3, 9):
            name = f"res{stage}d{dilation}"
            branch = reflected(f"{name}c", activated(f"{name}act", last), 3, dilation, (16, 16))
            lines.append(f"{name} = Add({last}, {branch})")
            last = name
    reflected("y", last, 7, 1, (1, 16))
    return Model(" ".join(lines), "y", "float[1,L,8] x", weights, {"L": [4, 12]})


ATTENTION = (
    "q = MatMul(x, wq) k = MatMul(x, wk) u = MatMul(x, wv) t = Transpose<perm=[0,2,1]>(k) r = MatMul(q, t)"
    " s = Mul(r, tenth)"
)
SEQUENCE = f"float[1,L,{WIDTH}] x"
FROM_FOUR, TWO = {"L": [4, 12]}, {"L": [1, 6], "M": [3, 7, 2]}

REGIONS = {
    "shared input": Model(f"a = {SAME}(x, w, b) c = {SAME}(x, v, g) m = Add(a, c) y = {SAME}(m, w)"),
    "one argument used twice": between_convs("m = Mul(c, c)"),
    "concat with a constant": between_convs("m = Concat<axis=3>(k, c)", weights={"k": (1, 4, 16, 2)}),
    "concat before a constant": between_convs("m = Concat<axis=3>(c, k)", weights={"k": (1, 4, 16, 2)}, cuts=1),
    "reshape to a shape stacked from its own input and constants": Model(
        f"c = {SAME}(x, w, b) s = Shape(c) n = Gather(s, i3) t = Concat<axis=0>(i1, i2, m1, n) r = Reshape(c, t)"
        f" y = {SAME}(r, k)",
        weights={"k": (3, 2, 3, 3)},
    ),
    "users in a ring": between_convs(f"a = Relu(c) d = {SAME}(a, v) e = Softmax<axis=3>(d) m = Sum(c, a, e)"),
    "users in sequence": between_convs(f"a = {SAME}(c, v) d = Add(a, c) e = {SAME}(d, w) m = Add(e, c)"),
    "tuple item used twice": between_convs(
        "p, q = Split<axis=1, num_outputs=2>(c) r = Mul(p, q) m = Concat<axis=1>(p, r)"
    ),
    "more users than outputs": between_convs("p = Relu(c) q = Sigmoid(c) r = Neg(c) s = Mul(p, q) m = Add(s, r)"),
    "tuple output": between_convs("m = Relu(c) z = GlobalAveragePool(m)", outputs="y c z"),
    "two variables alone": Model(
        f"a = {SAME}(x, w, b) y = {SAME}(a, v) c = {SAME}(u, w, b) z = {SAME}(c, v)",
        "y z",
        "float[1,4,16,L] x, float[1,4,M,16] u",
        ranges=TWO,
    ),
    "two variables on one tensor": between_convs(
        "p = GlobalAveragePool(c) m = Mul(c, p)", inputs="float[1,4,M,L] x", ranges=TWO
    ),
    "open batch": between_convs("m = Relu(c)", inputs="float[L,4,8,8] x", ranges={"L": [1, 5]}),
}
OPS = {
    "conv after bias": between_convs("m = Relu(c)"),
    "strided same conv": between_convs('m = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(c, v, b)'),
    "transposed conv": between_convs("m = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(c, v, b)"),
    "max pool": between_convs("m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(c)"),
    "max pool, rounded up": between_convs(
        "m = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(c)", ranges=FROM_FOUR
    ),
    "average pool": between_convs("m = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(c)"),
    "average pool with its pads": between_convs(
        "m = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(c)"
    ),
    **{f"reduce {kind}": between_convs(f"m = Reduce{kind}(c, i3)") for kind in ("Mean", "Sum", "Max", "Min", "L2")},
    "softmax": between_convs("m = Softmax<axis=3>(c)"),
    "log softmax": between_convs("m = LogSoftmax<axis=3>(c)"),
    "instance norm": between_convs("m = InstanceNormalization(c, g, b)"),
    "division by a sum of squares": between_convs("p = Mul(x, x) q = ReduceSum(p, i1) r = Sqrt(q) m = Div(c, r)"),
    "layer norm": Model(
        "p = MatMul(x, wq) n = LayerNormalization(p, s, s) y = MatMul(n, wk)", "y", SEQUENCE, {"s": (WIDTH,)}
    ),
    "attention": Model(f"{ATTENTION} p = Softmax(s) y = MatMul(p, u)", "y", SEQUENCE),
    "causal attention": Model(
        f"{ATTENTION} z = Shape(s) f = Expand(never, z) m = Trilu(f, one) a = Add(s, m) p = Softmax(a)"
        " y = MatMul(p, u)",
        "y",
        SEQUENCE,
        {"never": np.float32(-np.inf), "one": np.array(1)},
    ),
    "product over the length": Model(
        "p = MatMul(x, wq) q = Sigmoid(p) t = Transpose<perm=[0,2,1]>(q) y = MatMul(t, q)", "y", SEQUENCE
    ),
    "embedding": Model(
        "e = Gather(table, x) p = MatMul(e, wq) y = ReduceMean(p, i1)", "y", "int64[1,L] x", {"table": (9, WIDTH)}
    ),
    "constant pad": padded("constant", (1, 2)),
    "reflect pad": padded("reflect", (2, 3), ranges=FROM_FOUR),
    "edge pad": padded("edge", (2, 3)),
    "nearest resize": resized('mode="nearest"', 2),
    "linear resize": resized('mode="linear"', 2),
    "resize with aligned corners": resized('mode="linear", coordinate_transformation_mode="align_corners"', 2, cuts=2),
    "slice from the start": between_convs("m = Slice(c, i1, m1, i3)", ranges=FROM_FOUR),
    "slice from the end": between_convs("m = Slice(c, m2, i99, i3)", ranges=FROM_FOUR, cuts=1),
    "reversal": between_convs("m = Slice(c, m1, m99, i3, m1)", cuts=1),
    "concat along the length": between_convs("m = Concat<axis=3>(c, x, c)", cuts=1),
    "reshape that folds the length": between_convs(
        "m = Reshape(c, to)", weights={"to": np.array([1, 4, 8, -1])}, cuts=2
    ),
    "lstm": recurrent("LSTM", 4, "forward", "y h c"),
    "reverse lstm": recurrent("LSTM", 4, "reverse", "y h c", cuts=2),
    "bidirectional gru": recurrent("GRU", 3, "bidirectional", "y h", cuts=4),
    "vocoder": vocoder(),
}
MODELS = REGIONS | OPS
