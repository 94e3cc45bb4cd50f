"""What the source model and a finished kmodel each say about one more photo."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from compiler.calibration.files import ARRAYS, PHOTOS, SOUNDS, File
from compiler.errors import CompileError
from compiler.evaluation.data_sets import DataSet, Item
from compiler.evaluation.evaluator import Evaluator
from compiler.importers import import_model
from compiler.options import CompileOptions
from compiler.preparing import prepare, usual_fit
from compiler.report.schema import Example, Task
from compiler.verdict import Reference


def answer_photo(
    model: Path | bytes, options: CompileOptions, kmodel: bytes, task: Task | None, photo: Path
) -> Example:
    """The first four are those of the compile. Its report's `task` holds what the evaluation data added.

    Raises CompileError.
    """
    file = File.at(photo)
    if file.suffix in ARRAYS | SOUNDS | {".zip"}:
        raise CompileError(f'"{photo.name}" is not a photo. Give one, such as a JPEG or a PNG.')
    if file.suffix not in (".heic", ".heif", ".avif"):
        # The content tells the format: what a page takes from a camera or the clipboard has no extension.
        file = File(photo.name if file.suffix in PHOTOS else f"{photo.name}.jpg", file.size, file.open)
    imported = import_model(model, options)
    options = imported.completed(options)
    with ExitStack() as resources, Reference(model, imported, options) as reference:
        prepared = prepare(imported, options, None, None, resources)
        if options.photo_fit == "auto":
            options = options.model_copy(update={"photo_fit": usual_fit(prepared.task)})
        data, task = DataSet([Item(photo.name, file)]), task or prepared.task
        try:
            evaluator = Evaluator(data, prepared.source, task, prepared.state, options, imported.layout, resources)
            return evaluator.run(kmodel, reference, lambda _: None).worst[0]
        except CompileError as error:
            raise CompileError(
                str(error).replace(f'Evaluation data "{file.label}"', f'The photo "{photo.name}"')
            ) from None
