"""The numbers and field orders of TFLite's schema, as far as the importer reads them."""

import numpy as np

_OPERATORS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM
MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN
EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2
GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG
SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT
UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE
MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5
SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO
RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE
RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX
UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD
STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS
STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE
STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE
STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE
STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE
STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
_TYPES = """
FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64 RESOURCE VARIANT UINT32
UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
"""
OPERATOR_NAMES = dict(enumerate(_OPERATORS.split()))
TYPE_NAMES = dict(enumerate(_TYPES.split()))

_PLAIN_TYPES = "FLOAT16 FLOAT32 FLOAT64 BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64"
DTYPES = {name: np.dtype(name.lower()) for name in _PLAIN_TYPES.split()}
"""The types that a tensor may have. Constants may also be INT4 or BFLOAT16."""

OPAQUE_TYPES = ("RESOURCE", "VARIANT")
"""A variable's handle, and a list."""
CALLEES = {"WHILE": ("condition", "body"), "IF": ("then", "else"), "STABLEHLO_COMPOSITE": ("decomposition",)}
"""The options that name a subgraph to call."""

_STEP = "padding:b stride_w:i stride_h:i"
_DILATION = "dilation_w:i:1 dilation_h:i:1"
_LSTM = "activation:b cell_clip:f projection_clip:f"
OPTION_FIELDS = {
    1: f"{_STEP} activation:b {_DILATION}",  # Conv2D
    2: f"{_STEP} multiplier:i activation:b {_DILATION}",  # DepthwiseConv2D
    5: f"{_STEP} filter_w:i filter_h:i activation:b",  # Pool2D
    6: "rank:i activation:b",  # SVDF
    7: "activation:b",  # RNN
    8: "activation:b weights_format:b keep_dims:?",  # FullyConnected
    9: "beta:f",  # Softmax
    10: "axis:i activation:b",  # Concatenation
    11: "activation:b",  # Add
    12: "activation:b",  # L2Norm
    13: "radius:i bias:f alpha:f beta:f",  # LocalResponseNormalization
    14: f"{_LSTM} basic:b",  # LSTM
    15: "height:i width:i align_corners:? half_pixel:?",  # ResizeBilinear
    17: "new_shape:[",  # Reshape
    19: "block:i",  # SpaceToDepth
    21: "activation:b",  # Mul
    23: "axis:i batch_dims:i",  # Gather
    27: "keep_dims:?",  # Reducer
    28: "activation:b",  # Sub
    29: "activation:b",  # Div
    30: "axes:[",  # Squeeze
    31: "time_major:? activation:b",  # SequenceRNN
    32: "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_mask:i offset:?",  # StridedSlice
    49: f"{_STEP} activation:b",  # TransposeConv
    58: "min:f max:f bits:i narrow:?",  # FakeQuant
    59: "count:i axis:i",  # Pack
    61: "axis:i",  # OneHot
    64: "count:i axis:i",  # Unpack
    69: f"{_LSTM} merge:? time_major:?:1",  # BidirectionalSequenceLSTM
    70: "time_major:? activation:b merge:?",  # BidirectionalSequenceRNN
    71: f"{_LSTM} time_major:? asymmetric:? diagonal:?",  # UnidirectionalSequenceLSTM
    74: "align_corners:? half_pixel:?",  # ResizeNearestNeighbor
    75: "alpha:f",  # LeakyRelu
    77: "symmetric:b",  # MirrorPad
    87: "sequence_axis:i batch_axis:i",  # ReverseSequence
    92: "then:i else:i",  # If
    93: "condition:i body:i",  # While
    94: "block:i",  # DepthToSpace
    101: "transpose_a:? transpose_b:?",  # BatchMatMul
    102: "exclusive:? reverse:?",  # Cumsum
    103: "initialiser:i",  # CallOnce
    106: f"padding:b stride_d:i stride_w:i stride_h:i activation:b dilation_d:i:1 {_DILATION}",  # Conv3D
    111: "container:s name:s",  # VarHandle
    116: "approximate:?",  # Gelu
}
"""By the tag of the BuiltinOptions union, in slot order: name, type and default.
A type is a `struct` code, or [ for a list of int32, or s for text."""
COMPOSITE_OPTIONS = 21
"""The tag of StableHLOCompositeOptions in the BuiltinOptions2 union."""
