"""A program that runs a model on ONNX Runtime or LiteRT. Both can abort on an odd model, so each gets a process.

It reads pickles from standard input: the model, then one sample after another. For each it writes the pickled outputs,
or why there are none, to standard output. It imports nothing of the compiler, so that it starts quickly.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Run = Callable[[Sequence[np.ndarray]], list[Any]]


def load_onnx(model: bytes, inputs: Sequence[str], outputs: Sequence[str]) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports each model that it loads to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its rewrites would bring roundings of their own, such as saturating sums in a quantised model.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    doubles = {x.name for x in session.get_inputs() if x.type == "tensor(double)"}
    return lambda sample: session.run(
        outputs, {name: x.astype(float) if name in doubles else x for name, x in zip(inputs, sample, strict=True)}
    )


def load_tflite(model: bytes, inputs: Sequence[int], outputs: Sequence[int]) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model, num_threads=1)
    if not set(outputs) <= {y["index"] for y in interpreter.get_output_details()}:
        interpreter = Interpreter(model_content=model, num_threads=1, experimental_preserve_all_tensors=True)
    types = {x["index"]: x["dtype"] for x in interpreter.get_input_details()}

    def run(sample: Sequence[np.ndarray]) -> list[Any]:
        for index, x in zip(inputs, sample, strict=True):
            interpreter.resize_tensor_input(index, x.shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for index, x in zip(inputs, sample, strict=True):
            interpreter.set_tensor(index, x.astype(types[index], order="C"))
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what the runtimes print must not mix with the answers
        try:
            format, *job = pickle.load(sys.stdin.buffer)
            run = load_onnx(*job) if format == "onnx" else load_tflite(*job)
            del job
            while sys.stdin.buffer.peek():  # type: ignore[union-attr]
                pickle.dump(run(pickle.load(sys.stdin.buffer)), answers)
                answers.flush()
        except Exception as error:  # each runtime has its own kinds
            pickle.dump(f"{type(error).__name__}: {error}", answers)


if __name__ == "__main__":
    main()
