"""The time of a search in a large knowledge base, against a bare NumPy scan of its vectors.

Run with `uv run python benchmarks/knowledge_speed.py ../shared/corpora`. On SQLite it exits with
status 1 if a hybrid search takes 4 times the scan, or more. `--url postgresql://…` measures a
server that has pgvector.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolveto_knowledge import Draft, KnowledgeBase

TARGET = 4.0
WIDTH = 384
#: Real embeddings spread over far fewer directions than they have numbers.
DIRECTIONS = 48
BATCH = 1_000
TAGS = 100


class Corpus:
    """Any number of parts, each made of two SciFact abstracts, and an embedder for them.

    Words are as frequent as in real text. A part's vector lies between those of its abstracts,
    and a query's lies near that of the abstract that answers it.
    """

    name = "made-up"

    def __init__(self, folder: Path) -> None:
        rows = _rows(folder / "scifact_corpus.jsonl")
        self._sentences = [row["text"].split(". ") for row in rows]
        places = {row["id"]: at for at, row in enumerate(rows)}
        queries = _rows(folder / "scifact_queries.jsonl")
        self.queries = {row["text"]: places[row["relevant"][0]] for row in queries}
        #: For each query, a text that has its vector and matches no word.
        self.wordless = {each: f"query{at}" for at, each in enumerate(self.queries)}
        self._meanings = {wordless: each for each, wordless in self.wordless.items()}
        numbers = np.random.default_rng(0)
        topics = numbers.normal(size=(len(rows), DIRECTIONS))
        self._topics = topics @ numbers.normal(size=(DIRECTIONS, WIDTH)) / DIRECTIONS**0.5

    def drafts(self, numbers: range) -> Iterator[Draft]:
        for number in numbers:
            chance = random.Random(number)
            main, other = (self._sentences[each] for each in self._abstracts(number))
            chosen = [*chance.sample(main, min(5, len(main))), chance.choice(other)]
            text, tags = ". ".join(chosen)[:2_000], [f"tag{number % TAGS}"]
            yield Draft(id=str(number), title=f"part{number}", text=text, fields={"tags": tags})

    def vector(self, number: int) -> NDArray[Any]:
        main, other = self._abstracts(number)
        return _blurred(self._topics[main] + self._topics[other] / 2, number)

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> list[NDArray[Any]]:
        return [
            self.vector(int(each[4 : each.index("\n")]))
            if each.startswith("part") and not is_query
            else _blurred(self._topics[self.queries.get(each, 0)], zlib.crc32(each.encode()))
            for each in map(self._meanings.get, texts, texts)
        ]

    def _abstracts(self, number: int) -> tuple[int, int]:
        count = len(self._sentences)
        return number % count, zlib.crc32(str(number).encode()) % count


def _blurred(vector: NDArray[Any], seed: int) -> NDArray[Any]:
    blurred = vector + np.random.default_rng(seed).normal(scale=0.5, size=WIDTH)
    return (blurred / np.linalg.norm(blurred)).astype(np.float32)  # type: ignore[no-any-return]


def _rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def load(kb: KnowledgeBase, corpus: Corpus, count: int) -> None:
    """Add the parts that the database does not have yet."""
    have, started = kb.schema().counts.get("document", 0), time.perf_counter()
    with kb.bulk_load():
        for first in range(have, count, BATCH):
            kb.put_many(corpus.drafts(range(first, min(first + BATCH, count))))
        written = time.perf_counter()
        if have < count:
            print(f"Loaded {count - have:,} parts in {written - started:.0f} s.", flush=True)
    if not kb.file:
        print(f"Indexed the vectors in {time.perf_counter() - written:.0f} s.", flush=True)


def measure(
    kb: KnowledgeBase, corpus: Corpus, count: int, queries: Sequence[str]
) -> dict[str, list[float]]:
    """Milliseconds for each query, for each way of searching."""
    matrix = np.stack([corpus.vector(each) for each in range(count)])
    vectors = dict(zip(queries, corpus.embed(queries, is_query=True), strict=True))
    times: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, search: Callable[[str], object], query: str) -> None:
        started = time.perf_counter()
        search(query)
        times[name].append((time.perf_counter() - started) * 1000)

    def write() -> None:
        kb.put_many(corpus.drafts(range(1)))

    started = time.perf_counter()
    if kb.search("The first search reads the vectors.").mode != "hybrid":
        sys.exit("The search used no vectors. Name an empty database.")
    print(f"The first search took {time.perf_counter() - started:.2f} s.")
    for query in queries:
        timed("NumPy scan", lambda q: np.argpartition(-(matrix @ vectors[q]), 10)[:10], query)
        timed("hybrid", kb.search, query)
    others: dict[str, Callable[[str], object]] = {
        "lexical": lambda query: kb.search(query, lexical=True),
        "vectors alone": lambda query: kb.search(corpus.wordless[query]),
        "hybrid, filtered to 1%": lambda query: kb.search(query, where={"tags": "tag7"}),
        "hybrid, filtered to all": lambda query: kb.search(query, untrusted=False),
    }
    for name, search in others.items():
        write()  # This drops what earlier searches cached, so no query is a repeat.
        for query in queries:
            timed(name, search, query)
    for query in queries:
        write()
        timed("hybrid, after a write", kb.search, query)
    recalls = [
        np.isin(
            np.argpartition(-(matrix @ vector), 10)[:10],
            [int(hit.id) for hit in kb.search(corpus.wordless[query])],
        ).mean()
        for query, vector in vectors.items()
    ]
    print(f"Vectors alone found {np.mean(recalls):.1%} of the scan's ten nearest parts.")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder that holds SciFact")
    parser.add_argument("--url", help="a database to fill, or one that an earlier run filled")
    parser.add_argument("--parts", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=300, help="how many to use")
    args = parser.parse_args()
    corpus = Corpus(args.corpora)
    with (
        tempfile.TemporaryDirectory() as folder,
        KnowledgeBase(
            args.url or f"sqlite:///{folder}/kb.db", embedder=corpus, timeout_seconds=600
        ) as kb,
    ):
        load(kb, corpus, args.parts)
        times = measure(kb, corpus, args.parts, [*corpus.queries][: args.queries])
    scan = statistics.median(times["NumPy scan"])
    print("| search | median, ms | ninth decile | median, in scans |\n|---|--:|--:|--:|")
    for name, each in times.items():
        median, slow = statistics.median(each), statistics.quantiles(each, n=10)[-1]
        print(f"| {name} | {median:.1f} | {slow:.1f} | {median / scan:.1f} |")
    if kb.file and statistics.median(times["hybrid"]) >= TARGET * scan:
        sys.exit(f"A hybrid search must take under {TARGET:g} scans.")


if __name__ == "__main__":
    main()
