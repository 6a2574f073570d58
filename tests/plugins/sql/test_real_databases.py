"""What the op calls a read, a real database must run without writing."""

import contextlib
import itertools
import random
import sqlite3

import pytest

import toolveto
from support import where
from support.postgres import postgres  # noqa: F401 (a fixture)
from toolveto_sql._dialects import words

SCHEMA = """
CREATE SCHEMA differential;
SET search_path = differential;
CREATE TABLE t (a int, b text);
INSERT INTO t VALUES (1, 'x'), (2, 'y');
CREATE SEQUENCE s;
CREATE FUNCTION tidy() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING a';
CREATE FUNCTION lower(int) RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING a';
"""
VALUES = [
    *("a", "lower(b)", "a + 1", "b::varchar(1)", "now()", "(SELECT max(a) FROM t)"),
    *("'; DELETE FROM t'", "$q$ $$ ' $q$", "E'\\''", "1 /* /* */ nextval('s') */", "'\\d'"),
    *("nextval('s')", "\"setval\"('s', 3)", "tidy()", "differential.lower(a)", "1 --\r+ tidy()"),
]
QUERIES = [
    "SELECT {} FROM t",
    "SELECT a FROM t WHERE ({})::text IS NOT NULL",
    "SELECT a FROM t, LATERAL (SELECT {}) AS l (v)",
    "WITH c AS (SELECT {} FROM t) TABLE c",
    "SELECT {} FROM t FOR SHARE",
    "SELECT {} AS v INTO made FROM t",
    "WITH c AS (DELETE FROM t RETURNING *) SELECT {} FROM c",
    "UPDATE t SET b = ({})::text",
]
WRAPPERS = [
    *("{}", "{}; -- done", "SHOW search_path; {}", "EXPLAIN {}", "EXPLAIN (ANALYZE off) {}"),
    *("EXPLAIN ANALYZE {}", "EXPLAIN (COSTS off, ANALYSE) {}"),
]
QUOTING = ["'", "''", "\\", "\\'", '"', "$$", "$a$", "E'", "--", "/*", "*/", "\n", "\r", " ", "`"]
QUOTING += ["[", "]", "a", ","]


def reads_among(texts, dialect):
    matcher = where("sql", "sql", "read", dialect=dialect)
    reads = toolveto.selector({"scope": "*", "matcher": matcher})
    return [sql for sql in texts if reads.covers(toolveto.Call("run", {"sql": sql}))]


def oddly_quoted(count):
    """Texts in which a DELETE is code or data, depending on how the noise around it is read."""
    generator = random.Random(0)

    def noise():
        return "".join(generator.choices(QUOTING, k=generator.randint(1, 3)))

    return sorted({f"SELECT 1, {noise()}; DELETE FROM t; --{noise()}" for _ in range(count)})


@pytest.fixture(scope="module")
def read_only(postgres):  # noqa: F811
    assert postgres.run(SCHEMA).returncode == 0
    return lambda *texts: postgres.run("SET search_path = differential", "BEGIN READ ONLY", *texts)


def test_the_server_refuses_a_write(read_only):
    assert "read-only transaction" in read_only("SELECT tidy()").stderr


def test_every_read_succeeds_in_a_read_only_transaction(read_only):
    combinations = itertools.product(WRAPPERS, QUERIES, VALUES)
    texts = [wrapper.format(query.format(value)) for wrapper, query, value in combinations]
    reads = reads_among(texts, "postgres")
    assert len(texts) / 3 < len(reads) < len(texts)
    done = read_only(*reads)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_no_quoting_hides_a_write_from_postgres(read_only, conforming):
    reads = reads_among(oddly_quoted(4_000), "postgres")
    assert len(reads) > 20
    setup = [f"SET standard_conforming_strings = {conforming}", "\\set ON_ERROR_STOP off"]
    done = read_only(*setup, "\\set ON_ERROR_ROLLBACK on", *reads, "SELECT 'finished'")
    assert done.stdout.endswith("finished\n")
    assert "read-only transaction" not in done.stderr


def test_postgres_marks_no_harmless_function_as_volatile(read_only):
    built_in = "pronamespace = 'pg_catalog'::regnamespace"
    query = f"SELECT proname FROM pg_proc WHERE provolatile = 'v' AND {built_in}"
    volatile = read_only(query).stdout.split()
    # These give a new answer each time, but change nothing.
    assert set(volatile) & words("harmless_functions", "all", "postgres") == {
        *("clock_timestamp", "currval", "gen_random_uuid", "random", "timeofday"),
        *("pg_database_size", "pg_indexes_size", "pg_is_in_recovery", "pg_relation_size"),
        *("pg_table_size", "pg_total_relation_size"),
    }


def test_no_quoting_hides_a_write_from_sqlite():
    reads = reads_among(oddly_quoted(4_000), "sqlite")
    assert len(reads) > 20
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
        for sql in reads:
            with contextlib.suppress(sqlite3.OperationalError):
                database.executescript(sql)
            assert database.total_changes == 1, sql
