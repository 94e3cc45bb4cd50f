"""The operator tests that ship with the onnx package, through the evaluator."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from compiler.errors import CompileError
from compiler.ir.ops import evaluate
from tests.importers.onnx_models import imported


def is_plain(case):
    inputs, outputs = case.data_sets[0]
    kinds = ("float32", "int64", "int32", "int8", "uint8", "bool")
    arrays = all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.name in kinds and x.size for x in (*inputs, *outputs)
    )
    return arrays and "_expanded" not in case.name


def with_constant_parameters(case):
    """As exporters write it: what steers an op is stored in the model."""
    model, fed = onnx.ModelProto(), []
    model.CopyFrom(case.model)
    resizes = model.graph.node[0].op_type in ("Resize", "Upsample")
    for place, array in enumerate(map(np.asarray, case.data_sets[0][0])):
        if place and (resizes or array.size == 1 or array.dtype.name in ("int64", "bool")):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, model.graph.input[place].name))
        else:
            fed.append(array)
    return model, fed


def test_each_case_is_right_or_refused_and_most_are_right():
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_plain, collect_testcases()))
    right = 0
    for case in cases:
        model, fed = with_constant_parameters(case)
        try:
            graph = imported(model).graph
        except CompileError as error:
            assert "malformed" not in str(error), case.name
            continue
        if len(graph.inputs) > len(fed):  # the case's own random numbers are not given
            continue
        for got, want in zip(evaluate(graph, fed), case.data_sets[0][1], strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, err_msg=case.name, strict=True)
        right += 1
    assert right > 0.85 * len(cases)
