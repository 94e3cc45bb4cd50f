"""A language model of a published shape with random weights: the compile's cost, and the estimate for a token.

python -m benchmarks.language_model [SHAPE] [CONTEXT] [--float16] [--weight-bits N] [--keep DIR]
"""

import argparse
import json
import math
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto, helper, numpy_helper

from tests.llm.decoders import GPT2, Recipe, decoder_model, write_surroundings

QWEN = {"vocabulary": 151_936, "biases": ("q", "k", "v")}
SHAPES = {
    "gpt2": replace(GPT2, layers=12, width=768, heads=12, cache_heads=12, head_size=64, hidden=3072, vocabulary=50_257),
    "smollm2-135m": Recipe(30, 576, 9, 3, 64, 1536, 49_152),
    "smollm2-360m": Recipe(32, 960, 15, 5, 64, 2560, 49_152),
    "qwen2.5-0.5b": Recipe(24, 896, 14, 2, 64, 4864, **QWEN),
    "qwen3-0.6b": Recipe(28, 1024, 16, 8, 128, 3072, 151_936, head_norm=True),
}
PROMPT_TOKENS = 128


def write_model(folder, recipe):
    """With the weights in a file of their own, as an export of this size has them."""
    with (folder / "model.onnx_data").open("wb") as file:

        def store(array, name):
            if array.size < 1024:
                return numpy_helper.from_array(array, name)
            tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "model.onnx_data", "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.data)
            return tensor

        (folder / "model.onnx").write_bytes(decoder_model(recipe, store).SerializeToString())
    write_surroundings(folder)


def in_child(work):
    """Its use of resources. A fresh child's peak memory is not the generator's."""
    if not (pid := os.fork()):
        work()
        os._exit(0)
    _, status, usage = os.wait4(pid, 0)
    if status:
        sys.exit("It failed.")
    return usage


def measure(folder, recipe, context, bits):
    in_child(lambda: write_model(folder, replace(recipe, positions=context)))
    command = [sys.executable, "-m", "kpuforge", "compile", folder / "model.onnx", "-o", folder / "model.kmodel"]
    command += ["--context-length", context, "--calibration", folder / "text.txt", "--report", folder / "report.json"]
    command += ["--weight-bits", bits]
    usage = in_child(lambda: os.execv(sys.executable, list(map(str, command))))
    report = json.loads((folder / "report.json").read_text())
    estimate, model = report["estimate"], report["language_model"]
    prompt = math.ceil(PROMPT_TOKENS / model["block_tokens"]) * model["block_ms"]
    print(f"compile  {usage.ru_utime + usage.ru_stime:.0f} CPU s, {usage.ru_maxrss / 1024:.0f} MiB")
    print(f"kmodel   {report['kmodel_bytes'] / 1e6:.0f} MB, {model['kpu_code_bytes'] / 1e3:.0f} KB of KPU code")
    print(f"board    {estimate['peak_memory_bytes'] / 1e6:.0f} MB")
    print(f"token    {estimate['latency_ms']:.1f} ms, of which reading alone is {estimate['bound_ms']:.1f}")
    print(f"prompt   {prompt:.0f} ms for {PROMPT_TOKENS} tokens, or {prompt / estimate['latency_ms']:.1f} steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", nargs="?", default="qwen2.5-0.5b", choices=SHAPES)
    parser.add_argument("context", nargs="?", default=256, type=int)
    parser.add_argument("--float16", action="store_true")
    parser.add_argument("--weight-bits", default=8)
    parser.add_argument("--keep", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(exist_ok=True)
        measure(
            folder,
            replace(SHAPES[args.shape], dtype="float16" if args.float16 else "float32"),
            args.context,
            args.weight_bits,
        )
