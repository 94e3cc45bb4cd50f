"""A damaged file is refused with a message, or imports to a graph; nothing else happens, and memory stays small."""

import struct
import tracemalloc
from contextlib import suppress
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.errors import CompileError
from compiler.importers import import_model, inspect_model
from compiler.options import CompileOptions
from tests.importers.tflite.cases import CASES as PLAIN
from tests.importers.tflite.stateful import STATEFUL

CASES = PLAIN | STATEFUL
FUZZ = settings(max_examples=600, derandomize=True, deadline=None, database=None)
MAX_PEAK_BYTES = 200 << 20
EDGES = [0, 1, 2, 3, -1, -2, 255, 1 << 15, 1 << 20, (1 << 31) - 1, -(1 << 31)]


@cache
def model(title):
    return CASES[title].to_bytes()


def read_within_bounds(data):
    tracemalloc.start()
    try:
        with suppress(CompileError):
            import_model(data, CompileOptions())
        with suppress(CompileError):
            inspect_model(data)
        assert tracemalloc.get_traced_memory()[1] < MAX_PEAK_BYTES
    finally:
        tracemalloc.stop()


@FUZZ
@given(st.sampled_from(list(CASES)), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1))
def test_changed_bytes(title, changes):
    data = bytearray(model(title))
    for place, value in changes:
        data[8 + place % (len(data) - 8)] = value
    read_within_bounds(bytes(data))


@FUZZ
@given(st.sampled_from(list(CASES)), st.integers(0, 9999), st.sampled_from(EDGES))
def test_a_count_index_or_offset_at_an_extreme(title, place, value):
    data = bytearray(model(title))
    struct.pack_into("<i", data, 8 + 4 * (place % (len(data) // 4 - 2)), value)
    read_within_bounds(bytes(data))


def test_a_file_cut_anywhere_is_refused():
    data = model("CONV_2D-1")
    for size in range(8, len(data) - 16, 3):
        with pytest.raises(CompileError, match="damaged or cut short"):
            import_model(data[:size], CompileOptions())


def test_a_table_repeated_to_make_a_huge_model_is_refused():
    """A model of 2,000 op codes that are all one table, with a name of 2,000 bytes."""
    count, table = 2000, 32 + 4 * 2000 + 8
    data = struct.pack("<I4s4HiI", 16, b"TFL3", 8, 8, 0, 4, 8, 8) + struct.pack("<II", 0, count)
    data += b"".join(struct.pack("<I", table - (32 + 4 * index)) for index in range(count))
    data += struct.pack("<4HiIII", 8, 12, 4, 8, 8, 32, 4, count) + bytes(count)
    with pytest.raises(CompileError, match="tables overlap"):
        import_model(data, CompileOptions())
