"""A tokenizer in a form that a small C++ program can use. It travels in the kmodel, in a section that no runtime loads.

Any tokenizer's tokens can be printed. Text can be encoded only by byte-level BPE, which the GPT-2, Qwen, SmolLM and
Llama 3 families use. Their patterns name Unicode classes, which `std::regex` lacks. So each character beyond ASCII is
matched as a stand-in of its class: `a` for a letter, `0` for a number, and so on.
"""

from __future__ import annotations

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tokenizers import Tokenizer

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CLASSES = {r"\p{L}": "A-Za-z", r"\p{N}": "0-9"}
_SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _SHOWN} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_SHOWN)))
}
"""The characters by which byte-level BPE spells bytes."""


def pack_tokenizer(tokenizer: Tokenizer, vocabulary: int, opening: Sequence[int]) -> bytes:
    """Lists of int32 and of strings, each after its length, in the order in which `tokenizer.h` reads them."""
    settings = json.loads(tokenizer.to_str())
    model, added = settings["model"], {x["id"]: x for x in settings["added_tokens"] if x["id"] < vocabulary}
    by_bytes = any(step["type"] == "ByteLevel" for step in _steps(settings["decoder"], "decoders"))
    spellings = [
        added[token]["content"].encode() if token in added else _spelling(tokenizer.id_to_token(token) or "", by_bytes)
        for token in range(vocabulary)
    ]
    patterns = _patterns(settings) if by_bytes else None
    merges = [model["vocab"][x] for a, b in model["merges"] for x in (a, b, a + b)] if patterns is not None else []
    parts = (
        _strings(spellings),
        _numbers(added),
        _numbers(token for token in added if added[token]["special"]),
        _numbers(opening),
        _numbers(merges),
        _strings([pattern.encode() for pattern in patterns or ()]),
        _numbers(_stand_ins()),
        _numbers([patterns is not None, bool(model.get("ignore_merges"))]),
    )
    return b"".join(parts)


def _numbers(values: Iterable[int]) -> bytes:
    listed = list(values)
    return np.array([len(listed), *listed], "<i4").tobytes()


def _strings(values: Sequence[bytes]) -> bytes:
    return _numbers(map(len, values)) + b"".join(values)


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return [] if stage is None else stage[key] if stage["type"] == "Sequence" else [stage]


def _spelling(token: str, by_bytes: bool) -> bytes:
    if by_bytes and all(character in _BYTES for character in token):
        return bytes(map(_BYTES.__getitem__, token))
    return bytes.fromhex(token[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", token) else token.replace("▁", " ").encode()


def _patterns(settings: dict[str, Any]) -> list[str] | None:
    """Each cuts the pieces that those before it left. None if the program could not encode as the tokenizer does."""
    model, patterns = settings["model"], []
    if model["type"] != "BPE" or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        return None
    if any(step["type"] != "NFC" for step in _steps(settings["normalizer"], "normalizers")):
        return None
    if any(token[key] for token in settings["added_tokens"] for key in ("lstrip", "rstrip", "single_word")):
        return None
    for step in _steps(settings["pre_tokenizer"], "pretokenizers"):
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                patterns += [GPT2_PATTERN] * step["use_regex"]
            case {"type": "Digits"}:
                patterns.append(r"\p{N}" if step["individual_digits"] else r"\p{N}+")
            case {"type": "Split", "behavior": "Isolated", "invert": False, "pattern": {"Regex": pattern}}:
                patterns.append(pattern)
            case _:
                return None
    plain = list(map(_for_stand_ins, patterns))
    return None if any(re.search(r"\\[^srnS]|\(\?[^:!]|[+?*}]\+|[^ -~]", pattern) for pattern in plain) else plain


def _for_stand_ins(pattern: str) -> str:
    def in_either_case(group: re.Match[str]) -> str:
        return "(?:" + re.sub(r"(?<!\\)[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", group[1]) + ")"

    def with_ranges(part: re.Match[str]) -> str:
        text = re.sub(r"\\p\{[LN]\}", lambda name: _CLASSES[name[0]], part[0])
        return text if part[0].startswith("[") else f"[{text}]"

    return re.sub(r"\[[^]]*\]|\\p\{[LN]\}", with_ranges, re.sub(r"\(\?i:([a-z'|]*)\)", in_either_case, pattern))


@cache
def _stand_ins() -> list[int]:
    """In pairs: the first code point of a run, and the character that stands for all in it."""

    def stand_in(point: int) -> str:
        return {"L": "a", "N": "0"}.get(unicodedata.category(chr(point))[0], "\v" if chr(point).isspace() else "#")

    return [n for kind, run in groupby(range(128, sys.maxunicode + 1), stand_in) for n in (next(run), ord(kind))]
