"""What a knowledge base must also do on PostgreSQL, beyond the contract of both databases."""

import multiprocessing
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

from toolveto_knowledge import Draft, EmbedderChanged, KnowledgeBase, KnowledgeError
from toolveto_knowledge._stores.postgresql import vectors as vector_index
from toolveto_knowledge._stores.postgresql import words as word_index
from toolveto_knowledge._stores.tables import parts
from toolveto_store.databases import StoreUnavailable


class Points:
    """An embedder that gives each number a point of its own, in a space of eight directions."""

    def __init__(self, dimensions=16):
        self.name = f"points-{dimensions}"
        self._directions = np.random.default_rng(0).normal(size=(8, dimensions))

    def embed(self, texts, *, is_query=False):
        seeds = [int(text.strip("#n")) if text[0] in "#n" else 0 for text in texts]
        points = np.array([np.random.default_rng(seed).normal(size=8) for seed in seeds])
        vectors = points @ self._directions
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def nearest(self, query, numbers, count):
        numbers = list(numbers)
        # PostgreSQL keeps vectors in half precision, which decides near ties.
        rounded = self.embed([query, *(f"n{each}" for each in numbers)]).astype("f2").astype("f8")
        nearness = rounded[1:] @ rounded[0]
        return [str(numbers[at]) for at in np.argsort(-nearness)[:count]]


#: It shares no word with any part, so only vectors rank.
QUERY = "#1000000"


def put(kb, numbers, **more):
    kb.put_many(Draft(id=str(each), text=f"n{each}", **more) for each in numbers)


def ids(page):
    return [hit.id for hit in page]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def name_of(url):
    return psycopg.conninfo.conninfo_to_dict(url)["dbname"]


def graphs(url):
    """How many vectors each table with an HNSW index holds."""
    tables = sql(url, "SELECT tablename FROM pg_indexes WHERE indexdef LIKE '%hnsw%' ORDER BY 1")
    return [sql(url, f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables]


def selecting(numbers):
    return parts.select().with_only_columns(parts.c.number).where(parts.c.number.in_(numbers))


def ranked(kb, count, among=None):
    """The index's own ranking. `search` would hide a short one, by asking again for more."""
    with kb._store.reading(kb.namespace) as (connection, space, index):
        return index.rank_by_vector(connection, space, Points().embed([QUERY])[0], count, among)


@pytest.fixture
def database(pgvector, monkeypatch):
    """A database in which even a few hundred vectors get a graph, and are searched through it."""
    monkeypatch.setattr(vector_index, "_GRAPH_FROM", 16 * 200)
    monkeypatch.setattr(vector_index, "_FEW_PARTS", 20)
    url = pgvector.new_database()
    sql(url, f"ALTER DATABASE {name_of(url)} SET enable_sort = off")
    return url


@pytest.fixture
def kb(database):
    with KnowledgeBase(database, embedder=Points()) as kb:
        yield kb


def test_words_rank_as_in_sqlite_whatever_another_namespace_holds(database, tmp_path, monkeypatch):
    monkeypatch.setattr(word_index, "_BATCH_PARTS", 40)
    choose, words = random.Random(0), [f"w{n}" for n in range(60)]
    weights = [1 / n for n in range(1, 61)]
    texts = [" ".join(choose.choices(words, weights, k=choose.randrange(60))) for _ in range(180)]
    queries = [" ".join(choose.sample(words, choose.randint(1, 4))) for _ in range(15)]
    rankings = []
    for url in (f"sqlite:///{tmp_path}/kb.db", database):
        with KnowledgeBase(url) as kb:
            if url == database:
                kb.in_namespace("other").put_many(Draft(text=each) for each in queries * 10)
            kb.put_many(Draft(id=str(n), text=text) for n, text in enumerate(texts[:150]))
            kb.put_many(Draft(id=str(n), text=text) for n, text in enumerate(texts[150:]))
            for id in ("3", "40", "41"):
                kb.delete(id)
            kb.restore("40")
            rankings.append([ids(kb.search(query)) for query in queries])
    assert rankings[0] == rankings[1]
    assert all(rankings[0])


def test_erased_parts_leave_nothing_in_the_index(kb, database):
    kb.put(id="all", text="n1")
    put(kb, range(300), parent="all")
    kb.delete("all", erase=True)
    for name in ("postings", "part_terms", "vectors"):
        assert sql(database, f"SELECT count(*) FROM toolveto_knowledge_{name}") == [(0,)]
    assert sql(database, "SELECT parts, words FROM toolveto_knowledge_word_totals") == [(0, 0)]
    assert graphs(database) == [0]


def test_a_graph_gives_as_many_parts_as_are_asked_for(kb, database):
    with kb.bulk_load():
        kb.put(id="long", parts=[f"n{each}" for each in range(3000)])
    assert graphs(database) == [3000]
    assert sql(database, "SELECT pg_relation_size('toolveto_knowledge_vectors')") == [(0,)]
    nearest = [int(each) + 1 for each in Points().nearest(QUERY, range(3000), 3000)]
    # pgvector now gives up as early as it would in a large graph.
    sql(database, f"ALTER DATABASE {name_of(database)} SET hnsw.max_scan_tuples = 300")
    kb.close()

    assert ranked(kb, 10) == nearest[:10]
    assert len(set(ranked(kb, 2500))) == 2500
    assert sorted(ranked(kb, 4000)) == sorted(nearest)
    for chosen in (nearest[-15:], nearest[-200:], nearest[::2]):
        found = ranked(kb, 10, selecting(chosen))
        assert len(found) == 10
        assert set(found) <= set(chosen[:12])

    with kb._store.writing(kb.namespace) as (connection, space, index):
        index.remove(connection, space, nearest[:-50])
    assert set(ranked(kb, 40)) <= set(nearest[-50:])
    assert len(ranked(kb, 40)) == 40


def test_a_small_namespace_is_searched_exactly_beside_a_large_one(kb, database):
    small = kb.in_namespace("small")
    put(small, range(1000, 1030))
    before = small.search(QUERY, limit=30)
    put(kb, range(400))
    assert graphs(database) == [400]
    assert small.search(QUERY, limit=30) == before
    assert ids(before) == Points().nearest(QUERY, range(1000, 1030), 30)


def test_namespaces_have_vectors_of_different_lengths(database):
    for dimensions in (384, 1536, 3072, 4096):
        model = Points(dimensions)
        with KnowledgeBase(database, namespace=model.name, embedder=model) as kb:
            put(kb, range(30))
            assert ids(kb.search(QUERY, limit=5)) == model.nearest(QUERY, range(30), 5)
    assert graphs(database) == [30, 30, 30]  # pgvector has no index for the longest.
    with (
        KnowledgeBase(database, embedder=Points(16_001)) as kb,
        pytest.raises(KnowledgeError, match="16,001 dimensions"),
    ):
        put(kb, [1])


def test_a_write_adds_a_bounded_number_of_vectors_to_the_graph(kb, database, monkeypatch):
    monkeypatch.setattr(vector_index, "_MOST_MOVED_BY_A_WRITE", 16 * 100)
    put(kb, range(150))
    assert graphs(database) == []
    put(kb, range(150, 300))
    assert graphs(database) == [100]
    assert ids(kb.search(QUERY, limit=20)) == Points().nearest(QUERY, range(300), 20)
    put(kb, range(300, 310))
    assert graphs(database) == [120]


def test_a_bulk_load_is_searchable_at_once_and_indexed_at_its_end(kb, database):
    indexed = []
    # The first builds a graph, the second adds to it, and the last two build it again.
    for start, end in ((0, 250), (250, 260), (260, 400), (400, 550)):
        with kb.bulk_load():
            put(kb, range(start, end))
            assert graphs(database) == indexed
            assert ids(kb.search(QUERY)) == Points().nearest(QUERY, range(end), 10)
        assert graphs(database) == (indexed := [end])
        assert ids(kb.search(QUERY)) == Points().nearest(QUERY, range(end), 10)


def test_an_empty_bulk_load_finishes_one_that_was_interrupted(kb, database):
    def interrupted():
        with kb.bulk_load():
            put(kb, range(250))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert graphs(database) == []
    with kb.bulk_load():
        pass
    assert graphs(database) == [250]


def test_a_graph_is_replaced_with_the_embedder_and_an_overtaken_search_is_refused(kb, database):
    put(kb, range(250))
    with (
        KnowledgeBase(database, embedder=Points(32)) as newer,
        kb._store.reading(kb.namespace) as (connection, space, index),
    ):
        assert newer.embed(replace=True) == 250
        assert graphs(database) == [250]
        assert ids(newer.search(QUERY)) == Points(32).nearest(QUERY, range(250), 10)
        with pytest.raises(EmbedderChanged, match="during the search"):
            index.rank_by_vector(connection, space, Points().embed([QUERY])[0], 10, None)


def test_a_plain_role_needs_pgvector_only_for_vectors_and_in_any_schema(database):
    role = name_of(database)
    sql(database, f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    url = database.replace("tester@", f"{role}@")
    with KnowledgeBase(url) as lexical, KnowledgeBase(url, embedder=Points()) as kb:
        put(lexical, range(250))
        lexical.delete("0")
        assert ids(lexical.search("n7")) == ["7"]
        with pytest.raises(KnowledgeError, match="Have a superuser run `CREATE EXTENSION vector`"):
            kb.embed()
        sql(database, "CREATE SCHEMA more; GRANT USAGE ON SCHEMA more TO PUBLIC")
        sql(database, "CREATE EXTENSION vector SCHEMA more")
        with kb.bulk_load():
            kb.embed()
        assert graphs(database) == [249]
        assert ids(kb.search(QUERY)) == Points().nearest(QUERY, range(1, 250), 10)


def test_a_server_without_pgvector_is_named(kb, database):
    # The cluster has pgvector, so this database's list of extensions is made to leave it out.
    sql(
        database,
        "CREATE OR REPLACE VIEW pg_catalog.pg_available_extensions AS "
        + sql(database, "SELECT pg_get_viewdef('pg_available_extensions')")[0][0].rstrip(";")
        + " WHERE e.name <> 'vector'",
    )
    with pytest.raises(KnowledgeError, match=r"has no pgvector.*Install pgvector 0\.8"):
        put(kb, [1])
    assert kb.get("1") is None


def test_an_old_pgvector_is_named(kb, database):
    sql(database, "CREATE EXTENSION vector")
    sql(database, "UPDATE pg_extension SET extversion = '0.6.0' WHERE extname = 'vector'")
    with pytest.raises(KnowledgeError, match=r"pgvector 0\.6\.0.*ALTER EXTENSION vector UPDATE"):
        put(kb, [1])


def test_a_failed_copy_is_an_outage_and_writes_nothing(kb, database):
    put(kb, [1])
    sql(database, "ALTER TABLE toolveto_knowledge_vectors ADD CHECK (part < 2)")
    with pytest.raises(StoreUnavailable, match="violates check constraint"):
        put(kb, [2])
    assert ids(kb.search("n2")) == ["1"]


def test_threads_load_and_search_through_pgbouncer_and_leave_no_setting(pgvector, database):
    name = name_of(database)

    def work(kb):
        for start in (0, 220):
            with kb.bulk_load():
                put(kb, range(start, start + 220))
        return ids(kb.search(QUERY))

    with pgvector.pgbouncer() as port:
        url = f"postgresql://tester@127.0.0.1:{port}/{name}"
        with KnowledgeBase(url, embedder=Points()) as kb, ThreadPoolExecutor() as threads:
            found = list(threads.map(work, map(kb.in_namespace, "abc")))
        for _ in range(2):
            assert sql(url, "SELECT name FROM pg_settings WHERE source = 'session'") == []
            assert sql(url, "SELECT name FROM pg_prepared_statements") == []
    assert found == [Points().nearest(QUERY, range(440), 10)] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_processes_write_beside_their_parent(kb):
    put(kb, range(150))
    forks = multiprocessing.get_context("fork")
    children = [forks.Process(target=put, args=(kb, range(n, n + 50))) for n in (150, 200)]
    for child in children:
        child.start()
    put(kb, range(250, 300))
    for child in children:
        child.join(30)
    assert [child.exitcode for child in children] == [0, 0]
    assert ids(kb.search(QUERY, limit=20)) == Points().nearest(QUERY, range(300), 20)
