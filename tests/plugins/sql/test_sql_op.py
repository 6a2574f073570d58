import logging

import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT, guard_of, refusal, rule, verdict, where
from toolveto import Call, Guard

DIALECTS = ["postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery", "teradata", None]


def sql_test(value, dialect="postgres", op="sql", **keys):
    return where("sql", op, value, **({"dialect": dialect} if dialect else {}), **keys)


def finds(value, sql, dialect="postgres", **keys):
    """What a restricting test says: True, False or "opaque"."""
    guard = guard_of(rule("denylist", sql_test(value, dialect, **keys)))
    return {"deny": True, "allow": False, "ask": "opaque"}[verdict(guard, sql=sql)]


def permits(value, sql, dialect="postgres", **keys):
    guard = guard_of(rule("allowlist", sql_test(value, dialect, **keys)), default="deny")
    return verdict(guard, sql=sql) == "allow"


def class_of(sql, dialect="postgres", **keys):
    is_write = finds("write", sql, dialect, **keys)
    assert permits("read", sql, dialect, **keys) == (is_write is False)
    return {True: "write", False: "read"}.get(is_write, is_write)


def cases(**by_dialect):
    return [
        pytest.param(dialect.replace("portable", ""), sql, id=f"{dialect}-{sql[:60]}")
        for dialect, texts in by_dialect.items()
        for sql in texts
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT replace(sku, '-', '') FROM parts; -- tidy", "read"),
        ("select 'DROP TABLE t; it''s' /* ; DELETE */ FROM t;; SELECT 2", "read"),
        ("WITH a (n) AS (SELECT 1) SELECT count(*) FROM a UNION ALL SELECT 2", "read"),
        ("SELECT CASE WHEN a IN (1, 2) THEN 1 ELSE 0 END FROM t WHERE NOT (b = 1)", "read"),
        ("SELECT sum(a) OVER (PARTITION BY b ORDER BY (c)) FROM t JOIN u ON (t.a = u.a)", "read"),
        ("SELECT CAST(a AS DECIMAL(9, 2)) FROM t WHERE EXISTS (SELECT 1 FROM größe)", "read"),
        ("WITH old AS (SELECT id FROM carts) DELETE FROM carts WHERE id IN (SELECT 1)", "write"),
        ("SELECT 1; DROP TABLE t", "write"),
        ("SELECT * INTO copy FROM t", "write"),
        ("SELECT * FROM t FOR UPDATE", "write"),
        ("INSERT INTO t VALUES (", "write"),
        ("DROP TABLE 'open", "write"),
        ("VACUUM", "write"),
        ("BEGIN", "write"),
        ("SET x = 1", "write"),
        ("CALL tidy()", "write"),
        ("SELECT tidy()", "opaque"),
        ("SELECT * FROM tidy(1)", "opaque"),
        ("SELECT mine.lower(a) FROM t", "opaque"),
        ('SELECT "lower"(a) FROM t', "opaque"),
        ("SELECT levenshtein(a, b) FROM t", "opaque"),
        ("SELECT FROM WHERE", "opaque"),
        ("SELECT 'open", "opaque"),
        ("SELECT 1 /* open", "opaque"),
        ("SELECT 1 \\! ls", "opaque"),
        ("SELECT 1\0; DROP TABLE t", "opaque"),
        ("\u017felect 1", "opaque"),
        ("tidy", "opaque"),
        (7, "opaque"),
    ],
)
def test_every_dialect(sql, expected, dialect):
    assert class_of(sql, dialect) == expected


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=[
            "SELECT $$'; DROP TABLE t$$, $a$ $$ $a$, E'\\'; DROP', $1",
            "SELECT /* /* nested */ ; DROP TABLE t */ 1",
            "SELECT a FROM t WHERE a ~ '\\d+' AND b LIKE 'x' ESCAPE '\\'",
            "SELECT pg_catalog.lower(a), b::varchar(3), c->>'k', d @> '{}' FROM t",
            "SELECT box '(1,1,0,0)' <<| b FROM t",
            "SELECT count(*) FILTER (WHERE a) FROM generate_series(1, 3) AS g(a)",
            "EXPLAIN DELETE FROM t",
            "EXPLAIN (ANALYZE false, COSTS off) DELETE FROM t",
            "EXPLAIN (ANALYZE, BUFFERS) SELECT 1",
            "EXPLAIN (SELECT 1)",
            "TABLE t",
            "VALUES (1), (2)",
        ],
        mysql=[
            "SELECT `a;b`, 'it\\'s', \"x\" FROM t # ; DROP TABLE t",
            "SELECT /*!40001 SQL_NO_CACHE */ * FROM 2fa USE INDEX (i) LIMIT 1, 2",
            "SELECT /*+ NO_ICP(t) */ IF(a, 1--1, @@version), group_concat(b SEPARATOR ',') FROM t",
            "SELECT date_add(now(), INTERVAL 1 DAY), a->>'$.b', @v FROM t",
            "DESCRIBE t",
            "SHOW CREATE TABLE t",
            "SHOW COLUMNS FROM t WHERE lower(Field) IN ('a')",
            "EXPLAIN FORMAT=JSON UPDATE t SET a = 1",
        ],
        sqlite=[
            "SELECT [a;b], `c`, \"d\", strftime('%Y', e) FROM t WHERE f = :f AND g = ?",
            "EXPLAIN QUERY PLAN DELETE FROM t",
            "PRAGMA table_info(t)",
        ],
        tsql=[
            "SELECT TOP (5) [drop], N'x', @delete FROM dbo.t WITH (NOLOCK)",
            "SELECT a FROM #t ORDER BY a OFFSET 1 ROWS FETCH NEXT 2 ROWS ONLY",
            "SELECT 1 SELECT dateadd(day, 1, getdate())\nGO\nSELECT convert(varchar(9), 1)",
            "SELECT a FROM t CROSS APPLY string_split(b, ',') FOR JSON PATH",
            "SELECT stuff((SELECT ',' + a FROM t FOR XML PATH('')), 1, 1, '')",
        ],
        snowflake=[
            "SELECT $$;DROP$$, 'it\\'s', v:a.b::string FROM t // ; DROP TABLE t",
            "SELECT f.value FROM t, LATERAL flatten(input => t.v) f QUALIFY rank() OVER () = 1",
            "SHOW TABLES ->> SELECT * FROM $1",
            "DESCRIBE TABLE t",
        ],
        bigquery=[
            "SELECT '''a'; DROP''', r'\\d', \"x\" FROM `p.d.t` # ; DROP TABLE t",
            "SELECT * EXCEPT (a), SAFE.parse_date('%F', b), c[OFFSET(0)] FROM app-1.d.t, UNNEST(x)",
            "SELECT STRUCT(1 AS a), date_trunc(d, MONTH), @p FROM t",
        ],
        teradata=[
            "SEL TOP 3 a FROM t",
            "LOCKING ROW FOR ACCESS SELECT zeroifnull(a) FROM t SAMPLE 5",
            "HELP TABLE t",
        ],
    ),
)
def test_reads(dialect, sql):
    assert class_of(sql, dialect) == "read"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=[
            "WITH old AS (SELECT id FROM carts) "
            "DELETE FROM carts USING old WHERE carts.id = old.id",
            "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
            "SELECT * FROM (SELECT * FROM t FOR NO KEY UPDATE) s",
            "SELECT nextval('s')",
            "SELECT pg_catalog.NEXTVAL /* */ ('s')",
            "SELECT \"nextval\"('s')",
            "SELECT 1 FROM t ORDER BY pg_terminate_backend(pid)",
            "SELECT 1into t",
            "SELECT 1 --\r; DROP TABLE t",
            "SELECT 'a\\'; DROP TABLE t; --'",
            "SELECT $a$ $$ ' $a$; DROP TABLE t; --'",
            "SELECT 1 AS a$$; DROP TABLE t; --$$",
            "SELECT /* /* */ ' */ 1; DROP TABLE t; --'",
            "SELECT 1 {#; DROP TABLE t; #}",
            "EXPLAIN ANALYZE DELETE FROM t",
            "EXPLAIN ANALYSE VERBOSE DELETE FROM t",
            'EXPLAIN (COSTS off, "analyze") DELETE FROM t',
            "EXPLAIN (ANALYZE off, ANALYZE on) DELETE FROM t",
            "EXPLAIN ANALYZE EXECUTE plan",
            "EXPLAIN EXECUTE plan(nextval('s'))",
            "COPY t TO STDOUT",
        ],
        mysql=[
            "SELECT 1 /*! ; DROP TABLE t */",
            "SELECT 1 /*!50000 INTO OUTFILE 'f' */",
            "SELECT 1 /*M! INTO @a */",
            "/*!50000DROP TABLE t*/",
            "SELECT 1--1; DROP TABLE t",
            "SELECT 1 /* /* */; DROP TABLE t; -- */",
            "SELECT 'a\\''; DROP TABLE t; -- '",
            "SELECT 1e1INTO @a",
            "SELECT @a := 1",
            "SELECT * FROM t LOCK IN SHARE MODE",
            "SHOW TABLES WHERE get_lock('a', 1)",
            "DESC ANALYZE DELETE t FROM t JOIN u",
            "EXPLAIN FORMAT=JSON INTO @a SELECT 1",
        ],
        sqlite=[
            "SELECT [a]]; DROP TABLE t; --]",
            "SELECT load_extension('x')",
            "PRAGMA writable_schema = 1",
            "EXPLAIN PRAGMA foreign_keys = 0",
        ],
        tsql=[
            "SELECT 1 DROP TABLE t",
            "SELECT 1DELETE t",
            "SELECT 1eEXEC p",
            "SELECT 1 SHUTDOWN",
            "SELECT * FROM t COMMIT",
            "SELECT CASE WHEN 1 = 1 THEN 1 END UPDATE t SET a = 1",
            "SELECT NEXT VALUE FOR s",
            "SELECT * FROM t WITH (UPDLOCK)",
            "SHOW x DROP TABLE t",
        ],
        snowflake=[
            "SELECT s.nextval",
            "SHOW TABLES ->> DROP TABLE t",
            "SELECT 1 // '\n; DROP TABLE t; --'",
            "SELECT system$cancel_query('q')",
        ],
        bigquery=["SELECT '''a'b'''; DROP TABLE t; --'", "EXPORT DATA OPTIONS () AS SELECT 1"],
        teradata=["DEL t ALL", "LOCKING t FOR WRITE SEL * FROM t", "LOCK ROW FOR ACCESS DEL t"],
    ),
)
def test_writes_that_look_like_reads(dialect, sql):
    assert class_of(sql, dialect) == "write"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=[
            "SELECT 'a\\''; DROP TABLE t; --'",
            "SELECT E'a'\n'\\'', '\\'; DROP TABLE t; --'",
            "SELECT U&\"\\006eextval\"('s')",
            "SELECT query_to_xml('DELETE FROM t', true, true, '')",
            "SELECT a OPERATOR(mine.+) b",
            "SELECT filter(a, b)",
            "SELECT $a$ open",
            "EXPLAIN EXECUTE plan(tidy())",
        ],
        mysql=[
            "SELECT 'a\\'; DROP TABLE t; -- '",
            'SELECT "a\\"; DROP TABLE t; -- "',
            "SELECT 1 /*!99999 ,' */; DROP TABLE t; -- ' */",
            "SELECT tidy /*!99999 ,abs */ (1)",
            "SELECT /*!10000 tidy */ /*!99999 ,abs */ (1)",
            "SELECT 1 -- \r'\n; DROP TABLE t; -- '",
            "EXPLAIN SELECT * FROM (SELECT tidy()) s",
        ],
        sqlite=["SELECT $abs(') ; DROP TABLE t; --')"],
        tsql=[
            "SELECT 1 --\rDROP TABLE t",
            "SELECT 1\u00a0SHUTDOWN",
            "SELECT 1 DISABLE TRIGGER a ON t",
            "SELECT 1\nGO\ntidy",
            "SELECT * FROM OPENQUERY(server, 'DELETE FROM t')",
        ],
        snowflake=["SELECT 1 /* /* */ ; DROP TABLE t; */"],
        bigquery=["SELECT * FROM EXTERNAL_QUERY('c', 'DELETE FROM t')"],
        portable=[
            "SELECT 1 SHUTDOWN",
            "SELECT 'a\\''; DROP TABLE t; --'",
            "SELECT `'`; DROP TABLE t; --'",
            "SELECT $$'$$; DROP TABLE t; --'",
            "SELECT 1 /*! INTO @a */",
            "SELECT 1--1 INTO @a",
            "SELECT now()",
        ],
    ),
)
def test_what_has_no_sure_reading_is_opaque(dialect, sql):
    assert class_of(sql, dialect) == "opaque"


@pytest.mark.parametrize("sql", ["", ";", "-- nothing", None])
def test_no_statement_is_neither_restricted_nor_permitted(sql):
    assert (finds("write", sql), permits("read", sql)) == (False, False)


def test_listed_functions_are_trusted_by_their_whole_name():
    listed = {"functions": ["Tidy", "billing.total", "nextval"]}
    assert class_of('SELECT TIDY(), "Tidy"(), Billing.total(1)', **listed) == "read"
    assert class_of("SELECT other.tidy()", **listed) == "opaque"
    assert class_of("SELECT total(1)", **listed) == "opaque"
    assert class_of("SELECT nextval('s')", **listed) == "write"
    assert permits("insert", "INSERT INTO t VALUES (nextval('s'))", **listed)


@pytest.mark.parametrize(
    ("value", "sql", "found", "permitted"),
    [
        ("drop", "drop table t", True, True),
        ("DROP", "DROP OWNED BY pat", True, True),
        ("drop", "SELECT 'drop'", False, False),
        ("drop", "VACUUM FULL t", False, False),
        ("drop", "GRANT SELECT, DELETE ON t TO pat", False, False),
        ("drop", "CREATE TABLE t (a int REFERENCES u (a) ON DELETE CASCADE)", False, False),
        ("drop", "ALTER TABLE t DROP COLUMN a", True, False),
        ("drop", "ALTER TABLE t ALTER a DROP NOT NULL", False, False),
        ("drop", "DO $$ BEGIN DROP TABLE t; END $$", "opaque", False),
        ("drop", "CALL tidy()", "opaque", False),
        ("drop", "EXECUTE plan", "opaque", False),
        ("drop", "BEGIN DROP TABLE t", "opaque", False),
        ("drop", "SELECT tidy()", "opaque", False),
        ("drop", "SELECT dblink_exec('DROP TABLE t')", "opaque", False),
        ("drop", "COPY t FROM PROGRAM 'tidy'", "opaque", False),
        ("drop", "SELECT nextval('s')", False, False),
        ("call", "CALL tidy()", True, True),
        ("read", "CALL tidy()", False, False),
        ("ddl", "CREATE INDEX i ON t (a)", True, True),
        ("ddl", "TRUNCATE t", True, True),
        ("ddl", "SELECT * INTO u FROM t", True, False),
        ("ddl", "CREATE TABLE u AS SELECT tidy()", True, False),
        ("ddl", "INSERT INTO t (a) VALUES (1)", False, False),
        ("delete", "WITH d AS (DELETE FROM t RETURNING a) SELECT * FROM d", True, False),
        (["delete", "read"], "WITH d AS (DELETE FROM t RETURNING a) SELECT * FROM d", True, True),
        ("delete", "WITH a AS (SELECT 1) DELETE FROM t", True, True),
        ("delete", "EXPLAIN ANALYZE DELETE FROM t", True, True),
        ("delete", "EXPLAIN DELETE FROM t", False, False),
        ("explain", "EXPLAIN ANALYZE DELETE FROM t", True, False),
        ("delete", "MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN DELETE", True, False),
        ("merge", "MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN DELETE", True, True),
        (
            "merge",
            "MERGE INTO t USING u ON a WHEN NOT MATCHED THEN INSERT (a) VALUES (1)",
            True,
            True,
        ),
        ("insert", "INSERT INTO t (a) SELECT a FROM u ON CONFLICT (a) DO NOTHING", True, True),
        ("insert", "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 2", True, False),
        ("insert", "WITH d AS (DELETE FROM u RETURNING a) INSERT INTO t TABLE d", True, False),
        ("insert", "INSERT INTO t VALUES (tidy())", True, False),
        ("insert", "INSERT INTO t SELECT pg_terminate_backend(1)", True, False),
        ("select", "SELECT 1", True, True),
        ("select", "SELECT * FROM t FOR UPDATE", True, False),
        ("select", "SELECT tidy()", True, False),
    ],
)
def test_verbs_in_each_direction(value, sql, found, permitted):
    assert (finds(value, sql), permits(value, sql)) == (found, permitted)


@pytest.mark.parametrize(
    ("dialect", "sql", "value"),
    [
        ("tsql", "SET NOCOUNT ON DELETE FROM t", "delete"),
        ("tsql", "IF 1 = 1 BEGIN DROP TABLE IF EXISTS t END", "drop"),
        ("tsql", "INSERT INTO t SELECT 1 TRUNCATE TABLE u", "truncate"),
        ("tsql", "UPDATE t SET a = 1 SELECT a FROM t WHERE a = 1", "unbounded"),
        ("tsql", "DELETE t", "unbounded"),
        ("mysql", "REPLACE INTO t VALUES (1)", "delete"),
        ("mysql", "INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE a = 2", "update"),
        ("mysql", "DELETE FROM t WHERE 1 LIMIT 5", "unbounded"),
        ("sqlite", "INSERT OR REPLACE INTO t VALUES (1)", "delete"),
        ("snowflake", "CREATE OR REPLACE TABLE t (a int)", "drop"),
        ("teradata", "DEL FROM t ALL", "unbounded"),
        ("teradata", "REPLACE VIEW v AS SEL * FROM t", "ddl"),
    ],
)
def test_each_dialects_way_to_do_it_is_found(dialect, sql, value):
    assert finds(value, sql, dialect) is True


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        *((each, True) for each in ("1=1", "true", "x = x", "t.x = X", "(2 > 1)", "'a' = 'a'")),
        *((each, True) for each in ("NOT false", "a = 1 OR 1=1", "1=1 AND true", "a LIKE '%'")),
        *((each, True) for each in ("a = 1 OR a <> 1", "a IS NULL OR a IS NOT NULL", "a IN (a)")),
        *((each, True) for each in ("NOT (a = 1 AND 1=0)", "(a = a) IS TRUE", "EXISTS (SELECT 1)")),
        *((each, False) for each in ("a = 1", "1=1 AND a = $1", "a = 1 OR 1=0", "active", "1=0")),
        *((each, False) for each in ("a IN (SELECT a FROM u)", "t.a = u.a", "a = 1 OR a = 2")),
        *((each, False) for each in ("NOT (a = 1 OR b)", "a LIKE 'x%'", "a IS NOT NULL")),
    ],
)
def test_a_real_where(condition, expected):
    assert finds("unbounded", f"DELETE FROM t WHERE {condition}") is expected
    assert finds("unbounded", f"UPDATE t SET a = 1 WHERE {condition}") is expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("DELETE FROM t -- WHERE a = 1", True),
        ("UPDATE t SET a = (SELECT a FROM u WHERE u.b = t.b)", True),
        ("WITH d AS (DELETE FROM t RETURNING a) SELECT * FROM d WHERE a = 1", True),
        ("EXPLAIN ANALYZE UPDATE t SET a = 1", True),
        ("MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN UPDATE SET b = 1", False),
        ("SELECT * FROM t", False),
        ("DELETE FROM t WHERE ((", "opaque"),
    ],
)
def test_unbounded_statements(sql, expected):
    assert finds("unbounded", sql) == expected


def test_unless_is_judged_on_the_same_statement_which_the_reason_shows():
    excuse = sql_test("scratch", "postgresql", op="sql_table")
    guard = guard_of(rule("denylist", sql_test("write"), unless=excuse))
    assert verdict(guard, sql="DELETE FROM scratch; SELECT * FROM orders") == "allow"
    decision = guard.check(Call("run", {"sql": "DELETE FROM scratch; DELETE FROM orders;"}))
    assert decision.verdict == "deny"
    assert "DELETE FROM orders" in decision.reason
    assert "FROM scratch" not in decision.reason


def test_a_text_is_parsed_once_for_all_rules(monkeypatch):
    parsed = []
    parse = sqlglot.Parser.parse
    monkeypatch.setattr(sqlglot.Parser, "parse", lambda *a: parsed.append(a) or parse(*a))
    tests = [sql_test("drop"), sql_test("ddl", "pg", functions="f"), sql_test("u", op="sql_table")]
    assert verdict(guard_of(*(rule("denylist", t) for t in tests)), sql="SELECT 1") == "allow"
    assert len(parsed) == 1


def test_the_value_may_come_from_the_call():
    test = {"param_path": "sql", "op": "sql", "dialect": "mssql", "value_from": "context.may"}
    guard = guard_of(rule("allowlist", test), default="deny")
    calls = [Call("run", {"sql": "SELECT 1"}, context={"may": m}) for m in ("read", "ddl", "oops")]
    assert [guard.check(call).verdict for call in calls] == ["allow", "deny", "deny"]


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (sql_test("dorp"), "Did you mean 'drop'?"),
        (sql_test("reads"), "Did you mean 'read'?"),
        (sql_test("read", "postgress"), "Did you mean 'postgres'?"),
        (sql_test("t", "oracle", op="sql_table"), "unknown dialect 'oracle'"),
        (sql_test("read", functions="f()"), "not a function's name"),
        (sql_test("a..b", op="sql_table"), "not a table's name"),
    ],
)
def test_bad_settings_are_refused(test, words):
    assert words in refusal(rule("denylist", test))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT '" + "é" * 2**19 + "'",
        "SELECT " + "(" * 50_000 + "1" + ")" * 50_000,
        "SELECT " + "NOT " * 5_000 + "a",
        "SELECT " + "ARRAY[(" * 30 + "1 1",
        "SELECT * FROM t " + "JOIN t " * 60 + "ON",
    ],
    ids=lambda sql: sql[:24],
)
def test_what_is_too_large_or_deep_is_denied(sql):
    guard = guard_of(rule("denylist", sql_test("drop", "postgres")), on_opaque="ignore")
    decision = guard.check(Call("tool", {"sql": sql}))
    assert (decision.verdict, "limit" in decision.reason) == ("deny", True)
    assert not permits("read", sql)


def test_a_flood_of_open_comments_is_opaque():
    assert class_of("SELECT " + "/*" * 100_000) == "opaque"


def test_statements_are_not_logged_but_other_users_of_sqlglot_are_heard(caplog):
    caplog.set_level(logging.DEBUG, "sqlglot")
    assert class_of("ALTER ROLE pat PASSWORD 'hunter2'") == "write"
    assert not caplog.records
    sqlglot.parse_one("ALTER ROLE pat PASSWORD 'x'", read="postgres")
    assert caplog.records


FRAGMENTS = [
    *("SELECT", "WITH", "EXPLAIN", "ANALYZE", "DELETE", "UPDATE", "SET", "FROM", "WHERE"),
    *("TABLE", "AS", "IN", "MERGE", "CREATE"),
    *("t", "1", "f(", "(", ")", ",", ".", ";", "=", "*", "'", '"', "`", "[", "]", "$$", "\\"),
    *("--", "/*", "/*!", "*/", "#", "\n", "\r", "\ud800", "@"),
]


@given(st.lists(st.sampled_from(FRAGMENTS)), st.sampled_from(DIALECTS))
def test_no_text_makes_the_op_fail(fragments, dialect):
    guard = guard_of(rule("ask", sql_test("write", dialect)))
    assert verdict(guard, sql=" ".join(fragments)) != "deny"


@pytest.mark.parametrize(
    ("value", "sql", "found", "permitted"),
    [
        ("pay", 'SELECT * FROM Hr."PAY"', True, True),
        ("pay", "SELECT pay, 'pay' FROM t AS pay -- pay", False, False),
        ("pay", "SELECT (SELECT 1 FROM pay) FROM t", True, False),
        (["pay", "t"], "UPDATE t SET a = 1 FROM pay WHERE t.a = pay.a", True, True),
        ("pay", "SELECT 1", False, False),
        ("pay", "TABLE pay", True, True),
        ("pay", "SELECT * FROM ONLY pay", True, True),
        ("pay", "SELECT * FROM t WHERE a IN (TABLE pay)", True, False),
        ("pay", "SELECT * FROM pay, generate_series(1, 2)", True, True),
        ("pay", "EXPLAIN SELECT * FROM pay", True, True),
        ("pay", "INSERT INTO pay (a) VALUES (1)", True, True),
        ("pay", "DROP TABLE t, pay", True, False),
        ("pay", "TRUNCATE pay", True, True),
        ("pay", "COPY pay TO STDOUT", True, True),
        ("pay", "CREATE TABLE t (LIKE pay)", True, False),
        ("pay", "CREATE TABLE t AS TABLE pay", True, False),
        ("pay", "LOCK pay", True, False),
        ("pay", "GRANT ALL ON pay TO pat", True, False),
        ("pay", "COMMIT", False, False),
        ("pay", "TRUNCATE t CASCADE", "opaque", False),
        ("pay", "DROP SCHEMA hr CASCADE", "opaque", False),
        ("pay", "SELECT tidy() FROM t", "opaque", False),
        ("pay", "SELECT tidy() FROM pay", True, False),
        ("pay", "CALL tidy()", "opaque", False),
        ("hr.pay", "SELECT * FROM db.hr.pay", True, True),
        ("hr.pay", "SELECT * FROM pay", True, False),
        ("hr.pay", "SELECT * FROM sales.pay", False, False),
        ("hr.*", "SELECT * FROM hr.pay", True, True),
        ("größe 1%", 'SELECT * FROM "Größe 1%"', True, True),
        ("pay", "WITH pay AS (SELECT 1) SELECT * FROM PAY", False, False),
        ("pay", "WITH RECURSIVE pay AS (SELECT 1 UNION TABLE pay) TABLE pay", False, False),
        ("pay", "WITH a AS (SELECT * FROM pay) SELECT * FROM a", True, True),
        ("pay", "WITH pay AS (SELECT * FROM pay) SELECT * FROM pay", True, True),
        ("pay", "WITH a AS (TABLE pay), pay AS (SELECT 1) SELECT * FROM a", True, True),
        ("pay", "WITH pay AS (SELECT 1) SELECT * FROM hr.pay", True, True),
        ("pay", 'WITH "PAY" AS (SELECT 1) SELECT * FROM pay', True, True),
        ("pay", "WITH pay AS (SELECT 1) DELETE FROM pay", True, True),
        ("pay", "SELECT * FROM (WITH pay AS (SELECT 1) TABLE pay) a, pay", True, True),
    ],
)
def test_tables_in_each_direction(value, sql, found, permitted):
    assert finds(value, sql, op="sql_table") == found
    assert permits(value, sql, op="sql_table") == permitted


@pytest.mark.parametrize(
    ("dialect", "sql", "found"),
    [
        (None, "SELECT * FROM pay", True),
        ("mysql", "DESCRIBE `pay`", True),
        ("mysql", "SELECT 1 /*! FROM pay */", True),
        ("mysql", "DELETE pay FROM orders pay", False),
        ("mysql", "UPDATE t, pay SET pay.a = 1", True),
        ("mysql", "REPLACE INTO pay VALUES (1)", True),
        ("sqlite", "SELECT * FROM 'pay'", True),
        ("sqlite", "SELECT 1 WHERE 1 IN pay", True),
        ("tsql", "SELECT * FROM server.db.dbo.[Pay]", True),
        ("tsql", "SELECT * FROM db..pay", True),
        ("tsql", "SELECT * FROM #pay, ##pay", False),
        ("tsql", "SELECT * FROM [pay ]", True),
        ("snowflake", "SELECT * FROM IDENTIFIER($name)", "opaque"),
        ("snowflake", "SELECT * FROM TABLE('pay')", "opaque"),
        ("snowflake", "CREATE TABLE t CLONE pay", True),
        ("snowflake", "ALTER TABLE t SWAP WITH pay", True),
        ("bigquery", "SELECT * FROM `app-1.hr.pay`", True),
        ("bigquery", "SELECT * FROM `hr.p*`", "opaque"),
        ("teradata", "LOCKING ROW FOR ACCESS SEL * FROM hr.pay", True),
    ],
)
def test_each_dialects_way_to_name_a_table(dialect, sql, found):
    assert finds("pay", sql, dialect, op="sql_table") == found


@pytest.mark.parametrize(
    ("sql", "expected", "by"),
    [
        ("SELECT count(*) FROM orders", "allow", "reads"),
        ("SELECT 1; DELETE FROM orders", "deny", "no-writes"),
        ("SELECT tidy()", "deny", "no-writes"),
        ("SELECT * FROM hr.Payroll", "deny", "private-tables"),
        ("SELECT most_common_vals FROM pg_stats", "deny", "private-catalogs"),
        ("SELECT * FROM pg_catalog.pg_statistic_ext_data", "deny", "private-catalogs"),
        ("TABLE pg_shadow", "deny", "private-catalogs"),
        ("TABLE pg_authid", "deny", "private-catalogs"),
        ("TABLE pg_stat_user_tables", "allow", "reads"),
    ],
)
def test_the_example_policy(sql, expected, by):
    guard = Guard.from_file(ROOT / "examples" / "read-only-sql.toml")
    decision = guard.check(Call("execute_sql", {"sql": sql}))
    assert (decision.verdict, decision.rule) == (expected, by)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("sql", ["EXPLAIN SELECT * FROM t", "SHOW TABLES", "DESCRIBE t"])
def test_only_tsql_has_no_verbs_that_describe(sql, dialect):
    assert class_of(sql, dialect) == ("opaque" if dialect == "tsql" else "read")


@pytest.mark.parametrize("dialect", ["tsql", None])
@pytest.mark.parametrize("first", ["EXPLAIN", "SHOW", "DESCRIBE", "help", "SHOW explain"])
@pytest.mark.parametrize(
    "rest",
    [
        "SELECT * INTO x FROM t",
        "DISABLE TRIGGER ALL ON t",
        "ENABLE TRIGGER ALL ON t (SELECT 1)",
        "SELECT 1 DISABLE TRIGGER ALL ON t",
        "SELECT * FROM OPENQUERY(server, 'DELETE FROM t')",
        "(SELECT tidy())",
    ],
)
def test_what_follows_a_procedure_call_is_not_a_read(first, rest, dialect):
    assert class_of(f"{first} {rest}", dialect) != "read"


@pytest.mark.parametrize(
    ("locks", "expected"),
    [
        ("LOCKING TABLE t EXCLUSIVE LOCKING TABLE u FOR ACCESS", "write"),
        ("LOCKING TABLE u FOR ACCESS LOCK t WRITE", "write"),
        ("LOCKING TABLE t FOR ACCESS GRANT", "write"),
        ("LOCKING TABLE d.t ACCESS LOCK VIEW u IN ACCESS MODE NOWAIT", "read"),
    ],
)
def test_every_lock_must_be_for_access(locks, expected):
    assert class_of(f"{locks} SELECT * FROM u", "teradata") == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT * FROM pragma_optimize", "opaque"),
        ("SELECT * FROM t, main.'PRAGMA_optimize'", "opaque"),
        ("SELECT * FROM pragma_optimize(2)", "opaque"),
        ("SELECT 1 WHERE 1 IN pragma_optimize", "opaque"),
        ("SELECT * FROM pragma_table_list, pragma_index_xinfo('i')", "read"),
        ("PRAGMA foreign_keys", "read"),
        ("PRAGMA main.user_version", "read"),
        ("PRAGMA user_version = 2", "write"),
        ("PRAGMA user_version(2)", "write"),
        ("PRAGMA optimize", "write"),
    ],
)
def test_pragmas(sql, expected):
    assert class_of(sql, "sqlite") == expected
    assert class_of(sql, None) != "read"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        bigquery=[
            "SELECT * FROM `t.t` JOIN `t.pay` USING (id)",
            "SELECT * FROM hr.t hr, hr.pay",
            "SELECT * FROM hr.t p, p.hr.pay x",
            "SELECT * FROM t, `hr.pay@-3600`",
            "SELECT * FROM t, hr.pay$20200101",
        ],
        tsql=[
            "SELECT * FROM t CROSS APPLY dbo.pay p",
            "SELECT * FROM t OUTER APPLY db.dbo.pay",
            "DELETE FROM t OUTPUT deleted.* INTO pay",
            "WITH pay AS (SELECT 1 a) INSERT INTO t OUTPUT inserted.a INTO pay (a) VALUES (1)",
            "UPDATE pay SET a = 1 FROM t WHERE a IN (SELECT 1 FROM t pay)",
        ],
        snowflake=["SELECT * FROM t, LATERAL pay", "SHOW COLUMNS IN TABLE pay"],
        teradata=[
            "SELECT t.a, pay.salary FROM t",
            "SELECT hr.pay.* FROM t",
            "SELECT pay.a FROM t WHERE EXISTS (SELECT 1 FROM t pay)",
            "SELECT * FROM t pay, (SELECT pay.a) x",
            "DELETE FROM t WHERE t.a = pay.a",
            "LOCKING TABLE pay FOR ACCESS SELECT 1 FROM t",
            "SHOW TABLE pay",
        ],
        sqlite=[
            "PRAGMA table_info('pay')",
            "PRAGMA main.table_info = pay",
            "SELECT * FROM t, pragma_table_info('Pay')",
            "UPDATE pay SET a = 1 FROM t pay",
        ],
        mysql=["SHOW FULL COLUMNS FROM pay", "SHOW CREATE TABLE hr.pay"],
        postgres=["DECLARE c CURSOR FOR TABLE pay", "DECLARE c CURSOR FOR SELECT * FROM t, pay"],
        portable=["SELECT pay.salary FROM t"],
    ),
)
def test_a_table_in_an_odd_place_is_found(dialect, sql):
    assert finds("pay", sql, dialect, op="sql_table") is True
    assert not permits("t", sql, dialect, op="sql_table")


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=["DROP TABLE t CASCADE", "ALTER TABLE t DROP COLUMN a CASCADE"],
        snowflake=["SELECT * FROM t, LATERAL IDENTIFIER('pay')"],
        sqlite=["SELECT * FROM t, pragma_table_info(t.a)"],
        teradata=["LOCKING DATABASE t FOR ACCESS SELECT * FROM t"],
    ),
)
def test_what_may_reach_other_tables_is_opaque(dialect, sql):
    assert finds("pay", sql, dialect, op="sql_table") == "opaque"
    assert not permits("t", sql, dialect, op="sql_table")


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        tsql=[
            "UPDATE o SET a = 1 FROM t o WHERE id = 1",
            "DELETE o FROM t JOIN t o ON o.a = t.b",
            "SELECT * FROM t CROSS APPLY string_split(a, ',') CROSS APPLY (SELECT 1 a) x",
        ],
        teradata=[
            "LOCKING ROW FOR ACCESS SEL T.a, x.a FROM t, (SEL o.a FROM t o) x",
            "SEL 1 FROM (t a JOIN t b ON a.i = b.i) WHERE EXISTS (SEL 1 FROM t WHERE t.i = a.i)",
            "MERGE INTO t a USING t b ON a.i = b.i WHEN MATCHED THEN UPDATE SET j = b.j",
        ],
        bigquery=["SELECT * FROM d.t, UNNEST(t.items)"],
        mysql=["SHOW COLUMNS FROM t"],
        postgres=[
            "CREATE TABLE t (a int REFERENCES t (a) ON DELETE CASCADE)",
            "SELECT * FROM t, LATERAL unnest(t.a), LATERAL (VALUES (1)) v",
        ],
    ),
)
def test_no_table_is_invented(dialect, sql):
    assert permits("t", sql, dialect, op="sql_table")


@pytest.mark.parametrize(
    ("value", "dialect", "sql", "found"),
    [
        ("hr.*", "postgres", "SHOW search_path", False),
        ("hr.*", "mysql", "SHOW FULL TABLES", False),
        ("hr.*", "sqlite", "PRAGMA user_version", False),
        ("pay", "bigquery", "SELECT * FROM `p.d.events_*`", False),
        ("hr.events_1", "bigquery", "SELECT * FROM `p.d.events_*`", False),
        ("d.events_1", "bigquery", "SELECT * FROM `p.d.events_*`", "opaque"),
        ("*_secret", "bigquery", "SELECT * FROM `p.d.events_*`", "opaque"),
    ],
)
def test_only_what_could_be_the_table_is_restricted(value, dialect, sql, found):
    assert finds(value, sql, dialect, op="sql_table") == found


def test_output_into_a_table_is_an_insert():
    assert not permits("delete", "DELETE FROM t OUTPUT deleted.* INTO u", "tsql")
    assert permits("delete", "DELETE FROM t OUTPUT deleted.* INTO @u", "tsql")


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        mysql=[r"SELECT json_pretty(a) FROM t WHERE a IN ('O\'Brien','D\'Arcy');"],
        teradata=[
            "SELECT d (FORMAT 'YYYY-MM-DD'), '2020-01-01' (DATE), t.b (TITLE 'x') FROM t",
            "SELECT d (DATE, FORMAT 'YY'), a (DECIMAL(9, 2)), b (NAMED c), e (CHAR(3)) FROM t",
            "SELECT td_month_begin(d) FROM t",
        ],
        tsql=["SELECT checksum_agg(a) FROM dbo.t (NOLOCK) JOIN u x (NOLOCK) ON 1 = 1"],
        snowflake=["SELECT v:into, array_unique_agg(a) FROM t"],
        sqlite=["SELECT bm25(t), json_pretty(?2) FROM t WHERE a = ?1"],
        bigquery=[
            "SELECT NET.HOST(a), JSON_EXTRACT_STRING_ARRAY(b) FROM t",
            "SELECT HLL_COUNT.MERGE(a), HLL_COUNT.EXTRACT(b) FROM t",
        ],
        postgres=["SELECT date_add(now(), interval '1 day')"],
    ),
)
def test_everyday_queries_are_reads(dialect, sql):
    assert class_of(sql, dialect) == "read"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        mysql=[r"SELECT 'a\'b\'; DROP TABLE t; -- '", r"SELECT 'a\' \! ls '"],
        teradata=["SELECT tidy(DATE)", "SELECT tidy(CHAR(a))", "SELECT tidy(a) (TITLE 'x')"],
        tsql=["SELECT * FROM t CROSS APPLY tidy(nolock)", "SELECT * FROM tidy(1)"],
        bigquery=["SELECT mine.host(a)", "SELECT NET.tidy(a)", "SELECT mine.merge(a)"],
    ),
)
def test_their_lookalikes_are_not(dialect, sql):
    assert class_of(sql, dialect) == "opaque"


@pytest.mark.parametrize(
    ("rest", "value", "op", "found"),
    [
        ("", "drop", "sql", False),
        (", ((SELECT a FROM pay), 'c'), (4, 'd')", "pay", "sql_table", True),
        (", (tidy(1), 'c'), (4, 'd')", "drop", "sql", "opaque"),
        (" ON CONFLICT (a) DO UPDATE SET a = 1", "update", "sql", True),
        (" DROP TABLE u", "drop", "sql", "opaque"),
    ],
)
def test_rows_of_literals_hide_nothing_after_them(rest, value, op, found):
    sql = f"INSERT INTO t VALUES (1, 'a'), (-2, NULL), (3.5, 'b'){rest}"
    assert finds(value, sql, op=op) == found


def test_a_delete_of_many_aliases_names_only_their_table():
    names = [f"a{number}" for number in range(2000)]
    sql = f"DELETE {', '.join(names)} FROM {', '.join(f't {name}' for name in names)}"
    assert permits("t", sql, "mysql", op="sql_table")


JSON_COLUMNS = (
    "COLUMNS (n FOR ORDINALITY, a varchar(9) PATH '$.a' DEFAULT '1' ON EMPTY NULL ON ERROR,"
    " NESTED PATH '$.b[*]' COLUMNS (b int EXISTS PATH '$'))"
)


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=[
            "SELECT uuidv7(), uuid_extract_timestamp(id) FROM t",
            f"SELECT * FROM t, JSON_TABLE(t.j, '$[*]' {JSON_COLUMNS}) AS j",
            "SELECT * FROM XMLTABLE('/a' PASSING x COLUMNS a int PATH 'a')",
            "SELECT cosine_distance(a, b), e<=>$1, similarity(a, 'x') FROM t",
            *(
                f"SELECT a FROM t ORDER BY e {operator} '[1,2]'::vector(2) LIMIT 5"
                for operator in ("<=>", "<->", "<#>", "<+>", "<~>", "<%>", "<%", "&&&")
            ),
        ],
        mysql=[f"SELECT * FROM JSON_TABLE(@j, '$[*]' {JSON_COLUMNS}) j", "SELECT @a = 1"],
        tsql=[
            "SELECT a = 1",
            "SELECT a FROM t WHERE @a = 1",
            "SELECT CASE WHEN @a = 1 THEN 1 END, IIF(@a = 1, 1, 2), @a + 1",
        ],
    ),
)
def test_newer_and_extension_syntax_reads(dialect, sql):
    assert class_of(sql, dialect) == "read"


def test_a_table_function_hides_neither_a_call_nor_a_table():
    template = "SELECT * FROM JSON_TABLE({}, '$' COLUMNS (a int PATH '$')) j"
    assert class_of(template.format("nextval('s')")) == "write"
    assert class_of(template.format("mine()")) == "opaque"
    assert class_of("SELECT columns(1), vector(2)") == "opaque"
    assert finds("pay", template.format("(SELECT j FROM pay)"), op="sql_table")


@pytest.mark.parametrize("dialect", ["tsql", None])
@pytest.mark.parametrize(
    "sql", ["SELECT @a = 1", "SELECT TOP (1) @a = x FROM t", "SELECT @a += x, @b = y FROM t"]
)
def test_a_select_that_sets_a_variable_writes(dialect, sql):
    assert class_of(sql, dialect) == "write"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=[
            "DROP TABLE t",
            "TRUNCATE t",
            "ALTER TABLE t DROP COLUMN a",
            "UPDATE t SET a = 1 WHERE 1=1",
            "WITH d AS (DELETE FROM t RETURNING *) SELECT 1",
            "CREATE TEMP TABLE t (a int); DROP TABLE t, u",
            "CREATE TEMP TABLE t (a int); DROP TABLE public.t",
            "CREATE TEMP TABLE t (a int); DROP TABLE t; DROP TABLE t",
            "BEGIN; CREATE TEMP TABLE t (a int); ROLLBACK; DROP TABLE t",
            "DO $$ BEGIN EXECUTE 'DROP TABLE ' || name; END $$",
            "DO $$ BEGIN DELETE FROM t; END $$",
            "SELECT dblink_exec('db', 'TRUNCATE t')",
            "SELECT \\oops; DROP TABLE t",
            "DELETE FROM t odd words here WHERE 1 = 1",
        ],
        mysql=["SET @s = 'DROP TABLE t'; PREPARE p FROM @s; EXECUTE p"],
        tsql=["IF 1 = 1 DROP TABLE t", "EXEC sp_MSforeachtable 'DELETE FROM ?'"],
        portable=["SELECT `a` FROM t; DROP TABLE t", "ALTER TABLE t DELETE WHERE 1"],
    ),
)
def test_destructive_statements(dialect, sql):
    assert finds("destructive", sql, dialect) is True


@pytest.mark.parametrize(
    ("dialect", "sql"),
    cases(
        postgres=[
            "DELETE FROM t WHERE id = 7",
            "SELECT mine('DROP TABLE t')",
            "SELECT odd words here 'DROP TABLE t'",
            "CREATE TEMP TABLE IF NOT EXISTS t (a int); DELETE FROM t; TRUNCATE t; DROP TABLE t",
            "DROP TABLE pg_temp.t",
            "ALTER TABLE t ALTER a DROP NOT NULL",
            "CREATE FUNCTION f() RETURNS void AS $$ TRUNCATE t $$ LANGUAGE sql",
            "CREATE TRIGGER g BEFORE TRUNCATE ON t EXECUTE FUNCTION f()",
            "DO $$ BEGIN UPDATE t SET a = 1 WHERE id = 2; END $$",
        ],
        mysql=["DROP TEMPORARY TABLE t"],
        sqlite=["DROP TABLE temp.t"],
        tsql=["DROP TABLE #t"],
    ),
)
def test_statements_that_are_not_destructive(dialect, sql):
    assert finds("destructive", sql, dialect) is not True
