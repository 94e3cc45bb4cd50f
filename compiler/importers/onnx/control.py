"""If, Loop and Scan, unrolled at compile time."""

from __future__ import annotations

from collections.abc import Sequence

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import MAX_STEPS, flip, pick, reshape, stack, steps, where
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.sequences import SEQUENCE
from compiler.importers.onnx.shape_values import shape_value
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.registry import require


def _decided(condition: Node) -> bool | None:
    """None if it depends on the data, or differs between the sizes of an open dimension."""
    require(condition.type.size == 1, f"its condition, {condition.type}, is not one value")
    value = shape_value(condition)
    return bool(value.item()) if value is not None and isinstance(value.item(), int) else None


def _either(condition: Node, yes: Sequence[Node], no: Sequence[Node], what: str) -> list[Node]:
    for a, b in zip(yes, no, strict=True):
        if a.type != b.type or SEQUENCE in (a.op, b.op):
            raise Unsupported(f"{what} is known only at run time, and chooses between {a.type} and {b.type}")
    return [a if a is b else where(reshape(condition, ()), a, b) for a, b in zip(yes, no, strict=True)]


@builds("If")
def _if(call: Call) -> list[Node]:
    branches = call.need("then_branch"), call.need("else_branch")
    taken = _decided(call[0])
    if taken is not None:
        return call.scope.run(branches[not taken], ())
    # Branches have no side effects, so both can be computed.
    yes, no = (call.scope.run(branch, ()) for branch in branches)
    return _either(call[0], yes, no, "its condition")


@builds("Loop")
def _loop(call: Call) -> list[Node]:
    state = [call[index] for index in range(2, len(call.inputs))]
    count = call.dim(0, "trip count") if call.optional(0) else None
    # A while loop is exported with the largest int64 as its count.
    endless = count is None or (isinstance(count, int) and count > MAX_STEPS and call.optional(1))
    going, scans = call.optional(1) or const(True), []
    for turn in range(MAX_STEPS + 1) if count is None or endless else steps(count, "its trip count"):
        decided = _decided(going)
        if decided is False:
            break
        if turn == MAX_STEPS:
            raise Unsupported(f"it runs over the limit of {MAX_STEPS:,} turns for unrolling")
        if decided is None and endless:
            raise Unsupported("when it ends depends on the data")
        again, *results = call.scope.run(call.need("body"), [const(turn), const(True), *state])
        scans.append(results[len(state) :])
        if decided:
            state, going = results[: len(state)], again if call.optional(1) else going
        elif scans[-1]:
            raise Unsupported("when it ends, and so the length of its result, depends on the data")
        else:
            state, going = _either(going, results, state, "when it ends"), make("and", going, again)
    return [*state, *(stack(column, 0) for column in zip(*scans, strict=True))]


@builds("Scan")
def _scan(call: Call) -> list[Node]:
    if call.opset >= 9:
        return _scan_one(call, call.operands)
    if call.optional(0):
        raise Unsupported("it has sequence lengths")
    operands = [call[index] for index in range(1, len(call.inputs))]
    rows = [_scan_one(call, [pick(x, 0, n) for x in operands]) for n in steps(operands[0].shape[0], "its batch")]
    return [stack(column, 0) for column in zip(*rows, strict=True)]


def _scan_one(call: Call, operands: list[Node]) -> list[Node]:
    count = call.need("num_scan_inputs")
    require(0 < count <= len(operands), f"it cannot scan {count} of {len(operands)} inputs")
    state, scanned = operands[:-count], operands[-count:]
    axes = [axis_of(a, x.rank) for x, a in zip(scanned, call.get("scan_input_axes", [0] * count), strict=True)]
    backwards = call.get("scan_input_directions", call.get("directions", [0] * count))
    sources = [(flip(x, a) if back else x, a) for x, a, back in zip(scanned, axes, backwards, strict=True)]
    require(len({x.shape[axis] for x, axis in sources}) == 1, "the inputs that it scans differ in length")
    rows = []
    for turn in steps(scanned[0].shape[axes[0]], "the length that it scans"):
        results = call.scope.run(call.need("body"), [*state, *(pick(x, axis, turn) for x, axis in sources)])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    columns = list(zip(*rows, strict=True))
    layout = (call.get(f"scan_output_{name}", [0] * len(columns)) for name in ("axes", "directions"))
    return [*state, *(stack(y[::-1] if back else y, a) for y, a, back in zip(columns, *layout, strict=True))]
