"""Chooses which of a file's entry points to compile. Each signature has a subgraph, and their order means nothing."""

from __future__ import annotations

from collections.abc import Mapping

from compiler.errors import CompileError, quoted

DEFAULT = "serving_default"


def choose_subgraph(signatures: Mapping[str, int], wanted: str | None) -> tuple[int, list[str]]:
    """Its index, and warnings. `wanted` is "" for the default one, and None if any will do. Raises CompileError."""
    names = list(signatures)
    if wanted and wanted not in signatures:
        fix = {"signature": None} if len(names) < 2 else None
        raise CompileError(f'The model has no signature "{wanted}". It has {quoted(names) if names else "none"}.', fix)
    if wanted or len(names) < 2:
        return signatures[wanted or names[0]] if names else 0, []
    if DEFAULT not in signatures and wanted is not None:
        raise CompileError(
            f'The model has the signatures {quoted(names)}, and none is "{DEFAULT}". Choose one with "signature".',
            {"signature": names[0]},
        )
    taken = DEFAULT if DEFAULT in signatures else names[0]
    others = quoted([name for name in names if name != taken])
    return signatures[taken], [f'The signature "{taken}" is taken. The option "signature" can choose {others} instead.']
