"""Writes docs/options.md from the options model: `python -m service.cli.options_page > docs/options.md`."""

import json
from typing import Any

from compiler.options import PRESETS, CompileOptions
from service.cli.flags import flag

_HEADINGS = {
    "model": "The model",
    "preprocess": "Preprocessing",
    "quantisation": "Quantisation",
    "shapes": "Dynamic shapes",
    "output": "Output",
}
_INTRODUCTION = """\
# Options

<!-- Made by `python -m service.cli.options_page > docs/options.md`. -->

One flat JSON object serves `--options`, the API's `options` field, `compile_model` and the web form.
Each option is also a [flag](cli.md#compile). An unknown key is an error that suggests the nearest.
A server turns on `dump_ir`, `dump_asm` and `export_quant_scheme` unless you turn them off."""
_ABOUT_PRESETS = """\
## Presets

The option `preset` and the page's "Kind of model" set these options, and yours override them.
Those for images also set `input_layout` to the model's, and fix an open height and width at the size given here.

`auto` chooses one if the calibration data is photos, and you set none of `preprocess`, `input_type`, `input_range`,
`mean` and `std`. The summary and the report's `preset` say which, and why. It is the default on the page, and for a
`data.yaml`. Otherwise a model keeps its float input, and the summary names the preset that would suit it.

| The model | Gets |
| --- | --- |
| Has Ultralytics' metadata | `yolo`, with open sides at the export's `imgsz`. A classifier's photos are cropped. |
| Takes `images` and gives a table called `output0` | `yolo` |
| Is a YOLOv5 classifier | `imagenet` |
| Any other | `custom`, as its normalisation is unknown. With 1,000 classes, a likely preset is named. |"""


def options_page() -> str:
    groups: dict[str, list[list[str]]] = {group: [] for group in _HEADINGS}
    for name, field in CompileOptions.model_json_schema()["properties"].items():
        default = "" if field["default"] in (None, "", [], {}) else _code(field["default"])
        row = [f"`{name}`", f"`{flag(name)}`", _kind(field), default, field["description"]]
        groups.setdefault(field["group"], []).append(row)
    parts = [_INTRODUCTION]
    for group, rows in groups.items():
        parts.append(f"## {_HEADINGS.get(group, group.capitalize())}")
        parts.append(_table(["Option", "Flag", "Values", "Default", "Meaning"], rows))
    presets = [
        [f"`{name}`", preset["description"], _code(preset["options"]), str(preset.get("open_side", ""))]
        for name, preset in PRESETS.items()
    ]
    return "\n\n".join([*parts, _ABOUT_PRESETS, _table(["Preset", "For", "Options", "Size"], presets)]) + "\n"


def _kind(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(_kind(choice) for choice in schema["anyOf"] if choice.get("type") != "null")
    if "$ref" in schema:
        return "options"
    if schema["type"] == "array":
        return f"[{_kind(schema['items'])}, …]"
    return f"{{name: {_kind(schema['additionalProperties'])}}}" if schema["type"] == "object" else schema["type"]


def _code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


if __name__ == "__main__":
    print(options_page(), end="")
