"""Rows, items and statements that look like earlier ones are still judged by what they do."""

import pytest
import sqlglot

from support import guard_of, rule, verdict, where

DIALECTS = ["postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery", "teradata"]


def judge(value, sql, dialect="postgres", op="sql"):
    return verdict(guard_of(rule("denylist", where("sql", op, value, dialect=dialect))), sql=sql)


@pytest.mark.parametrize(
    ("condition", "harmless", "always"),
    [
        ("{} = {}", (1, 2), (3, 3)),
        ("{} < {}", (2, 1), (1, 2)),
        ("a = {} OR a <> {}", (1, 2), (3, 3)),
        ("a LIKE {}", ("'a'",), ("'%'",)),
        ("NOT {} IN (1, 2, 3)", (1,), (4,)),
        ("{} NOT IN (1, 2, 3)", (1,), (4,)),
        ("a IN ({}, 9) OR NOT a IN ({}, 9)", (1, 2), (3, 3)),
    ],
)
def test_a_literal_that_makes_a_where_always_true_is_seen(condition, harmless, always):
    first, second = (f"DELETE FROM t WHERE {condition.format(*v)};" for v in (harmless, always))
    assert judge("unbounded", first) == "allow"
    assert judge("unbounded", first + second) == "deny"


@pytest.mark.parametrize(
    ("dialect", "condition"), [("mysql", "a = 1 || a <> {}"), ("teradata", "a = {} OR a NE 1")]
)
def test_data_is_compared_with_the_literals_that_are_not_data(dialect, condition):
    first, second = (f"DELETE FROM t WHERE {condition.format(value)};" for value in (2, 1))
    assert judge("unbounded", first, dialect) == "allow"
    assert judge("unbounded", first + second, dialect) == "deny"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM 'a'; SELECT * FROM 'pay'",
        "INSERT INTO 'a' VALUES (1); INSERT INTO 'pay' VALUES (1)",
        "INSERT INTO t VALUES ((SELECT 1 FROM 'a')), ((SELECT 1 FROM 'pay'))",
        "INSERT INTO t VALUES ((SELECT 1 FROM 'a')); INSERT INTO t VALUES ((SELECT 1 FROM 'pay'))",
        "INSERT INTO t SELECT * FROM (VALUES (1)) v, 'a';"
        "INSERT INTO t SELECT * FROM (VALUES (1)) v, 'pay'",
        "SELECT 1 FROM t WHERE a IN (1, 2, (SELECT 1 FROM pay), 3, 4)",
    ],
)
def test_a_table_is_not_taken_for_data(sql):
    assert judge("pay", sql, "sqlite", "sql_table") == "deny"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("INSERT INTO t VALUES (1, 'a'), (-2.5, NULL), (3, '); DROP TABLE t; --')", "allow"),
        ("INSERT INTO t VALUES (1, 'a'), (2, 'b'); DROP TABLE t; SELECT (3)", "deny"),
        ("INSERT INTO t VALUES (abs(1)), (abs(2)), (tidy(3)), (abs(4)), (5), (6)", "ask"),
        ("INSERT INTO t VALUES (1), (2), (3, 'open), (4)", "ask"),
        ("SELECT 1 FROM t WHERE a IN (1, 2, tidy(3), 4, 5)", "ask"),
    ],
)
def test_nothing_hides_among_repeats(dialect, sql, expected):
    assert judge("drop", sql, dialect) == expected


def test_the_same_text_is_read_anew_inside_a_comment_that_runs():
    sql = "SELECT 1 */* tidy() /*! */ + 2"
    assert judge("write", sql, "mysql") == "allow"
    assert judge("write", f"{sql}; /*! {sql}", "mysql") == "ask"


def test_rows_whose_end_depends_on_the_servers_settings_are_opaque():
    sql = r"INSERT INTO t VALUES (1), ('a\'); DROP TABLE t; -- '), (2)"
    assert judge("drop", sql, "mysql") == "ask"


@pytest.mark.parametrize(
    ("start", "part", "end"),
    [
        ("INSERT INTO t VALUES ", "({0}, 'a{0}', now()), ", "(0, '', now())"),
        ("SELECT 1 FROM t WHERE a IN (", "{0}, ", "0)"),
        ("", "UPDATE t SET a = 'a{0}' WHERE id = {0}; INSERT INTO t VALUES ({0}), ({0});", ""),
    ],
)
def test_what_is_parsed_does_not_grow_with_the_data(monkeypatch, start, part, end):
    parsed, tokenize = [], sqlglot.Dialect.tokenize
    monkeypatch.setattr(
        sqlglot.Dialect, "tokenize", lambda self, sql: parsed.append(sql) or tokenize(self, sql)
    )
    assert judge("drop", start + "".join(map(part.format, range(200))) + end) == "allow"
    assert 0 < len("".join(parsed)) < 100
