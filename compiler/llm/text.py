"""Calibration text, and the tokenizer that turns it into windows of one context each."""

from __future__ import annotations

import codecs
import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from compiler.calibration import Upload
from compiler.calibration.files import File, Finder, blamed_on
from compiler.errors import CompileError
from compiler.llm.board_tokenizer import pack_tokenizer
from compiler.llm.interface import Language

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TOKENIZER = "tokenizer.json"
SETTINGS = ("generation_config.json", "config.json")
"""Files that may say which tokens end a text."""
MAX_JSON_BYTES = 64 << 20
MAX_TEXT_BYTES = 1 << 20
"""What is read of all the texts together. Far less is used."""
LEAST_FILE_BYTES = 1024
FITTING_TOKENS, HELD_TOKENS, EVALUATION_TOKENS = 4096, 512, 1024
LEAST_TOKENS, ENOUGH_TOKENS = 16, 1024
HELD_SHARE = 4
"""At most one token in this many is held back."""
_USUAL_ENDS = ("<|endoftext|>", "<|im_end|>", "</s>", "<|end_of_text|>", "<|eot_id|>")


class Text(NamedTuple):
    fitting: np.ndarray
    """[windows, context]. A text too short for one window is repeated."""
    held: np.ndarray
    """[windows, tokens]: for measuring, and no part of `fitting`."""
    language: Language
    warnings: list[str]


def parse_tokenizer(data: bytes, label: str) -> Tokenizer:
    from tokenizers import Tokenizer

    try:
        settings = json.loads(data)
        return Tokenizer.from_str(json.dumps(settings | {"truncation": None, "padding": None}))
    except Exception as error:  # the library raises nothing narrower
        raise CompileError(
            f'"{label}" is not a tokenizer of the `tokenizers` library ({str(error)[:200]}). '
            f"Give the {TOKENIZER} that came with the model."
        ) from None


def read_text(calibration: Any, evaluation: Any, model: Path, context: int, vocabulary: int) -> Text:
    """The tokenizer and the settings may lie among the calibration files too, where they count first."""
    with ExitStack() as stack:
        finder = Finder(stack)
        files, scored = (
            [file for path in as_paths(x) for file in finder.find(path)] for x in (calibration, evaluation)
        )
        named = {_name(file): file for file in reversed([*files, *map(File.at, companions(model))])}
        if not any(map(_is_text, files)):
            raise CompileError(
                "A language model needs calibration text: a few pages like those that it will read and write."
            )
        if TOKENIZER not in named:
            raise CompileError(
                f"There is no {TOKENIZER} beside the model. Put it there, in the model's zip, or among the "
                "calibration files."
            )
        tokenizer = parse_tokenizer(read_head(named[TOKENIZER]), named[TOKENIZER].label)
        ends = _end_tokens([read_head(named[name]) for name in SETTINGS if name in named], tokenizer)
        tokens = _tokens("calibration", files, tokenizer, vocabulary)
        unseen = _tokens("evaluation", scored, tokenizer, vocabulary) if evaluation else None
    whole, bare = (tokenizer.encode("a", add_special_tokens=special).ids for special in (True, False))
    opening = whole[: whole.index(bare[0])] if bare else []
    if unseen is None:
        held = _spread(len(tokens), min(HELD_TOKENS, len(tokens) // HELD_SHARE), context)
        rest, unseen = np.delete(tokens, held.ravel()), tokens
    else:
        held, rest = _spread(len(unseen), min(EVALUATION_TOKENS, len(unseen)), context), tokens
    rest = np.resize(rest, max(len(rest), context))
    starts = np.linspace(0, len(rest) - context, -(-min(FITTING_TOKENS, len(rest)) // context)).astype(int)
    fitting = rest[starts[:, None] + np.arange(context)]
    short = f"The calibration text has only {len(tokens)} tokens. Give {ENOUGH_TOKENS} or more, and varied ones."
    language = Language(ends, pack_tokenizer(tokenizer, vocabulary, opening))
    return Text(
        _opened(fitting, opening), _opened(unseen[held], opening), language, [short] * (len(tokens) < ENOUGH_TOKENS)
    )


def companions(model: Path) -> list[Path]:
    """The tokenizer and the settings beside a model, in any letter case."""
    with blamed_on(model.parent.name):
        return sorted(x for x in model.parent.iterdir() if x.name.lower() in (TOKENIZER, *SETTINGS) and x.is_file())


def as_paths(given: Any) -> list[Path]:
    given = given.paths if isinstance(given, Upload) else given
    sources = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(isinstance(source, str | Path) for source in sources):
        raise CompileError("A language model is calibrated on text: give the path of a text file, not arrays.")
    return list(map(Path, sources))


def _is_text(file: File) -> bool:
    return _name(file) not in (TOKENIZER, *SETTINGS)


def _tokens(purpose: str, files: Sequence[File], tokenizer: Tokenizer, vocabulary: int) -> np.ndarray:
    texts = list(filter(_is_text, files))
    texts = texts[:: len(texts) * LEAST_FILE_BYTES // MAX_TEXT_BYTES + 1]
    text = "\n".join(_decoded(file, MAX_TEXT_BYTES // len(texts)) for file in texts)
    try:
        tokens = np.array(tokenizer.encode(text, add_special_tokens=False).ids, np.int64)
    except Exception as error:  # the library raises nothing narrower
        raise CompileError(f"The tokenizer cannot read the {purpose} text ({str(error)[:200]}).") from None
    if len(tokens) < LEAST_TOKENS:
        raise CompileError(f"The {purpose} text has {len(tokens)} tokens. Give a few pages: {ENOUGH_TOKENS} or more.")
    if tokens.max() >= vocabulary:
        raise CompileError(
            f"The tokenizer gives the token {tokens.max()}, but the model has {vocabulary} embeddings. "
            f"Use the {TOKENIZER} that came with the model."
        )
    return tokens


def _name(file: File) -> str:
    return PurePosixPath(file.label).name.lower()


def read_head(file: File) -> bytes:
    """As much as could be used."""
    with blamed_on(file.label), file.open() as stream:
        return stream.read(MAX_TEXT_BYTES if _is_text(file) else MAX_JSON_BYTES)


def _decoded(file: File, limit: int) -> str:
    data = read_head(file)[:limit]
    encoding = "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    with suppress(UnicodeDecodeError):
        text = codecs.getincrementaldecoder(encoding)().decode(data)  # the limit may cut a character
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    raise CompileError(f'Calibration data "{file.label}" is not text. A language model needs text, saved as UTF-8.')


def _end_tokens(settings: Sequence[bytes], tokenizer: Tokenizer) -> tuple[int, ...]:
    for data in settings:
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return tuple(np.array(json.loads(data)["eos_token_id"], np.int32).ravel().tolist())
    encoded = (tokenizer.encode(name, add_special_tokens=False).ids for name in _USUAL_ENDS)
    return tuple(ids[0] for ids in encoded if len(ids) == 1)


def _spread(total: int, wanted: int, context: int) -> np.ndarray:
    """The places of about `wanted` tokens, in windows that lie evenly over a text."""
    length = min(context, wanted, HELD_TOKENS)
    count = wanted // length
    return ((2 * np.arange(count) + 1) * total // (2 * count) - length // 2)[:, None] + np.arange(length)


def _opened(windows: np.ndarray, opening: list[int]) -> np.ndarray:
    """Each starts with the tokens that the tokenizer puts before a text."""
    return np.hstack([np.tile(np.array(opening, np.int64), (len(windows), 1)), windows])[:, : windows.shape[1]]
