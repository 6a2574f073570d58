"""A knowledge base, as each version stored it. Never edit a sample: add one."""

import contextlib
import shutil
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import pytest

from toolveto_knowledge import KnowledgeBase, KnowledgeError, Origin

SAMPLES = sorted(Path(__file__).parent.glob("samples/*/knowledge.db"))


class Vowels:
    name = "vowels"

    def embed(self, texts, *, is_query=False):
        return [[text.count(vowel) for vowel in "aeiou"] for text in texts]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda file: file.parent.name)
def test_a_stored_base_opens_whole(sample, tmp_path):
    url = f"sqlite:///{shutil.copy(sample, tmp_path)}"
    with KnowledgeBase(url, namespace="acme", embedder=Vowels()) as kb:
        (ticket,) = kb.find_objects(where={"status": "open", "due": {"lt": "2027-01-01"}})
        assert (ticket.parent, ticket.origin) == ("refunds", Origin("s1", True, "webfetch"))
        assert ticket.fields["due"] == datetime(2026, 6, 1, tzinfo=UTC)
        assert [(each.id, each.link.note) for each in kb.expand("t1", "cited")] == [
            ("refunds", "Late.")
        ]
        for query, position in [("cafe ordering", 0), ("退款", 1)]:
            assert [hit.part.position for hit in kb.search(query, lexical=True)] == [position]
        assert kb.search("u")[0].id == "t1"
        assert (kb.restore("old"), kb.text("old")) == (1, "Withdrawn.")


def test_a_base_from_a_later_version_is_refused(tmp_path):
    file = shutil.copy(SAMPLES[0], tmp_path)
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE toolveto_knowledge_version SET version = 99")
    with pytest.raises(KnowledgeError, match=r"version 99.*Upgrade toolveto"):
        KnowledgeBase(f"sqlite:///{file}").search("refunds")
