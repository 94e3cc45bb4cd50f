"""A compile in this process. `remote.RemoteCompile` has the same methods."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import compiler
from compiler.options import CompileOptions
from service.cli.memory_guard import memory_guard
from service.cli.progress import OnProgress


class Data(NamedTuple):
    """What comes with the model."""

    calibration: list[Path]
    evaluation: list[Path]
    quant_scheme: Path | None


class LocalCompile:
    def __init__(self, model: Path) -> None:
        self._model = model
        self._dumps: dict[str, str] = {}

    def run(self, options: CompileOptions, data: Data, on_progress: OnProgress) -> tuple[bytes, dict[str, Any]]:
        self._options = options
        with memory_guard():
            self._result = compiler.compile_model(
                self._model,
                options,
                data.calibration or None,
                quant_scheme=data.quant_scheme,
                evaluation=data.evaluation,
                on_progress=on_progress,
                on_dump=self._dumps.__setitem__,
                cost_server=os.environ.get("KPUFORGE_COST_SERVER_URL") or None,
            )
        self._dumps |= self._result.dumps
        return self._result.kmodel, self._result.report

    def dumps(self) -> dict[str, str]:
        return self._dumps

    def bundle(self) -> bytes:
        from service.bundle import build_bundle

        result = self._result
        options = self._options.model_dump(mode="json", exclude_unset=True)
        return build_bundle(result.kmodel, result.report, options, result.quant_scheme, result.sample_npz())
