"""A model as its file states it. Each format reads into this; `translation` turns it into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from compiler.importers.metadata import Metadata
from compiler.ir.graph import Node
from compiler.ir.ops import InvalidNode

DEPENDS_ON_DATA = "the size of its result depends on the data, and a kmodel's shapes cannot"
DATA_SIZED = "data_sized"
"""The op of a stand-in for such a result. Its last axis is a variable of its own."""


class Unsupported(InvalidNode):
    """A valid node that we cannot compile. The message is a clause, such as "its shape depends on the data"."""


class NeedsFixedSize(Unsupported):
    """The node compiles, but not with this dimension open."""


@dataclass(frozen=True)
class SourceTensor:
    """An input or output."""

    name: str
    dtype: np.dtype
    """The type at the kmodel's port."""
    shape: tuple[int | str | None, ...] | None
    """A string is a named open dimension, and None an unnamed one. None as a whole: not even the rank is stated."""


@dataclass(frozen=True)
class SourceState:
    """A variable of the model's own, as an input and the tensor that feeds it on the next run."""

    input: SourceTensor
    output: str
    initial: float


@dataclass(frozen=True)
class SourceNode:
    name: str
    op: str
    inputs: tuple[str, ...]
    """Tensor names, which are unique in the model. An omitted operand is ""."""
    outputs: tuple[str, ...]
    detail: Any = None
    """Whatever the format's `build` needs."""
    refusal: str = ""
    """Why it cannot be compiled, if that is known without its operands."""
    inner_refusals: tuple[str, ...] = ()
    """The same for the nodes inside it. They may lie in a branch not taken, so they count only if it is not built."""


@dataclass(frozen=True)
class SourceModel:
    format: Literal["onnx", "tflite"]
    layout: Literal["NCHW", "NHWC"]
    inputs: Sequence[SourceTensor]
    outputs: Sequence[SourceTensor]
    nodes: Sequence[SourceNode]
    """In any order."""
    constant: Callable[[str], Node | None]
    """The value of a tensor that no node makes, or None if there is no such constant. Asked once per name."""
    build: Callable[[SourceNode, list[Node | None]], Sequence[Node | None]]
    """A node's results from its operands. The caller names them. Raises Unsupported or InvalidNode."""
    enter: Callable[[str, Node], Node] = lambda name, node: node
    """From an `input` node to the value that the nodes read: the place to dequantise."""
    leave: Callable[[str, Node], Node] = lambda name, node: node
    """From a tensor's value to what the kmodel returns for it: the place to quantise."""
    quantised: bool = False
    metadata: Metadata = field(default_factory=Metadata)
    warnings: Sequence[str] = ()
    """Read after the last `build`, which may add to them."""
    describe: Callable[[str], SourceTensor | None] = lambda name: None
    """An inner tensor, as far as the file tells. None if it could be no input."""
    outputs_note: str = ""
    """How `outputs` differ from the file's own, if they do."""
    state: Sequence[SourceState] = ()
    """Not among `inputs` and `outputs` until `with_state` has chosen those that matter."""
