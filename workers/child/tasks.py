"""What a child does. Only the warm parent imports this, and the whole compiler with it."""

from __future__ import annotations

import json
import traceback
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compiler.calibration import Upload
from compiler.errors import CompileError
from compiler.importers import inspect_model, supported_ops
from compiler.importers.files import open_model
from compiler.importers.onnx import read_onnx
from compiler.importers.tflite import read_tflite
from compiler.pipeline import compile_model
from workers.child import protocol
from workers.child.protocol import Message, Request
from workers.errors import DISK_FULL, is_disk_full
from workers.limits import MB, named
from workers.outcome import JobError

Send = Callable[[Message], None]


class _OverLimit(Exception):
    pass


def perform(request: Request, send: Send) -> Message:
    """The last message: an answer or an error."""
    try:
        return Message(answer=_TASKS[request.task](request, send))
    except CompileError as error:
        return Message(error=JobError(kind="input", message=_printable(error), fix=error.fix))
    except _OverLimit as error:
        return Message(error=JobError(kind="limit", message=str(error)))
    except MemoryError:
        return Message(error=protocol.out_of_memory(request.limits))
    except Exception as error:
        if is_disk_full(error):
            return Message(error=JobError(kind="storage", message=DISK_FULL))
        traceback.print_exc()
        message = f"A fault in kpuforge ({type(error).__name__}: {_printable(error)}). Please report it with the log."
        return Message(error=JobError(kind="internal", message=message))


def _printable(error: Exception) -> str:
    return str(error)[:10_000].encode(errors="replace").decode()


def _compile(request: Request, send: Send) -> dict[str, Any]:
    def keep_dump(name: str, text: str) -> None:
        Path(protocol.DUMPS, name).write_text(text, encoding="utf-8", errors="replace")
        send(Message(dump=name))

    Path(protocol.DUMPS).mkdir()
    model = _checked_model(request)
    scheme, scored = Path(protocol.SCHEME), request.evaluation
    result = compile_model(
        model,
        request.options,
        Upload([Path(path) for path in request.calibration]) if request.calibration else None,
        quant_scheme=scheme if scheme.exists() else None,
        evaluation=Upload(list(map(Path, scored)), list(scored.values())) if scored else None,
        on_progress=lambda stage, fraction: send(Message(progress=(stage, fraction))),
        on_dump=keep_dump,
        cost_server=request.cost_server,
    )
    Path(protocol.KMODEL).write_bytes(result.kmodel)
    Path(protocol.REPORT).write_text(json.dumps(result.report, indent=1))
    if result.quant_scheme is not None:
        Path(protocol.MADE_SCHEME).write_text(result.quant_scheme, encoding="utf-8")
    if sample := result.sample_npz():
        Path(protocol.SAMPLE).write_bytes(sample)
    for warning in result.report["warnings"]:
        print(f"Warning: {warning}")
    return {}


def _checked_model(request: Request) -> bytes:
    """As bytes, a model has no folder in which to look for external data."""
    _check_archives(request)
    model = Path(protocol.MODEL).read_bytes()
    file = open_model(model)
    nodes = len((read_onnx(file.data, file.open_neighbour) if file.format == "onnx" else read_tflite(file.data)).nodes)
    if nodes > request.limits.max_graph_nodes:
        raise _OverLimit(
            f"The model has {nodes} nodes, and this server allows {request.limits.max_graph_nodes} "
            f"{named('max_graph_nodes')}. Simplify it, or compile on your own machine."
        )
    return model


def _check_archives(request: Request) -> None:
    """Goes by each zip's index, which its reader never reads beyond."""
    count = size = 0
    for path in map(Path, [protocol.MODEL, *request.calibration, *request.evaluation]):
        try:
            with zipfile.ZipFile(path) as archive:
                sizes = [member.file_size for member in archive.infolist() if not member.is_dir()]
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            sizes = [path.stat().st_size]  # Its reader says what, if anything, is wrong with it.
        if str(path) != protocol.MODEL and str(path) not in request.evaluation:
            count += 1 if path.suffix.lower() == ".npz" else len(sizes)
        size += sum(sizes)
    limits = request.limits
    if count > limits.max_files:
        raise _OverLimit(
            f"The calibration data holds {count} files, and this server allows {limits.max_files} "
            f"{named('max_files')}. A hundred varied samples are enough."
        )
    if size > limits.max_unzipped_mb * MB:
        raise _OverLimit(
            f"The upload unzips to {size / MB:.1f} MB, and this server allows {limits.max_unzipped_mb} MB "
            f"{named('max_unzipped_mb')}. Send fewer samples."
        )


_TASKS: dict[str, Callable[[Request, Send], dict[str, Any]]] = {
    "compile": _compile,
    "inspect": lambda request, _: inspect_model(_checked_model(request)).model_dump(mode="json"),
    "list_ops": lambda *_: dict(supported_ops()),
}
