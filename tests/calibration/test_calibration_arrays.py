import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from compiler.calibration import files as file_limits
from compiler.errors import CompileError
from compiler.ir.dims import Variable, symbol
from tests.calibration.sets import model, opened, saved, waves, written, zipped

IMAGE = model(x=(1, 3, 8, 6))
DATA = waves(4, 1, 3, 8, 6)
LENGTH = symbol(Variable("length", 4, 12, 2))


def each(suffix, encode):
    return {f"{index}{suffix}": encode(sample) for index, sample in enumerate(DATA)}


NPY = each(".npy", lambda x: saved(np.save, x))
MAC_LITTER = {"__MACOSX/set/._0.npy": b"\0\5\26\7", "set/.DS_Store": b"\0", "set/._1.npy": b"\0", "Thumbs.db": b"\0"}
FORMS = {
    "npy": NPY,
    "npz": each(".npz", lambda x: saved(np.savez, x=x)),
    "unnamed npz": each(".npz", lambda x: saved(np.savez_compressed, x)),
    "raw": each(".bin", np.ndarray.tobytes),
    "upper case": each(".NPY", lambda x: saved(np.save, x)),
    "float64": each(".npy", lambda x: saved(np.save, x.astype(np.float64))),
    "big-endian": each(".npy", lambda x: saved(np.save, x.astype(">f4"))),
    "no batch axis": each(".npy", lambda x: saved(np.save, x[0])),
    "stacked": {"all.npz": saved(np.savez, x=DATA)},
    "stacked as a batch": {"all.npy": saved(np.save, DATA[:, 0])},
    "stacked in Fortran order": {"all.npz": saved(np.savez_compressed, x=np.asfortranarray(DATA))},
    "two stacks": {"a.npy": saved(np.save, DATA[:3]), "b/a.npy": saved(np.save, DATA[3:])},
    "zip in reverse order": {"set.zip": zipped(dict(reversed(NPY.items())))},
    "zip from a Mac": {"SET.ZIP": zipped({"set/": b"", **{f"set/{n}": d for n, d in NPY.items()}, **MAC_LITTER})},
    "zip from Windows": {"set.zip": zipped({f"set\\{name}": data for name, data in NPY.items()})},
    "stack in a zip": {"set.zip": zipped({"all.npz": saved(np.savez_compressed, x=DATA)})},
    "folder from a Mac": NPY | MAC_LITTER,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(form, tmp_path):
    samples = opened([written(tmp_path, FORMS[form])], IMAGE)
    np.testing.assert_array_equal(np.array([x for (x,) in samples]), DATA, strict=True)
    for index in -1, 0, 2, 1:
        np.testing.assert_array_equal(samples[index][0], DATA[index])
    assert (len(samples), samples.warnings) == (4, [])


def test_sources_keep_the_order_given_and_may_be_in_memory(tmp_path):
    written(tmp_path, NPY)
    samples = opened([tmp_path / "2.npy", {"x": DATA[:2]}, str(tmp_path / "3.npy"), DATA[0]], IMAGE)
    np.testing.assert_array_equal([x for (x,) in samples], DATA[[2, 0, 1, 3, 0]])


def test_no_sources_give_no_samples():
    assert len(opened([], IMAGE)) == 0


def test_samples_count_spreads_over_the_set(tmp_path):
    data = waves(9, 1, 3, 8, 6)
    files = {"a.npy": saved(np.save, data[:6]), "b.npy": saved(np.save, data[6:])}
    samples = opened([written(tmp_path, files)], IMAGE, samples_count=3)
    np.testing.assert_array_equal([x for (x,) in samples], data[[0, 4, 8]])


@pytest.mark.parametrize("nested", [[list(DATA)], [[x] for x in DATA], DATA[None], DATA[:, None]])
def test_arrays_may_be_nested_as_in_nncase_scripts(nested):
    np.testing.assert_array_equal([x for (x,) in opened(nested, IMAGE)], DATA)


def test_a_list_for_each_input_is_told_from_a_list_for_each_sample():
    a, b, graph = waves(2, 1, 4), waves(2, 1, 6), model(a=(1, 4), b=(1, 6))
    for nested in ([list(a), list(b)], [[a[0], b[0]], [a[1], b[1]]]):
        np.testing.assert_equal(list(opened(nested, graph)), [[a[0], b[0]], [a[1], b[1]]])


def test_arrays_go_to_inputs_by_name_and_the_rest_is_reported(tmp_path):
    stack = saved(np.savez, label=np.arange(3), b=np.arange(3), a=np.arange(6).reshape(3, 2))
    samples = opened([written(tmp_path, {"s.npz": stack, "notes.txt": b"hi"})], model("int32", a=(1, 2), b=()))
    assert [(x.tolist(), x.dtype.name) for x in samples[2]] == [([[4, 5]], "int32"), (2, "int32")]
    assert ['"notes.txt"' in samples.warnings[0], '"label"' in samples.warnings[1]] == [True, True]


def test_grey_images_need_no_channel_axis_and_samples_fill_a_larger_batch():
    assert opened([waves(5, 8, 6)], model(x=(1, 8, 6, 1)))[4][0].shape == (1, 8, 6, 1)
    np.testing.assert_array_equal(opened([DATA[:, 0]], model(x=(2, 3, 8, 6)))[1][0], DATA[2:, 0])


def test_lengths_may_be_mixed(tmp_path):
    files = {"a.npy": saved(np.save, waves(2, 4, 3)), "b.npy": saved(np.save, waves(1, 12, 3)[0])}
    samples = opened([written(tmp_path, files | {"c.bin": waves(1, 6, 3).tobytes()})], model(x=(1, LENGTH, 3)))
    assert [x.shape for (x,) in samples] == [(1, 4, 3), (1, 4, 3), (1, 12, 3), (1, 6, 3)]


@pytest.mark.parametrize("length", [2, 7, 14])
def test_a_length_outside_the_range_is_refused(length):
    with pytest.raises(CompileError, match=f"length = {length}, outside its range of 4 to 12 in steps of 2"):
        opened([waves(1, length, 3)], model(x=(1, LENGTH, 3)))


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ({"a": np.ones((1, 4)), "b": np.ones((1, 6))}, "with length = 4, but its array is"),
        ({"a": np.ones((2, 4)), "b": np.ones((3, 4))}, '2 for "a", 3 for "b"'),
        ({"a": np.ones((1, 4)), "B": np.ones((1, 4))}, 'no array for input "b". It holds "a", "B"'),
        (np.ones((1, 4)), "Give .npz files"),
    ],
)
def test_the_arrays_of_a_sample_must_agree(sample, cause):
    with pytest.raises(CompileError, match=cause):
        opened([sample], model(a=(1, LENGTH), b=(1, LENGTH)))


def test_floats_feed_an_integer_input_only_if_nothing_is_lost():
    frames = model("uint8", x=(1, 2))
    assert opened([np.array([0.0, 255.0])], frames)[0][0].tolist() == [[0, 255]]
    for values in [0.5, 1], [0, 256], [-1, 0]:
        with pytest.raises(CompileError, match="before any preprocessing"):
            opened([np.array(values)], frames)


def encrypted():
    data = bytearray(zipped(NPY))
    data[data.index(b"PK\1\2") + 8] |= 1
    return bytes(data)


def flipped_bit():
    data = bytearray(saved(np.savez, x=DATA))
    data[600] ^= 1
    return bytes(data)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


BAD = {
    "objects.npy": (saved(np.save, np.array([Trap()])), "pickles are never loaded"),
    "objects.npz": (saved(np.savez, x=np.array([Trap()])), "pickles are never loaded"),
    "renamed.npy": (pickle.dumps(Trap()), "pickles are never loaded"),
    "data.pkl": (pickle.dumps(Trap()), "pickles are never loaded"),
    "text.npy": (saved(np.save, np.array(["a"])), "not real numbers"),
    "short.npy": (NPY["0.npy"][:-5], "cut short"),
    "short.npz": (saved(np.savez, x=DATA)[:-40], "cannot be read"),
    "flipped.npz": (flipped_bit(), "CRC"),
    "nhwc.npy": (saved(np.save, DATA[0].transpose(0, 2, 3, 1)), r"\[1, 8, 6, 3\].*\[1, 3, 8, 6\]. Transpose"),
    "nan.npy": (saved(np.save, DATA * np.nan), "NaN"),
    "huge.npy": (saved(np.save, DATA.astype(np.float64) * 1e300), "infinite"),
    "doubles.bin": (DATA[0].astype(np.float64).tobytes(), "1,152 bytes.*576"),
    "nested.zip": (zipped({"inner.zip": zipped(NPY)}), "zip inside a zip"),
    "secret.zip": (encrypted(), "encrypted"),
    "bzip.zip": (zipped(NPY, zipfile.ZIP_BZIP2), "compression method"),
    "table.csv": (b"1,2,3", "holds no samples"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_with_its_fault(name, tmp_path):
    data, cause = BAD[name]
    with pytest.raises(CompileError, match=cause) as refused:
        list(opened([written(tmp_path, {name: data}) / name], IMAGE))
    assert name in str(refused.value)


def test_a_missing_path_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(CompileError, match=r"nowhere.*No such file"):
        opened([tmp_path / "nowhere"], IMAGE)
    with pytest.raises(CompileError, match="holds no samples"):
        opened([tmp_path], IMAGE)


@pytest.mark.parametrize("name", ["zeros.npz", "zeros.zip"])
def test_a_zip_that_unpacks_far_beyond_its_size_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(file_limits, "RATIO_FREE_BYTES", 1 << 20)
    npz = saved(np.savez_compressed, x=np.zeros((4000, 3, 8, 6), np.float32))
    written(tmp_path, {name: npz if name.endswith("npz") else zipped({"zeros.npz": npz})})
    with pytest.raises(CompileError, match="unpacks to 2 MiB, over the limit of 1 MiB"):
        opened([tmp_path], IMAGE)


def test_too_many_files_or_samples_are_refused(tmp_path, monkeypatch):
    with pytest.raises(CompileError, match="Set samples_count"):
        opened([np.zeros(100_001)], model(x=(1,)))
    monkeypatch.setattr(file_limits, "MAX_FILES", 3)
    with pytest.raises(CompileError, match="over 3 files"):
        opened([written(tmp_path, {"set.zip": zipped(NPY)})], IMAGE)


@pytest.mark.parametrize("name", ["all.npy", "all.npz", "all.zip"])
def test_a_thousand_samples_need_the_memory_of_a_few(name, tmp_path):
    stack = np.arange(1000, dtype=np.float32)[:, None] + np.zeros(16384, np.float32)
    data = saved(np.save, stack) if name == "all.npy" else saved(np.savez_compressed, x=stack)
    written(tmp_path, {name: zipped({"all.npz": data}) if name == "all.zip" else data})
    opened([stack[:2]], model(x=(1, 16384)))  # loads what NumPy imports on demand
    tracemalloc.start()
    firsts = [float(x[0, 0]) for (x,) in opened([tmp_path], model(x=(1, 16384)))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert firsts == list(range(1000))
    assert peak < 20 * stack[0].nbytes
