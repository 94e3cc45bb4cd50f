import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.errors import CompileError
from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import Variant
from compiler.ir.ops import make
from compiler.ir.types import F16, U8, TensorType
from compiler.kmodel import KpuFunction, Tensor, kpu_module, read_kmodel, write_kmodel
from compiler.targets.cpu import generate, listing
from tests.oracle import graph_of, placeholder


def example():
    x, flag = placeholder("x", (1, symbol(Variable("L", 1, 9)))), placeholder("flag", (), "bool")
    functions = [
        KpuFunction(b"first", (TensorType(U8, (3, 5)), TensorType(F16, (2,))), (TensorType(F16, (7,)),)),
        KpuFunction(b"the second", (), (TensorType(U8, (1,)),)),
    ]
    cpu = generate([Variant({}, graph_of([x, flag], [make("add", x, 1), make("not", flag)]))])
    return cpu, kpu_module(functions, b"weights")


KMODEL = write_kmodel(example())


def test_what_is_written_is_read_back():
    kmodel = read_kmodel(KMODEL)
    assert kmodel.modules == example()
    assert kmodel.inputs == kmodel.outputs == (Tensor("float32", (1, None)), Tensor("bool", ()))


def test_kpu_code_with_no_constants_still_has_some_rdata():
    assert read_kmodel(write_kmodel([example()[0], kpu_module([], b"")])).modules[1].rdata == bytes(32)


def test_a_kpu_function_describes_its_pools_and_each_tensor_in_them():
    descriptor = read_kmodel(KMODEL).modules[1].functions[0].sections[".desc"]
    assert np.frombuffer(descriptor, "<u4").tolist() == [19, 14, 2, 1, 0, 15, 15, 4, 0, 14]


@pytest.mark.parametrize("body", [b"first", b"the second", b"weights", struct.pack("<4I", 19, 14, 2, 1)])
def test_bodies_are_aligned_in_the_file(body):
    assert KMODEL.index(body) % 8 == 0


def test_a_section_may_lie_inside_rdata():
    at = KMODEL.rindex(b".text")
    flags_size_start_length = struct.pack("<I4x8sQQ", 1, KMODEL[at + 24 : at + 32], 0, 7)
    data = bytearray(KMODEL[: at + 16] + flags_size_start_length + KMODEL[at + 48 :])
    for length, start in ((5, 0), (10, 8)):  # both functions become "eight", the middle of "weights"
        header = data.index(struct.pack("<QQ", start, length), data.index(b"k230"))
        struct.pack_into("<QQ", data, header, 1, 5)
    assert [function.text for function in read_kmodel(bytes(data)).modules[1].functions] == [b"eight"] * 2


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "not a kmodel"), (b"\x08\x07onnx", "not a kmodel"), (KMODEL[:4] + b"\5" + KMODEL[5:], "version 5")],
)
def test_other_files_are_named_for_what_they_are_not(data, message):
    with pytest.raises(CompileError, match=message):
        read_kmodel(data)


def test_a_file_cut_short_anywhere_is_refused():
    for length in range(4, len(KMODEL)):
        with pytest.raises(CompileError, match="damaged"):
            read_kmodel(KMODEL[:length])


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, len(KMODEL) - 1), st.binary(min_size=1, max_size=8)), min_size=1, max_size=4))
def test_a_damaged_file_is_refused_or_read_within_its_own_size(edits):
    data = bytearray(KMODEL)
    for at, patch in edits:
        data[at : at + len(patch)] = patch
    try:
        modules = read_kmodel(bytes(data)).modules
        text = listing(modules[0])
    except CompileError as error:
        assert "kmodel" in str(error)
    else:
        assert len(text) < 100 * len(data)
