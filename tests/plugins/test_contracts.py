"""Every shipped kind, op and store passes the checks that third parties are given."""

import pytest

from support import rule, where
from support.framework_drivers import need
from support.postgres import postgres  # noqa: F401
from toolveto import Call, catalog
from toolveto.testing import check_kind, check_op, check_store

CALLS = [
    Call("read", {"path": "notes.txt"}),
    Call("bash", {"command": "ls", "amount": 2, "to": "kim@example.org"}),
    Call("sandbox_connect", {"url": "https://example.org", "port": 443}),
]
RESULTS = [{"statements": ["ls"], "owner": "kim@example.org", "text": "long " * 400}]
GATE = {"stmt_param": "command", "source_tool": "read", "result_path": "statements"}
OWNER = {"scope": "read", "result_path": "owner"}
RULES = [
    rule("allowlist", where("command", "shell", "ls")),
    rule("ask", where("amount", "gt", 1)),
    rule("audit"),
    rule("denylist", where("command", "contains", "ls")),
    rule("dlp", detect="pii", args="redact"),
    rule("dlp", detect="pii", results="tokenize", restore_to="bash"),
    rule("flow", scope="bash", after={"scope": "read"}),
    rule("gated-allowlist", scope="bash", **GATE),
    rule("loop"),
    rule("otel"),
    rule("permissions", allowed_tools=["bash"], disabled_tools=["read"]),
    rule("provenance", scope="bash", params="to", links_in="command", after="read", trusted=OWNER),
    rule("quota", max=2),
    rule("quota", scope="bash", max=3, sum_param="amount", per="to", window_seconds=60),
    rule("requires", scope="bash", first="read"),
    rule("rewrite", set={"dry_run": True}),
    {"kind": "sandbox", "network": ["example.org"], "writable": ["~/out"]},
    rule("stop-gate", since={"scope": "read"}, needs={"scope": "bash"}),
    rule("truncate", max_bytes=1000),
    rule("withhold", {"result_path": "owner", "op": "equals", "value": "pat"}, rows="*"),
]
# A test, a value that it matches and one that it misses.
OPS = [
    ({"op": "contains", "value": "b"}, "abc", "x"),
    ({"op": "during", "value": "Mon 09:00-17:00"}, "2027-01-04T09:00Z", "2027-01-04T17:00Z"),
    ({"op": "equals", "value": 1}, "1", 2),
    ({"op": "exists"}, "a", None),
    ({"op": "only_keys", "value": ["a"]}, {"a": 1}, {"a": 1, "b": 2}),
    ({"op": "ge", "value": 1}, 1, 0),
    ({"op": "glob", "value": "a*"}, "ab", "ba"),
    ({"op": "gt", "value": 1}, 2, 1),
    ({"op": "host", "value": "example.org"}, "https://example.org/a", "https://example.com"),
    ({"op": "le", "value": 1}, 1, 2),
    ({"op": "lt", "value": 1}, 0, 1),
    ({"op": "path", "value": "./src"}, "src/a.py", "docs/a.md"),
    ({"op": "regex", "value": "a+b"}, "aab", "b"),
    ({"op": "shell", "value": "git push"}, "ls && git push", "git status"),
    (
        {"op": "shell_call", "value": "os.kill"},
        "python -c 'import os; os.kill(1, 0)'",
        "python a.py",
    ),
    ({"op": "shell_path", "value": "./src"}, "cat src/a.py", "cat docs/a.md"),
    ({"op": "shell_sql", "value": "write"}, "psql -c 'DELETE FROM t'", "psql -c 'SELECT 1'"),
    ({"op": "shell_reads", "value": "git"}, "git status", "git push"),
    ({"op": "sql", "value": "write"}, "DELETE FROM t", "SELECT 1"),
    ({"op": "sql_table", "value": "t"}, "SELECT * FROM t", "SELECT * FROM u"),
]


@pytest.mark.parametrize("table", RULES, ids=lambda table: table["kind"])
def test_kind(table, monkeypatch):
    if table["kind"] == "otel":
        need("opentelemetry.sdk")
        for signal in ("TRACES", "METRICS"):
            monkeypatch.setenv(f"OTEL_{signal}_EXPORTER", "none")
    check_kind(table, CALLS, RESULTS)


@pytest.mark.parametrize(("test", "match", "miss"), OPS, ids=[test["op"] for test, *_ in OPS])
def test_op(test, match, miss):
    check_op(test, matches=[match], misses=[] if miss is None else [miss])


@pytest.mark.parametrize("url", ["memory://", "sqlite:///state.db"])
def test_store(url):
    check_store(url)


def test_the_postgresql_store(postgres):  # noqa: F811
    check_store(postgres.new_database())


def test_nothing_that_ships_is_left_out():
    def shipped(found):
        return {name for name in found.names() if found.distributions(name)}

    assert shipped(catalog.kinds) == {table["kind"] for table in RULES}
    assert shipped(catalog.ops) <= {test["op"] for test, *_ in OPS}
    assert shipped(catalog.stores) == {"sqlite", "postgres", "postgresql"}
