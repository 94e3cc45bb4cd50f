"""Builds the bundle's C++ program against the runtime's public headers, and runs it on the vendor's simulator.

    python -m benchmarks.board_program INCLUDE_DIR... [--model KMODEL TOKENIZER] [--prompt TEXT] [--max-tokens N]

No package has the headers. They are `src/Native/include` of kendryte/nncase at v2.11.0, and those of gsl-lite.
It has to print what `kpuforge generate` does.
"""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from itertools import islice
from pathlib import Path

from tokenizers import Tokenizer

from compiler import compile_model
from compiler.executor import Executor
from compiler.llm.session import Session
from tests.llm.decoders import QWEN2, write_folder
from tests.llm.simulated import simulator_environment

SOURCE = Path(__file__).parents[1] / "service" / "board" / "llm" / "generate.cpp"


def main(args, folder):
    if not args.model:
        write_folder(folder, QWEN2)
        result = compile_model(folder / "model.onnx", {"context_length": 64}, folder / "text.txt")
        (folder / "model.kmodel").write_bytes(result.kmodel)
    kmodel, tokenizer = (path.resolve() for path in args.model or (folder / "model.kmodel", folder / "tokenizer.json"))
    libraries, headers = sysconfig.get_path("platlib"), (f"-isystem{path}" for path in args.include)
    linking = f"-L{libraries}", "-lNncase.Runtime.Native", f"-Wl,-rpath,{libraries}", "-o", folder / "generate"
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", SOURCE, *headers, *linking], check=True)
    command = [folder / "generate", kmodel, args.prompt, str(args.max_tokens)]
    done = subprocess.run(
        command, cwd=folder, env=simulator_environment(), capture_output=True, timeout=1800, check=True
    )

    data, coder = kmodel.read_bytes(), Tokenizer.from_file(str(tokenizer))
    tokens = islice(Session(data, Executor(data).run).generate(coder.encode(args.prompt).ids), args.max_tokens)
    got, wanted = done.stdout.decode(errors="replace").removesuffix("\n"), coder.decode(list(tokens))
    print(f"simulator {got!r}\nexecutor  {wanted!r}")
    return got != wanted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("include", nargs="+", type=Path)
    parser.add_argument("--model", nargs=2, type=Path)
    parser.add_argument("--prompt", default="The three longest rivers in Europe are")
    parser.add_argument("--max-tokens", default=8, type=int)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(parser.parse_args(), Path(scratch)))
