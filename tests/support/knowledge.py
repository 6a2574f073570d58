"""A quick embedder for tests of the knowledge base."""

import functools
import re
import zlib

import numpy as np


class HashingEmbedder:
    """Texts are near if they share words. `synonyms` gives it what a lexical search lacks."""

    def __init__(self, name="hashing", width=64, synonyms=None, salt=0):
        self.name, self.width, self.synonyms, self.salt = name, width, synonyms or {}, salt
        self.is_down = False
        self.seen = []

    def embed(self, texts, *, is_query=False):
        if self.is_down:
            raise ConnectionError("refused")
        self.seen += texts
        return [self._vector(each) for each in texts]

    def _vector(self, text):
        vector = np.zeros(self.width)
        for word in re.findall(r"\w+", text.lower()) or [""]:
            seed = zlib.crc32(self.synonyms.get(word, word).encode(), self.salt)
            vector += _direction(seed, self.width)
        return vector


@functools.cache
def _direction(seed, width):
    return np.random.default_rng(seed).normal(size=width)
