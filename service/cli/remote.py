"""A compile on a server, for `kpuforge compile --server`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from typer import Exit

from compiler.errors import CompileError
from compiler.options import CompileOptions
from service.cli.local import Data
from service.cli.progress import OnProgress
from service.client import Client, ClientError, JobFailed, ServerFault
from service.schemas import Job
from service.text import printable


class RemoteCompile:
    def __init__(self, client: Client, model: Path) -> None:
        self._client, self._path = client, model
        self._job: Job | None = None

    def run(self, options: CompileOptions, data: Data, on_progress: OnProgress) -> tuple[bytes, dict[str, Any]]:
        on_progress("upload", 0)
        self._job = self._client.submit(self._path, options, data.calibration, data.quant_scheme, data.evaluation)
        self._client.wait(self._job, on_progress)
        return self._client.download(self._job), self._client.report(self._job)

    def dumps(self) -> dict[str, str]:
        return self._client.dumps(self._job) if self._job else {}

    def bundle(self) -> bytes:
        assert self._job
        return self._client.download(self._job, "bundle.zip")

    def abandon(self) -> None:
        if self._job:
            with suppress(ClientError):
                self._client.delete(self._job)


@contextmanager
def remote_compile(url: str, model: Path) -> Iterator[RemoteCompile]:
    """Gives the client's errors the exit status of a local compile, and removes the job on Ctrl-C."""
    try:
        with Client(url) as client:
            remote = RemoteCompile(client, model)
            try:
                yield remote
            except KeyboardInterrupt:
                remote.abandon()
                raise
    except ClientError as error:
        failure = error.job.error if isinstance(error, JobFailed) else None
        if isinstance(error, ServerFault) or (failure and failure.kind not in ("input", "limit")):
            print(f"error: {printable(str(error))}", file=sys.stderr)
            raise Exit(1) from None
        raise CompileError(str(error), error.fix) from None
