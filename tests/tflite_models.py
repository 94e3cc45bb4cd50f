"""Builds small TFLite files with LiteRT's own schema classes, and runs them on LiteRT as the reference."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_SHARED_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}
_OPTION_TABLES = {name.lower().removesuffix("options"): name for name in vars(schema.BuiltinOptions)}
_OPTION_TABLES |= {op: f"{table}Options" for table, ops in _SHARED_OPTIONS.items() for op in ops.split()}


@dataclass(eq=False)
class Tensor:
    """A constant if it has `data`, an input if it has `feed`, and otherwise a result or a layer's state."""

    dtype: str = "float32"
    shape: tuple = ()
    data: np.ndarray | None = None
    feed: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    name: str | None = None
    extra: dict = field(default_factory=dict)
    """Further fields of the schema's Tensor."""


def narrow(value):
    """Python's and NumPy's default numbers in TFLite's default widths."""
    array = np.asarray(value)
    if array.dtype == np.float64:
        return array.astype(np.float32)
    return array if isinstance(value, np.ndarray | np.generic) or array.dtype != np.int64 else array.astype(np.int32)


def fed(value, open_axes=(), **fields):
    array = narrow(value)
    signature = {"shapeSignature": [-1 if a in open_axes else d for a, d in enumerate(array.shape)]}
    return Tensor(array.dtype.name, array.shape, feed=array, extra=signature if open_axes else {}, **fields)


def constant(value, **fields):
    array = narrow(value)
    return Tensor(array.dtype.name, array.shape, data=array, **fields)


def state(*shape, **fields):
    return Tensor(shape=shape, extra={"isVariable": True}, **fields)


class Net:
    """One subgraph. An option whose value is a Net calls it, and `custom` holds a custom op's numbers."""

    def __init__(self, *inputs):
        self.inputs, self.outputs, self.operators = list(inputs), [], []

    def add(self, op, *operands, out="float32", **options):
        """`out` is a dtype, a Tensor, or a list of them. Bare operands are constants. The last results are output."""
        operands = [x if x is None or isinstance(x, Tensor) else constant(x) for x in operands]
        self.inputs += [x for x in dict.fromkeys(operands) if x and x.feed is not None and x not in self.inputs]
        self.outputs = [y if isinstance(y, Tensor) else Tensor(y) for y in (out if isinstance(out, list) else [out])]
        self.operators.append((op, operands, self.outputs, options))
        return self.outputs if isinstance(out, list) else self.outputs[0]

    def returning(self, *outputs):
        self.outputs = list(outputs)
        return self

    @property
    def feeds(self):
        return [x.feed for x in self.inputs]

    def model(self):
        """The schema's objects, for a test to alter before `pack`."""
        model = _filled(schema.ModelT(), version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self._write(model)
        return model

    def to_bytes(self):
        return pack(self.model())

    def _write(self, model):
        graph, index = schema.SubGraphT(), len(model.subgraphs)
        model.subgraphs.append(graph)
        used = [t for _, operands, results, _ in self.operators for t in (*operands, *results) if t]
        places = {t: place for place, t in enumerate(dict.fromkeys([*self.inputs, *used, *self.outputs]))}
        graph.tensors = [_tensor(t, f"{'_' * index}t{place}", model) for t, place in places.items()]
        graph.inputs, graph.outputs = [places[x] for x in self.inputs], [places[y] for y in self.outputs]
        graph.operators = []
        for op, operands, results, options in self.operators:
            code = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
            entry = _filled(schema.OperatorT(), opcodeIndex=len(model.operatorCodes))
            custom = None if hasattr(schema.BuiltinOperator, op) else op
            model.operatorCodes.append(
                _filled(
                    schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom
                )
            )
            model.operatorCodes[-1].version = _FIRST_VERSIONS.get(op, 1)
            entry.inputs, entry.outputs = [places.get(x, -1) for x in operands], [places[y] for y in results]
            entry.customOptions = options.get("custom") and list(np.int32(options["custom"]).tobytes())
            options = {key: v._write(model) if isinstance(v, Net) else v for key, v in options.items()}
            entry.intermediates = [len(graph.tensors) + i for i in range(len(options.get("intermediates", ())))]
            graph.tensors += [_tensor(t, "intermediate", model) for t in options.pop("intermediates", ())]
            if op == "STABLEHLO_COMPOSITE":
                entry.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
                entry.builtinOptions2 = _filled(schema.StableHLOCompositeOptionsT(), **options)
            elif table := _OPTION_TABLES.get(op) or _OPTION_TABLES.get(op.lower().replace("_", "")):
                entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
                entry.builtinOptions = _filled(getattr(schema, f"{table}T")(), **options)
            graph.operators.append(entry)
        return index


def one_op(op, *operands, **fields):
    net = Net()
    net.add(op, *operands, **fields)
    return net


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def litert(model, feeds):
    """The outputs of LiteRT's own kernels, with no delegate."""
    return next(litert_steps(model, [feeds]))


def litert_steps(model, samples, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    """The outputs for one sample after another, on one interpreter, which keeps its state."""
    interpreter = Interpreter(model_content=model, num_threads=1, experimental_op_resolver_type=resolver)
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    for index, feed in zip(inputs, samples[0], strict=True):
        interpreter.resize_tensor_input(index, feed.shape)
    interpreter.allocate_tensors()
    for feeds in samples:
        for index, feed in zip(inputs, feeds, strict=True):
            interpreter.set_tensor(index, feed)
        interpreter.invoke()
        yield [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def _filled(table, **fields):
    for key, value in fields.items():
        assert hasattr(table, key), key
        setattr(table, key, value)
    return table


def _tensor(tensor, default_name, model):
    entry = _filled(schema.TensorT(), name=default_name if tensor.name is None else tensor.name, **tensor.extra)
    entry.shape, entry.type = list(tensor.shape), getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.data is not None:
        entry.buffer = len(model.buffers)
        model.buffers.append(_filled(schema.BufferT(), data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    if tensor.scale is not None:
        scales, zeros = np.broadcast_arrays(np.atleast_1d(tensor.scale), tensor.zero)
        entry.quantization = _filled(
            schema.QuantizationParametersT(),
            scale=scales.tolist(),
            zeroPoint=zeros.tolist(),
            quantizedDimension=tensor.axis,
        )
    return entry
