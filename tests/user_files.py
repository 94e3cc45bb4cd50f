"""What a user brings to the command line, the client and the page, and a way to run the command."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from service.starters.example import example_files
from tests.servers import PATIENCE, environment

COMMAND = [sys.executable, "-m", "service.cli"]
FRAMES = {"preprocess": True, "input_type": "uint8", "input_range": [0, 1]}


def kpuforge(*words, status=0, cwd=None, **settings):
    command = [*COMMAND, *map(str, words)]
    done = subprocess.run(
        command, cwd=cwd, env=environment(**settings), capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A folder with model.onnx and photos/."""
    folder = tmp_path_factory.mktemp("example")
    (folder / "photos").mkdir()
    for name, data in example_files().items():
        (folder / name).write_bytes(data)
    return folder


def save_convolution(path, shape=(1, 3, 8, 8), names=("images", "features", "output0"), last="Relu"):
    """A 1x1 convolution and one more op. One that ONNX lacks goes in a domain of its own."""
    x, middle, y = names
    weights = numpy_helper.from_array(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3, 1, 1), "weights")
    domain = "" if onnx.defs.has(last) else "custom"
    nodes = [
        helper.make_node("Conv", [x, "weights"], [middle], name=f"{middle} node"),
        helper.make_node(last, [middle], [y], name=f"{y} node", domain=domain),
    ]
    result = helper.make_tensor_value_info(y, TensorProto.FLOAT, [shape[0], 4, *shape[2:]])
    graph = helper.make_graph(
        nodes, "g", [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape)], [result], [weights]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("custom", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path
