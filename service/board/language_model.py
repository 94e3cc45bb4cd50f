"""The C++ program in the bundle of a language model."""

from pathlib import Path
from typing import Any

_SOURCES = Path(__file__).with_name("llm")
LANGUAGE_MODEL = (
    "This is a language model. One interpreter serves every token, but never ask it for an input's shape: the first is "
    "open, and that ends the process. For a model of text, generate/ holds a C++ program that continues a prompt."
)


def language_model_files(report: dict[str, Any]) -> dict[str, bytes]:
    """By their names in the bundle. Other models, and those of speech, get none."""
    model = report.get("language_model")
    names = ("README.txt", "generate.cpp", "tokenizer.h") if model and not model["encoder_frames"] else ()
    return {f"generate/{name}": (_SOURCES / name).read_bytes() for name in names}
