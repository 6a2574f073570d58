import json

import pytest

from support import Clock, guard_of, in_threads, refusal, rule, verdict
from toolveto import Allow, Call, Deny, Guard, PluginError, Policy, Result, catalog

UPDATE = "UPDATE t SET v = 'a b'"
GATE = rule(
    "gated-allowlist",
    scope="run",
    stmt_param="sql",
    source_tool="render",
    result_path="statements",
    state_key="migrations",
    read_pattern=r"(?i)select\b",
)


def record(guard, *statements, session="s", **args):
    guard.run(Call("render", args, session=session), lambda **_: {"statements": list(statements)})


def admit(guard, sql, session="s", **args):
    return guard.admit(Call("run", {"sql": sql, **args}, session=session)).verdict


@pytest.mark.parametrize(
    ("recorded", "sent", "expected"),
    [
        (UPDATE, "UPDATE  t SET v = 'a b' ;", "allow"),
        (UPDATE + ";\n", "\tUPDATE t\r\nSET v = 'a b'", "allow"),
        (UPDATE, "UPDATE t SET v = 'a  b'", "deny"),
        (UPDATE, UPDATE.lower(), "deny"),
        (UPDATE, UPDATE + ";;", "deny"),
        (UPDATE, UPDATE.replace(" ", "\u00a0", 1), "deny"),
        (UPDATE, f"select 1; {UPDATE}; -- done", "allow"),
        (UPDATE, f"{UPDATE}; DROP TABLE t", "deny"),
        (UPDATE, [UPDATE, "SELECT 1"], "allow"),
        (UPDATE, [UPDATE, "DROP TABLE t"], "deny"),
        ('UPDATE "a b" SET v = 1', 'UPDATE "a  b" SET v = 1', "deny"),
        ("DELETE FROM t -- old\nWHERE old", "DELETE FROM t -- old WHERE old", "deny"),
        ("DELETE FROM t -- old\nWHERE old", "DELETE FROM t  -- old\r\n  WHERE old;", "allow"),
        ("DELETE /* a b */ FROM t", "DELETE /* a  b */ FROM t", "deny"),
        ("BEGIN; DELETE FROM t; ROLLBACK", "BEGIN;  DELETE FROM t; ROLLBACK;", "allow"),
        ("BEGIN; DELETE FROM t; ROLLBACK", "DELETE FROM t", "deny"),
        ("UPDATE `t` SET v = 1", "UPDATE `t` SET v = 1", "allow"),
        ("UPDATE `t` SET v = 1", "UPDATE `t` SET v = 1;", "deny"),
        (4711, "4711", "allow"),
        ("", "", "deny"),
        (None, None, "deny"),
        ({"a": 1}, {"a": 1}, "deny"),
    ],
)
def test_only_the_same_statement_passes(recorded, sent, expected):
    guard = guard_of(GATE)
    record(guard, recorded)
    assert admit(guard, sent) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        " select 1; SELECT 2;",
        "SELECT 'a; DROP TABLE t', 'it''s', '#[`$$'",
        "-- why; because\n/* it's */ SELECT $1 --tidy",
    ],
)
def test_reads_need_no_record_and_no_session(sql):
    assert admit(guard_of(GATE, default="deny"), sql, session=None) == "allow"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1; DROP TABLE t",
        r"SELECT 'a\''; DROP TABLE t; --'",
        "DELETE FROM t WHERE id IN (SELECT id FROM u)",
        "/* SELECT */ DROP TABLE t",
        "SELECT $$'$$; DROP TABLE t; --'",
        "SELECT $é$'$é$; DROP TABLE t; --'",
        "SELECT `'`; DROP TABLE t; --'",
        "SELECT ['] ; DROP TABLE t; --'",
        "SELECT 1 # '\n; DROP TABLE t; --'",
        "SELECT 1 // '\n; DROP TABLE t; --'",
        "SELECT 1 /*! ; DROP TABLE t */",
        "SELECT 1 /*M! ; DROP TABLE t */",
        "SELECT /* /* */ ' */ 1; DROP TABLE t; -- '",
        "SELECT 1--1; DROP TABLE t",
        "SELECT 1 -- \r; DROP TABLE t",
        "SELECT '''a'b'''; DROP TABLE t; -- '",
        "SELECT q'!'!'; DROP TABLE t; -- '",
        "SELECT 'open",
        "SELECT 1 /* open",
        "SELECT " + "1" * 2**20,
        ";",
        "-- nothing",
    ],
    ids=lambda sql: sql[:40],
)
def test_what_only_looks_like_a_read_is_denied(sql):
    assert admit(guard_of(GATE), sql) == "deny"


def test_a_record_belongs_to_its_session_and_the_denial_says_what_to_do():
    guard = guard_of(GATE)
    record(guard, UPDATE)
    record(guard, UPDATE, session=None)
    assert [admit(guard, UPDATE, session) for session in ("s", "t", None)] == [
        "allow",
        "deny",
        "deny",
    ]
    assert "Call render first" in guard.check(Call("run", session="s")).reason


def test_only_a_successful_result_of_the_source_tool_records():
    guard = guard_of(GATE)
    data = {"statements": [UPDATE]}
    guard.finish(guard.admit(Call("render", session="s")), Result(data, error="it broke"))
    guard.finish(guard.admit(Call("other", session="s")), Result(data))
    guard.finish(guard.admit(Call("run", {"sql": "SELECT 1"}, session="s")), Result(data))
    assert admit(guard, UPDATE) == "deny"
    guard.finish(guard.admit(Call("render", session="s")), Result(json.dumps(data)))
    assert admit(guard, UPDATE) == "allow"


def test_it_records_the_result_before_redaction():
    guard = guard_of(rule("dlp", detect="email"), GATE)
    statement = "UPDATE t SET v = 'pat@example.org'"
    record(guard, statement)
    assert admit(guard, statement) == "allow"


def test_a_forks_gate_cannot_fill_its_parents():
    root = guard_of(GATE)
    fork = root.fork({"rules": [{**GATE, "source_tool": "echo"}]})
    fork.run(Call("echo", session="s"), lambda: {"statements": [UPDATE]})
    assert admit(fork, UPDATE) == admit(root, UPDATE) == "deny"


def test_uses_are_counted_exactly():
    guard = guard_of({**GATE, "uses": 2})
    record(guard, UPDATE)
    assert admit(guard, f"{UPDATE}; {UPDATE}; {UPDATE}") == "deny"
    assert verdict(guard, "run", sql=UPDATE) == "allow"
    assert in_threads(8, lambda _: admit(guard, UPDATE)).count("allow") == 2
    record(guard, UPDATE)
    assert admit(guard, UPDATE) == "allow"


def test_a_record_expires_even_while_a_person_decides():
    clock = Clock()

    def slow_approver(_):
        clock.now += 40
        return Allow()

    policy = Policy.from_dict({"rules": [{**GATE, "ttl_seconds": 60}, rule("ask", scope="run")]})
    guard = Guard(policy, clock=clock, approver=slow_approver)
    record(guard, UPDATE)
    assert [admit(guard, UPDATE), admit(guard, UPDATE)] == ["allow", "deny"]


def test_bound_parameters_must_equal_the_source_calls():
    guard = guard_of({**GATE, "bind_params": ["database"]})
    record(guard, UPDATE, database="test")
    others = [{"database": "test"}, {"database": "prod"}, {}]
    assert [admit(guard, UPDATE, **args) for args in others] == ["allow", "deny", "deny"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"read_pattern": "select|"}, "matches every statement"),
        ({"source_tool": []}, "source_tool is empty"),
        ({"uses": 0}, "'uses' must be > 0"),
    ],
)
def test_bad_settings_are_refused(change, words):
    assert words in refusal({**GATE, **change})


def gate_for(dialect):
    return {**GATE, "read_pattern": None, "read_dialect": dialect}


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "WITH a AS (SELECT $$;$$) SELECT * FROM a; -- done", "allow"),
        ("mysql", "SELECT `a` FROM `t`", "allow"),
        ("postgres", f"SHOW ALL; {UPDATE};", "allow"),
        ("postgres", f"SELECT nextval('s'); {UPDATE}", "deny"),
        ("postgres", f"SELECT $$;$$; {UPDATE}", "deny"),
        ("postgres", "SELECT * INTO u FROM t", "deny"),
        ("postgres", "SELECT tidy()", "deny"),
        ("postgres", "-- nothing", "deny"),
        ("mysql", f"SELECT 1--1 INTO @a\n; {UPDATE}", "deny"),
        ("tsql", "SELECT 1 DROP TABLE t", "deny"),
    ],
)
def test_read_dialect_passes_what_is_proved_to_be_a_read(dialect, sql, expected):
    guard = guard_of(gate_for(dialect))
    record(guard, UPDATE)
    assert admit(guard, sql) == expected


def test_a_proved_read_needs_no_session():
    assert admit(guard_of(gate_for("sqlite")), "SELECT [a] FROM t", session=None) == "allow"


def test_a_bad_read_dialect_is_refused():
    assert "Did you mean 'postgres'?" in refusal(gate_for("postgress"))
    assert "both read_pattern and read_dialect" in refusal({**GATE, "read_dialect": "postgres"})


def test_read_dialect_is_refused_without_the_sql_plugin(monkeypatch):
    def load(name):
        raise PluginError(f"unknown op {name!r}.")

    monkeypatch.setattr(catalog.ops, "load", load)
    assert "toolveto-sql: unknown op 'sql'" in refusal(gate_for("postgres"))


@pytest.mark.parametrize(("answer", "expected"), [(Allow(), "allow"), (Deny("No."), "deny")])
def test_a_gate_may_ask_and_an_approved_call_uses_up_its_records(answer, expected):
    keys = {"stmt_param": "id", "source_tool": "find", "uses": 1, "action": "ask"}
    guard = guard_of(rule("gated-allowlist", scope="run", **keys), approver=lambda _: answer)
    guard.finish(guard.admit(Call("find", session="s")), Result(["a", "b"]))
    call = Call("run", {"id": ["new", "a"]}, session="s")
    assert guard.check(call).verdict == "ask"
    assert guard.admit(call).verdict == expected
    found = [guard.check(Call("run", {"id": i}, session="s")).verdict for i in ("a", "b", "new")]
    assert found == ["ask" if expected == "allow" else "allow", "allow", "ask"]


def test_approving_another_rule_does_not_open_a_gate_whose_record_has_gone():
    keys = {"stmt_param": "id", "source_tool": "find", "uses": 1, "action": "ask"}

    def spend_it_meanwhile(_decision):
        assert guard.admit(Call("run", {"id": "a"}, session="s")).verdict == "allow"
        return Allow()

    guard = guard_of(
        rule("gated-allowlist", scope="run*", **keys),
        rule("ask", scope="run_big"),
        approver=spend_it_meanwhile,
    )
    guard.finish(guard.admit(Call("find", session="s")), Result("a"))
    denial = guard.admit(Call("run_big", {"id": "a"}, session="s"))
    assert (denial.verdict, "not on record" in denial.reason) == ("deny", True)
