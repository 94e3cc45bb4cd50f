"""From an exported file to a `Decoder`."""

from compiler.llm.reading.folder import on_disk
from compiler.llm.reading.ports import Ports
from compiler.llm.reading.recognise import recognise
from compiler.llm.reading.tracing import trace_model

__all__ = ["Ports", "on_disk", "recognise", "trace_model"]
