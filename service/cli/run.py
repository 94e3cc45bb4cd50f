"""`kpuforge run`."""

import io
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from compiler import simulator
from compiler.errors import CompileError
from compiler.executor import Executor, NotExecutable
from compiler.executor.signature import checked_inputs
from compiler.kmodel import Tensor, read_kmodel
from service.cli import files, new_app
from service.text import printable

SIMULATOR_BATCH = 8
"""Samples for each start of the simulator, which are all in memory at once."""
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)

app = new_app()


@app.command()
def run(
    kmodel: Annotated[Path, Argument(help="The kmodel to run.")],
    input: Annotated[
        Path, Option("--input", "-i", help="An .npz file with one array per input, in order, or a folder of them.")
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="The .npz file to write: output_0, output_1 and so on. For a folder, a folder of the same names.",
        ),
    ],
    on_simulator: Annotated[
        bool, Option("--simulator", help="Run on the vendor's simulator, which needs the extra `verify`.")
    ] = False,
) -> None:
    results_of = _simulated if on_simulator else _executed
    files.check_inputs([kmodel, input])
    if not input.is_dir():
        files.check_outputs([output], [kmodel, input])
        (results,) = results_of(files.read(kmodel), [input])
        files.write_together({output: _packed(results)})
        _describe(results)
        return
    sources = _samples_in(input)
    _check_output_folder(output, input)
    files.check_outputs([output / source.name for source in sources], [kmodel, *sources], to_make=output)
    with _filled_together(output) as draft:
        for source, results in zip(sources, results_of(files.read(kmodel), sources), strict=True):
            (draft / source.name).write_bytes(_packed(results))
    _describe(results)
    _say(f'Wrote {len(sources)} {"file" if len(sources) == 1 else "files"} to "{output}".')


def _executed(kmodel: bytes, sources: Sequence[Path]) -> Iterator[list[np.ndarray]]:
    """The outputs for each file in turn. The simulator takes over from where the executor cannot go on."""
    executor = Executor(kmodel)
    for index, source in enumerate(sources):
        sample = _sample(source, executor.inputs)
        try:
            yield executor.run(sample)
        except NotExecutable as reason:
            if not simulator.is_installed():
                raise CompileError(
                    f"{reason} The vendor's simulator can run it, but is not installed. {simulator.HOW_TO_INSTALL}"
                ) from None
            _say(f"note: {reason} Running it on the vendor's simulator instead.")
            yield from _simulated(kmodel, sources[index:])
            return
        except CompileError as error:
            raise _blaming(source, error) from None


def _simulated(kmodel: bytes, sources: Sequence[Path]) -> Iterator[list[np.ndarray]]:
    """Each file gets a new interpreter, so that its outputs do not depend on the files before it."""
    signature = read_kmodel(kmodel).inputs
    if not simulator.is_installed():
        raise CompileError(
            f"The vendor's simulator is not installed. {simulator.HOW_TO_INSTALL} Or leave out --simulator."
        )
    for start in range(0, len(sources), SIMULATOR_BATCH):
        batch = sources[start : start + SIMULATOR_BATCH]
        outcomes = simulator.simulate_many([(kmodel, [_sample(source, signature)]) for source in batch])
        for source, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, CompileError):
                raise _blaming(source, outcome)
            yield outcome[0]


def _blaming(source: Path, error: CompileError) -> CompileError:
    return CompileError(f'With "{source}": {error}')


def _samples_in(folder: Path) -> list[Path]:
    """Hidden files are passed over: macOS leaves a `._NAME.npz`, which holds no arrays, beside each file."""
    try:
        visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise CompileError(f'Cannot read "{folder}": {error.strerror}.') from None
    sources = [path for path in visible if path.suffix.lower() == ".npz" and not path.is_dir()]
    if not sources:
        raise CompileError(f'"{folder}" holds no .npz file. Write one for each sample with numpy.savez.')
    if others := sorted(set(visible) - set(sources)):
        more = f" and {len(others) - 1} more" if others[1:] else ""
        _say(f'note: Only .npz files are run. Passing over "{others[0].name}"{more}.')
    return sources


def _check_output_folder(output: Path, input: Path) -> None:
    if output.is_dir() and output.samefile(input):
        raise CompileError(f'The outputs would replace the inputs in "{input}". Give another folder.')
    if output.exists() and not output.is_dir():
        raise CompileError(f'Cannot write to "{output}": it is a file. A folder of inputs needs a folder for outputs.')
    if not output.parent.is_dir():
        raise CompileError(f'Cannot write to "{output}": there is no folder "{output.parent}". Make it first.')


@contextmanager
def _filled_together(folder: Path) -> Iterator[Path]:
    """A hidden folder to write in. Its files move to `folder` once all are there, or else are removed."""
    exists = folder.is_dir()
    draft = (folder if exists else folder.resolve().parent) / f".kpuforge-{os.getpid()}.part"
    try:
        draft.mkdir()
        yield draft
        if exists:
            for path in list(draft.iterdir()):
                path.replace(folder / path.name)
        else:
            draft.rename(folder.resolve())
    except OSError as error:
        raise CompileError(f'Cannot write to "{folder}": {error.strerror}.') from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _sample(path: Path, signature: Sequence[Tensor]) -> list[np.ndarray]:
    arrays = _arrays_in(path)
    for index, (tensor, array) in enumerate(zip(signature, arrays, strict=False)):
        if (tensor.dtype, array.dtype.name) == ("float32", "float64"):  # what NumPy makes unless it is told otherwise
            arrays[index] = array.astype(np.float32)
    try:
        return checked_inputs(arrays, signature)
    except CompileError as error:
        raise _blaming(path, error) from None


def _arrays_in(path: Path) -> list[np.ndarray]:
    try:
        loaded = np.load(io.BytesIO(files.read(path)))
        arrays = [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())
    except _DAMAGE:
        arrays = []
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays):
        raise CompileError(f'"{path}" is damaged, or is not a file of plain arrays. Write it with numpy.savez.')
    return arrays


def _named(results: Iterable[np.ndarray]) -> dict[str, Any]:
    return {f"output_{index}": array for index, array in enumerate(results)}


def _packed(results: Iterable[np.ndarray]) -> bytes:
    np.savez(packed := io.BytesIO(), **_named(results))
    return packed.getvalue()


def _describe(results: Iterable[np.ndarray]) -> None:
    for name, array in _named(results).items():
        _say(f"{name}: {array.dtype}{list(array.shape)}")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)
