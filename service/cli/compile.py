"""`kpuforge compile`."""

import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import compiler
from compiler.options import parse_options
from service.cli import files, new_app
from service.cli.flags import SpacedNumbers, flag_values, with_option_flags
from service.cli.progress import progress_bar, summary
from service.presets import PRESETS, preset_options

app = new_app()


@app.command("compile", cls=SpacedNumbers)
@with_option_flags
def compile_command(
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="An ONNX or TFLite file.")],
    output: Annotated[Path, Option("--output", "-o", help="The kmodel to write.")],
    calibration: Annotated[
        list[Path] | None,
        Option("--calibration", "--dataset", exists=True, help="Photos or arrays: a file, folder or zip. Repeatable."),
    ] = None,
    preset: Annotated[str | None, Option(metavar="|".join(PRESETS), help="Options for a kind of model.")] = None,
    options: Annotated[Path | None, Option(help="A JSON file of options. Flags override it.")] = None,
    quant_scheme: Annotated[Path | None, Option(exists=True, dir_okay=False, help="A QuantScheme.json.")] = None,
    dump_dir: Annotated[Path | None, Option(file_okay=False, help="Write pass dumps and listings here.")] = None,
    report: Annotated[Path | None, Option(help="Write the report here, as JSON.")] = None,
    **flags: Any,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    files.check_outputs([output, report], [model, options, quant_scheme, *(calibration or [])])
    values: dict[str, Any] = {"dump_ir": True, "dump_asm": True} if dump_dir else {}
    if preset:
        values |= preset_options(preset, lambda: import_module("compiler.importers").inspect_model(model))
    if options:
        values |= parse_options(files.read(options)).model_dump(exclude_unset=True)
    chosen = parse_options(values | flag_values(flags))

    dumps: dict[str, str] = {}
    try:
        with progress_bar() as on_progress:
            result = compiler.compile_model(
                model,
                chosen,
                calibration or None,
                quant_scheme=quant_scheme,
                on_progress=on_progress,
                on_dump=dumps.__setitem__,
                cost_server=os.environ.get("KPUFORGE_COST_SERVER_URL") or None,
            )
    except Exception:  # not Ctrl-C, which leaves nothing behind
        files.write_together(_dump_files(dump_dir, dumps))
        raise
    contents = _dump_files(dump_dir, result.dumps)
    if report:
        contents[report] = json.dumps(result.report, indent=1).encode()
    files.write_together(contents | {output: result.kmodel})
    print(summary(result.report, output), file=sys.stderr)


def _dump_files(folder: Path | None, dumps: dict[str, str]) -> dict[Path, bytes]:
    if not (folder and dumps):
        return {}
    files.make_folder(folder)
    return {folder / Path(name).name: text.encode() for name, text in dumps.items()}
