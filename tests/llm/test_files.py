"""What users bring with a language model, and what they are told when it is wrong."""

import json
import shutil
import zipfile

import numpy as np
import onnx
import pytest

from compiler import CompileError, compile_model
from compiler.llm import reference
from compiler.llm.interface import read_interface
from tests.llm.decoders import GPT2, Recipe, decoder_model, some_text, write_folder
from tests.user_files import save_convolution

SMALL = Recipe(layers=1, width=64)
OPTIONS = {"context_length": 32}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("clean"), SMALL)
    return folder, compile_model(folder / "model.onnx", OPTIONS, folder / "text.txt")


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean[0], tmp_path / "model")


def compile_in(folder, calibration="text.txt", evaluation=None, **options):
    scored = evaluation and folder / evaluation
    return compile_model(
        folder / "model.onnx", OPTIONS | options, calibration and folder / calibration, evaluation=scored
    )


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_text_as_windows_saves_it_gives_the_same_kmodel(clean, folder, encoding, newline):
    (folder / "text.txt").write_text(some_text() + "\n", encoding=encoding, newline=newline)
    tokenizer = (folder / "tokenizer.json").rename(folder / "Tokenizer.JSON")
    tokenizer.write_text(tokenizer.read_text(encoding="utf-8"), encoding="utf-8-sig")
    assert compile_in(folder).kmodel == clean[1].kmodel


def test_a_mac_zip_with_external_weights_gives_the_same_kmodel(clean, folder, tmp_path):
    write_folder(folder, SMALL, save_as_external_data=True, location="model.onnx_data")
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.iterdir():
            archive.write(path, f"export/{path.name}")
            archive.writestr(f"__MACOSX/export/._{path.name}", b"\0\5\x16\7")
    assert compile_model(tmp_path / "export.zip", OPTIONS, folder / "text.txt").kmodel == clean[1].kmodel


def test_the_tokenizer_may_come_among_the_calibration_files(clean, folder):
    files = [folder / "tokenizer.json", folder / "text.txt"]
    assert compile_model((folder / "model.onnx").read_bytes(), OPTIONS, files).kmodel == clean[1].kmodel


def test_the_models_own_settings_say_which_tokens_end_a_text(clean, folder):
    assert read_interface(clean[1].kmodel).end_tokens == (256,)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 9]}))
    assert read_interface(compile_in(folder).kmodel).end_tokens == (7, 9)


def test_evaluation_text_is_measured_in_place_of_held_back_text(folder):
    (folder / "other.txt").write_text("abcd" * 24)
    report = compile_in(folder, evaluation="other.txt").report
    assert report["evaluation"]["samples"] == 96 and "evaluation text" in report["measurement"]["measured_on"]


def test_a_model_too_large_for_onnx_runtime_gets_the_same_figures(clean, folder, monkeypatch):
    monkeypatch.setattr(reference, "MAX_RUNTIME_WEIGHTS", 0)
    report = compile_in(folder).report
    assert report["measurement"]["reference"] == reference.BY_BLOCKS
    for figure in "agreement", "float_perplexity":
        assert report["language_model"][figure] == pytest.approx(clean[1].report["language_model"][figure], rel=1e-4)


def test_short_text_and_options_without_effect_are_warned_of(folder):
    (folder / "text.txt").write_text(some_text(100))
    report = compile_in(folder, quant_type="int8").report
    warnings = " ".join(report["warnings"])
    assert report["verdict"]["level"] == "unmeasured"
    assert '"quant_type" had no effect' in warnings and "The calibration text has only" in warnings


def test_a_model_that_8_bits_cannot_hold_is_not_called_good(folder):
    model = decoder_model(Recipe(layers=1, width=64, tied=False))
    (head,) = (tensor for tensor in model.graph.initializer if list(tensor.dims) == [64, 300])
    weights = onnx.numpy_helper.to_array(head)
    head.raw_data = (weights[:, :1] + 1e-4 * weights).tobytes()  # the tokens differ by less than a step
    onnx.save(model, folder / "model.onnx")
    report = compile_in(folder).report
    assert report["verdict"]["level"] == "bad" and report["verdict"]["reason"] in report["warnings"]


def with_a_nan(path):
    model = onnx.load(path)
    tensor = next(tensor for tensor in model.graph.initializer if list(tensor.dims) == [64, 72])
    tensor.raw_data = np.float32("nan").tobytes() + tensor.raw_data[4:]
    onnx.save(model, path)


def with_weights_elsewhere(path):
    write_folder(path.parent, SMALL, save_as_external_data=True, location="weights")
    (path.parent / "weights").unlink()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("tokenizer.json", lambda path: path.unlink(), "no tokenizer.json beside the model"),
        ("tokenizer.json", lambda path: path.write_text("[1]"), "is not a tokenizer"),
        ("text.txt", lambda path: path.write_text("hi"), "has 2 tokens"),
        ("text.txt", lambda path: path.write_bytes(b"\x89PNG\0" * 99), "is not text"),
        ("model.onnx", lambda path: onnx.save(decoder_model(Recipe(vocabulary=100)), path), "has 100 embeddings"),
        ("model.onnx", lambda path: onnx.save(decoder_model(Recipe(window=8)), path), 'at "/.*sliding window'),
        ("model.onnx", lambda path: onnx.save(decoder_model(Recipe(activation="tanh")), path), "in an unknown way"),
        ("model.onnx", lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short|damaged"),
        ("model.onnx", lambda path: path.write_bytes(b"GGUF" * 9), "GGUF"),
        ("model.onnx", lambda path: path.write_bytes(b""), "empty"),
        ("model.onnx", save_convolution, "text-generation-with-past"),
        ("model.onnx", with_a_nan, "NaN.* a sound checkpoint"),
        ("model.onnx", with_weights_elsewhere, 'keeps its weights in "weights"'),
    ],
)
def test_a_bad_file_is_named_with_its_remedy(folder, name, spoil, message):
    spoil(folder / name)
    with pytest.raises(CompileError, match=message):
        compile_in(folder)


def test_text_is_needed(folder):
    with pytest.raises(CompileError, match="needs calibration text"):
        compile_in(folder, calibration=None)


def test_a_context_beyond_the_models_positions_is_refused(tmp_path):
    with pytest.raises(CompileError, match="context_length of 65"):
        compile_in(write_folder(tmp_path, GPT2), context_length=65)
