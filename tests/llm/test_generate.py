"""From the command line and the server to text, and the tokenizer of the program for the board."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import service
from compiler.llm.board_tokenizer import pack_tokenizer
from compiler.llm.interface import read_interface
from compiler.llm.session import Session
from compiler.simulator import simulate
from tests.llm.decoders import QWEN3, byte_tokenizer, float_logits, write_folder
from tests.servers import server  # noqa: F401
from tests.user_files import kpuforge

# ruff: noqa: F811

COMPILE = "compile", "model.onnx", "--preset", "llm", "--context-length", 48, "--calibration", "text.txt"
GENERATE = "generate", "m.kmodel", "--tokenizer", "tokenizer.json"
PROMPT = "A prompt of more than one block, é語"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("model"), QWEN3)
    (folder / "generation_config.json").write_text('{"eos_token_id": 299}')
    done = kpuforge(*COMPILE, "-o", "m.kmodel", "--bundle", "bundle.zip", "--dump-dir", "dumps", cwd=folder)
    assert "perplexity" in done.stderr
    return folder


def test_generate_picks_the_float_models_tokens_until_the_cache_is_full(folder):
    done = kpuforge(*GENERATE, "--prompt", PROMPT, "-o", "text.json", cwd=folder)
    given, made = byte_tokenizer().encode(PROMPT).ids, json.loads((folder / "text.json").read_bytes())
    assert len(given) + len(made["tokens"]) == 48 + 1 and "is full" in done.stderr
    logits = float_logits(folder / "model.onnx", given + made["tokens"][:-1])[len(given) - 1 :]
    assert (logits.max(1) - logits[range(len(logits)), made["tokens"]]).max() < 0.1
    assert made["text"] == byte_tokenizer().decode(made["tokens"])
    assert all(character.isprintable() or character in "\n\t" for character in done.stdout)


def test_generation_stops_at_a_token_that_ends_the_text(folder):
    kmodel, picks = (folder / "m.kmodel").read_bytes(), iter([5, 6, 299, 7])
    rows = np.zeros((32, read_interface(kmodel).row_bytes), np.uint8)
    assert list(Session(kmodel, lambda _: [np.eye(300)[[next(picks)]], rows]).generate([1])) == [5, 6]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*GENERATE, "--prompt", ""), "no tokens"),
        ((*GENERATE, "--prompt", "a" * 49), "context holds 48"),
        (("generate", "m.kmodel", "--tokenizer", "text.txt", "--prompt", "a"), "is not a tokenizer"),
        (("generate", "model.onnx", "--tokenizer", "tokenizer.json", "--prompt", "a"), "not a kmodel"),
    ],
)
def test_bad_input_leaves_no_output(folder, words, message):
    assert message in kpuforge(*words, "-o", "none.json", status=2, cwd=folder).stderr
    assert not (folder / "none.json").exists()


def test_the_bundles_sample_is_one_step_at_the_end_of_the_cache(folder):
    with zipfile.ZipFile(folder / "bundle.zip") as bundle:
        index = json.loads(bundle.read("sample.json"))
        inputs, outputs = (
            [np.frombuffer(bundle.read(x["file"]), x["dtype"]).reshape(x["shape"]) for x in index[side]]
            for side in ("inputs", "outputs")
        )
        assert {"generate/generate.cpp", "generate/tokenizer.h"} < set(bundle.namelist())
    assert len(inputs[0]) == 1 and inputs[1] == 47
    for got, want in zip(*simulate((folder / "m.kmodel").read_bytes(), [inputs]), outputs, strict=True):
        np.testing.assert_array_equal(got, want)


def test_the_listings_show_the_loops(folder):
    (dump,) = (folder / "dumps").glob("*-kpu.asm")
    for text in dump.read_text(), kpuforge("inspect", "m.kmodel", cwd=folder).stdout:
        assert "jal rd=x0 offset=-" in text


def test_a_server_makes_the_same_kmodel(folder, server):
    kpuforge(*COMPILE, "-o", "remote.kmodel", "--server", server.url, cwd=folder)
    assert (folder / "remote.kmodel").read_bytes() == (folder / "m.kmodel").read_bytes()


ENCODER = """
#include <fstream>
#include <iostream>
#include "tokenizer.h"
int main(int argc, char **argv) {
    std::ifstream file(argv[1], std::ios::binary);
    const Tokenizer tokenizer(file);
    for (const auto token : tokenizer.encode(argv[2])) {
        std::cout << token << ' ';
        std::cerr << tokenizer.decode(token);
    }
}
"""
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CUTTERS = {
    "gpt2": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "smollm": [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "qwen": [
        pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ],
}
WORDS = [
    "it's",
    "WE'LL",
    "naïve",
    "語言",
    "1234",
    "٣²",
    "🙂",
    "...",
    " ",
    "  ",
    "\u00a0",
    "\n",
    "\r\n",
    "\t",
    "x_1",
    "<s>",
]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    program, headers = tmp_path_factory.mktemp("encoder") / "encode", Path(service.__file__).parent / "board" / "llm"
    command = ["g++", "-std=c++17", "-Wall", "-Werror", "-I", headers, "-x", "c++", "-", "-o", program]
    subprocess.run(command, input=ENCODER.encode(), check=True)
    return program


@pytest.mark.parametrize("family", CUTTERS)
def test_the_boards_tokenizer_gives_the_librarys_tokens(encoder, family, tmp_path):
    random = np.random.default_rng(0)
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "qwen"))
    # Trained on uncut text, it has merges across every cut, so a cut in the wrong place shows.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=alphabet, special_tokens=["<s>"], show_progress=False
    )
    tokenizer.train_from_iterator(["".join(random.choice(WORDS[:-1], 30)) for _ in range(200)], trainer)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(CUTTERS[family]), decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    (tmp_path / "tables").write_bytes(pack_tokenizer(tokenizer, 700, [0]))
    text = "".join(random.choice(WORDS, 600))
    done = subprocess.run([encoder, tmp_path / "tables", text], capture_output=True, check=True)
    assert list(map(int, done.stdout.split())) == tokenizer.encode(text).ids
    assert done.stderr.decode() == text.replace("<s>", "")
