"""What a child does. Only the warm parent imports this, and the whole compiler with it."""

from __future__ import annotations

import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compiler.answering import answer_photo
from compiler.calibration import Upload
from compiler.errors import CompileError
from compiler.importers import inspect_model, supported_ops
from compiler.importers.node_limit import TooManyNodes, node_limit
from compiler.options import parse_options
from compiler.pipeline import compile_model
from compiler.report.schema import Task
from workers.child import protocol
from workers.child.protocol import Message, Request
from workers.child.upload_limits import OverLimit, check_files
from workers.errors import DISK_FULL, is_disk_full
from workers.limits import named
from workers.outcome import JobError

Send = Callable[[Message], None]
Perform = Callable[[Request, Send], dict[str, Any]]


def perform(task: Perform, request: Request, send: Send) -> Message:
    """The last message: an answer or an error."""
    try:
        with node_limit(request.limits.max_graph_nodes):
            return Message(answer=task(request, send))
    except TooManyNodes as error:
        message = (
            f"The model has at least {error.count} nodes once its loops are unrolled, and this server allows "
            f"{request.limits.max_graph_nodes} {named('max_graph_nodes')}. Simplify it, or compile on your own machine."
        )
        return Message(error=JobError(kind="limit", message=message))
    except CompileError as error:
        return Message(error=JobError(kind="input", message=_printable(error), fix=error.fix))
    except OverLimit as error:
        return Message(error=JobError(kind="limit", message=str(error)))
    except MemoryError as error:
        return Message(error=protocol.out_of_memory(request.limits, *getattr(error, "__notes__", ())))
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
    return {"verdict": result.report["verdict"]["level"], "latency_ms": result.report["estimate"]["latency_ms"]}


def _answer(request: Request, _: Send) -> dict[str, Any]:
    if request.options.get("context_length") or request.options.get("preset") == "llm":
        raise CompileError("A language model takes no photos. Try its kmodel with `kpuforge generate`.")
    report = json.loads(Path(protocol.REPORT).read_bytes())
    stated, of_preset = report.get("task"), (report.get("preset") or {}).get("options", {})
    model, kmodel = _checked_model(request), Path(protocol.KMODEL).read_bytes()
    task = Task.model_validate(stated) if stated else None
    example = answer_photo(model, parse_options(request.options | of_preset), kmodel, task, Path(request.photo))
    Path(protocol.ANSWER).write_text(example.model_dump_json(), encoding="utf-8")
    return {}


def _checked_model(request: Request) -> Path:
    check_files(request)
    return Path(protocol.MODEL)


TASKS: dict[str, Perform] = {
    "compile": _compile,
    "answer": _answer,
    "inspect": lambda request, _: inspect_model(_checked_model(request)).model_dump(mode="json"),
    "list_ops": lambda *_: dict(supported_ops()),
}
