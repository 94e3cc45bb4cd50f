"""One text on a language model's kmodel: the caller's side of the cache, as a program on the board has it too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from compiler.errors import CompileError
from compiler.ir.types import F32, I32, U8
from compiler.llm.interface import read_interface

Run = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Session:
    def __init__(self, kmodel: bytes, run: Run) -> None:
        """Raises CompileError."""
        self.interface = interface = read_interface(kmodel)
        self._records, self._run = interface.records(kmodel), run
        self.cache, self.position = np.zeros((interface.context, interface.row_bytes), U8), 0
        self._speech: list[np.ndarray] = []
        """A frame that stands for none, and the cache of those heard."""

    def listen(self, heard: np.ndarray) -> None:
        """Takes an encoder's [frames, channels], before any token."""
        cache, block = np.zeros((len(heard), self.interface.row_bytes), U8), self.interface.block
        for start in range(0, len(heard), block):
            some = heard[start : start + block].astype(F32)
            self._speech = [some.repeat(2, 0) if len(some) == 1 else some, cache]
            cache[start : start + len(some)] = self._run(self.inputs([0]))[1][: len(some)]
        self._speech = [np.zeros_like(some[:1]), cache]

    def inputs(self, tokens: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        return [self._records[np.asarray(tokens)], np.array([self.position], I32), self.cache, *self._speech]

    def feed(self, tokens: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        """The logits of each run."""
        for start in range(0, len(tokens), self.interface.block):
            some = tokens[start : start + self.interface.block]
            logits, rows = self._run(self.inputs(some))
            self.cache[self.position : self.position + len(some)] = rows[: len(some)]
            self.position += len(some)
            yield logits[: len(some)]

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest token each time, until one ends the text or the cache is full. Raises CompileError."""
        context, vocabulary = self.interface.context, self.interface.vocabulary
        if not prompt:
            raise CompileError("The prompt has no tokens. Give some text to continue.")
        if len(prompt) > context - self.position:
            raise CompileError(
                f"The prompt has {len(prompt)} tokens, but the kmodel's context holds {context}. Shorten it, or "
                "compile with a larger context_length."
            )
        if max(prompt) >= vocabulary:
            raise CompileError(
                f"The tokenizer gives the token {max(prompt)}, but the model has {vocabulary} embeddings. "
                "Use the tokenizer that came with the model."
            )
        while self.position < context:
            *_, logits = self.feed(prompt)
            prompt = [int(logits[-1].argmax())]
            if prompt[0] in self.interface.end_tokens:
                return
            yield prompt[0]
