"""Outputs that are lists sorted by a score, and how two such lists are matched as sets.

Two detections with scores of 0.51 and 0.50 may swap places in a kmodel that is right, and then every field of both rows
differs. So each wanted row, best first, is paired with the nearest row that is still free. Rows near the end of the
list may drop out of it for as small a reason, so a row counts by how far its score lies above the last one's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.ir.dims import highest
from compiler.ir.graph import Graph, Node

MAX_MATCHED = 1024
"""Matching takes quadratic time, so of a longer list only the best rows are paired. All scores are compared."""


@dataclass(frozen=True)
class Ranking:
    """One TopK's order, which may run through several outputs: boxes in one, say, and their classes in another."""

    lists: int
    """There is one for each image of a batch."""
    length: int
    axes: dict[int, int]
    """By an output's position, the axis that its rows lie along."""

    def table(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        """[lists, rows, columns], with the columns of its outputs side by side."""
        rows = (np.moveaxis(self._by_list(tensors[y], axis), 2, 1) for y, axis in self.axes.items())
        return np.concatenate([x.reshape(self.lists, self.length, -1) for x in rows], 2)

    def _by_list(self, x: np.ndarray, axis: int) -> np.ndarray:
        return x.reshape(self.lists, math.prod(x.shape[:axis]) // self.lists, self.length, -1)


def rankings(graph: Graph) -> list[Ranking]:
    """An output is sorted if a TopK's length reaches it through tensors that could all hold that many rows."""
    reaching: dict[Node, dict[Node, None]] = {}
    for node in graph.nodes:
        reaching[node] = {top: None for x in node.inputs for top in reaching[x] if node.type.size % top["k"] == 0}
        if node.op == "top_k" and node["k"] > 1 and all(size == 1 for size in node.shape[node["axis"] + 1 :]):
            reaching[node][node] = None
    found: dict[tuple[int, int], dict[int, int]] = {}
    for position, y in enumerate(graph.outputs):
        for top in reversed(reaching[y] if y.type.is_static and y.type.size else {}):
            lists, shape = math.prod(map(highest, top.shape[: top["axis"]])), y.type.fixed_shape
            if axes := [a for a in range(y.rank) if shape[a] == top["k"] and math.prod(shape[:a]) % lists == 0]:
                found.setdefault((lists, top["k"]), {})[position] = top["axis"] if top["axis"] in axes else axes[0]
                break
    return [Ranking(*key, axes) for key, axes in found.items()]


def score_column(want: np.ndarray, are_labels: np.ndarray) -> int | None:
    """The column that a table [rows, columns] is sorted by, unless the scores are no output."""
    steps = np.diff(want, axis=0)
    is_sorted = ((steps <= 0).all(0) | (steps >= 0).all(0)) & steps.any(0) & ~are_labels
    return int(is_sorted.argmax()) if is_sorted.any() else None


def row_weights(want: np.ndarray, score: int | None) -> np.ndarray:
    """Of the rows that are matched."""
    margins = np.arange(len(want), 0, -1) / len(want) if score is None else np.abs(want[:, score] - want[-1, score])
    return margins[:MAX_MATCHED]


def partners(got: np.ndarray, want: np.ndarray, parts: np.ndarray, are_labels: np.ndarray) -> np.ndarray:
    """For each wanted row that is matched, a row of `got`. `parts` numbers the columns; each part counts alike."""
    got, want = np.nan_to_num(got, posinf=0, neginf=0), want[:MAX_MATCHED]
    energy = np.bincount(parts, (want**2).mean(0))[parts]
    scale = np.where(are_labels | (energy == 0), 0, 1 / np.sqrt(np.maximum(energy, 1e-300)))
    scaled, labels = got * scale, got[:, are_labels]
    lengths = (scaled**2).sum(1)  # a row that is taken gets infinity
    chosen = np.empty(len(want), int)
    for rank, row in enumerate(want):
        chosen[rank] = (lengths - 2 * scaled @ (row * scale) + (labels != row[are_labels]).sum(1)).argmin()
        lengths[chosen[rank]] = np.inf
    return chosen
