"""What a client sends with a language model: its text, which is never a list of other files, and its tokenizer."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any


def is_language_model(options: Mapping[str, Any]) -> bool:
    return bool(options.get("context_length")) or options.get("preset") == "llm"


def language_parts(model: Any, calibration: Any, evaluation: Any) -> list[tuple[str, tuple[str | None, bytes]]]:
    """Parts of a request, in the order in which a local compile reads the files. Raises CompileError."""
    from compiler.calibration.files import File, Finder
    from compiler.llm.text import as_paths, companions, read_head

    with ExitStack() as stack:
        finder = Finder(stack)
        given = {"calibration": calibration, "evaluation": evaluation}
        found = [(field, file) for field in given for path in as_paths(given[field]) for file in finder.find(path)]
        beside = companions(Path(model)) if isinstance(model, Path | str) else []
        found += [("calibration", File.at(path)) for path in beside]
        return [(field, (Path(file.label).name, read_head(file))) for field, file in found]
