import io
import pickle
import stat
import zipfile
from contextlib import ExitStack

import numpy as np
import onnx
import pytest

from compiler.errors import CompileError
from compiler.importers import import_model
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from service.sending import model_part
from tests.importers.onnx_models import parse

WEIGHTS = np.float32([1, 2, 3])
STORE = b"head" + WEIGHTS.tobytes()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def with_weights_in(location):
    model = parse("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=WEIGHTS)
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value="4")
    return model.SerializeToString()


def weights_of(model):
    return evaluate(import_model(model, CompileOptions()).graph, [np.ones(3, "f")])[0].tolist()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n\n<!DOCTYPE html><html>", "HTML"),
        (zipped({"archive/data.pkl": b"."}), "PyTorch"),
        (pickle.dumps(1, protocol=2), "PyTorch"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (zipped({"config.json": b"{}", "model.weights.h5": b"."}), "Keras"),
        (b"LDMK\x07\0\0\0", "kmodel"),
        (zipped({"notes.txt": b"."}), "no .onnx or .tflite"),
        (zipped({"a.onnx": b".", "b.tflite": b"."}), 'several models: "a.onnx", "b.tflite"'),
        (zipped({"a.onnx": b"."})[:-9], "zip that is damaged"),
        (b"hello there", "not ONNX or TFLite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(content, named):
    with pytest.raises(CompileError, match=named):
        weights_of(content)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(CompileError, match=r'absent\.onnx" cannot be read'):
        weights_of(tmp_path / "absent.onnx")


def test_external_data_is_read_from_beside_the_model(tmp_path):
    (tmp_path / "w.bin").write_bytes(STORE)
    (tmp_path / "model").write_bytes(with_weights_in("./w.bin"))
    assert weights_of(tmp_path / "model") == [1, 2, 3]


def test_external_data_is_read_from_a_zip_made_on_a_mac():
    files = {"net/M.ONNX": with_weights_in("data\\w.bin"), "net/data/w.bin": STORE, "__MACOSX/net/._M.ONNX": b"."}
    assert weights_of(zipped(files)) == [1, 2, 3]


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{root}/w.bin", "link.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "w.bin").write_bytes(STORE)
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "m.onnx").write_bytes(with_weights_in(location.format(root=tmp_path)))
    with pytest.raises(CompileError, match="outside its own folder"):
        weights_of(folder / "m.onnx")


@pytest.mark.parametrize(("store", "is_model_linked"), [("blobs", True), ("blobs/4f", False), ("big_disk", True)])
def test_external_data_may_be_a_link_into_a_cache(tmp_path, store, is_model_linked):
    for folder in (store := tmp_path / store), (snapshot := tmp_path / "snapshots/main/onnx"):
        folder.mkdir(parents=True)
    (store / "4f1c").write_bytes(STORE)
    (snapshot / "m.onnx_data").symlink_to(store / "4f1c")
    (model := snapshot / "m.onnx").write_bytes(with_weights_in("./m.onnx_data"))
    if is_model_linked:
        model.symlink_to(model.rename(store / "9b0e"))
    assert weights_of(model) == [1, 2, 3]
    with ExitStack() as resources:
        _, (_, upload) = model_part(model, resources)
        upload.seek(0)
        assert weights_of(upload.read()) == [1, 2, 3]


def test_a_link_to_any_other_file_is_not_uploaded(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "private").write_bytes(STORE)
    (folder / "w.bin").symlink_to(tmp_path / "private")
    (folder / "m.onnx").write_bytes(model := with_weights_in("w.bin"))
    with ExitStack() as resources:
        assert model_part(folder / "m.onnx", resources)[1][1].read() == model


def test_a_link_in_a_zip_is_not_followed(tmp_path):
    (tmp_path / "blobs").mkdir()
    (target := tmp_path / "blobs/4f1c").write_bytes(STORE)
    link = zipfile.ZipInfo("w.bin")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert weights_of(zipped({"m.onnx": with_weights_in("w.bin"), link: str(target)})) != [1, 2, 3]


def test_model_given_as_bytes_reads_no_file(tmp_path, monkeypatch):
    (tmp_path / "w.bin").write_bytes(STORE)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CompileError, match=r'"w\.bin", which did not come with it'):
        weights_of(with_weights_in("w.bin"))


def test_external_data_that_is_cut_off_is_refused():
    with pytest.raises(CompileError, match=r'"w\.bin" is too short'):
        weights_of(zipped({"m.onnx": with_weights_in("w.bin"), "w.bin": STORE[:-1]}))


def test_zip_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("compiler.importers.files.MAX_MODEL_BYTES", 10_000)
    with pytest.raises(CompileError, match="over the limit"):
        weights_of(zipped({"m.onnx": bytes(10_001)}))
