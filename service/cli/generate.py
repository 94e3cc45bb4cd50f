"""`kpuforge generate`."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from compiler.calibration.files import File
from compiler.calibration.sounds import mono
from compiler.errors import CompileError
from compiler.executor import Executor
from compiler.llm.mel import HOP, RATE, log_mel
from compiler.llm.session import Session
from compiler.llm.text import MAX_JSON_BYTES, parse_tokenizer
from service.cli import files, new_app
from service.text import printable

UNFINISHED = "\N{REPLACEMENT CHARACTER}"
"""What the first bytes of a character decode to, until a later token brings the rest."""

app = new_app()


@app.command()
def generate(
    kmodel: Annotated[Path, Argument(help="A kmodel that was compiled with --preset llm.")],
    tokenizer: Annotated[Path, Option(help="The model's tokenizer.json.")],
    prompt: Annotated[str, Option(help="The text to continue. No chat template is added.")],
    audio: Annotated[Path | None, Option(help="For Whisper's decoder: a WAV file. Its first 30 s are heard.")] = None,
    encoder: Annotated[Path | None, Option(help="For Whisper's decoder: its encoder's kmodel.")] = None,
    max_tokens: Annotated[int, Option(min=1, help="Stop after this many.")] = 64,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the new tokens and text here, as JSON.")
    ] = None,
) -> None:
    """It always picks the likeliest token, and stops at one that ends a text."""
    files.check_outputs([output], [kmodel, tokenizer, audio, encoder])
    coder, data = parse_tokenizer(files.read(tokenizer, MAX_JSON_BYTES), tokenizer.name), files.read(kmodel)
    session = Session(data, Executor(data).run)
    if bool(audio) != bool(encoder) or bool(audio) != bool(session.interface.frames):
        raise CompileError("A decoder of speech takes both --audio and --encoder, and one of text takes neither.")
    if audio and encoder:
        session.listen(_heard(audio, encoder, session.interface.frames))
    try:
        given = coder.encode(prompt.encode().decode(), add_special_tokens=not audio).ids
    except UnicodeError:
        raise CompileError("The prompt is not valid UTF-8. Check the terminal's encoding.") from None
    # Some tokenizers drop the space before a text's first word, so the prompt is decoded too.
    start, tokens, text, shown = len(coder.decode(given)), [], "", 0
    for token in islice(session.generate(given), max_tokens):
        tokens.append(token)
        text = coder.decode(given + tokens)[start:]
        shown += _show(text.rstrip(UNFINISHED)[shown:])
    _show(text[shown:] + "\n")
    if session.position == session.interface.context and len(tokens) < max_tokens:
        print(f"warning: The context of {session.position} tokens is full.", file=sys.stderr)
    if output:
        files.write_together({output: json.dumps({"tokens": tokens, "text": text}, ensure_ascii=False).encode()})


def _heard(audio: Path, kmodel: Path, frames: int) -> np.ndarray:
    files.check_inputs([audio])
    encoder = Executor(files.read(kmodel))
    match [port.shape for port in (*encoder.inputs, *encoder.outputs[:1])]:
        case [(1, int(bands), int(columns)), (1, int(count), _)] if count == frames:
            try:
                (clip,) = mono(File.at(audio), RATE, columns * HOP, 1)
            except (CompileError, OSError) as error:
                raise CompileError(f'Cannot use "{audio}": {error}.') from None
            return encoder.run([log_mel(clip, bands, columns)])[0][0]
    raise CompileError(
        f'"{kmodel}" does not turn a spectrogram into {frames} frames. Compile the same export\'s encoder.'
    )


def _show(text: str) -> int:
    """A model may write what a terminal would take for a command."""
    print("".join(c if c in "\n\t" else printable(c) for c in text), end="", flush=True)
    return len(text)
