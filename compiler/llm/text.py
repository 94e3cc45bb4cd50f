"""Calibration text, and the tokenizer that turns it into windows of one context each."""

from __future__ import annotations

import codecs
import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from compiler.calibration import Upload
from compiler.calibration.files import SOUNDS, File, Finder, blamed_on
from compiler.calibration.sounds import MAX_SOUND_BYTES
from compiler.errors import CompileError
from compiler.llm.board_tokenizer import pack_tokenizer
from compiler.llm.decoder import Architecture, Passage
from compiler.llm.interface import Language
from compiler.llm.reading.ports import Ports
from compiler.llm.speech import read_speech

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
    fitting: list[Passage]
    held: list[Passage]
    """For measuring, and no part of `fitting`."""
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


def read_text(calibration: Any, evaluation: Any, model: Path, ports: Ports, architecture: Architecture) -> Text:
    """The tokenizer and the settings may lie among the calibration files too, where they count first."""
    with ExitStack() as stack:
        finder = Finder(stack)
        given, scored = ([f for path in as_paths(x) for f in finder.find(path)] for x in (calibration, evaluation))
        named = {_name(file): file for file in reversed([*given, *map(File.at, companions(model))])}
        given, scored = (list(filter(_is_data, files)) for files in (given, scored))
        if not given:
            wanted = "recordings: a few minutes of speech" if ports.encoder else "text: a few pages"
            raise CompileError(f"This model needs calibration {wanted} like those that it will meet.")
        if TOKENIZER not in named:
            raise CompileError(
                f"There is no {TOKENIZER} beside the model. Put it there, in the model's zip, or among the "
                "calibration files."
            )
        tokenizer = parse_tokenizer(read_head(named[TOKENIZER]), named[TOKENIZER].label)
        ends = _end_tokens([read_head(named[name]) for name in SETTINGS if name in named], tokenizer)
        whole, bare = (tokenizer.encode("a", add_special_tokens=special).ids for special in (True, False))
        opening = whole[: whole.index(bare[0])] if bare else []
        language = Language(ends, pack_tokenizer(tokenizer, architecture.vocabulary, opening))
        if ports.encoder:
            read = partial(read_speech, model=model, ports=ports, tokenizer=tokenizer, ends=ends)
            fitting, held = _clips(*(read(files, context=architecture.context) for files in (given, scored)))
            count = sum(len(passage.tokens) for passage in fitting)
        else:
            tokens = _tokens("calibration", given, tokenizer, architecture.vocabulary)
            unseen = _tokens("evaluation", scored, tokenizer, architecture.vocabulary) if evaluation else None
            fitting, held = (_opened(x, opening) for x in _windows(tokens, unseen, architecture.context))
            count = len(tokens)
    short = f"The calibration text has only {count} tokens. Give {ENOUGH_TOKENS} or more, and varied ones."
    return Text(fitting, held, language, [short] * (count < ENOUGH_TOKENS))


def _clips(given: list[Passage], scored: list[Passage]) -> tuple[list[Passage], list[Passage]]:
    if len(given) + len(scored) < 2:
        raise CompileError(
            "Give two recordings or more, or a longer one: some of the speech is held back for measuring."
        )
    return (
        (given, scored) if scored else ([x for i, x in enumerate(given) if i % HELD_SHARE != 1], given[1::HELD_SHARE])
    )


def _windows(tokens: np.ndarray, unseen: np.ndarray | None, context: int) -> tuple[np.ndarray, np.ndarray]:
    """To fit on and to measure on. A text too short for one window is repeated."""
    if unseen is None:
        held = _spread(len(tokens), min(HELD_TOKENS, len(tokens) // HELD_SHARE), context)
        rest, unseen = np.delete(tokens, held.ravel()), tokens
    else:
        held, rest = _spread(len(unseen), min(EVALUATION_TOKENS, len(unseen)), context), tokens
    rest = np.resize(rest, max(len(rest), context))
    starts = np.linspace(0, len(rest) - context, -(-min(FITTING_TOKENS, len(rest)) // context)).astype(int)
    return rest[starts[:, None] + np.arange(context)], unseen[held]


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


def _is_data(file: File) -> bool:
    return _name(file) not in (TOKENIZER, *SETTINGS)


def _tokens(purpose: str, texts: Sequence[File], tokenizer: Tokenizer, vocabulary: int) -> np.ndarray:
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
    limit = MAX_SOUND_BYTES + 1 if file.suffix in SOUNDS else MAX_TEXT_BYTES if _is_data(file) else MAX_JSON_BYTES
    with blamed_on(file.label), file.open() as stream:
        return stream.read(min(limit, file.size))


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


def _opened(windows: np.ndarray, opening: list[int]) -> list[Passage]:
    """Each starts with the tokens that the tokenizer puts before a text."""
    return [Passage(np.array([*opening, *window][: len(window)])) for window in windows]
