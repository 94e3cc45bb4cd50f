"""The kmodel is compared with the user's own file, on that file's own runtime."""

import numpy as np
import onnx
import pytest

from compiler import compile_model
from compiler.importers import import_model
from compiler.importers.files import open_model
from compiler.options import parse_options
from compiler.verdict import Reference, reference
from compiler.verdict.handover import hand_over
from tests.oracle import assert_close, onnx_model, onnx_runtime
from tests.verdict import models


def original(model, **options):
    options = parse_options(options)
    return Reference(model, import_model(model, options), options)


def test_the_runtime_is_given_external_weights_and_no_path(tmp_path):
    job, path = models.network(), tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(job.model), path, save_as_external_data=True, location="weights.data")
    assert b"weights.data" in path.read_bytes()
    assert b"weights.data" not in hand_over(open_model(path), import_model(path, parse_options({})).graph).model
    with original(path) as run:
        assert_close(run(job.samples[:1]), onnx_runtime(job.model, [job.samples[:1]])[0])
    assert run.name == "ONNX Runtime"


def test_the_reference_stands_behind_the_preprocessing_and_ends_at_the_cut():
    model = onnx_model("g (float[1,3,2,2] x) => (float[1,3,2,2] y) { n = Neg(x) y = Exp(n) }")
    frames = {"preprocess": True, "input_type": "uint8", "input_range": [0, 255], "mean": [1, 2, 3], "std": [2, 2, 2]}
    frame = np.arange(12, dtype=np.uint8).reshape(1, 3, 2, 2)
    with original(model, **frames, output_names=["n"]) as run:
        assert_close(run([frame]), [((np.reshape([1, 2, 3], (3, 1, 1)) - frame) / 2).astype("f")])


def test_a_model_that_its_runtime_refuses_is_compared_with_the_imported_graph():
    model = onnx_model("g (int16[4,4] x) => (int16[4,4] y) { y = Relu(x) }")
    report = compile_model(model, {"target": "cpu"}).report
    assert report["measurement"]["reference"] == reference.IMPORTED_GRAPH
    assert any("ONNX Runtime could not run the model" in warning for warning in report["warnings"])


@pytest.mark.parametrize(("program", "cause"), [("os.abort()", "crashed"), ("time.sleep(60)", "took over")])
def test_a_runtime_that_dies_or_hangs_does_not_end_the_compile(program, cause, tmp_path, monkeypatch):
    (script := tmp_path / "runtime.py").write_text(f"import os, time\n{program}")
    monkeypatch.setattr(reference.runtimes, "__file__", str(script))
    monkeypatch.setattr(reference, "SECONDS_PER_SAMPLE", 0.5 if cause == "took over" else 60)
    report = compile_model(models.network().model, {"target": "cpu"}).report
    assert any(cause in warning for warning in report["warnings"])
