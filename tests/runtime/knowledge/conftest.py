import pytest

from support.knowledge import HashingEmbedder
from support.postgres import pgvector  # noqa: F401
from toolveto_knowledge import KnowledgeBase


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """An empty database, of each sort in turn."""
    if request.param == "postgresql":
        return request.getfixturevalue("pgvector").new_database()
    return f"sqlite:///{tmp_path / 'kb.db'}"


@pytest.fixture
def embedder():
    return HashingEmbedder(synonyms={"reimbursement": "refund", "automobile": "car"})


@pytest.fixture
def kb(url, embedder):
    with KnowledgeBase(url, embedder=embedder) as base:
        yield base
