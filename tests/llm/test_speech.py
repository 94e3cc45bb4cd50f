"""A tiny decoder of Whisper's kind, which attends to an encoder's frames."""

import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
from onnx import TensorProto, helper, numpy_helper

from compiler import CompileError, compile_model
from compiler.executor import Executor
from compiler.llm.mel import RATE, log_mel
from compiler.llm.session import Session
from compiler.llm.speech import NO_TIMES, START, TASK
from compiler.simulator import simulate
from tests.llm.decoders import GPT2, Writer, byte_tokenizer
from tests.oracle import onnx_model, onnx_runtime
from tests.user_files import kpuforge

RECIPE = replace(GPT2, activation="gelu")
BANDS, FRAMES, CONTEXT = 20, 65, 36
"""The frames leave one over after two blocks."""
OPTIONS = {"context_length": CONTEXT}
ENCODER = onnx_model(
    f"g (float[1,{BANDS},{FRAMES}] mel) => (float[1,{FRAMES},48] y)"
    "{ t = Transpose<perm=[0,2,1]>(mel) y = MatMul(t, w) }",
    w=(BANDS, 48),
)


def whisper_decoder():
    writer, width, size = Writer(RECIPE, numpy_helper.from_array), RECIPE.width, RECIPE.head_size
    op, present = writer.op, []

    def attention(x, source, mask, name):
        q, k, v = (writer.heads(writer.linear(y, "q", width, width), RECIPE.heads, False) for y in (x, source, source))
        present.extend(op("Identity", y, name=[f"{name}.{kind}"]) for y, kind in ((k, "key"), (v, "value")))
        scores = op("Mul", op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2])), size**-0.5)
        mixed = op("MatMul", op("Softmax", op("Add", scores, mask) if mask else scores, axis=-1), v)
        return writer.linear(op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width]), "o", width, width)

    places = op("Range", 0, op("Gather", op("Shape", "input_ids"), 1), 1)
    mask = op("Where", op("Less", op("Unsqueeze", places, [1]), places), -1e9, 0.0)
    table = writer.constant(writer.noise(RECIPE.vocabulary, width, size=0.3))
    x = op("Add", op("Gather", table, "input_ids"), op("Gather", writer.noise(64, width), places))
    for layer in range(RECIPE.layers):
        normed = writer.norm(x, width, True)
        x = op("Add", x, attention(normed, normed, mask, f"present.{layer}.decoder"))
        x = op(
            "Add", x, attention(writer.norm(x, width, True), "encoder_hidden_states", "", f"present.{layer}.encoder")
        )
        hidden = writer.activation(writer.linear(writer.norm(x, width, True), "up", width, RECIPE.hidden))
        x = op("Add", x, writer.linear(hidden, "down", RECIPE.hidden, width))
    op("MatMul", writer.norm(x, width, True), op("Transpose", table), name=["logits"])
    port = helper.make_tensor_value_info
    inputs = [port("input_ids", TensorProto.INT64, ["batch", "tokens"])]
    inputs.append(port("encoder_hidden_states", TensorProto.FLOAT, ["batch", "frames", width]))
    outputs = [port("logits", TensorProto.FLOAT, ["batch", "tokens", RECIPE.vocabulary])]
    outputs += [port(name, TensorProto.FLOAT, ["batch", RECIPE.heads, name, size]) for name in present]
    graph = helper.make_graph(writer.nodes, "decoder", inputs, outputs, writer.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def chirps(seconds, seed):
    random = np.random.default_rng(seed)
    pitch = np.repeat(random.uniform(100, 4000, int(seconds * 20)), RATE // 20)
    return 0.3 * np.sin(np.cumsum(pitch) * 2 * np.pi / RATE) + random.normal(0, 0.01, len(pitch))


def heard_in(audio):
    return onnx_runtime(ENCODER, [[log_mel(audio, BANDS, FRAMES)]])[0][0]


def float_logits(folder, tokens, heard):
    return onnx_runtime((folder / "decoder_model.onnx").read_bytes(), [[np.array([tokens]), heard]])[0][0][0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("whisper"), byte_tokenizer()
    tokenizer.add_special_tokens([START, TASK, NO_TIMES])
    tokenizer.save(str(folder / "tokenizer.json"))
    onnx.save(whisper_decoder(), folder / "decoder_model.onnx")
    (folder / "encoder_model.onnx").write_bytes(ENCODER)
    soundfile.write(folder / "speech.wav", chirps(4, 0), RATE)
    result = compile_model(folder / "decoder_model.onnx", OPTIONS, folder / "speech.wav")
    assert result.report["verdict"]["level"] == "good" and result.report["measurement"]["reference"] == "ONNX Runtime"
    (folder / "decoder.kmodel").write_bytes(result.kmodel)
    return folder


def test_every_position_matches_onnx_runtime_and_each_kind_of_run_matches_the_simulator(folder):
    kmodel, heard, runs = (folder / "decoder.kmodel").read_bytes(), heard_in(chirps(1, 1)), []
    executor, tokens = Executor(kmodel), np.random.default_rng(0).integers(0, 256, CONTEXT)

    def run(inputs):
        runs.append(([x.copy() for x in inputs], executor.run(inputs)))
        return runs[-1][1]

    session = Session(kmodel, run)
    session.listen(heard[0])
    got = np.concatenate([logits for piece in (tokens[:4], *tokens[4:, None]) for logits in session.feed(piece)])
    want, deaf = (float_logits(folder, tokens, x)[3:] for x in (heard, heard_in(chirps(1, 2))))
    error, if_it_misheard = (np.linalg.norm(x - want, axis=1) / np.linalg.norm(want, axis=1) for x in (got, deaf))
    assert error.max() < 0.02 < if_it_misheard.mean()
    some = [*runs[1:4], runs[-1]]
    for simulated, (_, executed) in zip(simulate(kmodel, [inputs for inputs, _ in some]), some, strict=True):
        for a, b in zip(simulated, executed, strict=True):
            np.testing.assert_array_equal(a, b)


def test_generate_transcribes_a_recording(folder):
    (folder / "encoder.kmodel").write_bytes(compile_model(ENCODER).kmodel)
    soundfile.write(folder / "new.wav", chirps(1, 3), RATE, "FLOAT")
    words = "generate", "decoder.kmodel", "--tokenizer", "tokenizer.json", "--prompt", START, "--max-tokens", 12
    assert "--audio and --encoder" in kpuforge(*words, status=2, cwd=folder).stderr
    assert (
        "spectrogram"
        in kpuforge(*words, "--audio", "new.wav", "--encoder", "decoder.kmodel", status=2, cwd=folder).stderr
    )
    kpuforge(*words, "--audio", "new.wav", "--encoder", "encoder.kmodel", "-o", "text.json", cwd=folder)
    made = json.loads((folder / "text.json").read_bytes())["tokens"]
    logits = float_logits(folder, [257, *made[:-1]], heard_in(chirps(1, 3)))
    assert len(made) == 12 and (logits.max(1) - logits[range(12), made]).max() < 0.05


def test_a_zip_of_the_whole_export_gives_the_same_kmodel(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for name in "decoder_model.onnx", "encoder_model.onnx", "tokenizer.json":
            archive.write(folder / name, name)
    kmodel = compile_model(tmp_path / "export.zip", OPTIONS, folder / "speech.wav").kmodel
    assert kmodel == (folder / "decoder.kmodel").read_bytes()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("encoder_model.onnx", lambda path: path.unlink(), "Keep encoder_model.onnx beside it"),
        ("speech.wav", lambda path: path.write_text("words"), "not a WAV file"),
        ("speech.wav", lambda path: soundfile.write(path, chirps(0.5, 0), RATE), "two recordings or more"),
        ("tokenizer.json", lambda path: byte_tokenizer().save(str(path)), "Whisper is the only"),
    ],
)
def test_a_bad_file_is_named_with_its_remedy(folder, tmp_path, name, spoil, message):
    spoil((copy := shutil.copytree(folder, tmp_path / "copy")) / name)
    with pytest.raises(CompileError, match=message):
        compile_model(copy / "decoder_model.onnx", OPTIONS, copy / "speech.wav")


def test_a_tone_lands_in_its_band_at_its_level():
    """1 kHz is 15 mels of 45.25. A Hann window of 400 makes a sine of size 1 a power of 100 squared, and 50 squared in
    each neighbouring bin. Triangles of area 1, about 38 Hz apart, share out that power."""
    levels = log_mel(np.sin(np.arange(RATE) * 2 * np.pi * 1000 / RATE), 80, 100)[0, :, 50]
    assert levels.argmax() == round(15 / 45.25 * 81) - 1
    assert (10 ** (4 * levels - 4)).sum() == pytest.approx((100**2 + 2 * 50**2) / 38, rel=0.05)
    assert levels.max() - levels.min() == pytest.approx(2, abs=0.02)
