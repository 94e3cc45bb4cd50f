"""ONNX's protobuf messages, without the rest of the `onnx` package.

Importing that package registers a dozen NumPy dtypes, which takes longer than compiling a small model.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

__all__ = ["AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    _spec = PathFinder.find_spec("onnx_ml_pb2", find_spec("onnx").submodule_search_locations)
    _messages = module_from_spec(_spec)
    _spec.loader.exec_module(_messages)
    globals().update({name: getattr(_messages, name) for name in __all__})
