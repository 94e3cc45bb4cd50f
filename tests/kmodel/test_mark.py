import json
from importlib.metadata import version

import numpy as np

from compiler import compile_model
from compiler.ir.ops import make
from tests.oracle import assert_matches_onnx_runtime, cpu_kmodel, graph_of, onnx_model, placeholder
from tests.user_files import kpuforge


def test_inspect_names_the_compiler_of_a_kmodel_that_the_vendors_runtime_runs(tmp_path):
    model = onnx_model("g (float[1,4] x) => (float[1,4] y) { y = Relu(x) }")
    (tmp_path / "k").write_bytes(kmodel := compile_model(model).kmodel)
    assert f"made by kpuforge {version('kpuforge')}\n" in kpuforge("inspect", tmp_path / "k").stdout
    assert_matches_onnx_runtime(kmodel, model, [[np.float32([[-1, 2, -3, 4]])]])


def test_a_kmodel_with_no_mark_is_not_taken_for_ours(tmp_path):
    x = placeholder("x", [2, 2])
    (tmp_path / "k").write_bytes(cpu_kmodel(graph_of([x], [make("transpose", x, perm=(1, 0))])))
    assert json.loads(kpuforge("inspect", tmp_path / "k", "--json").stdout)["compiler"] is None
