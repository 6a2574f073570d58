"""The first byte picks a dialect. No text is both a read and a write, or hides a DROP beside it."""

from fuzz.judging import judge, text_of

from support import guard_of, rule, where

SEEDS = [
    b"0SELECT a, count(*) FROM t JOIN s.pay p USING (id) WHERE a IN (SELECT 1) GROUP BY a",
    b"1WITH d AS (DELETE FROM pay WHERE a = 1 OR a <> 1 RETURNING *) SELECT $x$;$x$, E'\\'' FROM d",
    b"1EXPLAIN (ANALYZE, FORMAT JSON) INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2",
    b"1ALTER TABLE t DROP COLUMN a CASCADE; COPY t TO STDOUT; TABLE pay",
    b"2SELECT /*!50700 @a := 1, */ `a`, 'b\\'' FROM t FOR UPDATE; SHOW TABLES # c",
    b"3PRAGMA main.table_info(t); UPDATE [t] SET a = 1 WHERE a LIKE '%'",
    b"4SELECT TOP 1 a INTO #t FROM t WITH (UPDLOCK) IF 1 = 1 BEGIN EXEC p END",
    b"5SELECT a:b FROM t ->> MERGE INTO t USING s ON a = b WHEN MATCHED THEN DELETE",
    b"6SELECT r'''a''', SAFE.abs(1) FROM `p.d.events_*`, UNNEST(t.items)",
    b"7LOCKING ROW FOR ACCESS SEL pay.a FROM t; HELP TABLE t",
    b"1INSERT INTO t VALUES (1, 'a'), (-2, NULL), (f(3), (TABLE pay)) RETURNING a",
    b"1DELETE FROM t WHERE NOT (a IS TRUE) AND 1 < 2 OR b BETWEEN b AND b OR c IN (c)",
    b"1WITH RECURSIVE a (b) AS (VALUES (1)) SELECT * FROM a, LATERAL unnest(b) c",
    b"2DELETE a FROM t a JOIN u ON 1; REPLACE t SET a = 1; DESCRIBE t",
    b"3SELECT * FROM pragma_table_info('t') WHERE a IN pay",
    b"4UPDATE a SET b = 1 OUTPUT inserted.b INTO c (d) FROM t a\nGO\nGRANT SELECT ON t TO u",
    b"5CREATE OR REPLACE TABLE t AS SELECT * FROM TABLE(f(1)), IDENTIFIER('a'), @s/b",
]
WORDS = [
    *rb"""; ' " ` ( ) [ ] , . * -- /* */ /*! $$ \ :: @ = 1e NULL ()""".split(),
    *(
        b" %s " % word
        for word in b"SELECT FROM WHERE WITH AS UNION VALUES EXPLAIN DESCRIBE DELETE UPDATE SET "
        b"CREATE TABLE NOT AND OR IS CASE LATERAL RECURSIVE INTO OVER BETWEEN GRANT".split()
    ),
]
FINDINGS = {}


def _guards(**dialect):
    def test(op, value):
        return where("sql", op, value, **dialect)

    return (
        guard_of(rule("allowlist", test("sql", "read")), default="deny"),
        guard_of(rule("denylist", test("sql", ["write", "unbounded"]))),
        guard_of(rule("denylist", test("sql_table", "pay")), rule("ask", test("sql", "unbounded"))),
    )


_NAMES = ["postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery", "teradata"]
_GUARDS = [_guards(), *(_guards(dialect=name) for name in _NAMES)]


def check(data):
    only_reads, no_writes, no_pay = _GUARDS[sum(data[:1]) % len(_GUARDS)]
    sql = text_of(data[1:])
    assert judge(no_pay, sql=f"SELECT a FROM pay;{sql}") != "allow"
    if judge(only_reads, sql=sql) == "allow":
        assert judge(no_writes, sql=sql) == "allow"
    assert judge(no_writes, sql=f"{sql}\n;DROP TABLE t") != "allow"
