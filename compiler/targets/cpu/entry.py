"""The entry function: check the inputs' lengths, choose a variant, run it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compiler.ir.dims import Expr, symbol
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import dims, make
from compiler.ir.types import TensorType
from compiler.kmodel import Function, Module, Tensor
from compiler.targets.cpu.assembler import Assembler, skip_unless
from compiler.targets.cpu.dimensions import Dimensions, measure
from compiler.targets.cpu.isa import encode
from compiler.targets.cpu.lowering import Lowering
from compiler.targets.cpu.nodes import INDEX, argument, compare, kernel, pack


def generate(variants: Sequence[Variant]) -> Module:
    """The first variant whose sizes hold is run, or else the last, which gives the signature and the ranges."""
    widest = variants[-1].graph
    dimensions = Dimensions(widest.inputs)
    lower, assembler = Lowering(dimensions.tensor), Assembler()
    for variant in variants:
        lower.done.update((x, argument(index, x.type)) for index, x in enumerate(variant.graph.inputs))

    code = [assembler.keep([lower(check) for check in _checks(widest, dimensions)])]
    for variant in variants:
        limits = [(v, variant.sizes.get(v.name, v.high)) for v in widest.variables if variant is not variants[-1]]
        fits = [lower(compare("lower_or_equal", dimensions.value(symbol(v)), n)) for v, n in limits if n < v.high]
        conditions = [assembler.compute(condition) for condition in fits]
        outputs = [lower(_own_memory(y, lower(y))) for y in variant.graph.outputs]
        body = assembler.compute(outputs[0] if len(outputs) == 1 else pack(outputs)) + encode("ret")
        for condition in conditions:
            body = skip_unless(condition, body)
        code.append(body)

    parameters, results = (tuple(Tensor.of(x.type) for x in side) for side in (widest.inputs, widest.outputs))
    sections = {".rdata": bytes(assembler.pool.data), ".custom_calls": bytes(4)}
    return Module("stackvm", (Function(parameters, results, b"".join(code)),), sections)


def _checks(graph: Graph, dimensions: Dimensions) -> Iterator[Node]:
    """The runtime checks no shape itself. A failed `require` prints its message and ends the run."""

    def require(condition: Node, message: str) -> Node:
        return kernel("require", condition.type, condition, condition, immediates=(message, False))

    for variable, (x, axis) in dimensions.homes.items():
        length = dimensions.value(symbol(variable))
        subject = f'Dimension "{variable.name}" (axis {axis} of input "{x.name}")'
        yield require(
            compare("lower_or_equal", length, variable.high), f"{subject} is over its limit of {variable.high}."
        )
        yield require(
            compare("greater_or_equal", length, variable.low), f"{subject} is under its minimum of {variable.low}."
        )
        if variable.step > 1:
            rest = kernel("binary", INDEX, length, [variable.step], immediates=("mod",))
            message = f"{subject} must be {variable.low} plus a multiple of {variable.step}."
            yield require(compare("equal", rest, variable.low % variable.step), message)
    for x in graph.inputs:
        for axis, dim in enumerate(x.shape):
            if isinstance(dim, Expr) and (x, axis) not in dimensions.homes.values():
                message = f'Axis {axis} of input "{x.name}" must equal "{dim}", as given by the other axes.'
                yield require(compare("equal", measure(x, axis), dim), message)


def _own_memory(output: Node, lowered: Node) -> Node:
    """A later run writes into the first run's outputs, so none may be an input or a constant, nor a view of one."""
    while _may_be_view(lowered):
        lowered = lowered.inputs[2 if lowered.op == "if" else 0]
    if lowered.op not in ("argument", "const") or not output.type.size:
        return output
    shape = output.shape or (1,)
    source = kernel("reshape", TensorType(output.dtype, shape), output, dims(shape))
    return make("reshape", kernel("concat", source.type, pack([source]), immediates=(0,)), shape=output.shape)


def _may_be_view(node: Node) -> bool:
    if node.op != "kernel":
        return node.op in ("if", "field")
    # `slice` hands back its input when nothing is cut off.
    may_keep_all = node["name"] == "slice" and not (node.type.is_static and node.inputs[0].type.is_static)
    return may_keep_all or node["name"] in ("reshape", "split")
