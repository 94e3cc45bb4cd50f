"""`kpuforge inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from compiler.kmodel import producer, read_kmodel
from compiler.kmodel.records import MAGIC, VERSION
from service.cli import files, new_app
from service.cli.memory_guard import memory_guard
from service.cli.progress import describe_port
from service.text import printable

app = new_app()


@app.command()
def inspect(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="An ONNX, TFLite or kmodel file.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    is_kmodel = file.suffix.lower() == ".kmodel" or files.read(file, len(MAGIC)) == MAGIC
    facts, as_lines = (_kmodel_facts(file), _kmodel_lines) if is_kmodel else (_model_facts(file), _model_lines)
    print(json.dumps(facts, indent=1) if as_json else printable("\n".join(as_lines(facts))))


def _model_facts(file: Path) -> dict[str, Any]:
    from compiler.importers import inspect_model

    with memory_guard():
        return inspect_model(file).model_dump(mode="json")


def _model_lines(facts: dict[str, Any]) -> list[str]:
    from service.cli.flags import as_flags

    counts = facts["op_counts"]
    lines = [f"{facts['format']}, {sum(counts.values())} nodes, {'quantised' if facts['quantised'] else 'float'}"]
    lines += [f"{side:<8}{describe_port(port)}" for side in ("input", "output") for port in facts[f"{side}s"]]
    lines.append(f"ops     {', '.join(f'{op} {count}' for op, count in counts.items())}")
    lines += [f"warning: {warning}" for warning in facts["warnings"]]
    lines += [f'unsupported: {node["op"]} "{node["name"]}": {node["reason"]}' for node in facts["unsupported"]]
    if not facts["unsupported"]:
        lines.append("Every node is supported.")
    elif cut := facts["cut_output_names"]:
        lines.append(f"To cut the model before them, compile with {as_flags({'output_names': cut})}")
    return lines


def _kmodel_facts(file: Path) -> dict[str, Any]:
    from compiler.inspection import disassembly

    kmodel = read_kmodel(data := files.read(file))
    return {
        "format": "kmodel",
        "version": VERSION,
        "compiler": producer(kmodel),
        "bytes": len(data),
        "inputs": [asdict(tensor) for tensor in kmodel.inputs],
        "outputs": [asdict(tensor) for tensor in kmodel.outputs],
        "modules": [
            {"kind": m.kind, "functions": len(m.functions), "data_bytes": len(m.rdata), "disassembly": disassembly(m)}
            for m in kmodel.modules
        ],
    }


def _kmodel_lines(facts: dict[str, Any]) -> list[str]:
    lines = [f"kmodel version {facts['version']}, {facts['bytes']:,} bytes"]
    lines.append(f"made by {facts['compiler'] or 'a compiler that leaves no mark, such as nncase'}")
    for side in ("input", "output"):
        for index, tensor in enumerate(facts[f"{side}s"]):
            shape = ["?" if size is None else size for size in tensor["shape"]]
            lines.append(f"{side:<8}{describe_port({'name': str(index), 'dtype': tensor['dtype'], 'shape': shape})}")
    for index, module in enumerate(facts["modules"]):
        lines += [f"\nmodule {index}: {module['kind']}, {module['data_bytes']:,} bytes of data", module["disassembly"]]
    return lines
