"""Quant scheme JSON in the vendor's format.

What that format has no place for goes under the key `Kpuforge`, which the vendor's reader ignores.
"""

from __future__ import annotations

import base64
import difflib
import json
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Base64Bytes, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from compiler.errors import CompileError, json_fault
from compiler.ir.graph import Graph
from compiler.ir.types import F32, I8
from compiler.quant.scheme import Rounding, Scheme, TensorRange

MAX_FILE_BYTES, MAX_UNPACKED_BYTES = 256 << 20, 1 << 30
TYPES = {"u8": "uint8", "i8": "int8", "i16": "int16", "f16": "float16", "f32": "float32"}
NAMES_SHOWN = 10
MAX_ROOM = 1024
Number = Annotated[float, Field(ge=-3.5e38, le=3.5e38)]


class _Strict(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Ends(_Strict):
    Min: Number
    Max: Number


class _Detail(_Strict):
    Channels: Base64Bytes = b""
    """Little-endian float32: each channel's least value, then each one's greatest."""


class _Entry(_Strict):
    Name: str
    DataType: Annotated[Literal["u8", "i8", "i16", "f16", "f32"], BeforeValidator(lambda text: str(text).lower())]
    DataRange: list[_Ends] = Field(min_length=1)
    Kpuforge: _Detail = _Detail()


class _Rounding(_Strict):
    Checksum: int
    Steps: Base64Bytes
    """zlib of an int8 for each weight."""
    Bias: Base64Bytes
    Stretch: Base64Bytes = b""


class _Extension(_Strict):
    Version: Literal[1]
    Measured: bool
    Focus: dict[str, Base64Bytes]
    Rescaled: list[str]
    Roundings: dict[str, _Rounding]
    Room: dict[str, Base64Bytes] = {}
    Lifts: bool = False


class _File(_Strict):
    Outputs: list[_Entry]
    Kpuforge: _Extension | None = None


class SchemeFile:
    """A user's file, read and checked. Until `matched` has seen the graphs, weights count among its tensors."""

    def __init__(self, source: Path | str | bytes) -> None:
        self._parsed = parsed = _parse(Path(source) if isinstance(source, str) else source)
        entries = {entry.Name: entry for entry in reversed(parsed.Outputs)}  # the first of a doubled name wins
        self.scheme = Scheme(
            tensors={name: _range(entry) for name, entry in entries.items()},
            types={name: TYPES[entry.DataType] for name, entry in entries.items()},
        )
        if own := parsed.Kpuforge:
            focus = {name: _floats(rows, 3).reshape(3, -1) for name, rows in own.Focus.items()}
            roundings, rescaled = _roundings(own.Roundings), tuple(own.Rescaled)
            room = {name: _floats(factors).clip(1, MAX_ROOM) for name, factors in own.Room.items()}
            self.scheme = replace(self.scheme, roundings=roundings, focus=focus, rescaled=rescaled, room=room)
            self.scheme = replace(self.scheme, lifts=own.Lifts, measured=own.Measured)

    def matched(self, graphs: Iterable[Graph], strict: bool) -> tuple[Scheme, list[str]]:
        """The scheme, and warnings about names that none of `graphs` has."""
        nodes, ranges = [node for graph in graphs for node in graph.nodes], self.scheme.tensors
        weights, names = {node.name for node in nodes if node.is_const}, {node.name for node in nodes} - {""}
        scheme = replace(
            self.scheme,
            tensors={name: range for name, range in ranges.items() if name not in weights},
            weights={name: range for name, range in ranges.items() if strict and name in weights},
        )
        if unknown := [entry.Name for entry in self._parsed.Outputs if not _is_of(entry, names)]:
            return scheme, [f"The quant scheme names tensors that the model lacks: {with_nearest(unknown, names)}."]
        return scheme, []


def _is_of(entry: _Entry, names: set[str]) -> bool:
    """The compiler's own tensors are called after one of the model's, and a slash."""
    stems = (entry.Name[:at] for at, letter in enumerate(entry.Name[:1000]) if letter == "/")
    return entry.Name in names or ("Kpuforge" in entry.model_fields_set and not names.isdisjoint(stems))


def with_nearest(names: list[str], candidates: Collection[str]) -> str:
    def shown(name: str) -> str:
        nearest = difflib.get_close_matches(name[:200], sorted(candidates), n=1, cutoff=0)
        return f'"{name}" (nearest: "{nearest[0]}")' if nearest else f'"{name}"'

    more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
    return ", ".join(map(shown, names[:NAMES_SHOWN])) + more


def _parse(source: Path | bytes) -> _File:
    try:
        if (source.stat().st_size if isinstance(source, Path) else len(source)) > MAX_FILE_BYTES:
            raise CompileError(f"The quant scheme is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        return _File.model_validate(json.loads(source.read_bytes() if isinstance(source, Path) else source))
    except OSError as error:
        raise CompileError(f"The quant scheme {source!s} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its top level"
        raise CompileError(f"The quant scheme is not in nncase's format, at {place}: {problem['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise CompileError(
            f"The quant scheme is not valid JSON: {json_fault(error)}. Start from an exported QuantScheme.json."
        ) from None


def _floats(data: bytes, multiple: int = 1) -> np.ndarray:
    values = np.frombuffer(data[: len(data) // 4 * 4], "<f4")
    if len(data) % (4 * multiple) or not np.isfinite(values).all():
        raise CompileError('The quant scheme\'s "Kpuforge" data is damaged. Export it again, or remove those keys.')
    return values


def _range(entry: _Entry) -> TensorRange:
    low, high = np.array([(ends.Min, ends.Max) for ends in entry.DataRange]).clip(-3e38, 3e38).astype(F32).T
    if (low > high).any():
        raise CompileError(f'In the quant scheme, "{entry.Name}" has a Min above its Max. Exchange them.')
    detail = entry.Kpuforge
    channels = _floats(detail.Channels, 2).reshape(2, -1)
    # An edited DataRange no longer covers the channels exactly, and then it alone counts.
    if channels.size and (channels[0].min(), channels[1].max()) == (low.min(), high.max()):
        low, high = channels
    return TensorRange(low, high)


def _roundings(entries: Mapping[str, _Rounding]) -> dict[str, Rounding]:
    roundings, room = {}, MAX_UNPACKED_BYTES
    for name, entry in entries.items():
        try:
            steps = zlib.decompressobj().decompress(entry.Steps, room + 1)
        except zlib.error:
            raise CompileError(f'The quant scheme\'s rounding of "{name}" is damaged. Export it again.') from None
        if (room := room - len(steps)) < 0:
            raise CompileError(f"The quant scheme's roundings unpack to over {MAX_UNPACKED_BYTES >> 20} MiB.")
        bias, stretch = _floats(entry.Bias), _floats(entry.Stretch).clip(1, 2)
        roundings[name] = Rounding(
            entry.Checksum, np.frombuffer(steps, I8), bias, *[stretch] * (len(stretch) == len(bias))
        )
    return roundings


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _of(values: np.ndarray) -> str:
    return _text(values.astype("<f4").tobytes())


def _entry(name: str, dtype: str, low: Iterable[float], high: Iterable[float], by_channel: bool) -> dict[str, Any]:
    ends = [{"Min": float(a), "Max": float(b), "IsFull": False} for a, b in zip(low, high, strict=True)]
    short = next(key for key, value in TYPES.items() if value == dtype)
    mode = "by_channel" if by_channel else "by_tensor"
    return {"Name": name, "DataType": short, "DataRangeMode": mode, "DataRange": ends, "Kpuforge": {}}


def write_scheme(scheme: Scheme, weights: Mapping[str, np.ndarray], defaults: tuple[str, str], by_channel: bool) -> str:
    """`defaults` are the types of activations and of weights. Each entry gets a line of its own."""
    entries = []
    for name, range in scheme.tensors.items():
        low, high = range.bounds
        entry = _entry(name, scheme.types.get(name, defaults[0]), [low], [high], False)
        channels = np.stack([range.low, range.high]).astype("<f4").tobytes() * (len(range.low) > 1)
        entry["Kpuforge"] = {"Channels": _text(channels)}
        entries.append(entry)
    for name, array in weights.items():
        rows = array.reshape(len(array) if by_channel else 1, -1)
        entries.append(_entry(name, scheme.types.get(name, defaults[1]), rows.min(1), rows.max(1), by_channel))
    roundings = {
        name: {"Checksum": checksum, "Steps": _text(_packed(steps)), "Bias": _of(bias), "Stretch": _of(stretch)}
        for name, (checksum, steps, bias, stretch) in scheme.roundings.items()
    }
    focus, room = ({name: _of(values) for name, values in named.items()} for named in (scheme.focus, scheme.room))
    extension = {
        "Version": 1,
        "Measured": scheme.measured,
        "Focus": focus,
        "Rescaled": scheme.rescaled,
        "Roundings": roundings,
        "Room": room,
        "Lifts": scheme.lifts,
    }
    lines = ",\n".join("  " + json.dumps(entry) for entry in entries)
    return f'{{"Version": "1.0", "Model": null, "Outputs": [\n{lines}\n],\n"Kpuforge": {json.dumps(extension)}}}\n'


def _packed(steps: np.ndarray) -> bytes:
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(steps.tobytes()) + packer.flush()
