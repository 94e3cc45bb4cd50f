"""A client for a kpuforge server. Each request is safe to repeat, and is repeated after a passing fault."""

from __future__ import annotations

import json
import os
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from compiler.errors import CompileError
from compiler.options import CompileOptions
from compiler.report.schema import Example
from service import sending
from service.language_files import is_language_model, language_parts
from service.schemas import Capabilities, DumpList, Job, JobEvent, JobPage, Model, Problem
from workers.outcome import UNFINISHED, Status

Result = Literal["kmodel", "report", "quant-scheme", "log", "bundle.zip", "dumps.zip"]
FilePath = Path | str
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
        with _reading_files() as resources:
            return self._parsed(Model, "POST", "/v1/models", files=[sending.model_part(Path(model), resources)])

    def submit(
        self,
        model: FilePath | Model,
        options: CompileOptions | Mapping[str, Any] | None = None,
        calibration: FilePath | Sequence[FilePath] | None = None,
        quant_scheme: FilePath | None = None,
        evaluation: FilePath | Sequence[FilePath] | None = None,
    ) -> Job:
        """Queues a compile. `calibration` is files, folders or zips. Of a list or data.yaml, what it names is sent.

        A model's external data goes with it.
        `evaluation` is a data.yaml, a folder or a zip, on which the report gives the task's own metric.
        """
        values = options.model_dump(exclude_unset=True) if isinstance(options, CompileOptions) else dict(options or {})
        parts = [sending.options_part(values, _paths(calibration))]
        with _reading_files() as resources:
            if isinstance(model, Model):
                parts.append(("model_id", (None, model.id.encode())))
            else:
                parts.append(sending.model_part(Path(model), resources))
            if is_language_model(values):
                parts += language_parts(model, calibration, evaluation)
                calibration = evaluation = None
            for source in _paths(calibration):
                parts += sending.calibration_parts(source, lambda: self.capabilities().limits, resources)
            if evaluation:
                parts.append(sending.evaluation_part(_paths(evaluation)))
            if quant_scheme:
                parts.append(sending.file_part("quant_scheme", Path(quant_scheme)))
            return self._parsed(Job, "POST", "/v1/jobs", files=parts, headers={"Idempotency-Key": uuid.uuid4().hex})

    def wait(
        self, job: Job | str, on_progress: Callable[[str, float], None] | None = None, *, patience: float = 600
    ) -> Job:
        """The job, once it has succeeded. Raises JobFailed, or JobCancelled.

        Once the server has answered, this waits through an outage of up to `patience` seconds.
        """
        seen, current = "0", self.job(job)
        while current.status in UNFINISHED:
            # If the stream breaks, the next turn of the loop waits for the server and resumes.
            resuming = {"Last-Event-ID": seen}
            events = self._send("GET", f"{_path(job)}/events", stream=True, patience=patience, headers=resuming)
            with closing(events), suppress(httpx.TransportError):
                for line in events.iter_lines():
                    field, _, value = line.partition(": ")
                    if field == "id":
                        seen = value
                    elif field == "data" and on_progress:
                        event = JobEvent.model_validate_json(value)
                        on_progress(event.stage or event.status, event.progress)
            current = self._parsed(Job, "GET", _path(job), patience=patience)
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

    def save(self, job: Job | str, path: FilePath, result: Result = "kmodel") -> None:
        """Like `download`, but straight to a file, which appears only once it is whole."""
        partial = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                self._send("GET", f"{_path(job)}/{result}", into=file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def report(self, job: Job | str) -> dict[str, Any]:
        return json.loads(self.download(job, "report"))

    def answers(self, job: Job | str, photo: FilePath) -> Example:
        """What the float model and the job's kmodel each see in the photo, as in the report's worst samples."""
        with _reading_files():
            return self._parsed(
                Example, "POST", f"{_path(job)}/answers", files=[sending.file_part("photo", Path(photo))]
            )

    def dumps(self, job: Job | str) -> dict[str, str]:
        """Text by name, in pipeline order. A failed job has those made before it failed."""
        listed = self._parsed(DumpList, "GET", f"{_path(job)}/dumps")
        return {dump.name: self._send("GET", dump.url).text for dump in listed.items}

    def _parsed(self, schema: type[_Schema], method: str, path: str, **request: Any) -> _Schema:
        try:
            return schema.model_validate_json(self._send(method, path, **request).content)
        except ValidationError:
            raise Unreachable(f"What answers at {self._url} is not a kpuforge server of this version.") from None

    def _send(
        self,
        method: str,
        path: str,
        stream: bool = False,
        into: BinaryIO | None = None,
        patience: float = 0,
        **request: Any,
    ) -> httpx.Response:
        """It gives up when both its retries and `patience` are spent."""
        attempt, deadline = 0, time.monotonic() + patience * bool(self._retries)
        while True:
            pause = 0.25 * 2 ** min(attempt, 8 if attempt < self._retries else 4)
            try:
                prepared = self._http.build_request(method, path, **request)
                response = self._http.send(prepared, stream=stream or into is not None)
                if response.is_success:
                    if into:
                        with closing(response):
                            into.truncate(into.seek(0))
                            into.writelines(response.iter_bytes())
                    return response
                response.read()
            except httpx.TransportError as error:
                fault: ClientError = Unreachable(
                    f"Cannot reach {self._url}: {error}. Is `kpuforge serve` running there?"
                )
            else:
                asked, fault = response.headers.get("Retry-After", ""), self._error(response)
                pause = int(asked) if asked.isdecimal() else min(pause, _LONGEST_PAUSE_SECONDS)
                if response.status_code not in _PASSING_FAULTS or pause > _LONGEST_PAUSE_SECONDS:
                    raise fault
            if attempt >= self._retries and time.monotonic() >= deadline:
                raise fault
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


@contextmanager
def _reading_files() -> Iterator[ExitStack]:
    try:
        with ExitStack() as resources:
            yield resources
    except CompileError as error:
        raise Refused(str(error)) from None
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        named = f'"{error.filename}": {error.strerror}' if isinstance(error, OSError) and error.filename else error
        raise Refused(f"Cannot read {named}.") from None


def _paths(given: FilePath | Sequence[FilePath] | None) -> list[Path]:
    return list(map(Path, [given] if isinstance(given, Path | str) else given or []))
