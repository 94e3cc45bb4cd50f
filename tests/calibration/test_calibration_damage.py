"""A damaged file is refused with a message or read as samples that fit the model, and memory stays small."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from compiler.errors import CompileError
from tests.calibration.sets import model, opened, saved, waves, written, zipped

GRAPH = model(x=(1, 3, 4, 4))
DATA = waves(2, 1, 3, 4, 4)
PHOTO = Image.fromarray((waves(1, 9, 7, 3)[0] * 99 + 99).astype(np.uint8))
EXIF = Image.Exif()
EXIF.update({274: 6, 271: "maker", 282: 72.0})
FILES = {
    "a.npy": saved(np.save, DATA),
    "a.npz": saved(np.savez, x=DATA),
    "b.npz": saved(np.savez_compressed, x=DATA),
    "a.zip": zipped({"a.npz": saved(np.savez, x=DATA), "b.png": saved(PHOTO.save, "PNG")}),
    **{
        f"a.{kind}": saved(PHOTO.save, kind, exif=EXIF) for kind in ("png", "jpeg", "bmp", "tiff", "webp", "gif", "ppm")
    },
}
CHANGES = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=4)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(changes=CHANGES, size=st.none() | st.integers(0, 900))
def test_changed_bytes(name, changes, size, tmp_path_factory):
    data = bytearray(FILES[name])
    for place, value in changes:
        data[place % len(data)] = value
    path = written(tmp_path_factory.getbasetemp(), {name: data[:size]}) / name
    tracemalloc.start()
    try:
        with suppress(CompileError):
            for (x,) in opened([path], GRAPH):
                assert (x.shape, x.dtype, np.isfinite(x).all()) == ((1, 3, 4, 4), np.float32, True)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
