"""`kpuforge run`: a file or a folder, on the executor or on the vendor's simulator."""

import importlib.util

import numpy as np
import onnxruntime
import pytest

from compiler import CompileError, compile_model
from compiler.targets.cpu.assembler import ConstantPool
from compiler.targets.cpu.isa import encode
from service.cli.run import run
from tests.executor.bytecode import kmodel_of
from tests.user_files import FRAMES, kpuforge, save_convolution

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 1, 3, 8, 8), np.uint8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_convolution(tmp_path_factory.mktemp("model") / "m.onnx")


@pytest.fixture(autouse=True)
def folder(model, tmp_path, monkeypatch):
    """Holds m.kmodel, and in/0.npz to in/9.npz."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.kmodel").write_bytes(compile_model(model.read_bytes(), FRAMES).kmodel)
    (tmp_path / "in").mkdir()
    for index, image in enumerate(IMAGES):
        np.savez(f"in/{index}.npz", images=image)
    return tmp_path


@pytest.fixture
def no_simulator(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "_nncase" else find_spec(name))


@pytest.fixture
def random_kmodel(folder):
    """It draws four numbers from 2 to 3, which only the vendor's runtime can do."""
    pool = ConstantPool()
    operands = b"".join(map(pool.load, (np.int64([4]), *map(np.array, np.float32([7, 2, 3])))))
    text = operands + encode("tensor", "uniform", 11) + encode("ret")
    (folder / "random.kmodel").write_bytes(kmodel_of(text, inputs=IMAGES[:1], rdata=pool.data))
    return folder / "random.kmodel"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_output_for(image, path, model):
    [want] = onnxruntime.InferenceSession(model).run(None, {"images": image / np.float32(255)})
    assert list(np.load(path)) == ["output_0"]
    np.testing.assert_allclose(np.load(path)["output_0"], want, atol=1e-5)


@pytest.mark.parametrize("flags", [[], ["--simulator"]])
def test_a_file_gives_a_file(model, flags):
    done = kpuforge("run", "m.kmodel", "--input", "in/0.npz", "-o", "out.npz", *flags)
    assert (done.stdout, done.stderr) == ("", "output_0: float32[1, 4, 8, 8]\n")
    assert_output_for(IMAGES[0], "out.npz", model)


@pytest.mark.parametrize("flags", [[], ["--simulator"]])
def test_a_folder_gives_a_folder_of_the_same_names(folder, model, flags):
    (folder / "in/9.npz").rename(folder / "in/LAST ONE.NPZ")
    for name in (".DS_Store", "._0.npz", "notes.txt"):
        (folder / "in" / name).write_bytes(b"\0\5\26\7")
    (folder / "in/old.npz").mkdir()
    said = kpuforge("run", "m.kmodel", "--input", "in", "-o", "out", *flags).stderr
    assert '"notes.txt" and 1 more' in said and "Wrote 10 files" in said
    names = [*(f"{index}.npz" for index in range(9)), "LAST ONE.NPZ"]
    assert names_in(folder / "out") == names and names_in(folder) == ["in", "m.kmodel", "out"]
    for image, name in zip(IMAGES, names, strict=True):
        assert_output_for(image, folder / "out" / name, model)


def test_an_existing_folder_keeps_its_other_files_and_needs_no_vendor_package(folder, model, no_simulator):
    (folder / "out").mkdir()
    for name in ("0.npz", "mine.txt"):
        (folder / "out" / name).write_text("earlier")
    run(folder / "m.kmodel", folder / "in", folder / "out")
    assert names_in(folder / "out") == [*names_in(folder / "in"), "mine.txt"]
    assert_output_for(IMAGES[0], "out/0.npz", model)


def test_a_bad_sample_is_named_and_nothing_is_written(folder):
    np.savez("in/7.npz", images=IMAGES[0, :, :2])
    said = kpuforge("run", "m.kmodel", "--input", "in", "-o", "out", status=2).stderr
    assert "in/7.npz" in said and "uint8[1,3,8,8]" in said and names_in(folder) == ["in", "m.kmodel"]
    (folder / "out").mkdir()
    (folder / "out/0.npz").write_text("earlier")
    (folder / "in/7.npz").write_bytes(b"PK\3\4")
    with pytest.raises(CompileError, match=r'7\.npz" is damaged'):
        run(folder / "m.kmodel", folder / "in", folder / "out")
    assert names_in(folder / "out") == ["0.npz"] and (folder / "out/0.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("in", "in", "would replace the inputs"),
        ("in", "m.kmodel", "it is a file"),
        ("in", "a/b", "there is no folder"),
        (".", "out", "holds no .npz file"),
        ("in/0.npz", "in", "it is a folder"),
        ("missing", "out", "Cannot read"),
    ],
)
def test_paths_that_cannot_work_are_refused(folder, source, target, message):
    with pytest.raises(CompileError, match=message):
        run(folder / "m.kmodel", folder / source, folder / target)
    assert names_in(folder) == ["in", "m.kmodel"]


def test_an_npy_file_of_float64_is_taken_for_float32(folder, model):
    (folder / "float.kmodel").write_bytes(compile_model(model.read_bytes(), {}).kmodel)
    np.save("x.npy", IMAGES[0] / 255)
    run(folder / "float.kmodel", folder / "x.npy", folder / "out.npz")
    assert_output_for(IMAGES[0], "out.npz", model)


def test_a_kmodel_that_the_executor_cannot_run_goes_to_the_simulator(folder, random_kmodel):
    said = kpuforge("run", random_kmodel, "--input", "in", "-o", "out").stderr
    assert said.count("Running it on the vendor's simulator") == 1
    assert names_in(folder / "out") == names_in(folder / "in")
    assert np.floor(np.load("out/9.npz")["output_0"]).tolist() == [2, 2, 2, 2]


def test_a_missing_simulator_is_named_where_it_is_needed(folder, random_kmodel, no_simulator):
    with pytest.raises(CompileError, match=r"random numbers.*pip install '\.\[verify\]'"):
        run(random_kmodel, folder / "in", folder / "out")
    with pytest.raises(CompileError, match="leave out --simulator"):
        run(folder / "m.kmodel", folder / "in/0.npz", folder / "out.npz", on_simulator=True)
    assert names_in(folder) == ["in", "m.kmodel", "random.kmodel"]
