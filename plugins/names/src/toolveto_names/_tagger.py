"""Running the model over a text, a window at a time, and joining the words that it tags."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from tokenizers import Tokenizer

from toolveto import PluginError
from toolveto_names._model_files import CONFIG, NETWORK, TOKENIZER, model_folder

Span = tuple[int, int]

# The tokenizer gives no offsets, so the text is split here, as BERT splits it, and encoded by word.
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f])+|[^\s\ud800-\udfff]")
#: A full stop after a short word may end an initial or a title, and a line may be wrapped.
_SENTENCE_END = re.compile(r"(?<=\w{5}[.?!])\s+|\n\s*\n")
_WINDOW_TOKENS = 64
_OVERLAP_WORDS = 8
_LONGEST_WORD_TOKENS = 16
_LEAST_CHANCE = 0.5
#: What may stand between two words of one name: a hyphen, an apostrophe or an initial.
_WITHIN_A_NAME = re.compile(r"[-'\u2019]|\.? +(?:[^\W\d_]\.? )*")


class _Word(NamedTuple):
    start: int
    end: int
    tokens: list[int]


class Tagger:
    """A model that tags the words of people's names. Threads may share one."""

    def __init__(self, folder: Path) -> None:
        # The runtime reads this as it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self.folder = folder
        labels = json.loads((folder / CONFIG).read_text("utf-8-sig"))["id2label"]
        self._name_labels = [int(at) for at, label in labels.items() if label.endswith("-PER")]
        if not self._name_labels:
            raise ValueError("no label ends in -PER")
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER)).compile()
        options = onnxruntime.SessionOptions()
        # The runtime's own threads would be gone in a forked child, which would then wait for ever.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            folder / NETWORK, options, providers=["CPUExecutionProvider"]
        )

    @classmethod
    def load(cls) -> Self:
        folder = model_folder()
        try:
            return cls(folder)
        except Exception as error:
            raise PluginError(
                f"the model in {folder} cannot be loaded ({type(error).__name__}: {error}). "
                "Delete that folder, and run `python -m toolveto_names`"
            ) from error

    def names_in(self, text: str) -> list[Span]:
        windows = (each for sentence in self._sentences(text) for each in _windows(sentence))
        tagged = {(word.start, word.end) for window in windows for word in self._tagged(window)}
        spans: list[Span] = []
        for start, end in sorted(tagged):
            if not text[start].isalpha():
                continue
            if spans and _WITHIN_A_NAME.fullmatch(text, spans[-1][1], start):
                start = spans.pop()[0]
            spans.append((start, end))
        return [(start, end) for start, end in spans if end - start > 1]

    def _sentences(self, text: str) -> Iterator[list[_Word]]:
        """The words of each sentence. The model learnt from those, and misses more in a page."""
        ends = [0, *(each.end() for each in _SENTENCE_END.finditer(text)), len(text)]
        for start, end in itertools.pairwise(ends):
            words = (_Word(*w.span(), self._tokens(w[0])) for w in _WORD.finditer(text, start, end))
            yield [word for word in words if word.tokens]

    def _tokens(self, word: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(word, add_special_tokens=False).ids
        return tokens[:_LONGEST_WORD_TOKENS]

    def _tagged(self, words: list[_Word]) -> Iterator[_Word]:
        first, last = self._tokenizer.encode("").ids
        tokens = [first, *(token for word in words for token in word.tokens), last]
        [[logits]] = self._session.run(["logits"], {"input_ids": np.array([tokens], np.int64)})
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = weights[:, self._name_labels].sum(axis=1) / weights.sum(axis=1)
        at = 1
        for word in words:
            if chances[at : at + len(word.tokens)].max() > _LEAST_CHANCE:
                yield word
            at += len(word.tokens)


def _windows(words: list[_Word]) -> Iterator[list[_Word]]:
    """Runs of words that overlap, so that no name is seen only cut off from its context."""
    window: list[_Word] = []
    size = 0
    for word in words:
        if size >= _WINDOW_TOKENS and len(window) > 2 * _OVERLAP_WORDS:
            yield window
            window = window[-_OVERLAP_WORDS:]
            size = sum(len(each.tokens) for each in window)
        window.append(word)
        size += len(word.tokens)
    if window:
        yield window
