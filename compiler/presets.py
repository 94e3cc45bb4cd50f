"""Chooses the preset for a model, and fills in those of its options that depend on the model's input.

A wrong guess at a model's normalisation would go unnoticed: the kmodel and the source model would get the same wrong
values, and agree. So only an exporter's own marks choose a preset. Shapes alone give a suggestion.

A preset changes what the kmodel is fed, and there are programs that compile with plain photos and then feed floats.
So a choice is made only when "auto" is asked for, or the calibration data is a data.yaml.
"""

from __future__ import annotations

from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from compiler.calibration.files import PHOTOS, Finder
from compiler.calibration.listings import Upload, find_rows, names_a_data_set
from compiler.errors import CompileError
from compiler.importers.shapes import stated_shape
from compiler.importers.source import SourceModel
from compiler.options import PRESETS, CompileOptions
from compiler.preprocess.steps import given
from compiler.report.schema import Preset

_SAY_WHAT_IS_FED = {"input_type", "input_range", "mean", "std"}
_AS_GIVEN = "The options say what the model is fed."
IMAGENET_CLASSES = (1000, 1001)


class _Image(NamedTuple):
    name: str
    shape: list[int | str]
    layout: str


def with_preset(options: CompileOptions, model: SourceModel, calibration: Any) -> tuple[CompileOptions, Preset]:
    """The options to compile with, and what the report says of them. Raises CompileError."""
    image, name = _image(model), options.preset
    reason = _AS_GIVEN if name == "custom" else "It was asked for."
    if name is None or name == "auto":
        name, reason = _choose(options, model, image, calibration)
    preset, own = PRESETS[name], options.model_dump(exclude_defaults=True)
    if "open_side" not in preset:
        return options, Preset(name=name, reason=reason)
    if image is None:
        found = ", ".join(f'"{x.name}" {x.dtype}{stated_shape(x)}' for x in model.inputs)
        raise CompileError(
            f'The preset "{name}" is for a model that takes one float image, but this one takes {found}. '
            "Leave the preset out."
        )
    added: dict[str, Any] = {"input_layout": image.layout}
    height = width = preset["open_side"]
    if name != options.preset:  # chosen here; a named preset's options were added when they were parsed
        added |= preset["options"] | ({"photo_fit": "crop"} if model.metadata.task == "classify" else {})
        height, width = model.metadata.image_size or (height, width)
    sized = {*options.shape_bucket_range_info, *options.shape_bucket_fix_var_map}
    sizes = {"N": 1, "H": height, "W": width}
    shape = [
        size if isinstance(size, int) or size in sized else sizes[axis]
        for axis, size in zip(image.layout, image.shape, strict=True)
    ]
    if shape != image.shape:
        added["input_shapes"] = {image.name: shape}
    added = {key: value for key, value in added.items() if key not in own}
    return options.model_copy(update=added), Preset(name=name, reason=reason, options=added)


def _choose(options: CompileOptions, model: SourceModel, image: _Image | None, calibration: Any) -> tuple[str, str]:
    if options.preprocess or options.preprocess_inputs or _SAY_WHAT_IS_FED & set(given(options)):
        return "custom", _AS_GIVEN
    if model.quantised:
        return "quantised", "The model carries its own scales."
    if image is None:
        return "custom", "The model does not take one float image."
    name, reason = _by_marks(model, image)
    if name != "custom" and not _holds_photos(calibration):
        return "custom", f'No photos were given, so the model keeps its float input. The preset "{name}" would suit it.'
    if name != "custom" and options.preset is None and not names_a_data_set(calibration):
        return "custom", f'The model keeps its float input. For a camera\'s uint8 frames, give the preset "{name}".'
    return name, reason


def _by_marks(model: SourceModel, image: _Image) -> tuple[str, str]:
    first = model.outputs[0]
    shape = stated_shape(first)
    if model.metadata.author == "Ultralytics":
        return "yolo", "Its metadata says that Ultralytics exported it."
    if (image.name, first.name) == ("images", "output0"):
        if len(shape) == 3:
            return "yolo", "Its input and output have the names and shapes of a YOLO export."
        if len(shape) == 2 and model.metadata.has_stride:
            return "imagenet", "Its metadata is that of a YOLOv5 classifier, which is trained with ImageNet's mean."
    unknown = "The file does not say how the model's pixels were scaled in training."
    if len(shape) == 2 and shape[1] in IMAGENET_CLASSES:
        likely = "imagenet" if image.layout == "NCHW" else "keras"
        return "custom", f'{unknown} By its shapes, the preset "{likely}" is likely to suit it.'
    return "custom", unknown


def _image(model: SourceModel) -> _Image | None:
    if len(model.inputs) != 1 or (x := model.inputs[0]).dtype.kind != "f" or len(shape := stated_shape(x)) != 4:
        return None
    return next((_Image(x.name, shape, axes) for axes in ("NCHW", "NHWC") if shape[axes.index("C")] in (1, 3)), None)


def _holds_photos(calibration: Any) -> bool:
    """Arrays are in the form that the kmodel is fed, so they would not survive a change of that form."""
    sources = calibration if isinstance(calibration, list | tuple) else [calibration]
    if not all(isinstance(source, str | PathLike | Upload) for source in sources):
        return False
    with ExitStack() as resources:
        finder = Finder(resources)
        found = (find_rows(s if isinstance(s, Upload) else Path(s), finder, []) for s in sources)
        files = [file for rows in found for row in rows for file in row]
    photos = {file.stem for file in files if file.suffix in PHOTOS}
    # Ultralytics may keep a photo's pixels beside it, under the same name.
    arrays = (f for f in files if f.suffix in (".npz", ".bin", ".raw") or (f.suffix == ".npy" and f.stem not in photos))
    return bool(photos) and not any(arrays)
