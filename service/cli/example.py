"""`kpuforge example`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from compiler.errors import CompileError
from service.cli import files, new_app

app = new_app()


@app.command()
def example(folder: Annotated[Path, Argument(file_okay=False, help="Where to put them.")] = Path("example")) -> None:
    from service.starters.example import example_files

    contents = {folder / name: data for name, data in example_files().items()}
    for path, data in contents.items():
        if path.exists() and files.read(path) != data:
            raise CompileError(f'"{path}" exists, and is not the example\'s. Name another folder.')
    files.make_folder(folder / "photos")
    files.write_together(contents)
    command = ["compile", folder / "model.onnx", "--preset", "auto", "--calibration", folder / "photos"]
    print(f"Wrote a tiny detector (untrained) and its photos to {folder}. Compile it with:", file=sys.stderr)
    print(f"  kpuforge {shlex.join(map(str, command))}", file=sys.stderr)
