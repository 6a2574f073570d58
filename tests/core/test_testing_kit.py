"""The kit's stand-ins, and that each contract check fails for the fault that it is about."""

import asyncio
import itertools
import subprocess
import sys
import time

import attrs
import pytest

from support import guard_of, rule
from toolveto import (
    Allow,
    Call,
    Changes,
    Deny,
    Entry,
    Guard,
    MemoryStore,
    Result,
    catalog,
    hookimpl,
)
from toolveto.testing import (
    Clock,
    ContractError,
    MockTool,
    ScriptedApprover,
    _kinds,
    _ops,
    _stores,
    check_kind,
    check_op,
    check_store,
)

CALL = Call("post", {"text": "hello"}, session="s")


def test_the_kit_is_imported_on_request_and_needs_no_pytest():
    script = (
        "import sys, toolveto; assert 'toolveto.testing' not in sys.modules\n"
        "import toolveto.testing; assert 'pytest' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_mock_tool_records_what_reaches_it_and_repeats_its_last_result():
    tool = MockTool("first", OSError("down"), "last")
    guard = guard_of(rule("denylist", scope="wipe"))
    guard.run(Call("wipe"), tool)
    assert guard.run(Call("post", {"self": [1]}), tool).data == "first"
    with pytest.raises(OSError, match="down"):
        tool()
    assert [tool(), asyncio.run(guard.arun(CALL, tool)).data] == ["last", "last"]
    assert tool.calls == [{"self": [1]}, {}, {}, {"text": "hello"}]


def test_a_scripted_approver_answers_in_turn_and_then_denies():
    approver = ScriptedApprover(Allow(), Deny("no"), TimeoutError(), Allow())
    guard = guard_of(default="ask", approver=approver)
    verdicts = [guard.admit(CALL).verdict for _ in range(5)]
    assert verdicts == ["allow", "deny", "deny", "allow", "deny"]
    assert [decision.call.tool for decision in approver.asked] == ["post"] * 5
    with pytest.raises(TypeError, match="no answer"):
        ScriptedApprover(True)


def test_a_clock_moves_a_guards_time():
    clock = Clock(100)
    guard = Guard(clock=clock)
    clock.advance(5)
    assert guard.admit(CALL).time == 105


def failures(check, *arguments, **options):
    with pytest.raises(ContractError) as caught:
        check(*arguments, **options)
    assert all(cause in str(caught.value) for cause in caught.value.failures.values())
    return caught.value.failures


@pytest.fixture
def use(monkeypatch):
    """Make a class the plugin called `faulty` for one test."""

    def use(found, cls):
        load = found.load
        monkeypatch.setattr(found, "load", lambda name: cls if name == "faulty" else load(name))

    return use


def counts_on_itself(self):
    return Deny() if next(vars(self).setdefault("count", itertools.count())) else None


def edits_the_result(self, result):
    if isinstance(result.data, dict):
        result.data["seen"] = True


def edits_the_value(self, value):
    if type(value) is dict:
        value.clear()


FAULTY_KINDS = [
    ("loads", {"pre_tool": lambda self, request: None}),
    ("answers", {"pre_tool": lambda self: "no"}),
    ("answers", {"stop": lambda self: 1 / 0}),
    ("answers", {"mask": lambda self, value: 7}),
    ("answers", {"observe": lambda self, event: event.kind == "result" and 1 / 0}),
    ("takes_odd_arguments", {"pre_tool": lambda self, call: call.args["text"].lower() and None}),
    ("takes_odd_results", {"post_tool": lambda self, result: Result(result.data["rows"])}),
    ("judges_without_side_effects", {"pre_tool": counts_on_itself}),
    ("keeps_state_in_the_store", {"claim": counts_on_itself}),
    ("leaves_its_input_alone", {"post_tool": edits_the_result}),
    ("leaves_its_input_alone", {"mask": edits_the_value}),
    ("writes_nothing_in_a_dry_run", {"observe": lambda self, ctx: (ctx.folder / "log").touch()}),
    ("works_under_the_async_api", {"claim": lambda self: asyncio.Runner().run(asyncio.sleep(0))}),
]


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")
@pytest.mark.parametrize(("check", "hooks"), FAULTY_KINDS)
def test_a_faulty_kind_fails(check, hooks, use):
    methods = {name: hookimpl(function) for name, function in hooks.items()}
    cls = type("Faulty", (), {**methods, "on_error": "continue"})
    use(catalog.kinds, attrs.define(cls, slots=False))
    assert check in failures(check_kind, {"kind": "faulty"}, [CALL], [{"rows": []}])


def test_calls_that_miss_the_rule_prove_nothing():
    assert list(failures(check_kind, rule("denylist", scope="other"), [CALL])) == ["is_reached"]


@attrs.define(slots=False)
class SoundOp:
    value: tuple[str, ...]

    def matches(self, piece, call, permitting):
        return piece in self.value


def flickers(self, piece, call, permitting):
    return next(vars(self).setdefault("count", itertools.count())) % 3 == 0


FAULTY_OPS = [
    ("loads", {"__attrs_post_init__": lambda self: 1 / 0}),
    ("fits_the_examples", {"matches": lambda *_: True}),
    ("takes_odd_values", {"matches": lambda self, piece, *_: piece.lower() in self.value}),
    ("is_repeatable", {"matches": flickers}),
    ("permits_only_what_it_matches", {"matches": lambda _, piece, call, way: way or piece == "a"}),
    ("shares_its_pieces", {"splitter": lambda self, item, call: [item]}),
    ("shortlists_every_match", {"shortlist": classmethod(lambda cls, ops: lambda piece: [])}),
]


@pytest.mark.parametrize(("check", "methods"), FAULTY_OPS)
def test_a_faulty_op_fails(check, methods, use):
    test = {"op": "faulty", "value": "a"}
    use(catalog.ops, SoundOp)
    check_op(test, matches=["a"], misses=["b"])
    use(catalog.ops, attrs.define(type("Faulty", (SoundOp,), methods), slots=False))
    assert check in failures(check_op, test, matches=["a"], misses=["b"])


def committing(change):
    """Methods of a store that alters each transaction before it commits it."""
    return {"commit": lambda self, c, now: MemoryStore.commit(self, change(c), now)}


def writing(change):
    return committing(lambda c: attrs.evolve(c, writes=dict(map(change, c.writes.items()))))


def writes_even_if_refused(self, changes, now):
    made = MemoryStore.commit(self, changes, now)
    MemoryStore.commit(self, Changes(writes=changes.writes), now)
    return made


def compares_then_writes(self, changes, now):
    holds = MemoryStore.commit(self, attrs.evolve(changes, writes={}), now)
    time.sleep(0.01 if changes.seen else 0)
    return holds and MemoryStore.commit(self, Changes(writes=changes.writes), now)


FAULTY_STORES = [
    ("loads", {"open": lambda self, ctx: 1 / 0}),
    ("returns_what_was_written", writing(lambda w: (w[0], w[1] and Entry(w[1].value)))),
    ("deletes", writing(lambda w: (w[0], w[1] or Entry(None)))),
    ("keeps_keys_apart", writing(lambda w: ((w[0][0], w[0][1].lower()), w[1]))),
    ("scans_a_snapshot", {"scan": lambda self, space: self._entries(space)}),
    ("refuses_a_stale_read", committing(lambda c: attrs.evolve(c, seen={}))),
    ("refuses_a_stale_scan", committing(lambda c: attrs.evolve(c, scanned={}))),
    ("writes_all_or_nothing", {"commit": writes_even_if_refused}),
    ("lets_one_racer_win", {"commit": compares_then_writes}),
    ("forgets_one_session", {"forget_session": lambda self, session: self._sessions.clear()}),
]


@pytest.mark.parametrize(("check", "methods"), FAULTY_STORES)
def test_a_faulty_store_fails(check, methods, use):
    use(catalog.stores, type("Faulty", (MemoryStore,), methods))
    assert check in failures(check_store, "faulty://")


def test_every_check_is_seen_to_fail():
    shown = {check for check, _ in (*FAULTY_KINDS, *FAULTY_OPS, *FAULTY_STORES)}
    checks = {check.__name__ for each in (_kinds, _ops, _stores) for check in each._CHECKS}
    assert checks - shown == {"is_reached"}


@pytest.mark.parametrize(
    ("mode", "result"), [("shadow", "rare"), ("enforce", Result("rare", error="It failed."))]
)
def test_a_fault_is_found_in_a_shadow_rule_and_with_a_whole_result(mode, result):
    @catalog.kinds.register("fragile")
    @attrs.frozen
    class Fragile:
        @hookimpl
        def post_tool(self, result):
            if result.data == "rare":
                raise ValueError("unexpected")

    check_kind({"kind": "fragile", "mode": mode}, [CALL])
    with pytest.raises(ContractError) as raised:
        check_kind({"kind": "fragile", "mode": mode}, [CALL], [result])
    assert "answers" in raised.value.failures


def test_one_value_is_not_mistaken_for_a_list_of_its_parts():
    with pytest.raises(TypeError, match="misses must be a list"):
        check_op({"op": "contains", "value": "rm"}, matches=["rm"], misses="rm")
    with pytest.raises(TypeError, match="results must be a list"):
        check_kind(rule("denylist"), [CALL], {"rows": []})
    with pytest.raises(TypeError, match="calls must be a list"):
        check_kind(rule("denylist"), CALL)
