"""Options for the usual kinds of model. The page reads the same file, in web/js/compose/presets.js."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler.errors import CompileError

if TYPE_CHECKING:
    from compiler.report.summary import ModelSummary

PRESETS: dict[str, dict[str, Any]] = json.loads((Path(__file__).parents[1] / "web" / "presets.json").read_bytes())


def preset_options(name: str, inspect: Callable[[], "ModelSummary"]) -> dict[str, Any]:
    """`inspect` is called only by the presets that take their shape and layout from the model."""
    if name not in PRESETS:
        raise CompileError(f'There is no preset "{name}". Choose one of {", ".join(PRESETS)}.')
    preset = PRESETS[name]
    if "open_side" not in preset:
        return dict(preset["options"])
    inputs = inspect().inputs
    layout = _image_layout(inputs[0].shape) if len(inputs) == 1 and inputs[0].dtype.startswith("float") else None
    if layout is None:
        found = ", ".join(f'"{x.name}" {x.dtype}{x.shape}' for x in inputs)
        raise CompileError(
            f'The preset "{name}" is for a model that takes one float image, but this one takes {found}. '
            "Leave the preset out."
        )
    (image,) = inputs
    defaults = {"N": 1, "H": preset["open_side"], "W": preset["open_side"]}
    shape = [size if isinstance(size, int) else defaults[axis] for axis, size in zip(layout, image.shape, strict=True)]
    fixed = {} if shape == image.shape else {"input_shapes": {image.name: shape}}
    return {**preset["options"], "input_layout": layout, **fixed}


def _image_layout(shape: list[int | str]) -> str | None:
    layouts = ("NCHW", "NHWC") if len(shape) == 4 else ()
    return next((layout for layout in layouts if shape[layout.index("C")] in (1, 3)), None)
