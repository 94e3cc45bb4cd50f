"""From an exported file to a `Decoder`."""

from compiler.llm.reading.folder import Folder, open_folder
from compiler.llm.reading.ports import Ports
from compiler.llm.reading.recognise import recognise
from compiler.llm.reading.tracing import trace_model

__all__ = ["Folder", "Ports", "open_folder", "recognise", "trace_model"]
