"""Tiny decoders give ONNX Runtime's logits at every position, and the executor gives the vendor's simulator's bits."""

from dataclasses import replace

import numpy as np
import pytest

from compiler import CompileError, compile_model
from compiler.executor import ExecutionError, Executor
from compiler.llm.session import Session
from compiler.targets.k230 import hardware
from compiler.targets.k230.llm import network, products, stages
from tests.llm.decoders import GPT2, LLAMA, QWEN2, QWEN3, Recipe, byte_tokenizer, float_logits, some_text, write_folder
from tests.llm.simulated import feed_pieces, on_one_interpreter

CONTEXT = 40
TOKENS = np.array(byte_tokenizer().encode(some_text(200, seed=2)).ids)
RECIPES = {
    "llama": LLAMA,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "gpt2": GPT2,
    "wide heads": Recipe(layers=1, heads=9, cache_heads=9, head_size=64),
    "fused ops": Recipe(fused=True, head_size=16),
    "float16": Recipe(dtype="float16", activation="gelu"),
    "int8 weights": Recipe(layers=1, int8_weights=True, width=128, hidden=160, activation="relu", gated=False),
    "outliers": Recipe(outlier=3000, tied=False),
}
TOLERANCE = 0.08
"""In the worst position. Rounding such short rows of weights alone gives about 0.02 on average."""


def compiled(folder, recipe, context=CONTEXT, text=600, **options):
    write_folder(folder, recipe)
    (folder / "text.txt").write_text(some_text(text), encoding="utf-8")
    return compile_model(folder / "model.onnx", {"context_length": context, **options}, folder / "text.txt")


def errors(got, want):
    return np.linalg.norm(np.array(got) - want, axis=1) / np.linalg.norm(want, axis=1)


def cut(*lengths):
    return np.split(TOKENS[: sum(lengths)], np.cumsum(lengths)[:-1])


def assert_right_on_the_simulator(folder, kmodel, *lengths, tolerance=TOLERANCE):
    logits, cache = on_one_interpreter(kmodel, cut(*lengths))
    want = float_logits(folder / "model.onnx", TOKENS[: sum(lengths)])[np.cumsum(lengths) - 1]
    assert errors(logits, want).max() < tolerance
    own_logits, own_cache = feed_pieces(kmodel, Executor(kmodel).run, cut(*lengths))
    np.testing.assert_array_equal(own_logits, logits)
    np.testing.assert_array_equal(own_cache, cache)


@pytest.mark.parametrize("name", RECIPES)
def test_every_position_from_an_empty_cache_to_a_full_one(name, tmp_path):
    result = compiled(tmp_path, RECIPES[name])
    logits, _ = feed_pieces(result.kmodel, Executor(result.kmodel).run, cut(*[1] * CONTEXT))
    found = errors(logits, float_logits(tmp_path / "model.onnx", TOKENS[:CONTEXT]))
    assert found.max() < TOLERANCE and found.mean() < TOLERANCE / 2.5
    assert result.report["verdict"]["level"] == "good"
    assert result.report["measurement"]["reference"] == "ONNX Runtime"
    assert 0.5 < result.report["accuracy"][0]["error"] / found.mean() < 2
    assert_right_on_the_simulator(tmp_path, result.kmodel, 5, 1, 32, 2)


def test_one_interpreter_of_the_simulator_serves_every_position(tmp_path):
    assert_right_on_the_simulator(tmp_path, compiled(tmp_path, LLAMA, 24).kmodel, *[1] * 24)


@pytest.mark.parametrize("schedule", ["overlapped", "serial"])
def test_loops_over_pieces_tiles_and_heads(schedule, tmp_path, monkeypatch):
    """Limits are lowered until each loop that a large model has runs several rounds, with something left over."""
    monkeypatch.setattr(products, "MAX_PIECE_ROWS", 128)
    monkeypatch.setattr(network, "MAX_COLUMNS", 64)
    recipe = Recipe(layers=3, width=24, heads=12, cache_heads=3, head_size=8, hidden=1600, vocabulary=530)
    assert_right_on_the_simulator(tmp_path, compiled(tmp_path, recipe, text=160, schedule=schedule).kmodel, 7, 1)


@pytest.mark.parametrize(("bits", "tolerance"), [(6, 0.05), (4, 0.2)])
def test_fewer_bits_take_less_room_and_run_on_the_simulator(bits, tolerance, tmp_path):
    recipe = replace(GPT2, hidden=1100)
    whole, packed = (compiled(tmp_path, recipe, text=160, weight_bits=n) for n in (8, bits))
    weights = sum(layer["macs"] for layer in whole.report["layers"][:-1])
    assert len(whole.kmodel) - len(packed.kmodel) == pytest.approx(weights * (8 - bits) / 8, rel=0.1)
    assert any("No board is known" in warning for warning in packed.report["warnings"])
    assert_right_on_the_simulator(tmp_path, packed.kmodel, 7, 1, tolerance=tolerance)


def test_blocks_of_16_tokens_serve_where_32_do_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "BLOCKS", (16,))
    assert_right_on_the_simulator(tmp_path, compiled(tmp_path, QWEN3, text=160).kmodel, 20, 1)


def test_a_long_context_is_right_at_its_end(tmp_path):
    kmodel = compiled(tmp_path, replace(QWEN2, layers=1, positions=2100), 2100).kmodel
    tokens = np.resize(TOKENS, 2100)
    logits, _ = feed_pieces(kmodel, Executor(kmodel).run, [tokens[:-1], tokens[-1:]])
    assert errors(logits, float_logits(tmp_path / "model.onnx", tokens)[-2:]).max() < TOLERANCE


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("llama"), LLAMA)


def test_what_the_cache_holds_beyond_the_position_does_not_matter(llama):
    session = Session(llama.kmodel, Executor(llama.kmodel).run)
    list(session.feed(TOKENS[:9]))
    (clean,) = session.feed(TOKENS[9:12])
    session.position, session.cache[9:] = 9, np.random.default_rng(0).integers(0, 256, session.cache[9:].shape)
    np.testing.assert_array_equal(*session.feed(TOKENS[9:12]), clean)


@pytest.mark.parametrize(("position", "count"), [(-1, 1), (CONTEXT, 1), (CONTEXT - 2, 3), (2**31 - 1, 2)])
def test_a_position_outside_the_cache_fails_the_run(llama, position, count):
    session = Session(llama.kmodel, None)
    session.position = position
    with pytest.raises(ExecutionError, match=f"context of {CONTEXT}"):
        Executor(llama.kmodel).run(session.inputs(TOKENS[:count]))


def test_code_does_not_grow_with_the_weights_and_a_tied_table_is_stored_once(tmp_path):
    def report(**changes):
        return compiled(
            tmp_path, replace(Recipe(width=120, hidden=3000, vocabulary=4000), **changes), 8, text=20
        ).report

    small, large, untied = report(), report(layers=5, hidden=6000, vocabulary=12_000), report(tied=False)
    assert large["kmodel_bytes"] > 4 * small["kmodel_bytes"]
    assert large["language_model"]["kpu_code_bytes"] < 1.2 * small["language_model"]["kpu_code_bytes"]
    assert untied["kmodel_bytes"] - small["kmodel_bytes"] == pytest.approx(120 * 4000, rel=0.01)
    assert large["estimate"]["launches"] == 1
    assert large["estimate"]["ddr_bytes"] == pytest.approx(large["kmodel_bytes"], rel=0.05)
    assert large["estimate"]["bound_ms"] < large["estimate"]["latency_ms"] < 1.5 * large["estimate"]["bound_ms"]
    assert (
        128 / large["language_model"]["block_tokens"] * large["language_model"]["block_ms"]
        < 12 * large["estimate"]["latency_ms"]
    )


def test_a_context_too_long_for_the_chip_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "GLB_BYTES", 32 << 10)
    with pytest.raises(CompileError, match="Lower context_length") as caught:
        compiled(tmp_path, LLAMA)
    assert caught.value.fix == {"context_length": CONTEXT // 2}
