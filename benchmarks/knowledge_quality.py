"""How well the knowledge base ranks SciFact's abstracts and MuSiQue's passages.

Run with `uv run --extra knowledge python benchmarks/knowledge_quality.py CORPORA [--url URL]`. The
folder holds {scifact,musique}_{corpus,queries}.jsonl. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import math
import secrets
import sqlite3
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import regex

from toolveto_knowledge import Draft, Embedder, Hit, KnowledgeBase, Link, Step
from toolveto_knowledge.embedders import named

CACHE = Path(__file__).parent.parent / ".cache/benchmarks/vectors.db"
DEPTH = 10
#: A hop starts at this many of the best hits.
SEEDS = 3
#: A name that more passages have, such as a country's, says little about any two of them.
MOST_SHARING = 10
NAME = regex.compile(r"\p{Lu}[\p{L}\p{N}'-]+(?: \p{Lu}[\p{L}\p{N}'-]+)*")
WORD = regex.compile(r"\w+")

Row = dict[str, Any]
Ranker = Callable[[KnowledgeBase, str], list[str]]
Metric = Callable[[list[str], set[str]], float]


class CachedEmbedder:
    """An embedder that keeps each vector on disk, by model and text."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self.name = embedder, embedder.name
        CACHE.parent.mkdir(parents=True, exist_ok=True)

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> Any:
        with contextlib.closing(sqlite3.connect(CACHE, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            keys = {
                text: hashlib.sha256(json.dumps([self.name, is_query, text]).encode()).digest()
                for text in texts
            }

            def stored(text: str) -> Any:
                query = "SELECT vector FROM vectors WHERE key = ?"
                return cache.execute(query, [keys[text]]).fetchone()

            if missing := [text for text in keys if not stored(text)]:
                vectors = np.asarray(self._embedder.embed(missing, is_query=is_query), np.float32)
                rows = zip(map(keys.get, missing), map(bytes, vectors), strict=True)
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
            return [np.frombuffer(stored(text)[0], np.float32) for text in texts]


def load(path: Path) -> list[Row]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def add(kb: KnowledgeBase, corpus: list[Row]) -> None:
    for at in range(0, len(corpus), 100):
        rows = corpus[at : at + 100]
        kb.put_many([Draft(id=row["id"], title=row["title"], text=row["text"]) for row in rows])
        print(f"\rAdded {at + len(rows):,} of {len(corpus):,}", end="", file=sys.stderr)
    print(file=sys.stderr)


def shared_names(corpus: list[Row]) -> Iterator[Link]:
    """One link for each two passages that have a rare capitalised phrase in common."""
    words = {word for row in corpus for word in regex.findall(r"\b\p{Ll}+\b", row["text"])}
    holders = defaultdict(set)
    for row in corpus:
        for name in NAME.findall(f"{row['title']}\n{row['text']}"):
            # A word that is also written in lower case may only have begun a sentence.
            if name.lower() not in words:
                holders[name.removeprefix("The ").removesuffix("'s")].add(row["id"])
    rare = {name: ids for name, ids in holders.items() if len(ids) <= MOST_SHARING}
    pairs = {pair: name for name in rare for pair in itertools.combinations(sorted(rare[name]), 2)}
    for (source, target), name in pairs.items():
        yield Link(source=source, label="shares_name", target=target, note=name)


def lexical(kb: KnowledgeBase, query: str) -> list[str]:
    return [hit.id for hit in kb.search(query, limit=DEPTH, lexical=True)]


def hybrid(kb: KnowledgeBase, query: str, **filters: Any) -> list[str]:
    page = kb.search(query, limit=DEPTH, **filters)
    if page.mode != "hybrid":
        sys.exit(f"The search was not hybrid. {' '.join(page.notices)}")
    return [hit.id for hit in page]


def with_a_hop(kb: KnowledgeBase, query: str) -> list[str]:
    """The best hits, and then in turn the best of their neighbours and the other hits."""
    hits = kb.search(query, limit=DEPTH)
    seeds, others = [hit.id for hit in hits[:SEEDS]], [hit.id for hit in hits[SEEDS:]]
    neighbours = in_turn(*(best_neighbours(kb, query, hit, seeds) for hit in hits[:SEEDS]))
    return list(dict.fromkeys([*seeds, *in_turn(neighbours, others)]))[:DEPTH]


def best_neighbours(kb: KnowledgeBase, query: str, hit: Hit, seeds: list[str]) -> list[str]:
    """A hit's neighbours, ranked by the part of the question that the hit leaves open."""
    covered = set(WORD.findall(f"{hit.title} {hit.part.text}".lower()))
    rest = " ".join(word for word in WORD.findall(query) if word.lower() not in covered)
    reached = kb.expand(hit.id, Step(follow="links"), limit=1000)
    return hybrid(kb, rest or query, within=[each.id for each in reached if each.id not in seeds])


def in_turn(*lists: list[str]) -> list[str]:
    return list(filter(None, itertools.chain(*itertools.zip_longest(*lists))))


def ndcg(ranked: list[str], relevant: set[str]) -> float:
    gains = [1 / math.log2(rank + 2) for rank in range(DEPTH)]
    found = sum(gain for gain, id in zip(gains, ranked, strict=False) if id in relevant)
    return found / sum(gains[: len(relevant)])


def recall(ranked: list[str], relevant: set[str]) -> float:
    return len(relevant.intersection(ranked[:DEPTH])) / len(relevant)


#: Each set's metric, and its ways to search with the least score that each must reach.
SETS: dict[str, tuple[Metric, dict[Ranker, float]]] = {
    "scifact": (ndcg, {lexical: 0.67, hybrid: 0.70}),
    "musique": (recall, {hybrid: 0.68, with_a_hop: 0.74}),
}


def measure(kb: KnowledgeBase, folder: Path, name: str) -> bool:
    """Print one set's rows, and return whether it met its targets."""
    metric, targets = SETS[name]
    corpus, queries = (load(folder / f"{name}_{part}.jsonl") for part in ("corpus", "queries"))
    with kb.bulk_load():
        add(kb, corpus)
    if with_a_hop in targets:
        for link in shared_names(corpus):
            kb.link(link.source, link.label, link.target, note=link.note)
    is_met = True
    for ranker, target in targets.items():
        scores = [metric(ranker(kb, each["text"]), set(each["relevant"])) for each in queries]
        mean, error = statistics.mean(scores), statistics.stdev(scores) / math.sqrt(len(scores))
        way = ranker.__name__.replace("_", " ")
        cells = f"{name} | {metric.__name__}@{DEPTH} | {way} | {mean:.3f} | {error:.3f}"
        print(f"| {cells} | {target:.2f} |", flush=True)
        is_met &= mean >= target
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--url", help="a scratch database, which keeps what is added to it")
    parser.add_argument("--embedder", default="local", help="local, or openai:MODEL")
    options = parser.parse_args()
    print("| set | metric | search | score | standard error | target |\n|---|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        url = options.url or f"sqlite:///{scratch}/kb.db"
        with KnowledgeBase(url, embedder=CachedEmbedder(named(options.embedder))) as kb:
            run = secrets.token_hex(4)
            met = [measure(kb.in_namespace(f"{n}-{run}"), options.corpora, n) for n in SETS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
