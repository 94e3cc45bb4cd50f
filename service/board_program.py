"""The C++ program in the bundle of a language model."""

from importlib.resources import files
from typing import Any

_SOURCES = files(__package__) / "board" / "llm"


def language_model_files(report: dict[str, Any]) -> dict[str, bytes]:
    """By their names in the bundle. Other models, and those of speech, get none."""
    model = report.get("language_model")
    names = ("README.txt", "generate.cpp", "tokenizer.h") if model and not model["encoder_frames"] else ()
    return {f"generate/{name}": (_SOURCES / name).read_bytes() for name in names}
