"""nncase's `Compiler`: it gathers the model, the options and the samples, then makes one call of ours."""

from __future__ import annotations

import os
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, get_args

import numpy as np

import compiler
from compiler.errors import CompileError
from compiler.importers import inspect_model
from compiler.options import parse_options
from service.cli import files
from service.cli.progress import progress_bar, summary
from service.nncase.options import CompileOptions, ImportOptions, PTQTensorOptions, translate
from service.nncase.running import GraphEvaluator

Sample = list[np.ndarray]


def check_target(target: str) -> bool:
    return target in get_args(compiler.CompileOptions.model_fields["target"].annotation)


class Compiler:
    def __init__(self, compile_options: CompileOptions) -> None:
        self._options, self._idle = translate(compile_options)
        parse_options(self._options)
        self._dump_dir, self._input_file = Path(compile_options.dump_dir), Path(compile_options.input_file)
        self._model: Path | bytes | None = None
        self._input_names: list[str] = []
        self._samples: list[Sample] = []
        self._scheme: Path | None = None
        self._kmodel: bytes | None = None
        self.report: dict[str, Any] = {}
        """Not in nncase: kpuforge's report, after `compile`."""

    def import_onnx(self, model_content: bytes | BinaryIO, options: ImportOptions | None = None) -> None:
        content = bytes(model_content) if isinstance(model_content, bytes | bytearray) else model_content.read()
        # Given as a path, a model finds its external data.
        is_the_file = self._input_file.is_file() and files.read(self._input_file) == content
        self._model, self._kmodel = self._input_file if is_the_file else content, None
        self._input_names = [x.name for x in inspect_model(self._model).inputs]

    import_tflite = import_onnx  # the format is told from the content

    def import_ncnn(self, *_: object) -> None:
        raise CompileError("kpuforge reads ONNX and TFLite, and neither ncnn nor Caffe. Export the model as ONNX.")

    import_caffe = import_ncnn

    def use_ptq(self, ptq_dataset_options: PTQTensorOptions) -> None:
        self._imported("use_ptq")
        options, idle = translate(ptq_dataset_options)
        self._options, self._idle = self._options | options, self._idle + idle
        parse_options(self._options)
        arrays, count = [tensor.to_numpy() for tensor in ptq_dataset_options.cali_data], len(self._input_names) or 1
        if len(arrays) % count:
            raise CompileError(
                f"The calibration data holds {len(arrays)} arrays, but the model takes {count} for each sample. "
                "Give set_tensor_data a list of arrays for each input."
            )
        self._samples = [arrays[start : start + count] for start in range(0, len(arrays), count)]
        self._scheme = Path(ptq_dataset_options.quant_scheme) if ptq_dataset_options.quant_scheme else None

    def create_evaluator(self, stage: int = 3) -> GraphEvaluator:
        """At any stage, it runs the model as it was imported, with the preprocessing."""
        return GraphEvaluator(self._imported("create_evaluator"), self._options, len(self._input_names))

    def compile(self) -> None:
        model, options = self._imported("compile"), parse_options(self._options)
        if self._idle:
            print(f"note: These options have no effect: {', '.join(dict.fromkeys(self._idle))}.", file=sys.stderr)
        if server := os.environ.get("KPUFORGE_SERVER"):
            self._kmodel, self.report, dumps = self._compile_on(server, model, options)
        else:
            self._kmodel, self.report, dumps = self._compile_here(model, options)
        if dumps or options.dump_asm or options.dump_ir:  # scripts count on the folder, and write the kmodel there
            files.make_folder(self._dump_dir)
            files.write_together({self._dump_dir / Path(name).name: text.encode() for name, text in dumps.items()})
        print(summary(self.report, None), file=sys.stderr)

    def gencode_tobytes(self) -> bytes:
        if self._kmodel is None:
            raise CompileError("There is no kmodel yet. Call compile before gencode.")
        return self._kmodel

    def gencode(self, stream: BinaryIO) -> None:
        stream.write(self.gencode_tobytes())

    def _imported(self, method: str) -> Path | bytes:
        if self._model is None:
            raise CompileError(f"There is no model yet. Call import_onnx or import_tflite before {method}.")
        return self._model

    def _compile_here(
        self, model: Path | bytes, options: compiler.CompileOptions
    ) -> tuple[bytes, dict[str, Any], dict[str, str]]:
        samples = [dict(zip(self._input_names, sample, strict=True)) for sample in self._samples]
        with progress_bar() as on_progress:
            result = compiler.compile_model(
                model,
                options,
                samples or None,
                quant_scheme=self._scheme,
                on_progress=on_progress,
                cost_server=os.environ.get("KPUFORGE_COST_SERVER_URL") or None,
            )
        return result.kmodel, result.report, result.dumps

    def _compile_on(
        self, server: str, model: Path | bytes, options: compiler.CompileOptions
    ) -> tuple[bytes, dict[str, Any], dict[str, str]]:
        from service.client import Client, ClientError

        with tempfile.TemporaryDirectory(prefix="kpuforge-") as scratch, progress_bar() as on_progress:
            if isinstance(model, bytes):
                content, model = model, Path(scratch, "model")
                model.write_bytes(content)
            calibration = _save_stacked(self._samples, Path(scratch))
            try:
                with Client(server) as client:
                    job = client.wait(client.submit(model, options, calibration, self._scheme), on_progress)
                    return client.download(job), client.report(job), client.dumps(job)
            except ClientError as error:
                raise CompileError(f"KPUFORGE_SERVER: {error}", error.fix) from error


def _save_stacked(samples: list[Sample], folder: Path) -> list[Path]:
    """A server limits the number of files, so each run of samples with equal shapes shares one."""
    paths: list[Path] = []
    for _, run in groupby(samples, lambda sample: [(array.shape, array.dtype) for array in sample]):
        paths.append(folder / f"samples_{len(paths):06}.npz")
        np.savez(paths[-1], *map(np.stack, zip(*run, strict=True)))
    return paths
