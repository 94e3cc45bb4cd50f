"""Runs the board's script under CPython, with the vendor's simulator in place of CanMV's runtime."""

import io
import json
import sys
import time
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from compiler.simulator import simulate
from service.bundle import build_bundle
from tests.user_files import example, kpuforge  # noqa: F401
from tests.verdict import models


class Kpu:
    """The methods of CanMV's `nncase_runtime.kpu` that the script may use."""

    def load_kmodel(self, path):
        with open(path, "rb") as file:  # noqa: PTH123
            self._kmodel, self._inputs, self._outputs = file.read(), {}, None

    def set_input_tensor(self, index, tensor):
        self._inputs[index], self._outputs = tensor, None

    def run(self):
        self._outputs = self._outputs or simulate(self._kmodel, [list(self._inputs.values())])[0]

    def get_output_tensor(self, index):
        return SimpleNamespace(to_numpy=lambda: self._outputs[index])


@pytest.fixture
def on_board(tmp_path, monkeypatch, capsys):
    shared = ("ndarray", "uint8", "int8", "uint16", "int16", "array", "frombuffer", "dot")
    ulab = SimpleNamespace(float=np.float32, **{name: getattr(np, name) for name in shared})
    runtime = SimpleNamespace(kpu=Kpu, from_numpy=np.copy, version=lambda: "2.11.0", shrink_memory_pool=lambda: None)
    clock = SimpleNamespace(ticks_us=lambda: time.monotonic_ns() // 1000, ticks_diff=lambda a, b: a - b)
    modules = {"ulab": SimpleNamespace(numpy=ulab), "ulab.numpy": ulab, "nncase_runtime": runtime, "utime": clock}
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)

    def run(bundle, **replaced):
        zipfile.ZipFile(io.BytesIO(bundle)).extractall(tmp_path)
        for name, data in replaced.items():
            (tmp_path / f"sample/{name}.bin").write_bytes(data)
        exec((tmp_path / "check_on_board.py").read_text().replace("/sdcard/bundle", str(tmp_path)), {})
        return capsys.readouterr().out.splitlines()[-1]

    return run


@pytest.fixture(scope="module")
def bundle(example):  # noqa: F811
    words = ["model.onnx", "--preset", "yolo", "--calibration", "photos", "-o", "k", "--bundle", "b.zip"]
    kpuforge("compile", *words, cwd=example)
    return (example / "b.zip").read_bytes()


def test_the_script_passes_the_kmodel(bundle, on_board):
    assert on_board(bundle) == "PASS"


@pytest.mark.parametrize("factor", [1.1, np.nan])
def test_the_script_fails_an_output_that_is_off(bundle, on_board, factor):
    expected = np.frombuffer(zipfile.ZipFile(io.BytesIO(bundle)).read("sample/output_0.bin"), np.float32)
    assert on_board(bundle, output_0=(expected * factor).tobytes()).startswith("FAIL")


def bundle_of(job):
    result = job.compile()
    return build_bundle(result.kmodel, result.report, {}, None, result.sample_npz())


def stored(bundle, name):
    return np.frombuffer(zipfile.ZipFile(io.BytesIO(bundle)).read(f"sample/{name}.bin"), np.float32)


def test_the_script_fails_lost_scores_beside_good_boxes(on_board):
    bundle = bundle_of(models.detector())
    assert on_board(bundle) == "PASS"
    expected = stored(bundle, "output_0")
    assert on_board(bundle, output_0=np.where(np.arange(expected.size) < 4 * 256, expected, 0).tobytes())[:4] == "FAIL"


def test_the_script_passes_sorted_rows_in_another_order(on_board):
    bundle = bundle_of(models.sorted_detector())
    assert on_board(bundle, output_0=stored(bundle, "output_0").reshape(20, 12)[np.arange(20) ^ 1].tobytes()) == "PASS"


def test_the_script_fails_a_runtime_that_repeats_its_first_frame(on_board, monkeypatch):
    monkeypatch.setattr(Kpu, "set_input_tensor", lambda self, index, tensor: self._inputs.setdefault(index, tensor))
    assert "only the first frame is right" in on_board(bundle_of(models.detector()))


def test_the_estimate_is_for_the_size_that_runs():
    job = models.sequence()
    archive = zipfile.ZipFile(io.BytesIO(bundle_of(replace(job, samples=[x[..., :16] for x in job.samples]))))
    sample, report = (json.loads(archive.read(name)) for name in ("sample.json", "report.json"))
    assert sample["estimated_ms"] == report["buckets"][0]["estimate"]["latency_ms"] < report["estimate"]["latency_ms"]


def test_a_job_of_the_first_release_still_gets_a_bundle(on_board):
    result, arrays = models.detector().compile(), io.BytesIO()
    np.savez(arrays, input_0=result.sample[0][0], output_0=result.sample[1][0])
    report = {key: value for key, value in result.report.items() if key not in ("verdict", "measurement")}
    assert on_board(build_bundle(result.kmodel, report, {}, None, arrays.getvalue())) == "PASS"


@pytest.mark.parametrize("sample", [None, np.zeros((1, 4), np.int64), np.zeros((1,) * 5, np.float32)])
def test_the_script_does_not_pass_what_it_cannot_feed(bundle, on_board, sample):
    archive, arrays = zipfile.ZipFile(io.BytesIO(bundle)), io.BytesIO()
    np.savez(arrays, input_0=sample, output_0=sample)
    sample_npz = None if sample is None else arrays.getvalue()
    rebuilt = build_bundle(archive.read("model.kmodel"), json.loads(archive.read("report.json")), {}, None, sample_npz)
    assert on_board(rebuilt).startswith("NOT CHECKED")


def test_its_options_and_scheme_compile_the_model_again(bundle, example, tmp_path):  # noqa: F811
    zipfile.ZipFile(io.BytesIO(bundle)).extractall(tmp_path)
    words = ["--options", "options.json", "--quant-scheme", "QuantScheme.json", "-o", "k", "--report", "again.json"]
    kpuforge("compile", example / "model.onnx", *words, cwd=tmp_path)
    first, again = (json.loads((tmp_path / name).read_text()) for name in ("report.json", "again.json"))
    assert (again["inputs"], again["quantisation"]["source"]) == (first["inputs"], "scheme")
