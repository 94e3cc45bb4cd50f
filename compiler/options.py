"""The one options model behind the command line, the API and the web form."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from compiler.errors import CompileError, json_fault

QuantType = Literal["uint8", "int8", "int16"]
Size = Annotated[int, Field(ge=1, le=1 << 30)]
Length = Annotated[int, Field(ge=0, le=1 << 30)]
Layout = Annotated[str, Field(pattern=r"^(|NCHW|NHWC|\d(,\s*\d)*)$")]
PRESETS_FILE = Path(__file__).with_name("presets.json")
PRESETS: dict[str, dict[str, Any]] = json.loads(PRESETS_FILE.read_bytes())
NNCASE_ONLY = {
    "model_layout": "the layout is read from the model",
    **dict.fromkeys(
        ("input_file", "input_format"), "the model is given apart, and its format is told from its content"
    ),
    **dict.fromkeys(("dump_dir", "dump_flags"), "use dump_ir and dump_asm, or the flag --dump-dir"),
    **dict.fromkeys(("use_ptq", "model_quant_mode"), "calibration data or a quant scheme turns quantisation on"),
    **dict.fromkeys(("dataset", "dataset_format", "quant_scheme"), "files are given apart from the options"),
    **dict.fromkeys(("input_mean", "input_std"), "use mean and std"),
    **dict.fromkeys(("use_mse_quant_w", "dump_quant_error_symmetric_for_signed"), "nothing takes its place"),
}


def _option(default: Any, group: str, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group}, **limits)


class Preprocessing(BaseModel):
    """What the kmodel does to an input before the model sees it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input_type: Literal["float32", "uint8", "int8"] = _option("float32", "preprocess", "Type that the caller feeds.")
    input_shape: list[Size] = _option([], "preprocess", "Shape that the caller feeds, in input_layout.", max_length=8)
    input_range: list[float] = _option([], "preprocess", "Float range that the integers stand for.", max_length=2)
    input_layout: Layout = _option("", "preprocess", "NCHW, NHWC or a permutation such as 0,3,1,2.")
    mean: list[float] = _option([], "preprocess", "Subtracted from each channel, in the order after swapRB.")
    std: list[float] = _option([], "preprocess", "Each channel is then divided by this.")
    swapRB: bool = _option(False, "preprocess", "Exchange the first and third channel.")
    letterbox_value: float = _option(0, "preprocess", "Fill around a resized image, in the units of input_range.")

    @field_validator("*", mode="before")
    @classmethod
    def _in_any_letter_case(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        annotation = cls.model_fields[str(info.field_name)].annotation
        literals = (kind for kind in (annotation, *get_args(annotation)) if get_origin(kind) is Literal)
        choices = next(map(get_args, literals), ("NCHW", "NHWC"))
        return {choice.lower(): choice for choice in choices}.get(value.strip().lower(), value)


class CompileOptions(Preprocessing):
    """How to compile. Names and values are nncase's wherever it has the option."""

    target: Literal["k230", "cpu"] = _option("k230", "model", "k230 uses the KPU; cpu emits StackVM code only.")
    input_shapes: dict[str, list[int | str]] = _option({}, "model", "Fixes or names open dimensions, by input name.")
    input_names: list[str] = _option([], "model", "Start the model at these tensors, which become its inputs.")
    output_names: list[str] = _option([], "model", "Cut the model at these tensors.")
    signature: str = _option("", "model", "Which of a TFLite file's signatures to compile, if not serving_default.")
    task: Literal["auto", "classify", "detect", "segment", "pose", "obb", "semantic", "other"] = _option(
        "auto", "model", "What the model does, if its metadata and outputs do not say. It chooses the metric."
    )
    class_names: list[str] = _option([], "model", "In the model's order, in place of those in its metadata.")
    state: dict[str, str] = _option({}, "model", "For each input that the caller feeds back, the output that feeds it.")
    state_initial: dict[str, float] = _option({}, "model", "What fills a state input at the first step, if not 0.")
    layer_state: Literal["auto", "carry", "reset"] = _option(
        "auto",
        "model",
        "Whether TFLite's LSTM, RNN and SVDF ops carry their state from run to run. auto carries it for those that "
        "take one time step, and resets it for those that take a sequence.",
    )
    context_length: int | None = _option(
        None, "model", "Compile a language model, whose cache holds this many tokens.", ge=2, le=4096
    )

    preset: Literal["auto", *PRESETS] | None = _option(  # type: ignore[valid-type]
        None,
        "preprocess",
        "Options for a kind of model, which yours override. auto goes by the model's metadata, and is the default "
        "when the calibration data is a data.yaml.",
    )
    preprocess: bool = _option(False, "preprocess", "Build the preprocessing options into the kmodel.")
    output_layout: Layout = _option("", "preprocess", "Transpose the outputs to this layout.")
    preprocess_inputs: dict[str, Preprocessing] = _option({}, "preprocess", "Separate settings, by input name.")

    quant_type: QuantType = _option("uint8", "quantisation", "Type of the activations that convolutions read.")
    w_quant_type: QuantType = _option("uint8", "quantisation", "Type of the weights.")
    weight_bits: int = _option(
        8,
        "quantisation",
        "8, 6 or 4, in a language model's blocks. No board is known to have run fewer than 8.",
        ge=4,
        le=8,
        multiple_of=2,
    )
    calibrate_method: Literal["Channel", "Mse", "Percentile", "NoClip", "Kld"] = _option(
        "Channel", "quantisation", "How ranges are chosen. Channel gives each channel its own; the rest, each tensor."
    )
    finetune_weights_method: Literal["Compensate", "NoFineTuneWeights", "UseSquant", "UseAdaRound"] = _option(
        "Compensate", "quantisation", "Weight rounding. UseSquant and UseAdaRound both mean Compensate."
    )
    samples_count: Size | None = _option(None, "quantisation", "Use at most this many samples, spread over the set.")
    photo_fit: Literal["auto", "stretch", "letterbox", "crop"] = _option(
        "auto",
        "quantisation",
        "How photos fill the input, as on the board. auto letterboxes for detectors, crops for classifiers, "
        "and stretches otherwise.",
    )
    photo_fill: int = _option(128, "quantisation", "Grey level below or beside a letterboxed photo.", ge=0, le=255)
    audio_rate: int | None = _option(
        None, "quantisation", "The model's sample rate in Hz. WAV files are resampled to it.", ge=1000, le=384_000
    )
    audio_hop: Size | None = _option(
        None, "quantisation", "Audio samples from one window to the next, if they overlap."
    )
    target_cosine: float | None = _option(
        None, "quantisation", "Raise sensitive layers to int16 until each part of each output reaches this.", gt=0, le=1
    )
    int16_budget: float | None = _option(
        None,
        "quantisation",
        "Share of the estimated latency to spend on int16 where it helps most; 0 for none. By default 0.15, or up to "
        "1 for a model that needs it.",
        ge=0,
        le=10,
    )
    use_mix_quant: bool = _option(False, "quantisation", "The same as a target_cosine of 0.999.")
    quant_scheme_strict_mode: bool = _option(
        False, "quantisation", "Keep the scheme's weight ranges, and leave what it omits in float."
    )
    export_quant_scheme: bool = _option(False, "quantisation", "Write QuantScheme.json with the dumps.")
    export_weight_range_by_channel: bool = _option(True, "quantisation", "List weight ranges per output channel.")
    dump_quant_error: bool = _option(False, "quantisation", "Write quant_error.csv with the dumps.")

    shape_bucket_enable: bool = _option(
        False, "shapes", "Accepted as in nncase, with no effect: giving ranges is what makes buckets."
    )
    shape_bucket_range_info: dict[str, Annotated[list[Length], Field(min_length=2, max_length=3)]] = _option(
        {}, "shapes", "[min, max] or [min, max, step] of each open dimension, by its name. min may be 0."
    )
    shape_bucket_segments_count: int | None = _option(None, "shapes", "How many sizes to compile.", ge=1, le=32)
    shape_bucket_fix_var_map: dict[str, Size] = _option({}, "shapes", "Fixes open dimensions, by their names.")

    schedule: Literal["overlapped", "serial"] = _option(
        "overlapped", "output", "serial puts a fence after every step: the fallback if a board misbehaves."
    )
    timing: dict[str, float] = _option({}, "output", "Rates measured on a board, by name, for the timing model.")
    dump_ir: bool = _option(False, "output", "Keep the graph after each pass.")
    dump_asm: bool = _option(False, "output", "Keep listings of the KPU and StackVM code.")
    preview: bool = _option(
        False, "output", "With no evaluation set, put both models' answers on 6 calibration photos in the report."
    )
    verify: bool = _option(False, "output", "Repeat the measurement on the vendor's simulator.")

    @model_validator(mode="before")
    @classmethod
    def _over_the_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        if values.get("preset") == "custom" and values.get("preprocess") is True:
            return {key: value for key, value in values.items() if key != "preset"}  # the same job as without it
        # These are choices, though they have the defaults' values.
        keeps_floats = values.get("preprocess") is False or str(values.get("input_type")).lower() == "float32"
        name = str(values.get("preset") or "auto").strip().lower()
        if name == "auto" and keeps_floats:
            return {**values, "preset": "custom"}
        return {**PRESETS.get(name, {}).get("options", {}), **values}


def parse_options(source: bytes | str | Mapping[str, Any]) -> CompileOptions:
    """Options from JSON text or a mapping. Raises CompileError."""
    try:
        values = source if isinstance(source, Mapping) else json.loads(source)
    except (ValueError, RecursionError) as error:
        raise CompileError(
            f"The options are not valid JSON: {json_fault(error)}. Put names and texts in double quotes."
        ) from None
    if not isinstance(values, Mapping):
        raise CompileError('The options must be one JSON object, such as {"target": "k230"}.')
    try:
        options = CompileOptions.model_validate(values)
    except ValidationError as error:
        raise CompileError("\n".join(_explain(problem) for problem in error.errors())) from None
    for name in sorted(options.model_fields_set):
        if re.search("[\ud800-\udfff]", json.dumps(getattr(options, name), ensure_ascii=False, default=str)):
            raise CompileError(f'Option "{name}" holds a character that is not valid Unicode. Write it as UTF-8.')
    return options


def _explain(problem: Mapping[str, Any]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "string_pattern_mismatch" and name.endswith("_layout"):
        return f'Option "{name}" takes NCHW, NHWC or an order of axes such as 0,3,1,2.'
    if problem["type"] != "extra_forbidden":
        return f'Option "{name}": {problem["msg"]}.'
    if name in NNCASE_ONLY:
        return f'Remove the option "{name}", which only nncase has: {NNCASE_ONLY[name]}.'
    nearest = difflib.get_close_matches(str(problem["loc"][-1]), CompileOptions.model_fields, n=1, cutoff=0.5)
    return f'There is no option "{name}". ' + (f'Did you mean "{nearest[0]}"?' if nearest else "Remove it.")
