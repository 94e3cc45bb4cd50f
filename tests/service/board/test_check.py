"""Runs a bundle's check under MicroPython, with the vendor's simulator for the KPU."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from compiler import compile_model
from compiler.simulator import simulate
from service.bundle import build_bundle
from tests.oracle import onnx_model
from tests.service.board.boards import Board
from tests.service.board.bundles import bundled, stored
from tests.service.board.stand_ins import Kpu
from tests.user_files import example, kpuforge  # noqa: F401
from tests.verdict import models


@pytest.fixture
def on_board(tmp_path):
    def run(bundle, **replaced):
        board = Board(tmp_path, lambda kmodel, inputs: simulate(kmodel, [inputs])[0])
        folder = board.unpack(bundle)
        for name, data in replaced.items():
            (folder / f"sample/{name}.bin").write_bytes(data)
        return board.run(folder / "check_on_board.py").splitlines()[-1]

    return run


@pytest.fixture(scope="module")
def bundle(example):  # noqa: F811
    words = ["model.onnx", "--calibration", "photos", "-o", "k", "--bundle", "b.zip"]
    kpuforge("compile", *words, cwd=example)
    return (example / "b.zip").read_bytes()


def test_the_script_passes_the_kmodel(bundle, on_board):
    assert on_board(bundle) == "PASS"


@pytest.mark.parametrize("factor", [1.1, np.nan])
def test_the_script_fails_an_output_that_is_off(bundle, on_board, factor):
    expected = np.frombuffer(zipfile.ZipFile(io.BytesIO(bundle)).read("sample/output_0.bin"), np.float32)
    assert on_board(bundle, output_0=(expected * factor).tobytes()).startswith("FAIL")


def bundle_of(job):
    return bundled(job.compile())


def test_the_script_fails_lost_scores_beside_good_boxes(on_board):
    bundle = bundle_of(models.detector())
    assert on_board(bundle) == "PASS"
    expected = stored(bundle, "output_0")
    assert on_board(bundle, output_0=np.where(np.arange(expected.size) < 4 * 256, expected, 0).tobytes())[:4] == "FAIL"


def test_the_script_passes_sorted_rows_in_another_order(on_board):
    bundle = bundle_of(models.sorted_detector())
    assert on_board(bundle, output_0=stored(bundle, "output_0").reshape(20, 12)[np.arange(20) ^ 1].tobytes()) == "PASS"


def test_the_script_fails_a_runtime_that_repeats_its_first_frame(on_board, monkeypatch):
    monkeypatch.setattr(Kpu, "set_input_tensor", lambda self, index, tensor: self.inputs.setdefault(index, tensor))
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


@pytest.mark.parametrize("sample", [None, np.full((1, 4), 2**40 + 1)])
def test_the_script_does_not_pass_what_it_cannot_feed(bundle, on_board, sample):
    archive, arrays = zipfile.ZipFile(io.BytesIO(bundle)), io.BytesIO()
    np.savez(arrays, input_0=sample, output_0=sample)
    sample_npz = None if sample is None else arrays.getvalue()
    rebuilt = build_bundle(archive.read("model.kmodel"), json.loads(archive.read("report.json")), {}, None, sample_npz)
    assert on_board(rebuilt).startswith("NOT CHECKED")


@pytest.mark.parametrize(("kind", "shape"), [("int64", [1, 6]), ("int32", [1]), ("bool", [2, 3]), ("float", [2] * 5)])
def test_the_script_feeds_inputs_that_micropython_cannot_hold(on_board, kind, shape):
    text = f"g ({kind}{shape} x) => (float[] y) {{ f = Cast<to=1>(x)  flat = Flatten(f)  y = Add(flat, w) }}"
    random = np.random.default_rng(0)
    samples = [{"x": random.integers(0, 3, shape).astype(kind.replace("float", "f"))} for _ in range(8)]
    assert on_board(bundled(compile_model(onnx_model(text, w=(2, 1, 1)), {"target": "cpu"}, samples))) == "PASS"


def test_its_options_and_scheme_compile_the_model_again(bundle, example, tmp_path):  # noqa: F811
    zipfile.ZipFile(io.BytesIO(bundle)).extractall(tmp_path)
    words = ["--options", "options.json", "--quant-scheme", "QuantScheme.json", "-o", "k", "--report", "again.json"]
    kpuforge("compile", example / "model.onnx", *words, cwd=tmp_path)
    first, again = (json.loads((tmp_path / name).read_text()) for name in ("report.json", "again.json"))
    assert (again["inputs"], again["quantisation"]["source"]) == (first["inputs"], "scheme")
