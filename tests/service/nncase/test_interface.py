import io
import subprocess
import sys

import numpy as np
import onnx
import pytest

import kpuforge.nncase as nncase
from compiler import CompileError, compile_model
from compiler.simulator import simulate
from tests.oracle import onnx_model, onnx_runtime, relative_error
from tests.servers import PATIENCE, environment, server  # noqa: F401

CONVOLUTION = onnx_model(
    "g (float[1,3,16,16] x) => (float[1,8,14,14] y) { c = Conv(x, w) y = Relu(c) }", w=(8, 3, 3, 3)
)
TWO_INPUTS = onnx_model(
    "g (float[1,8,6,6] a, float[1,8,6,6] b) => (float[1,8,6,6] y) { c = Conv(a, w) y = Sub(c, b) }", w=(8, 8, 1, 1)
)
RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(0, 256, (7, 1, 3, 16, 16), np.uint8)
PAIRS = [list(RANDOM.uniform(0, top, (6, 1, 8, 6, 6)).astype("f")) for top in (8, 1)]

SCRIPT = """
import sys
import numpy as np
import nncase
import service

assert service.MINE and __name__ == "__main__"
options = nncase.CompileOptions()
options.target, options.dump_dir = sys.argv[1], "out"
options.preprocess, options.input_type, options.input_range = True, "uint8", (0, 1)
options.mean, options.std, options.output_layout = np.array([0.4, 0.5, 0.6]), [0.25] * 3, "NHWC"
compiler = nncase.Compiler(options)
compiler.import_onnx(open("model.onnx", "rb").read(), nncase.ImportOptions())
ptq = nncase.PTQTensorOptions()
ptq.samples_count = 6
ptq.set_tensor_data([[frame] for frame in np.load("frames.npy")])
compiler.use_ptq(ptq)
compiler.compile()
with open("out/model.kmodel", "wb") as file:
    compiler.gencode(file)
"""


def with_fields(options, fields):
    vars(options).update(fields)
    return options


def imported(model, **fields):
    compiler = nncase.Compiler(with_fields(nncase.CompileOptions(), {"target": "k230"} | fields))
    compiler.import_onnx(model, nncase.ImportOptions())
    return compiler


def compiled(compiler, data, **fields):
    ptq = with_fields(nncase.PTQTensorOptions(), fields)
    ptq.set_tensor_data(data)
    compiler.use_ptq(ptq)
    compiler.compile()
    return compiler.gencode_tobytes()


def outputs_of(runner, arrays):
    for index, array in enumerate(arrays):
        runner.set_input_tensor(index, nncase.RuntimeTensor.from_numpy(array))
    runner.run()
    return [runner.get_output_tensor(index).to_numpy() for index in range(runner.outputs_size)]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KPUFORGE_SERVER", raising=False)


@pytest.fixture
def run_script(tmp_path):
    """The script has a module of its own that is named like one of our packages."""
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/convert.py").write_text(SCRIPT)
    (tmp_path / "scripts/service.py").write_text("MINE = True")
    (tmp_path / "model.onnx").write_bytes(CONVOLUTION)
    np.save("frames.npy", FRAMES[:6])

    def run(*words):
        command = [sys.executable, "-m", "kpuforge.nncase", *words]
        return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=PATIENCE)

    return run


def test_a_script_for_nncase_runs_unchanged(run_script, tmp_path):
    done = run_script("scripts/convert.py", "k230")
    assert done.returncode == 0 and "verdict" in done.stderr, done.stderr
    [got] = simulate((tmp_path / "out/model.kmodel").read_bytes(), [[FRAMES[6]]])
    seen = (FRAMES[6] / 255 - np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) / 0.25
    [[want]] = onnx_runtime(CONVOLUTION, [[seen.astype("f")]])
    assert relative_error(got, [want.transpose(0, 2, 3, 1)]) < 0.03


@pytest.mark.parametrize(("words", "message"), [(["scripts/convert.py", "k510"], "target"), (["gone.py"], "gone.py")])
def test_the_users_fault_has_status_2_and_no_traceback(run_script, words, message):
    done = run_script(*words)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_each_input_gets_its_own_samples_and_open_choices_are_ours():
    samples = [{"a": a, "b": b} for a, b in zip(*PAIRS, strict=True)]
    assert compiled(imported(TWO_INPUTS), PAIRS) == compile_model(TWO_INPUTS, {}, samples).kmodel
    chosen = {"calibrate_method": "Kld", "samples_count": 5, "w_quant_type": "int16"}
    assert compiled(imported(TWO_INPUTS), PAIRS, **chosen) == compile_model(TWO_INPUTS, chosen, samples).kmodel


def test_the_server_gives_the_same_kmodel_and_scheme(server, monkeypatch, tmp_path):  # noqa: F811
    here = compiled(imported(TWO_INPUTS, dump_dir="here"), PAIRS, export_quant_scheme=True)
    monkeypatch.setenv("KPUFORGE_SERVER", server.url)
    assert compiled(imported(TWO_INPUTS, dump_dir="there"), PAIRS, export_quant_scheme=True) == here
    assert [job["status"] for job in server.http.get("/v1/jobs").json()["items"]] == ["succeeded"]
    assert (tmp_path / "there/QuantScheme.json").read_text() == (tmp_path / "here/QuantScheme.json").read_text()
    compiler = imported(TWO_INPUTS)
    compiled(compiler, [], quant_scheme="here/QuantScheme.json")
    assert compiler.report["quantisation"]["source"] == "scheme"


def test_options_with_no_meaning_get_one_note_and_change_nothing(capsys):
    plain = compiled(imported(TWO_INPUTS), PAIRS)
    assert "note:" not in capsys.readouterr().err
    assert compiled(imported(TWO_INPUTS, quant_type="int16", swapRB=True), PAIRS, input_mean=3) == plain
    notes = [line for line in capsys.readouterr().err.splitlines() if line.startswith("note:")]
    assert notes == ["note: These options have no effect: swapRB, quant_type, input_mean."]


def test_the_evaluator_runs_the_float_model_with_its_preprocessing():
    compiler = imported(CONVOLUTION, preprocess=True, input_type="uint8", input_range=[0, 1])
    [want] = onnx_runtime(CONVOLUTION, [[FRAMES[0] / np.float32(255)]])
    assert relative_error(outputs_of(compiler.create_evaluator(3), [FRAMES[0]]), want) < 1e-5


def test_the_simulator_agrees_with_the_vendors():
    kmodel, sample = compiled(imported(TWO_INPUTS), PAIRS), [PAIRS[0][0], PAIRS[1][1]]
    simulator = nncase.Simulator()
    simulator.load_model(kmodel)
    description = simulator.get_input_desc(1)
    assert (description.dtype, description.size, simulator.get_output_shape(0)) == (np.float32, 1152, [1, 8, 6, 6])
    kept = simulator.get_output_tensor(0)
    without_batch_axis = [array[0] for array in sample]
    assert relative_error(outputs_of(simulator, without_batch_axis), simulate(kmodel, [sample])[0]) < 1e-5
    assert kept is simulator.get_output_tensor(0)
    with pytest.raises(CompileError, match="float64"):
        outputs_of(simulator, [array.astype("d") for array in sample])


def test_input_file_finds_external_data(tmp_path):
    onnx.save(onnx.load_from_string(CONVOLUTION), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    compiler = imported(io.BytesIO((tmp_path / "m.onnx").read_bytes()), input_file="m.onnx")
    compiler.compile()
    assert compiler.gencode_tobytes() == compile_model(CONVOLUTION).kmodel


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: imported(TWO_INPUTS).gencode_tobytes(), "Call compile"),
        (lambda: nncase.Compiler(nncase.CompileOptions()).compile(), "Call import_onnx"),
        (lambda: compiled(imported(TWO_INPUTS), [PAIRS[0], PAIRS[1][:2]]), "as many samples"),
        (lambda: compiled(imported(TWO_INPUTS), [PAIRS[0][:3]]), "takes 2 for each sample"),
        (lambda: compiled(imported(TWO_INPUTS), PAIRS, quant_type="float32"), "quant_type"),
        (lambda: imported(TWO_INPUTS).import_ncnn(b"", b"", None), "ONNX"),
        (lambda: nncase.Simulator().run(), "load_model"),
    ],
)
def test_a_misuse_says_what_to_do(call, message):
    with pytest.raises(CompileError, match=message):
        call()


def test_check_target_knows_what_can_be_compiled():
    assert [nncase.check_target(name) for name in ("k230", "cpu", "k510")] == [True, True, False]
