"""`kpuforge generate`."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from compiler.errors import CompileError
from compiler.executor import Executor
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
    max_tokens: Annotated[int, Option(min=1, help="Stop after this many.")] = 64,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the new tokens and text here, as JSON.")
    ] = None,
) -> None:
    """It always picks the likeliest token, and stops at one that ends a text."""
    files.check_outputs([output], [kmodel, tokenizer])
    coder, data = parse_tokenizer(files.read(tokenizer, MAX_JSON_BYTES), tokenizer.name), files.read(kmodel)
    session = Session(data, Executor(data).run)
    try:
        given = coder.encode(prompt.encode().decode()).ids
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


def _show(text: str) -> int:
    """A model may write what a terminal would take for a command."""
    print("".join(c if c in "\n\t" else printable(c) for c in text), end="", flush=True)
    return len(text)
