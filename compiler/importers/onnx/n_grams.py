"""TfIdfVectorizer, on token numbers: each n-gram of its pool is compared with each place in the text."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import (
    cast,
    check_table,
    clamp,
    concat,
    equal,
    fixed,
    fold,
    gather,
    mul,
    narrow,
    reduced,
    reshape,
    squeeze,
    steps,
    unsqueeze,
)
from compiler.importers.onnx.call import Call, builds
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I64


def _counts(texts: Node, grams: np.ndarray, most_skipped: int) -> Node:
    """How often each row of `grams` occurs in each text."""
    (count, n), length = grams.shape, fixed(texts.shape[1], "the length of its text")
    check_table(texts.type.size * count)
    found = [filled((texts.shape[0], count))]
    for skipped in steps(1 if n == 1 else min(most_skipped + 1, length), "its max_skip_count"):
        if (places := length - (n - 1) * (skipped + 1)) > 0:
            words = (unsqueeze(narrow(texts, 1, k * (skipped + 1), places), 2) for k in range(n))
            hits = fold("and", map(equal, words, map(const, grams.T)))
            found.append(squeeze(reduced(cast(hits, F32), "sum", [1]), 1))
    return fold("add", found)


@builds("TfIdfVectorizer")
def _tf_idf(call: Call) -> Node:
    if "pool_int64s" not in call.attrs:
        raise Unsupported("a kmodel has no strings")
    x, pool, columns = call[0], np.array(call.need("pool_int64s")), call.need("ngram_indexes")
    texts, mode = cast(unsqueeze(x, 0) if x.rank == 1 else x, I64), call.choice("mode", "TF", "IDF", "TFIDF")
    if len(set(columns)) < len(columns):
        raise Unsupported("several of its n-grams share a column")
    parts = []
    for n, (start, stop) in enumerate(pairwise([*call.need("ngram_counts"), len(pool)]), 1):
        grams = pool[start:stop].reshape(-1, n)
        is_counted = len(grams) and call.need("min_gram_length") <= n <= call.need("max_gram_length")
        parts.append(
            _counts(texts, grams, call.need("max_skip_count")) if is_counted else filled((texts.shape[0], len(grams)))
        )
    counts = concat([*parts, filled((texts.shape[0], 1))], 1)  # the last is for columns that no n-gram has
    require(counts.shape[1] == len(columns) + 1 and min(columns) >= 0, "its ngram_indexes do not fit its pool")
    check_table(max(columns))
    sources = np.full(max(columns) + 1, len(columns))
    sources[columns] = range(len(columns))
    y = gather(clamp(counts, high=1) if mode == "IDF" else counts, const(sources), 1)
    if mode != "TF" and (weights := call.get("weights")):
        if columns != list(range(len(columns))):
            raise Unsupported("its ngram_indexes are out of order, and runtimes differ on which weight goes with which")
        y = mul(y, const(weights, F32))
    return reshape(y, (*x.shape[:-1], len(sources)))
