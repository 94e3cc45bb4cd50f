"""`kpuforge compile`."""

import io
import json
import signal
import sys
import zipfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter
from typer import Argument, Option

from compiler.errors import CompileError
from compiler.options import parse_options
from service.cli import files, new_app
from service.cli.flags import SpacedNumbers, flag_values, with_option_flags
from service.cli.local import Data, LocalCompile
from service.cli.progress import progress_bar, summary

_DUMP_OPTIONS = ("dump_ir", "dump_asm", "dump_quant_error", "export_quant_scheme")
_BUNDLE_LANDMARK = "sample.json"

app = new_app()


@app.command("compile", cls=SpacedNumbers)
@with_option_flags
def compile_command(
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="An ONNX or TFLite file, or a zip of one.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The kmodel to write.  [default: NAME.kmodel, and NAME_bundle/]")
    ] = None,
    calibration: Annotated[
        list[Path] | None,
        Option("--calibration", "--dataset", metavar="PATH", help="A file, folder, zip, list or data.yaml. Repeats."),
    ] = None,
    evaluation: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH", help="A data.yaml, a folder for each class, or unlabelled data, to score the kmodel on."
        ),
    ] = None,
    options: Annotated[Path | None, Option(help="A JSON file of options. Flags override it.")] = None,
    quant_scheme: Annotated[Path | None, Option(exists=True, dir_okay=False, help="A QuantScheme.json.")] = None,
    dump_dir: Annotated[Path | None, Option(file_okay=False, help="Write pass dumps and listings here.")] = None,
    report: Annotated[Path | None, Option(help="Write the report here, as JSON.")] = None,
    bundle: Annotated[Path | None, Option(help="Write a zip with an app and a check for a board.")] = None,
    bundle_dir: Annotated[Path | None, Option(file_okay=False, help="Write the same as a folder.")] = None,
    timing_profile: Annotated[Path | None, Option(help="Rates from `kpuforge board read`.")] = None,
    server: Annotated[str | None, Option(metavar="URL", help="Compile there. KPUFORGE_TOKEN holds the token.")] = None,
    **flags: Any,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    data = Data(calibration or [], evaluation or [], quant_scheme)
    if output is None:
        output = Path(f"{model.stem}.kmodel")
        bundle_dir = bundle_dir or (None if bundle else Path(f"{model.stem}_bundle"))
    if bundle_dir:
        files.check_folder(bundle_dir, ["main.py", "README.txt"], _BUNDLE_LANDMARK)
    files.check_inputs(sources := [*data.calibration, *data.evaluation])
    files.check_outputs(
        [output, report, bundle], [model, options, quant_scheme, timing_profile, *sources], to_make=dump_dir
    )
    given = parse_options(files.read(options)).model_dump(exclude_unset=True) if options else {}
    given |= flag_values(flags)
    if timing_profile:
        given["timing"] = _rates_in(timing_profile) | given.get("timing", {})
    implied = {"dump_ir": bool(dump_dir), "dump_asm": bool(dump_dir)}
    if not dump_dir and (unkept := [name for name in _DUMP_OPTIONS if given.get(name)]):
        print(f"warning: {', '.join(unkept)} will write nothing without --dump-dir.", file=sys.stderr)
    if bundle or bundle_dir:
        implied["export_quant_scheme"] = True

    with _compile_at(server, model) as job:
        chosen = parse_options(implied | given)
        try:
            with progress_bar() as on_progress:
                kmodel, findings = job.run(chosen, data, on_progress)
        except Exception:  # not Ctrl-C, which leaves nothing behind
            if dump_dir and (dumps := job.dumps()):
                files.write_together(_dump_files(dump_dir, dumps))
            raise
        contents = _dump_files(dump_dir, job.dumps()) if dump_dir else {}
        zipped = job.bundle() if bundle or bundle_dir else b""
        if bundle:
            contents[bundle] = zipped
        if bundle_dir:
            archive = zipfile.ZipFile(io.BytesIO(zipped))
            members = {name: archive.read(name) for name in archive.namelist()}
            contents |= files.in_folder(bundle_dir, members, _BUNDLE_LANDMARK)
        if report:
            contents[report] = json.dumps(findings, indent=1).encode()
        files.write_together(contents | {output: kmodel})
    print(summary(findings, output), file=sys.stderr)
    if bundle_dir:
        print(f"Wrote {bundle_dir}. Copy it to a CanMV board's SD card, and run its main.py.", file=sys.stderr)


def _rates_in(profile: Path) -> dict[str, float]:
    try:
        return TypeAdapter(dict[str, float]).validate_python(json.loads(files.read(profile)))
    except (ValueError, RecursionError):
        raise CompileError(
            f'"{profile}" is not a timing profile: a JSON object of numbers, as `kpuforge board read` writes it.'
        ) from None


def _compile_at(server: str | None, model: Path) -> AbstractContextManager[Any]:
    if server is None:
        return nullcontext(LocalCompile(model))
    from service.cli.remote import remote_compile

    return remote_compile(server, model)


def _dump_files(folder: Path, dumps: dict[str, str]) -> dict[Path, bytes]:
    files.make_folder(folder)
    return {folder / Path(name).name: text.encode() for name, text in dumps.items()}
