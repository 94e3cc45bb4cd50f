"""Small TFLite models, at least one for each op in the importer's table."""

from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite_models import Net, Tensor, constant, fed, one_op, state

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
CASES = {}
_counts = Counter()
rng = np.random.default_rng(3)


def keep(title, net):
    _counts[title] += 1
    CASES[f"{title}-{_counts[title]}"] = net


def case(op, *operands, **fields):
    keep(op, one_op(op, *operands, **fields))


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def real(*shape):
    return fed(normal(*shape) * 2)


def positive(*shape):
    return fed(rng.uniform(0.3, 4, shape))


def whole(*shape, low=-9, high=10, dtype=np.int32):
    return fed(rng.integers(low, high, shape).astype(dtype))


def truths(*shape):
    return fed(rng.random(shape) < 0.5)


def quantised(*shape, dtype="int8", scale=0.05, zero=3):
    limits = np.iinfo(dtype)
    return fed(rng.integers(limits.min + 1, limits.max, shape).astype(dtype), scale=scale, zero=zero)


def grid(scale=0.11, zero=-5, dtype="int8"):
    return Tensor(dtype, scale=scale, zero=zero)


def weights(*shape, axis=None):
    scale = 0.004 if axis is None else rng.uniform(0.001, 0.006, shape[axis]).astype(np.float32)
    return constant(rng.integers(-127, 128, shape).astype(np.int8), scale=scale, axis=axis or 0)


def bias_for(x, w, size, dtype=np.int32):
    return constant(rng.integers(-3000, 3000, size).astype(dtype), scale=np.float32(x.scale) * w.scale)


def steps(height=1, width=1, padding=SAME):
    return {"strideH": height, "strideW": width, "padding": padding}


# Element-wise
for op in "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOGISTIC NEG ROUND SIGN SIN SQUARE TANH ZEROS_LIKE".split():  # noqa: SIM905
    case(op, real(2, 3, 5))
for op in "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1":
    case(op, fed(np.linspace(-8, 8, 40)))
for op in "LOG", "SQRT", "RSQRT":
    case(op, positive(2, 7))
case("ROUND", fed([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]))
case("GELU", real(40), approximate=True)
for alpha in 0.2, 1.5, -0.5:
    case("LEAKY_RELU", real(2, 9), alpha=alpha)
case("PRELU", real(1, 4, 4, 3), normal(1, 1, 3))
for op in "ADD", "SUB", "MUL", "DIV":
    case(op, real(2, 3, 4), positive(3, 1), fusedActivationFunction=RELU_N1_TO_1)
    case(op, whole(2, 6), whole(6, low=1), out="int32", fusedActivationFunction=RELU6)
for op in "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD":
    case(op, real(2, 1, 4), real(3, 4))
    case(op, whole(3, 4), fed([-4, 3, -2, 5]), out="int32")
case("POW", positive(2, 5), real(5))
case("POW", real(2, 5), 3.0)
case("ATAN2", real(8, 6), real(8, 6))
case("ATAN2", fed([0.0, 0.0, 0.0, 2.0, -2.0]), fed([0.0, 1.0, -1.0, 0.0, 0.0]))
case("ADD_N", real(2, 3), real(2, 3), real(2, 3))
for op in "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL":
    case(op, whole(5, 4, low=0, high=3), whole(4, low=0, high=3), out="bool")
    case(op, fed([0.5, 1.0, 2.0]), 1.0, out="bool")
for op in "LOGICAL_AND", "LOGICAL_OR":
    case(op, truths(4, 5), truths(5), out="bool")
case("LOGICAL_NOT", truths(7), out="bool")
case("SELECT", truths(3, 4), real(3, 4), real(3, 4))
case("SELECT", fed([True, False, True]), real(3, 3), real(3, 3))
case("SELECT_V2", fed([True, False, True]), real(3, 3), real(3, 1))
for source, out in (real(9), "int32"), (whole(9), "float32"), (truths(9), "float32"), (whole(9), "int64"):
    case("CAST", source, out=out)
case("CAST", fed([0.0, 0.25, -3.0]), out="bool")
case("CAST", quantised(9, dtype="uint8"))
case("FAKE_QUANT", real(50), min=-1.3, max=2.9, numBits=8)
case("FAKE_QUANT", real(50), min=0.2, max=2.9, numBits=4)

# Products and images
case("FULLY_CONNECTED", real(2, 6), normal(5, 6), normal(5), fusedActivationFunction=RELU)
case("FULLY_CONNECTED", real(2, 2, 3), normal(5, 6), None)
case("FULLY_CONNECTED", real(2, 3, 4), normal(5, 4), normal(5), keepNumDims=True)
case("FULLY_CONNECTED", real(3, 4), real(5, 4))
case("BATCH_MATMUL", real(2, 1, 3, 4), real(3, 4, 5))
case("BATCH_MATMUL", real(2, 4, 3), real(2, 4, 5), adjX=True)
case("BATCH_MATMUL", real(2, 3, 4), normal(5, 4), adjY=True)
for how in steps(), steps(2, 3), steps(2, 1, VALID), steps() | {"dilationHFactor": 2, "dilationWFactor": 3}:
    case("CONV_2D", real(2, 8, 9, 3), normal(4, 3, 2, 3), normal(4), **how, fusedActivationFunction=RELU6)
    case("DEPTHWISE_CONV_2D", real(1, 8, 9, 3), normal(1, 2, 3, 6), normal(6), **how, depthMultiplier=2)
case("CONV_2D", real(1, 5, 5, 6), normal(4, 3, 3, 3), normal(4), **steps())
for padding in SAME, VALID:
    how = steps(1, 2, padding) | {"strideD": 2, "dilationHFactor": 2, "fusedActivationFunction": RELU}
    case("CONV_3D", real(2, 6, 6, 5, 2), normal(3, 2, 3, 2, 4), normal(4), **how)
    for op in "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D":
        how = steps(2, 1, padding) | {"filterHeight": 3, "filterWidth": 2, "fusedActivationFunction": RELU_N1_TO_1}
        case(op, fed(normal(1, 6, 7, 3)), **how)
case("TRANSPOSE_CONV", [1, 8, 15, 2], normal(2, 3, 4, 3), real(1, 4, 5, 3), **steps(2, 3))
case("TRANSPOSE_CONV", [1, 7, 9, 2], normal(2, 4, 1, 3), real(1, 4, 5, 3), normal(2), **steps(2, 2))
how = steps(2, 2, VALID) | {"fusedActivationFunction": RELU}
case("TRANSPOSE_CONV", [1, 10, 11, 2], normal(2, 3, 3, 3), real(1, 4, 5, 3), normal(2), **how)
for op in "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR":
    for how in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
        for size in [8, 12], [7, 3], [1, 11]:
            case(op, real(1, 4, 6, 2), size, **how)
case("RESIZE_NEAREST_NEIGHBOR", real(1, 2, 26, 1), [82, 22])
case("SPACE_TO_BATCH_ND", real(2, 5, 4, 3), [2, 3], [[1, 0], [0, 2]])
case("SPACE_TO_BATCH_ND", real(1, 7, 3), [3], [[1, 1]])
case("BATCH_TO_SPACE_ND", real(12, 3, 2, 3), [2, 3], [[1, 0], [0, 2]])
case("BATCH_TO_SPACE_ND", real(3, 4, 2), [3], [[1, 2]])
case("SPACE_TO_DEPTH", real(2, 6, 9, 2), blockSize=3)
case("DEPTH_TO_SPACE", real(2, 2, 3, 12), blockSize=2)

# Movement
case("RESHAPE", real(2, 3, 4), [4, -1])
case("RESHAPE", real(2, 3, 4), newShape=[-1, 2, 2])
case("RESHAPE", real(1, 1), newShape=[0])
case("SQUEEZE", real(1, 3, 1, 2))
case("SQUEEZE", real(1, 3, 1, 2), squeezeDims=[-2])
case("EXPAND_DIMS", real(2, 3), -1)
case("TRANSPOSE", real(2, 3, 4), [2, 0, -2])
case("SHAPE", real(2, 3, 4), out="int32", outType=schema.TensorType.INT32)
case("RANK", real(2, 3, 4), out="int32")
case("FILL", [2, 3], real())
case("BROADCAST_TO", real(3, 1), [2, 3, 4])
case("BROADCAST_ARGS", [3, 1], [2, 1, 4], out="int32")
case("RANGE", 9, -2, -3, out="int32")
case("RANGE", 0.5, 2.1, 0.25)
case("CONCATENATION", real(2, 3), real(2, 1), normal(2, 2), axis=-1)
case("PACK", real(2, 3), real(2, 3), valuesCount=2, axis=-2)
case("UNPACK", real(2, 3, 4), out=["float32"] * 3, num=3, axis=-2)
case("SPLIT", -1, real(2, 6), out=["float32"] * 3, numSplits=3)
case("SPLIT_V", real(7, 2), [2, -1, 1], 0, out=["float32"] * 3, numSplits=3)
case("SLICE", real(3, 5, 4), [1, 0, 2], [2, 3, -1])
case("SLICE", real(3, 5, 4), fed([1, 0, 2]), [2, 5, 1])
case("STRIDED_SLICE", real(4, 7), [1, -6], [99, -1], [2, 3])
case("STRIDED_SLICE", real(4, 7), [0, 5], [0, -99], [-1, -2], beginMask=1, endMask=1)
case("STRIDED_SLICE", real(4, 7, 2), [-1, 2], [0, 5], [1, 1], shrinkAxisMask=1)
case("STRIDED_SLICE", real(2, 3, 4), [0, 0, 1], [0, 0, 3], [1, 1, 1], newAxisMask=1, ellipsisMask=2)
case("STRIDED_SLICE", real(9), [2], [4], [1], offset=True)
case("REVERSE_V2", real(2, 3, 4), [1, 2])
case("PAD", real(1, 3, 4, 2), [[0, 0], [1, 2], [0, 1], [2, 0]])
case("PADV2", real(3, 4), [[1, 2], [0, 1]], 2.5)
case("PADV2", real(3, 4), [[1, 2], [0, 1]], real())
case("MIRROR_PAD", real(3, 4), [[1, 2], [3, 0]], mode=0)
case("MIRROR_PAD", real(3, 4), [[1, 3], [4, 0]], mode=1)
case("TILE", real(2, 3, 2), [2, 1, 3])

# Indexing
case("GATHER", real(3, 5, 2), whole(2, 2, low=0, high=5), axis=-2)
case("GATHER", real(2, 3, 5, 2), whole(2, 4, low=0, high=5), axis=2, batchDims=1)
case("GATHER", real(2, 5), whole(2, 3, low=0, high=5, dtype=np.int64), axis=1, batchDims=-1)
case("GATHER_ND", real(3, 4, 2), whole(5, 2, low=0, high=3))
case("EMBEDDING_LOOKUP", whole(4, low=0, high=6), normal(6, 3))
case("EMBEDDING_LOOKUP", whole(4, low=0, high=6), weights(6, 3))
case("EMBEDDING_LOOKUP", fed([3, 0, 2]), constant(np.arange(0, 256, 16, np.uint8).reshape(4, 4), scale=0.1))
for axis in -1, 0, 1:
    case("ONE_HOT", fed([[0, 3, -1], [4, 2, 1]]), 4, 2.5, -1.0, axis=axis)
case("SCATTER_ND", fed([[0, 1], [2, 3], [0, 1]]), real(3, 2), [3, 4, 2])
case("SCATTER_ND", fed([[1], [3], [1]]), whole(3), [5], out="int32")
case("SEGMENT_SUM", real(5, 3), [0, 0, 1, 1, 2])
case("UNSORTED_SEGMENT_SUM", real(5, 3), fed([2, 0, -1, 2, 3]), 4)
for start in [1, 1], [9, -2]:
    case("DYNAMIC_UPDATE_SLICE", real(4, 5), real(2, 3), fed(start))
    case("DYNAMIC_UPDATE_SLICE", real(4, 5), real(2, 5), start)
case("REVERSE_SEQUENCE", real(5, 3, 2), fed([5, 2, 0]), seqDim=0, batchDim=1)
case("MATRIX_DIAG", real(2, 3))
case("MATRIX_SET_DIAG", real(2, 4, 3), real(2, 3))
case("MATRIX_SET_DIAG", real(3, 4), real(3))
net = Net()
net.add("GATHER_ND", real(2, 3), net.add("WHERE", [[True, False, True], [False, True, False]], out="int64"))
keep("WHERE", net)

# Spectra
for op, shape, lengths in ("COMPLEX_ABS", (3, 1, 25), [1, 32]), ("REAL", (2, 3, 9), [4, 8]), ("IMAG", (5, 6), [4, 8]):
    net = Net()
    spectrum = net.add("RFFT2D", real(*shape), lengths, out="complex64")
    net.add(op, net.add("RESHAPE", spectrum, [-1, lengths[1] // 2 + 1], out="complex64"))
    keep("RFFT2D", net)

# Reductions
for op in "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD":
    case(op, real(2, 3, 4, 2), [1, -2], keepDims=True)
    case(op, whole(2, 3), 1, out="int32")
case("SUM", real(2, 3), np.zeros(0, np.int32))
for op in "REDUCE_ANY", "REDUCE_ALL":
    case(op, truths(12, 2), [1], out="bool")
for op in "ARG_MAX", "ARG_MIN":
    case(op, real(2, 5, 3), 1, out="int32", outputType=schema.TensorType.INT32)
    case(op, fed([[1.0, 3.0, 3.0, 1.0]]), [-1], out="int64", outputType=schema.TensorType.INT64)
case("TOPK_V2", real(2, 9), 3, out=["float32", "int32"])
for beta in 1.0, 0.5:
    case("SOFTMAX", real(2, 3, 5), beta=beta)
case("LOG_SOFTMAX", real(3, 5))
case("L2_NORMALIZATION", fed(normal(3, 5) * [[1], [0], [3]]))
case("LOCAL_RESPONSE_NORMALIZATION", real(1, 2, 3, 7), radius=2, bias=1.5, alpha=0.3, beta=0.75)
for exclusive in False, True:
    for reverse in False, True:
        case("CUMSUM", real(2, 5, 2), -2, exclusive=exclusive, reverse=reverse)


# Recurrent layers: 3 features, 4 cells, a batch of 2
def lstm_weights(coupled=False, peepholes=False, width=4, forget=0):
    groups = [[normal(4, 3) for _ in range(4)], [normal(4, width) / 2 for _ in range(4)]]
    groups += [[normal(4) if peepholes else None for _ in range(3)], [normal(4) + forget for _ in range(4)]]
    operands = [x for first, *rest in groups for x in (None if coupled else first, *rest)]
    return operands + ([None, None] if width == 4 else [normal(width, 4), normal(width)])


def lstm(op, x, width=4, norms=(None,) * 4, activation=TANH, weights=None, **options):
    operands = *lstm_weights(width=width, **weights or {}), state(2, width), state(2, 4), *norms
    return one_op(op, x, *operands, fusedActivationFunction=activation, **options)


for how in (
    {},
    {"timeMajor": True},
    {"cellClip": 10.0},
    {"cellClip": 1.5, "weights": {"forget": 3}},
    {"weights": {"coupled": True}},
    {"weights": {"coupled": True, "peepholes": True}, "activation": RELU6},
    {"weights": {"peepholes": True}, "width": 2, "projClip": 0.8},
    {"norms": [normal(4) for _ in range(4)]},
):
    x = real(5, 2, 3) if how.get("timeMajor") else real(2, 5, 3)
    keep("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", x, **how))
keep("LSTM", lstm("LSTM", real(2, 3)))
case("RNN", real(2, 3), normal(4, 3), normal(4, 4), normal(4), state(2, 4), fusedActivationFunction=TANH)
for merge, shape in (True, (5, 2, 3)), (False, (2, 5, 3)):
    how = {"timeMajor": merge, "fusedActivationFunction": TANH}
    forward, backward = ([normal(4, 3), normal(4, 4), normal(4), state(2, 4)] for _ in range(2))
    case("UNIDIRECTIONAL_SEQUENCE_RNN", real(*shape), *forward, **how)
    how |= {"mergeOutputs": merge, "out": ["float32"] * (2 - merge)}
    case("BIDIRECTIONAL_SEQUENCE_RNN", real(*shape), *forward, *backward, None, None, None, **how)
    operands = *lstm_weights(), *lstm_weights(peepholes=True), *(state(2, 4) for _ in range(4)), *[None] * 9
    case("BIDIRECTIONAL_SEQUENCE_LSTM", real(*shape), *operands, **how)


# Subgraphs
def unary_net(op):
    return one_op(op, real(2, 3))


def loop(limit):
    """x = tanh(x) * 1.5, `limit` times."""
    condition, body = (Net(Tensor("int32"), Tensor(shape=(2, 3))) for _ in range(2))
    condition.add("LESS", condition.inputs[0], limit, out="bool")
    count = body.add("ADD", body.inputs[0], 1, out="int32")
    body.returning(count, body.add("MUL", body.add("TANH", body.inputs[1]), 1.5))
    return {"condSubgraphIndex": condition, "bodySubgraphIndex": body, "out": ["int32", "float32"]}


case("WHILE", 0, real(2, 3), **loop(4))
for condition in fed([True]), fed([False]), [False]:
    case("IF", condition, real(2, 3), thenSubgraphIndex=unary_net("SIN"), elseSubgraphIndex=unary_net("ABS"))
how = {"name": "test.sine", "compositeAttributes": [0, 0, 1, 0, 0, 36, 1]}
case("STABLEHLO_COMPOSITE", real(2, 3), decompositionSubgraphIndex=unary_net("SIN"), **how)

# Weights that are stored small
for stored in constant(normal(4, 3, 3, 3).astype(np.float16)), weights(4, 3, 3, 3), weights(4, 3, 3, 3, axis=0):
    net = Net()
    net.add("CONV_2D", real(1, 5, 5, 3), net.add("DEQUANTIZE", stored), normal(4), **steps())
    keep("DEQUANTIZE", net)
net = Net()
nibbles = Tensor("int4", (2, 3), data=rng.integers(0, 256, 3).astype(np.uint8), scale=0.25)
net.add("MUL", real(2, 3), net.add("DEQUANTIZE", nibbles))
keep("DEQUANTIZE", net)


def level(size=0, segments=None, indices=None):
    entry = schema.DimensionMetadataT()
    entry.denseSize = size
    if segments:
        entry.format = schema.DimensionType.SPARSE_CSR
        entry.arraySegmentsType, entry.arraySegments = schema.SparseIndexVector.Int32Vector, schema.Int32VectorT()
        entry.arrayIndicesType, entry.arrayIndices = schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT()
        entry.arraySegments.values, entry.arrayIndices.values = segments, indices
    return entry


for order, blocks, levels, count in (
    ([0, 1], [], [level(4), level(0, [0, 2, 2, 3, 5], [0, 5, 1, 2, 4])], 5),
    ([0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2), level(3)], 18),
):
    layout = schema.SparsityParametersT()
    layout.traversalOrder, layout.blockMap, layout.dimMetadata = order, blocks, levels
    net = Net()
    net.add("ADD", real(4, 6), net.add("DENSIFY", Tensor(shape=(4, 6), data=normal(count), extra={"sparsity": layout})))
    keep("DENSIFY", net)

# Full-integer models
case("QUANTIZE", real(40), out=grid(0.02))
case("QUANTIZE", quantised(40, dtype="uint8", zero=120), out=grid(0.07))
case("DEQUANTIZE", quantised(40))
for axis in None, 0:
    x, w = quantised(1, 6, 6, 3), weights(4, 3, 3, 3, axis=axis)
    case("CONV_2D", x, w, bias_for(x, w, 4), out=grid(), **steps(2, 2), fusedActivationFunction=RELU6)
    case("TRANSPOSE_CONV", [1, 12, 12, 4], w, x, bias_for(x, w, 4), out=grid(), **steps(2, 2))
    w = weights(1, 3, 3, 3, axis=None if axis is None else 3)
    case("DEPTHWISE_CONV_2D", x, w, bias_for(x, w, 3), out=grid(), **steps(), depthMultiplier=1)
    x, w = quantised(2, 16), weights(5, 16, axis=axis)
    case("FULLY_CONNECTED", x, w, bias_for(x, w, 5), out=grid())
x = quantised(1, 5, 5, 3, dtype="uint8", zero=128)
w = constant(rng.integers(0, 256, (4, 3, 3, 3)).astype(np.uint8), scale=0.004, zero=140)
case("CONV_2D", x, w, bias_for(x, w, 4), out=grid(zero=100, dtype="uint8"), **steps())
case("CONCATENATION", x, quantised(1, 5, 5, 2, dtype="uint8"), out=grid(zero=100, dtype="uint8"), axis=3)
x, w = quantised(1, 5, 5, 3, dtype="int16", scale=1e-4, zero=0), weights(4, 3, 3, 3, axis=0)
case("CONV_2D", x, w, bias_for(x, w, 4, np.int64), out=grid(1e-3, 0, "int16"), **steps())
for op in "ADD", "SUB", "MUL":
    case(op, quantised(2, 9), quantised(9, scale=0.02, zero=-20), out=grid())
case("BATCH_MATMUL", quantised(2, 3, 4), quantised(2, 4, 5, scale=0.01), out=grid())
for op in "AVERAGE_POOL_2D", "MAX_POOL_2D":
    case(op, quantised(1, 5, 5, 2), out=grid(0.05, 3), **steps(2, 2), filterHeight=3, filterWidth=3)
case("MEAN", quantised(1, 4, 4, 3), [1, 2], out=grid(0.02))
case("PAD", quantised(2, 3), [[1, 0], [0, 2]], out=grid(0.05, 3))
case("PADV2", quantised(2, 3), [[1, 0], [0, 2]], constant(np.int8(-128), scale=0.05, zero=3), out=grid(0.05, 3))
case("RESIZE_BILINEAR", quantised(1, 3, 3, 2), [6, 6], out=grid(0.05, 3), halfPixelCenters=True)
case("SOFTMAX", quantised(2, 9), out=grid(1 / 256, -128), beta=1.0)
case("LOGISTIC", quantised(30), out=grid(1 / 256, -128))
case("TANH", quantised(30), out=grid(1 / 128, 0))
case("HARD_SWISH", quantised(30), out=grid())
case("LEAKY_RELU", quantised(30), out=grid(), alpha=0.1)
case("ARG_MAX", quantised(3, 9), 1, out="int32", outputType=schema.TensorType.INT32)
case("GREATER", quantised(30), quantised(30, scale=0.031), out="bool")
