"""Calibration for a decoder of speech, such as Whisper's: recordings, with the float model's transcripts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compiler.calibration.files import SOUNDS, File, blamed_on
from compiler.calibration.sounds import mono
from compiler.errors import CompileError
from compiler.llm.decoder import Passage
from compiler.llm.mel import HOP, RATE, log_mel
from compiler.llm.reading.ports import Encoder, Ports
from compiler.llm.runtime import Runtime, RuntimeFailure

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MAX_CLIPS, MAX_TRANSCRIPT_TOKENS = 24, 128
START, TASK, NO_TIMES = "<|startoftranscript|>", "<|transcribe|>", "<|notimestamps|>"
MULTILINGUAL_VOCABULARY = 51_865
"""From this size on, a transcript opens with its language and its task."""


def read_speech(
    files: Sequence[File], model: Path, ports: Ports, tokenizer: Tokenizer, ends: Sequence[int], context: int
) -> list[Passage]:
    """A passage for each stretch of the recordings that the encoder takes at once."""
    encoder, opening = ports.encoder, [tokenizer.token_to_id(name) for name in (START, TASK, NO_TIMES)]
    assert encoder
    if None in opening:
        raise CompileError(
            f"The tokenizer has no {START}. Whisper is the only model with an encoder that is supported."
        )
    try:
        with Runtime(encoder.path, [encoder.input], [encoder.output]) as encode:
            heard = [
                encode([log_mel(clip, *encoder.shape)])[0][0].astype(np.float32) for clip in _clips(files, encoder)
            ]
        with Runtime(model, list(ports.dtypes), [ports.logits]) as decode:
            limit = min(context, MAX_TRANSCRIPT_TOKENS)
            return [Passage(_transcript(decode, ports, x, opening, ends, limit), x) for x in heard]
    except RuntimeFailure as failure:
        raise CompileError(f"ONNX Runtime cannot transcribe the recordings: {str(failure)[:300]}.") from None


def _clips(files: Sequence[File], encoder: Encoder) -> Iterator[np.ndarray]:
    length, files = encoder.shape[1] * HOP, files[:: -(-len(files) // MAX_CLIPS) or 1]
    for file in files:
        with blamed_on(file.label):
            if file.suffix not in SOUNDS:
                raise CompileError("it is not a WAV file. This model is calibrated on recordings of speech")
            yield from mono(file, RATE, length, MAX_CLIPS // len(files))


def _transcript(
    decode: Runtime, ports: Ports, heard: np.ndarray, opening: Sequence[int], ends: Sequence[int], limit: int
) -> np.ndarray:
    start, task, no_times = opening
    tokens = [start]
    while len(tokens) < limit:
        logits = decode(list(ports.feed(Passage(np.array(tokens), heard)).values()))[0][0, -1]
        if tokens == [start]:
            tokens += [int(logits.argmax()), task] * (len(logits) >= MULTILINGUAL_VOCABULARY) + [no_times]
        elif (token := int(logits.argmax())) in ends:
            break
        else:
            tokens.append(token)
    return np.array(tokens[:limit])
