"""`kpuforge run`."""

import io
import sys
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from compiler.errors import CompileError
from compiler.kmodel import read_kmodel
from compiler.simulator import simulate
from service.cli import files, new_app

_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)

app = new_app()


@app.command()
def run(
    kmodel: Annotated[Path, Argument(help="The kmodel to run.")],
    input: Annotated[Path, Option("--input", "-i", help="An .npz file with one array per input, in order.")],
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write: output_0, output_1 and so on.")],
) -> None:
    files.check_outputs([output], [kmodel, input])
    data = files.read(kmodel)
    wanted, arrays = read_kmodel(data).inputs, _arrays_in(input)
    for index, (tensor, array) in enumerate(zip(wanted, arrays, strict=False)):
        if (tensor.dtype, array.dtype.name) == ("float32", "float64"):  # what NumPy makes unless it is told otherwise
            arrays[index] = array.astype(np.float32)
    (results,) = simulate(data, [arrays])
    named: dict[str, Any] = {f"output_{index}": array for index, array in enumerate(results)}
    np.savez(packed := io.BytesIO(), **named)
    files.write_together({output: packed.getvalue()})
    for name, array in named.items():
        print(f"{name}: {array.dtype}{list(array.shape)}", file=sys.stderr)


def _arrays_in(path: Path) -> list[np.ndarray]:
    try:
        loaded = np.load(io.BytesIO(files.read(path)))
        arrays = [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())
    except _DAMAGE:
        arrays = []
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays):
        raise CompileError(f'"{path}" is damaged, or is not a file of plain arrays. Write it with numpy.savez.')
    return arrays
