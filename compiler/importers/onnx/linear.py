"""Matrix products and their kin."""

from __future__ import annotations

import re
from functools import cache

from compiler.importers.onnx.algebra import (
    add,
    expand,
    fixed,
    fold,
    move_axis,
    mul,
    narrow,
    pick,
    reduced,
    reshape,
    scaled,
    squeeze,
    transpose,
    unsqueeze,
)
from compiler.importers.onnx.call import Call, builds, scalar
from compiler.importers.source import Unsupported
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.elementwise import broadcast
from compiler.ir.ops.registry import require

MAX_DETERMINANT = 6

Labelled = tuple[Node, str]
"""A tensor with a letter for each axis."""


def matmul(a: Node, b: Node) -> Node:
    """As NumPy's, which takes vectors too."""
    y = make("matmul", unsqueeze(a, 0) if a.rank == 1 else a, unsqueeze(b, 1) if b.rank == 1 else b)
    return squeeze(y, *(axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1))


@builds("MatMul")
def _matmul(call: Call) -> Node:
    return matmul(call[0], call[1])


@builds("Gemm")
def gemm(call: Call) -> Node:
    a, b, bias = call[0], call[1], call.optional(2)
    a = move_axis(a, -1, -2) if call.get("transA") and a.rank > 1 else a
    b = move_axis(b, -1, -2) if call.get("transB") else b
    alpha, beta = call.get("alpha", 1.0), call.get("beta", 1.0)
    y = matmul(a, scaled(b, alpha)) if b.is_const else scaled(matmul(a, b), alpha)
    return add(y, scaled(bias, beta)) if bias and beta and scalar(bias) != 0 else y


@builds("Det")
def _determinant(call: Call) -> Node:
    x, size = call[0], fixed(call[0].shape[-1], "the size of its matrices")
    require(x.rank >= 2 and x.shape[-2] == size, f"its input, {x.type}, is not square")
    if size > MAX_DETERMINANT:
        raise Unsupported(f"its matrices are larger than {MAX_DETERMINANT}x{MAX_DETERMINANT}")

    @cache
    def minor(columns: tuple[int, ...]) -> Node:
        row = pick(x, -2, size - len(columns))
        if len(columns) == 1:
            return pick(row, -1, columns[0])
        terms = (mul(pick(row, -1, c), minor(columns[:i] + columns[i + 1 :])) for i, c in enumerate(columns))
        return fold("add", (scaled(term, (-1) ** i) for i, term in enumerate(terms)))

    return minor(tuple(range(size)))


@builds("Einsum")
def _einsum(call: Call) -> Node:
    terms, result = _parse_equation(call.need("equation"), call.operands)
    x, labels = _without_repeats(*terms[0])
    for index in range(1, len(terms)):
        later = result + "".join(letters for _, letters in terms[index + 1 :])
        x, labels = _contract((x, labels), _without_repeats(*terms[index]), later)
    return _ordered(*_summed((x, labels), result), result)


def _parse_equation(equation: str, operands: list[Node]) -> tuple[list[Labelled], str]:
    """The axes of an ellipsis get digits for letters."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in (*parts, right))
    require(well_formed and len(parts) == len(operands), f'its equation, "{equation}", does not fit its inputs')
    spans = [x.rank - len(part) + 3 if "..." in part else 0 for x, part in zip(operands, parts, strict=True)]
    digits = "0123456789"[: max(spans)]
    terms = [
        (x, part.replace("...", digits[len(digits) - span :]))
        for x, part, span in zip(operands, parts, spans, strict=True)
    ]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    fits = all(x.rank == len(letters) for x, letters in terms) and set(right) <= {*left, "."}
    require(fits, f'its equation, "{equation}", does not fit its inputs')
    return terms, right.replace("...", digits)


def _ordered(x: Node, labels: str, order: str) -> Node:
    return transpose(x, [labels.index(c) for c in order])


def _without_repeats(x: Node, labels: str) -> Labelled:
    """A letter that occurs twice takes the diagonal."""
    while letter := next((c for c in labels if labels.count(c) > 1), ""):
        first = labels.index(letter)
        pair = first, labels.index(letter, first + 1)
        rest = [axis for axis in range(x.rank) if axis not in pair]
        size = fixed(x.shape[first], "the length of its diagonal")
        flat = reshape(transpose(x, (*rest, *pair)), (*(x.shape[axis] for axis in rest), size * size))
        x, labels = narrow(flat, -1, 0, size, size + 1), "".join(labels[axis] for axis in rest) + letter
    return x, labels


def _summed(term: Labelled, kept: str) -> Labelled:
    x, labels = term
    axes = [axis for axis, c in enumerate(labels) if c not in kept]
    return squeeze(reduced(x, "sum", axes), *axes), "".join(c for c in labels if c in kept)


def _contract(first: Labelled, second: Labelled, later: str) -> Labelled:
    (a, of_a), (b, of_b) = _summed(first, later + second[1]), _summed(second, later + first[1])
    batch = "".join(c for c in of_a if c in of_b and c in later)
    inner = "".join(c for c in of_a if c in of_b and c not in later)
    rows, columns = "".join(c for c in of_a if c not in of_b), "".join(c for c in of_b if c not in of_a)
    sizes = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
    sizes.update((c, broadcast((a.shape[of_a.index(c)],), (sizes[c],))[0]) for c in batch + inner)

    def matrices(x: Node, labels: str, down: str, across: str) -> Node:
        full = expand(_ordered(x, labels, batch + down + across), [sizes[c] for c in batch + down + across])
        groups = (batch, down, across) if batch else (down, across)
        return reshape(full, [product(sizes[c] for c in group) for group in groups])

    y = make("matmul" if inner else "mul", matrices(a, of_a, rows, inner), matrices(b, of_b, inner, columns))
    return reshape(y, [sizes[c] for c in batch + rows + columns]), batch + rows + columns
