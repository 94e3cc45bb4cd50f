"""A client for a kpuforge server. Each request is safe to repeat, and is repeated after a passing fault."""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from compiler.errors import CompileError
from compiler.options import CompileOptions
from compiler.report.schema import Example
from service.language_files import is_language_model, language_parts
from service.schemas import Capabilities, DumpList, Job, JobEvent, JobPage, Model, Problem
from workers.limits import MB
from workers.outcome import UNFINISHED, Status

Result = Literal["kmodel", "report", "quant-scheme", "log", "bundle.zip", "dumps.zip"]
FilePath = Path | str
_Part = tuple[str, tuple[str | None, bytes]]
_Schema = TypeVar("_Schema", bound=BaseModel)

_PASSING_FAULTS = (429, 502, 503, 504)
_LONGEST_PAUSE_SECONDS = 60


class ClientError(Exception):
    """The base of all that the client raises. `fix` holds option values that would cure it, if there are any."""

    def __init__(self, message: str, fix: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.fix = dict(fix or {})


class Unreachable(ClientError):
    """No kpuforge server answered at the address."""


class Refused(ClientError):
    """The request is at fault."""


class NotAuthorised(Refused):
    """The token is missing, wrong or revoked."""


class NotFound(Refused):
    """There is no such job, model or result."""


class ServerFault(ClientError):
    """The server is at fault."""


class JobFailed(ClientError):
    """`job.error.kind` says whose fault it was."""

    def __init__(self, job: Job) -> None:
        super().__init__(*((job.error.message, job.error.fix) if job.error else ("The job was cancelled.", None)))
        self.job = job


class JobCancelled(JobFailed):
    pass


class Client:
    def __init__(self, url: str, token: str | None = None, *, retries: int = 5, timeout: float = 120) -> None:
        """`token` defaults to KPUFORGE_TOKEN. `timeout` is the longest silence to wait through, in seconds."""
        token = (token or os.environ.get("KPUFORGE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise NotAuthorised("The token holds characters that no token has. Copy it again.")
        self._url, self._retries = url, retries
        try:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)
        except httpx.InvalidURL as error:
            raise Unreachable(f'"{url}" is not an address: {error}.') from None
        if self._http.base_url.scheme not in ("http", "https"):
            raise Unreachable(f'"{url}" must begin with http:// or https://.')

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def capabilities(self) -> Capabilities:
        return self._parsed(Capabilities, "GET", "/v1/capabilities")

    def upload_model(self, model: FilePath) -> Model:
        """Its inputs, outputs and unsupported nodes. Give it to `submit` to compile it without sending it again."""
        return self._parsed(Model, "POST", "/v1/models", files=[_file_part("model", model)])

    def submit(
        self,
        model: FilePath | Model,
        options: CompileOptions | Mapping[str, Any] | None = None,
        calibration: FilePath | Sequence[FilePath] | None = None,
        quant_scheme: FilePath | None = None,
        evaluation: FilePath | Sequence[FilePath] | None = None,
    ) -> Job:
        """Queues a compile. `calibration` is files, folders or zips. Of a list or data.yaml, what it names is sent.

        `evaluation` is a data.yaml, a folder or a zip, on which the report gives the task's own metric.
        """
        values = options.model_dump(exclude_unset=True) if isinstance(options, CompileOptions) else dict(options or {})
        parts: list[_Part] = [("options", (None, json.dumps(values).encode()))]
        parts.append(
            ("model_id", (None, model.id.encode())) if isinstance(model, Model) else _file_part("model", model)
        )
        if is_language_model(values):
            try:
                parts += language_parts(model, calibration, evaluation)
            except CompileError as error:
                raise Refused(str(error)) from None
            calibration = evaluation = None
        for source in [calibration] if isinstance(calibration, Path | str) else calibration or []:
            parts += self._calibration_parts(Path(source))
        if evaluation:
            parts.append(_evaluation_part([evaluation] if isinstance(evaluation, Path | str) else evaluation))
        if quant_scheme:
            parts.append(_file_part("quant_scheme", quant_scheme))
        return self._parsed(Job, "POST", "/v1/jobs", files=parts, headers={"Idempotency-Key": uuid.uuid4().hex})

    def wait(self, job: Job | str, on_progress: Callable[[str, float], None] | None = None) -> Job:
        """The job, once it has succeeded. Raises JobFailed, or JobCancelled."""
        seen = "0"
        while (current := self.job(job)).status in UNFINISHED:
            events = self._send("GET", f"{_path(job)}/events", stream=True, headers={"Last-Event-ID": seen})
            # If the stream breaks, the next turn of the loop waits for the server and resumes.
            with closing(events), suppress(httpx.TransportError):
                for line in events.iter_lines():
                    field, _, value = line.partition(": ")
                    if field == "id":
                        seen = value
                    elif field == "data" and on_progress:
                        event = JobEvent.model_validate_json(value)
                        on_progress(event.stage or event.status, event.progress)
        if current.status != "succeeded":
            raise (JobCancelled if current.status == "cancelled" else JobFailed)(current)
        return current

    def job(self, job: Job | str) -> Job:
        return self._parsed(Job, "GET", _path(job))

    def jobs(self, status: Status | None = None, **filters: Any) -> Iterator[Job]:
        """Newest first, fetched a page at a time. The filters are those of the route, such as `q` and `verdict`."""
        query: dict[str, Any] = {name: value for name, value in {"status": status, **filters}.items() if value}
        while True:
            page = self._parsed(JobPage, "GET", "/v1/jobs", params=query)
            yield from page.items
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def cancel(self, job: Job | str) -> Job:
        return self._parsed(Job, "POST", f"{_path(job)}/cancel")

    def delete(self, job: Job | str) -> None:
        """Stops the job if need be, and removes it and its files."""
        with suppress(NotFound):  # an earlier try may have got through
            self._send("DELETE", _path(job))

    def download(self, job: Job | str, result: Result = "kmodel") -> bytes:
        return self._send("GET", f"{_path(job)}/{result}").content

    def report(self, job: Job | str) -> dict[str, Any]:
        return json.loads(self.download(job, "report"))

    def answers(self, job: Job | str, photo: FilePath) -> Example:
        """What the float model and the job's kmodel each see in the photo, as in the report's worst samples."""
        return self._parsed(Example, "POST", f"{_path(job)}/answers", files=[_file_part("photo", photo)])

    def dumps(self, job: Job | str) -> dict[str, str]:
        """Text by name, in pipeline order. A failed job has those made before it failed."""
        listed = self._parsed(DumpList, "GET", f"{_path(job)}/dumps")
        return {dump.name: self._send("GET", dump.url).text for dump in listed.items}

    def _calibration_parts(self, source: Path) -> list[_Part]:
        """The files that a local compile would read, in its order, so that both give the same kmodel."""
        from compiler.calibration.files import Finder, blamed_on
        from compiler.calibration.listings import find_rows, is_listing, packed

        if not (source.is_dir() or is_listing(source)):
            return [_file_part("calibration", source)]
        limits = self.capabilities().limits
        parts: list[_Part] = []
        with ExitStack() as stack:
            try:
                rows = find_rows(source, Finder(stack), [])
                found = [file for row in rows for file in row]
                size = sum(file.size for file in found)
                if not found or len(found) > limits.max_files or size > limits.max_upload_mb * MB:
                    raise Refused(
                        f'"{source}" holds {len(found)} files ({size // MB} MB). The server takes from 1 to '
                        f"{limits.max_files} files, of up to {limits.max_upload_mb} MB in all."
                    )
                if len(found) > len(rows):
                    return [("calibration", (f"{source.stem}.zip", packed(rows)))]
                for file in found:
                    with blamed_on(file.label), file.open() as stream:
                        parts.append(("calibration", (file.label, stream.read())))
            except CompileError as error:
                raise Refused(str(error)) from None
        return parts

    def _parsed(self, schema: type[_Schema], method: str, path: str, **request: Any) -> _Schema:
        try:
            return schema.model_validate_json(self._send(method, path, **request).content)
        except ValidationError:
            raise Unreachable(f"What answers at {self._url} is not a kpuforge server of this version.") from None

    def _send(self, method: str, path: str, stream: bool = False, **request: Any) -> httpx.Response:
        attempt = 0
        while True:
            pause = 0.25 * 2**attempt
            try:
                response = self._http.send(self._http.build_request(method, path, **request), stream=stream)
                if response.is_success:
                    return response
                response.read()
            except httpx.TransportError as error:
                if attempt == self._retries:
                    raise Unreachable(
                        f"Cannot reach {self._url}: {error}. Is `kpuforge serve` running there?"
                    ) from None
            else:
                asked = response.headers.get("Retry-After", "")
                pause = int(asked) if asked.isdecimal() else pause
                hopeless = response.status_code not in _PASSING_FAULTS or pause > _LONGEST_PAUSE_SECONDS
                if hopeless or attempt == self._retries:
                    raise self._error(response)
            time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
            attempt += 1

    def _error(self, response: httpx.Response) -> ClientError:
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            answer = f"{response.status_code} {response.reason_phrase}"
            return Unreachable(f"{self._url} answered {answer}, and not as a kpuforge server would. Check the address.")
        if response.status_code == 401:
            return NotAuthorised(f"{problem.detail} This client reads it from KPUFORGE_TOKEN.")
        kind = ServerFault if response.is_server_error else NotFound if response.status_code == 404 else Refused
        return kind(problem.detail, problem.fix)


def _path(job: Job | str) -> str:
    return f"/v1/jobs/{quote(job.id if isinstance(job, Job) else job, safe='')}"


def _evaluation_part(sources: Sequence[FilePath]) -> _Part:
    from compiler.evaluation.data_sets import packed

    try:
        return "evaluation", ("evaluation.zip", packed(list(map(Path, sources))))
    except CompileError as error:
        raise Refused(str(error)) from None


def _file_part(field: str, path: FilePath) -> _Part:
    try:
        return field, (Path(path).name, Path(path).read_bytes())
    except OSError as error:
        raise Refused(f'Cannot read "{path}": {error.strerror}.') from None
