"""Lowered nodes to bytecode: locals and their lifetimes, branches, and the pool of constants.

StackVM is a stack machine whose values are whole tensors. A kernel's call pushes its operands, and its result is kept
in a local. The runtime counts references, so a local is overwritten after its last use, which frees the memory.
"""

from __future__ import annotations

import hashlib
import math
from collections import ChainMap
from collections.abc import Iterable, Sequence

import numpy as np

from compiler.errors import CompileError
from compiler.ir.graph import Node, post_order
from compiler.kmodel.records import ALIGNMENT, TYPE_NAMES
from compiler.targets.cpu.isa import encode
from compiler.targets.cpu.nodes import is_inline, loop_parts

KPU_MODULE = 1
MAX_LOCALS = 1 << 16
MAX_RDATA_BYTES = (1 << 31) - 1
BRANCH_BYTES = len(encode("br", 0))
"""A branch's offset counts from its own first byte."""


def number(value: int) -> bytes:
    return encode(f"ldc_i4_{value}") if value in (0, 1) else encode("ldc_i4", value)


def skip_unless(condition: bytes, body: bytes) -> bytes:
    return condition + encode("ldscalar") + encode("br_false", BRANCH_BYTES + len(body)) + body


class ConstantPool:
    """The module's .rdata. Equal bytes are stored once, whatever their shape or type."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._offsets: dict[bytes, int] = {}

    def load(self, array: np.ndarray) -> bytes:
        strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
        lists = b"".join(number(n) for values in (strides, array.shape) for n in (*reversed(values), len(values)))
        dtype = self._address(bytes([TYPE_NAMES.index(array.dtype.name)])) + encode("lddatatype")
        # The runtime takes an empty tensor to span up to one row, which must lie inside the section.
        content = array.tobytes() or bytes(array.itemsize * math.prod(d or 1 for d in array.shape))
        return self._address(content) + lists + dtype + encode("ldtensor")

    def _address(self, content: bytes) -> bytes:
        digest = hashlib.sha256(content).digest()
        if digest not in self._offsets:
            self.data += bytes(-len(self.data) % ALIGNMENT)
            self._offsets[digest] = len(self.data)
            self.data += content
            if len(self.data) > MAX_RDATA_BYTES:
                raise CompileError("The model's constants are over 2 GiB, which a kmodel cannot address.")
        return encode("lea_gp", 0, self._offsets[digest])


class Assembler:
    def __init__(self) -> None:
        self.pool = ConstantPool()
        self._constants: dict[Node, bytes] = {}
        self._slots: ChainMap[Node, int] = ChainMap()
        self._free: list[int] = []
        self._slot_count = 0
        self._repeated: set[Node] = set()
        """The nodes inside loops."""

    def keep(self, roots: Sequence[Node]) -> bytes:
        """Computes `roots`. They, and the values on the way to them, stay for all later code."""
        return b"".join(map(self._assign, self._statements(roots)))

    def compute(self, result: Node) -> bytes:
        """Leaves `result` on the stack. Each value on the way is freed after its last use."""
        self._slots = self._slots.new_child()
        statements = self._statements([result])
        reads = [self._reads([node]) for node in statements]
        last_reader = {x: node for node, operands in zip(statements, reads, strict=True) for x in operands}
        last_reader |= dict.fromkeys(self._stored([result]))  # type: ignore[arg-type]
        code = []
        for node, operands in zip(statements, reads, strict=True):
            code.append(self._assign(node))
            code += [self._release(x) for x in operands if last_reader[x] is node and x in self._slots.maps[0]]
        code.append(self.push(result))
        self._free += self._slots.maps[0].values()
        self._slots = self._slots.parents
        return b"".join(code)

    def push(self, node: Node) -> bytes:
        return self._evaluate(node) if is_inline(node) else encode("ldlocal", self._slots[node])

    def _statements(self, roots: Sequence[Node]) -> list[Node]:
        """What has to be computed and stored for `roots`, in order. The bodies of loops are left to the loops."""
        order = post_order(roots, self._slots)
        repeated: set[Node] = set()
        for node in order:
            if node.op == "carried" or (node.op != "loop" and not repeated.isdisjoint(node.inputs)):
                repeated.add(node)
        self._repeated = repeated
        results: dict[Node, list[Node]] = {}
        for node in order:
            if node.op == "result":
                results.setdefault(node.inputs[0], []).append(node)
        # A call's results are taken out at once, so that its scratch buffers go with the tuple.
        stored = (node for node in order if not is_inline(node) and node not in repeated and node.op != "result")
        early = [node for call, nodes in results.items() if call in self._slots for node in nodes]
        return early + [x for node in stored for x in (node, *results.get(node, ()))]

    def _reads(self, nodes: Iterable[Node]) -> list[Node]:
        return self._stored([x for node in nodes for x in node.inputs])

    def _stored(self, nodes: list[Node]) -> list[Node]:
        """The locals that the code for these operands loads."""
        found: dict[Node, None] = {}
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found[node] = None
                pending += node.inputs if is_inline(node) or node in self._repeated else ()
        return [node for node in found if not is_inline(node) and node not in self._repeated]

    def _assign(self, node: Node) -> bytes:
        return self._evaluate(node) + self._store(node)

    def _store(self, node: Node) -> bytes:
        if not self._free:
            self._free.append(self._slot_count)
            self._slot_count += 1
            if self._slot_count > MAX_LOCALS:
                raise CompileError(f"The model keeps over {MAX_LOCALS:,} tensors at once, which StackVM cannot.")
        self._slots[node] = self._free.pop()
        return encode("stlocal", self._slots[node])

    def _release(self, node: Node) -> bytes:
        self._free.append(self._slots.pop(node))
        return encode("ldnull") + encode("stlocal", self._free[-1])

    def _evaluate(self, node: Node) -> bytes:
        match node.op:
            case "argument":
                return encode("ldarg", node["index"])
            case "const":
                if node not in self._constants:
                    self._constants[node] = self.pool.load(node.array)
                return self._constants[node]
            case "if":
                condition, then, otherwise = map(self.push, node.inputs)
                return skip_unless(condition, then + encode("br", BRANCH_BYTES + len(otherwise))) + otherwise
            case "loop":
                return self._loop(node)
        operands = b"".join(map(self.push, reversed(node.inputs)))  # the first ends on top
        match node.op:
            case "kernel":
                return operands + encode("tensor", node["name"], *node["immediates"])
            case "tuple":
                return operands + number(len(node.inputs)) + encode("ldtuple")
            case "call":
                callee = number(node["function"]) + number(KPU_MODULE)
                return operands + callee + encode("extcall", len(node.inputs), True)
            case "result" if len(node.inputs[0]["results"]) == 1:
                return operands
        return operands + number(node["index"]) + encode("ldtuple_elem")

    def _loop(self, node: Node) -> bytes:
        """Each round leaves its result on the stack, which saves copying a growing tensor."""
        again, fields, starts, carried, nexts = loop_parts(node)
        setup = b"".join(self.push(start) + self._store(x) for start, x in zip(starts, carried, strict=True))
        inside = [x for x in post_order([again, *nexts], self._slots) if not is_inline(x)]
        body = b"".join(map(self._assign, inside)) + self.push(nexts[1]) + b"".join(map(self.push, nexts))
        body += b"".join(encode("stlocal", self._slots[x]) for x in reversed(carried))
        body += self.push(again) + encode("ldscalar")
        end = b"".join(map(self.push, carried[2:])) + self.push(fields) + encode("ldscalar") + encode("ldtuple")
        release = b"".join(map(self._release, (*inside, *carried)))
        return setup + body + encode("br_true", -len(body)) + end + release
