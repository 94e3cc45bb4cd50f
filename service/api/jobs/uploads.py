"""Reads a multipart body into scratch files as it arrives, hashing on the way.

Starlette's own reader keeps up to 1 MB of every file in memory, and a folder of photos is hundreds of them.
"""

from __future__ import annotations

import difflib
import hashlib
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from workers.limits import MB, Limits, named
from workers.store.files import LocalBlob

_MAX_TEXT_BYTES = MB
_MAX_NAME_BYTES = 160
_MAX_FOLDERS = 8
_PIECE_BYTES = MB // 4
_LITTER = re.compile(r"(^|[/\\])(__macosx[/\\].*|\._[^/\\]*|\.ds_store|thumbs\.db|desktop\.ini)$", re.IGNORECASE)
"""What a Mac or Windows leaves in a folder. It is dropped, and is not counted."""
_PARTS_PER_FILE = 3


@dataclass(frozen=True)
class FormField:
    kind: Literal["text", "file", "files"]
    description: str
    keeps_folders: bool = False


@dataclass
class Form:
    texts: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, list[LocalBlob]] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.texts.get(name, b"").decode(errors="replace").strip()


def request_body(fields: Mapping[str, FormField], required: tuple[str, ...] = ()) -> dict[str, Any]:
    """The form in OpenAPI's words, for a route's `openapi_extra`."""
    file = {"type": "string", "format": "binary"}
    types: dict[str, dict[str, Any]] = {
        "text": {"type": "string"},
        "file": file,
        "files": {"type": "array", "items": file},
    }
    properties = {name: types[entry.kind] | {"description": entry.description} for name, entry in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


async def receive_form(request: Request, fields: Mapping[str, FormField], folder: Path, limits: Limits) -> Form:
    _check_size(int(request.headers.get("content-length", 0)), limits)
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not parameters.get(b"boundary"):
        raise HTTPException(415, "Send the fields as multipart/form-data, as `curl -F model=@model.onnx` does.")
    reader = _Reader(fields, folder, limits)
    received, pending = 0, bytearray()
    try:
        parser = MultipartParser(parameters[b"boundary"], reader.callbacks())
        async for chunk in request.stream():
            received += len(chunk)
            _check_size(received, limits)
            pending += chunk
            if len(pending) >= _PIECE_BYTES or not chunk:  # The stream ends with an empty chunk.
                await run_in_threadpool(parser.write, bytes(pending))
                pending.clear()
    except FormParserError as error:
        raise HTTPException(400, f"The multipart body is malformed: {error}.") from None
    finally:
        reader.sink.close()
    if not reader.complete:
        raise HTTPException(400, "The multipart body ends before its closing boundary.")
    return reader.form


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_upload_mb * MB:
        raise HTTPException(
            413,
            f"The upload is larger than the {limits.max_upload_mb} MB that this server allows "
            f"{named('max_upload_mb')}. Send fewer samples, or upload the model by itself to /v1/models.",
        )


def plain_name(given: str) -> str:
    """A file's name without its path: printable, and short enough for any disk, with its extension kept."""
    name = "".join(c if c.isprintable() else "_" for c in PurePosixPath(given.replace("\\", "/")).name)
    if len(name.encode()) > _MAX_NAME_BYTES:
        name = name.encode()[: _MAX_NAME_BYTES - 40].decode(errors="ignore") + PurePosixPath(name).suffix[:10]
    return name if name.strip(".") else "unnamed"


def plain_path(given: str) -> str:
    """With its last folders, which are only ever matched as text."""
    parts = [part for part in given.replace("\\", "/").split("/") if part.strip(".")]
    return "/".join(map(plain_name, parts[-_MAX_FOLDERS:])) or "unnamed"


class _Reader:
    def __init__(self, fields: Mapping[str, FormField], folder: Path, limits: Limits) -> None:
        self._fields, self._folder, self._limits = fields, folder, limits
        self._parts = 0
        self._most_parts = _PARTS_PER_FILE * sum(limits.max_files if x.kind == "files" else 1 for x in fields.values())
        self.form = Form()
        self.complete = False
        self._begin_part()

    def callbacks(self) -> Any:
        return {
            "on_part_begin": self._begin_part,
            "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
            "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
            "on_header_end": self._end_header,
            "on_headers_finished": self._begin_data,
            "on_part_data": self._add_data,
            "on_part_end": self._end_part,
            "on_end": lambda: setattr(self, "complete", True),
        }

    def _begin_part(self) -> None:
        self._header, self._value = bytearray(), bytearray()
        self._name = self._file_name = ""
        self._is_litter = False
        self._hash = hashlib.sha256()
        self.sink: BinaryIO = io.BytesIO()

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            parameters = parse_options_header(bytes(self._value))[1]
            self._name = parameters.get(b"name", b"").decode(errors="replace")
            self._file_name = parameters.get(b"filename", b"").decode(errors="replace")
        self._header, self._value = bytearray(), bytearray()

    def _begin_data(self) -> None:
        if self._name not in self._fields:
            nearest = difflib.get_close_matches(self._name[:100], self._fields, n=1, cutoff=0)[0]
            raise HTTPException(422, f'There is no field "{self._name[:100]}". Did you mean "{nearest}"?')
        kind = self._fields[self._name].kind
        if kind != "files" and (self._name in self.form.texts or self._name in self.form.files):
            raise HTTPException(422, f'The field "{self._name}" is given twice; it takes one value.')
        self._parts += 1
        self._is_litter = kind == "files" and bool(_LITTER.search(self._file_name))
        too_many = (
            kind == "files"
            and not self._is_litter
            and len(self.form.files.get(self._name, ())) >= self._limits.max_files
        )
        if too_many or self._parts > self._most_parts:
            limit = f"{self._limits.max_files} files {named('max_files')}"
            raise HTTPException(413, f"This server allows {limit}. A hundred varied samples are enough.")
        if kind != "text":
            self.sink = (self._folder / str(self._parts)).open("wb")

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        piece = memoryview(data)[start:end]
        self.sink.write(piece)
        self._hash.update(piece)
        if isinstance(self.sink, io.BytesIO) and self.sink.tell() > _MAX_TEXT_BYTES:
            raise HTTPException(413, f'The field "{self._name}" is longer than {_MAX_TEXT_BYTES // MB} MB.')

    def _end_part(self) -> None:
        with self.sink as sink:
            if isinstance(sink, io.BytesIO):
                self.form.texts[self._name] = sink.getvalue()
            elif self._is_litter:
                return
            elif self._file_name:
                name = (plain_path if self._fields[self._name].keeps_folders else plain_name)(self._file_name)
                blob = LocalBlob(name, self._hash.hexdigest(), sink.tell(), Path(sink.name))
                self.form.files.setdefault(self._name, []).append(blob)
            elif sink.tell():  # With neither name nor content, it is a browser's file input left empty.
                raise HTTPException(422, f'"{self._name}" must be a file. With curl, write -F {self._name}=@FILE.')
