"""nncase's option classes, with its defaults, and what they come to as kpuforge's options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from compiler import options as ours
from compiler.errors import CompileError
from service.nncase.tensors import RuntimeTensor

CalibMethod = IntEnum("CalibMethod", ["NoClip", "Kld", "Random"], start=0)
ModelQuantMode = IntEnum("ModelQuantMode", ["NoQuant", "UsePTQ", "UseQAT"], start=0)


class _OpenText(str):
    """One of nncase's defaults that gives way to ours unless the script sets it."""


class _OpenNumber(int):
    """Likewise."""


class ImportOptions:
    """Empty in nncase too."""


@dataclass
class CompileOptions:
    target: str = "cpu"
    preprocess: bool = False
    swapRB: bool = False
    input_type: str = "float32"
    input_shape: list[int] = field(default_factory=list)
    input_range: list[float] = field(default_factory=list)
    input_file: str = ""
    mean: list[float] = field(default_factory=lambda: [0, 0, 0])
    std: list[float] = field(default_factory=lambda: [1, 1, 1])
    input_layout: str = ""
    output_layout: str = ""
    letterbox_value: float = 0
    dump_asm: bool = True
    dump_ir: bool = False
    dump_dir: str = "tmp"
    shape_bucket_enable: bool = False
    shape_bucket_range_info: dict[str, list[int]] = field(default_factory=dict)
    shape_bucket_segments_count: int = _OpenNumber(2)
    shape_bucket_fix_var_map: dict[str, int] = field(default_factory=dict)


@dataclass
class ShapeBucketOptions:
    """nncase has the class, but reads the `shape_bucket_` fields of `CompileOptions`."""

    enable: bool = False
    var_map: dict[str, Any] = field(default_factory=dict)
    range_info: dict[str, list[int]] = field(default_factory=dict)
    segments_count: int = 2
    fix_var_map: dict[str, int] = field(default_factory=dict)


@dataclass
class PTQTensorOptions:
    use_mix_quant: bool = False
    use_mse_quant_w: bool = False
    export_quant_scheme: bool = False
    export_weight_range_by_channel: bool = False
    dump_quant_error: bool = False
    dump_quant_error_symmetric_for_signed: bool = True
    quant_type: str = "uint8"
    w_quant_type: str = "uint8"
    calibrate_method: str = _OpenText("Kld")
    finetune_weights_method: str = _OpenText("NoFineTuneWeights")
    input_mean: float = 0.5
    input_std: float = 0.5
    quant_scheme: str = ""
    quant_scheme_strict_mode: bool = False
    samples_count: int = _OpenNumber(5)
    cali_data: list[RuntimeTensor] = field(default_factory=list)
    """The inputs of the first sample, then those of the second, and so on."""

    def set_tensor_data(self, data: Sequence[Sequence[np.ndarray]]) -> None:
        """`data[input][sample]`. For a model with one input, `data[sample][0]` comes to the same."""
        if isinstance(data, bytes | bytearray):
            raise CompileError("set_tensor_data takes a list of arrays for each input. Only nncase 1 took bytes.")
        if len(counts := {len(arrays) for arrays in data}) > 1:
            raise CompileError(f"set_tensor_data needs as many samples for each input, but got {sorted(counts)}.")
        self.cali_data = [RuntimeTensor.from_numpy(array) for sample in zip(*data, strict=True) for array in sample]


_NNCASE_FIELDS = {*vars(CompileOptions()), *vars(PTQTensorOptions())}
_ONLY_OURS = ours.CompileOptions.model_fields.keys() - _NNCASE_FIELDS
_PREPROCESSING = {*ours.Preprocessing.model_fields, "output_layout"}
_FILES = {"input_file", "dump_dir", "quant_scheme", "cali_data"}


def translate(given: CompileOptions | PTQTensorOptions) -> tuple[dict[str, Any], list[str]]:
    """kpuforge's options, and the names of those that the script set to no effect.

    A field on the wrong class, such as `CompileOptions.quant_type`, does nothing in nncase, and so does nothing here.
    """
    defaults = vars(PTQTensorOptions() if isinstance(given, PTQTensorOptions) else CompileOptions())
    switched_off = _PREPROCESSING if isinstance(given, CompileOptions) and not given.preprocess else ()
    options, idle = {}, []
    for name, value in vars(given).items():
        if isinstance(value, _OpenText | _OpenNumber) or (name in _FILES and name in defaults):
            continue
        value = _plain(value)
        known = name in _ONLY_OURS or (name in defaults and name in ours.CompileOptions.model_fields)
        if known and name not in switched_off:
            options[name] = value
        elif name not in defaults or value != defaults[name]:
            idle.append(name)
    for name in ("mean", "std"):  # nncase's three default values also serve an image of one channel
        if isinstance(values := options.get(name), list) and values[1:] == values[:-1]:
            options[name] = values[:1]
    if options.get("samples_count") == 0:  # what scripts set beside a quant scheme
        del options["samples_count"]
    return options, idle


def _plain(value: Any) -> Any:
    """Scripts also give tuples, and NumPy's arrays and numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
