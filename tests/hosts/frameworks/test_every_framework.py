"""What all the adapters do alike, each in its framework's real loop."""

import base64
import json
import subprocess
import sys

import anyio
import attrs
import pytest

from support import ROOT, Clock, guard_of, rule, watch, where
from support.framework_drivers import (
    DRIVERS,
    AsyncLangChain,
    LangChain,
    OpenAIAgents,
    PydanticAI,
    need,
)
from toolveto import Allow, Deny, Guard, MemoryStore, Policy, Result
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.requests import Person
from toolveto_common.replaying.trace import reads_as_refusal

ASK = rule("ask", scope="refund", id="refunds", reason="Refunds need a person.")
STOP_GATE = {"kind": "stop-gate", "needs": [{"scope": "refund"}]}
A7 = [("refund", {"order": "A7", "amount": 250})]


@pytest.fixture(params=[OpenAIAgents, LangChain, AsyncLangChain, PydanticAI])
def make(request):
    need(request.param.module)
    return request.param


def outcomes(events):
    return [event.outcome for event in events if event.kind != "stop"]


@pytest.fixture
def with_inbox(tmp_path):
    def build(**ask):
        state = {"url": f"sqlite:///{tmp_path}/state.db"}
        guards.append(guard_of(ASK | ask, state=state, approvals={"via": "inbox"}))
        return guards[-1]

    guards = []
    yield build
    for guard in guards:
        guard.close()


def test_a_refusal_reaches_the_model_and_is_audited_as_denied(make, refund, refunds, tmp_path):
    log = tmp_path / "audit.jsonl"
    denial = rule("denylist", where("amount", "gt", 100), reason="Too much.")
    with guard_of(denial, rule("audit", path=str(log))) as guard:
        loop = make(guard, [refund])
        assert loop.start(A7, [("refund", {"order": "B2", "amount": 5})]) == []
    assert refunds == [("B2", 5)]
    assert "Denied by policy: Too much." in loop.seen[0]
    assert reads_as_refusal(loop.seen[0])
    assert loop.seen[1] == "Refunded 5"
    records = [json.loads(line) for line in log.read_text().splitlines()]
    calls = [(each["call_id"], each["outcome"]) for each in records if each["event"] != "stop"]
    assert calls == [("c1", "denied"), ("c2", "admitted"), ("c2", "ok")]


@pytest.mark.parametrize(
    ("test", "args"),
    [(where("amount", "equals", 10), {}), (where("force", "equals", True), {"force": "yes"})],
)
def test_rules_see_defaults_and_booleans_as_the_tool_does(make, refund, refunds, test, args):
    loop = make(guard_of(rule("denylist", test, reason="No.")), [refund])
    loop.start([("refund", {"order": "A7", **args})])
    assert refunds == []
    assert "No." in loop.seen[0]


def test_the_tool_gets_the_rewritten_arguments(make, refund, refunds):
    make(guard_of(rule("rewrite", set={"amount": 1})), [refund]).start(A7)
    assert refunds == [("A7", 1)]


@pytest.mark.parametrize("shape", [str, lambda text: {"rows": [text], "count": 1}])
def test_a_result_is_redacted_and_hooks_see_its_structure(make, secret, shape):
    def read():
        return shape(f"token {secret} here")

    guard = guard_of(rule("dlp"))
    events = watch(guard)
    loop = make(guard, [read])
    loop.start([("read", {})])
    assert secret not in loop.seen[0]
    assert " here" in loop.seen[0]
    assert type(events[1].result.data) is type(shape(""))


def test_a_withheld_result_is_not_shown(make, secret):
    def read():
        return f"token {secret} here"

    loop = make(guard_of(rule("dlp", results="withhold")), [read])
    loop.start([("read", {})])
    assert "withheld" in loop.seen[0]
    assert "Denied by policy" not in loop.seen[0]
    assert " here" not in loop.seen[0]


def test_a_hook_may_replace_the_whole_result(make, refund):
    guard = guard_of()
    guard.add("post_tool", "swap", lambda call, result: Result("swapped"))
    loop = make(guard, [refund])
    loop.start(A7)
    assert loop.seen == ["swapped"]


def test_an_exception_that_ends_the_run_is_redacted(make, secret):
    def fail():
        raise OSError(f"cannot use {secret} here")

    need(make.module)
    guard = guard_of(rule("dlp"))
    events = watch(guard)
    with pytest.raises(Exception, match=r"cannot use .* here") as caught:
        make(guard, [make.open_tool("fail", fail)]).start([("fail", {})])
    error = caught.value
    while error:
        assert secret not in str(error)
        error = error.__cause__ or error.__context__
    assert outcomes(events) == ["admitted", "error"]


def test_an_approved_call_is_asked_counted_and_audited_once(make, refund, refunds):
    guard = guard_of(ASK, rule("quota", max=2))
    events = watch(guard)
    loop = make(guard, [refund], session="s")
    [question] = loop.start(A7)
    assert (question["tool"], question["rule"]) == ("refund", "refunds")
    assert question["args"]["amount"] == 250
    assert "Refunds need a person." in question["reason"]
    assert refunds == []
    assert loop.resume(True) == []
    assert loop.seen == ["Refunded 250"]
    assert outcomes(events) == ["paused", "admitted", "ok"]
    # The same id and arguments are asked about again, and one unit of the quota is left.
    assert loop.start(A7)
    loop.resume(True)
    assert loop.start(A7) == []
    assert refunds == [("A7", 250)] * 2


def test_a_question_is_masked(make, refund, refunds, secret):
    loop = make(guard_of(ASK, rule("dlp")), [refund])
    assert secret not in str(loop.start([("refund", {"order": secret})]))
    loop.resume(True)
    assert refunds == [(secret, 10)]


def test_a_rejection_is_audited_as_denied(make, refund, refunds):
    guard = guard_of(ASK)
    events = watch(guard)
    loop = make(guard, [refund])
    loop.start(A7)
    assert loop.resume(False, "Get the receipt.") == []
    assert refunds == []
    assert "Get the receipt." in loop.seen[0]
    assert outcomes(events) == ["paused", "denied"]
    assert "Get the receipt." in events[1].decision.reason


def test_a_run_resumed_without_an_answer_stays_paused(make, refund, refunds):
    guard = guard_of(ASK)
    events = watch(guard)
    loop = make(guard, [refund])
    questions = loop.start(A7)
    assert loop.resume(None) == questions
    assert refunds == []
    assert loop.resume(True) == []
    assert outcomes(events) == ["paused", "admitted", "ok"]


def test_calls_beside_a_paused_one_run_once(make, refund, refunds):
    guard = guard_of(ASK | {"matcher": where("amount", "gt", 100)})
    events = watch(guard)
    loop = make(guard, [refund])
    calls = [("refund", {"order": "A7", "amount": amount}) for amount in (5, 200, 300)]
    assert len(loop.start(calls)) == 2
    assert loop.resume(True) == []
    assert sorted(amount for _, amount in refunds) == [5, 200, 300]
    assert sorted(outcomes(events)) == ["admitted"] * 3 + ["ok"] * 3 + ["paused"] * 2


def test_an_approval_does_not_cover_other_arguments_under_the_same_id(make, refund, refunds):
    guard = guard_of(ASK)
    first, second = (make(guard, [refund], session="s") for _ in range(2))
    first.start(A7)
    assert second.start([("refund", {"order": "B8"})])
    first.resume(True)
    assert second.resume(None)
    assert refunds == [("A7", 250)]


def test_a_saved_run_cannot_use_its_approval_twice(make, refund, refunds):
    guard = guard_of(ASK)
    loop, twin = make(guard, [refund]), make(guard, [refund])
    loop.start(A7)
    twin.load(loop.save())
    loop.resume(True)
    twin.resume(True)
    assert refunds == [("A7", 250)]


def test_an_approval_does_not_override_a_later_deny(make, refund, refunds):
    guard = guard_of(ASK)
    loop = make(guard, [refund])
    loop.start(A7)
    guard.add("pre_tool", "closed", lambda call: Deny("Closed."))
    assert loop.resume(True) == []
    assert refunds == []
    assert "Closed." in loop.seen[0]


def test_a_late_approval_is_refused(make, refund, refunds):
    clock = Clock()
    loop = make(Guard.from_dict({"rules": [ASK | {"timeout_seconds": 60}]}, clock=clock), [refund])
    loop.start(A7)
    clock.now += 61
    assert loop.resume(True) == []
    assert refunds == []
    assert "expired" in loop.seen[0]


def test_an_ask_is_denied_when_the_store_is_down(make, refund, refunds):
    class Down(MemoryStore):
        def commit(self, *args, **kwargs):
            raise OSError("disk is full")

    loop = make(Guard.from_dict({"rules": [ASK]}, store=Down()), [refund])
    assert loop.start(A7) == []
    assert refunds == []
    assert "disk is full" in loop.seen[0]


def test_an_approver_answers_without_a_pause(make, refund, refunds):
    assert make(guard_of(ASK, approver=lambda _: Allow()), [refund]).start(A7) == []
    assert refunds == [("A7", 250)]


def test_with_pausing_off_and_nobody_to_ask_the_call_is_denied(make, refund, refunds):
    loop = make(guard_of(ASK), [refund], pause=False)
    assert loop.start(A7) == []
    assert refunds == []
    assert "no approver" in loop.seen[0]


@pytest.mark.parametrize("resumed_with", [None, True])
@pytest.mark.parametrize("status", ["approved", "rejected"])
def test_the_inbox_has_the_last_word(make, refund, refunds, with_inbox, status, resumed_with):
    guard = with_inbox()
    events = watch(guard)
    loop = make(guard, [refund])
    [question] = loop.start(A7)
    inbox_of(guard).ledger.answer(question["request_id"], status, Person("kim"))
    assert loop.resume(resumed_with) == []
    assert len(refunds) == (status == "approved")
    assert outcomes(events) == ["paused", *(["admitted", "ok"] if refunds else ["denied"])]
    assert events[1].decision.approver == "kim"


def test_looking_in_the_inbox_does_not_answer_or_add_a_request(make, refund, refunds, with_inbox):
    guard = with_inbox()
    events = watch(guard)
    loop = make(guard, [refund])
    questions = loop.start(A7)
    assert loop.resume(None) == questions
    assert refunds == []
    assert loop.resume(True) == []
    assert outcomes(events) == ["paused", "admitted", "ok"]


@pytest.mark.parametrize("make", [LangChain, PydanticAI])
def test_a_third_partys_inbox_pauses_the_run_and_is_looked_in(make, refund, refunds):
    class Queue:
        answer = "ticket-1"

        def __call__(self, _decision):
            raise AssertionError("The run should pause, and not wait.")

        def poll(self, _decision):
            return self.answer

        def relay(self, _request_id, _answer): ...

    queue = Queue()
    loop = make(Guard.from_dict({"rules": [ASK]}, approver=queue), [refund])
    assert [each["request_id"] for each in loop.start(A7)] == ["ticket-1"]
    assert (len(loop.resume(None)), refunds) == (1, [])
    queue.answer = Allow(by="kim")
    assert (loop.resume(None), refunds) == ([], [("A7", 250)])


def test_the_host_cannot_answer_for_a_named_group(make, refund, refunds, with_inbox):
    loop = make(with_inbox(approvers=["finance"]), [refund])
    assert loop.start(A7)
    loop.resume(True)
    assert refunds == []


RESUME = """
import pathlib, sys
from support import framework_drivers
from toolveto import Guard

def refund(order: str, amount: int = 10, force: bool = False) -> str:
    return f"Refunded {amount} in another process"

loop = getattr(framework_drivers, sys.argv[1])(Guard.from_file(sys.argv[2]), [refund])
loop.load(sys.stdin.buffer.read())
print(loop.resume(True), loop.seen)
"""


@pytest.mark.parametrize("make", [OpenAIAgents, LangChain, PydanticAI])
def test_a_run_resumes_in_another_process(make, refund, tmp_path):
    policy = tmp_path / "toolveto.json"
    rules = [ASK, rule("quota", max=1), rule("audit")]
    policy.write_text(json.dumps({"state": {"url": "sqlite:///state.db"}, "rules": rules}))
    with Guard.from_file(policy) as guard:
        loop = make(guard, [refund])
        assert loop.start(A7)
    done = subprocess.run(
        [sys.executable, "-c", RESUME, make.__name__, policy],
        input=loop.save(),
        cwd=ROOT / "tests",
        capture_output=True,
        timeout=120,
    )
    assert done.stdout.strip() == b"[] ['Refunded 250 in another process']", done.stderr.decode()
    records = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert [each["outcome"] for each in records[:3]] == ["paused", "admitted", "ok"]
    assert len({each["session"] for each in records}) == 1


def test_each_conversation_is_a_session_by_default(make, refund, refunds):
    loop = make(guard_of(rule("quota", max=1)), [refund])
    loop.start(A7, A7)
    loop.start(A7)
    assert len(refunds) == 2


def test_who_calls_can_be_given_as_values_or_functions(make, refund):
    guard = guard_of()
    events = watch(guard)
    make(guard, [refund], session=7, user=lambda run: "kim", context={"role": "ops"}).start(A7)
    whose = {(each.call.session, each.call.user, each.call.context["role"]) for each in events}
    assert whose == {("7", "kim", "ops")}


def test_mistakes_in_the_one_line_are_named(make):
    with pytest.raises(TypeError, match=r"no option 'sesion'\. Use session"):
        make(guard_of(), [], sesion="s")
    with pytest.raises(TypeError, match=r"Guard\.from_file"):
        make("toolveto.toml", [])


class TestStop:
    def test_a_run_is_sent_back_until_the_work_is_done(self, make, refund, refunds):
        guard = guard_of(STOP_GATE, ASK)
        events = watch(guard)
        loop = make(guard, [refund])
        assert loop.start([], A7)
        loop.resume(True)
        assert "make a successful call to refund" in loop.prompts[1]
        expected = ["continued", "paused", "admitted", "ok", "stopped"]
        assert [event.outcome for event in events] == expected

    def test_a_run_that_will_not_work_ends_at_the_cap(self, make, refund):
        loop = make(guard_of(STOP_GATE), [refund])
        loop.start()
        assert len(loop.prompts) == 1 + 3


@pytest.mark.parametrize("drive", DRIVERS)
def test_the_drivers_report_what_happened(drive):
    guard = guard_of(
        rule("denylist", scope="drop", reason="Never."),
        rule("rewrite", scope="db:query", set={"limit": 5}),
        ASK,
    )
    got, seen, paused = drive(guard, "drop", {})
    assert (got, "Never." in seen, paused) == (None, True, False)
    got, seen, paused = drive(guard, "db:query", {"sql": "x"}, result="three rows")
    assert (got, "three rows" in seen, paused) == ({"sql": "x", "limit": 5}, True, False)
    assert drive(guard, "refund", {"order": "A7"}) == (None, None, True)


@pytest.mark.parametrize("make", [LangChain, AsyncLangChain, PydanticAI])
def test_an_exception_keeps_its_type_and_loses_the_secret_in_its_attributes(make, secret):
    def build():
        error = subprocess.CalledProcessError(1, "make", output=f"key {secret}")
        error.add_note(f"also {secret}")
        raise error

    with pytest.raises(subprocess.CalledProcessError) as caught:
        make(guard_of(rule("dlp")), [build]).start([("build", {})])
    assert caught.value.output == "key [REDACTED:github_token]"
    assert secret not in repr(caught.value.__notes__)


@pytest.mark.parametrize("make", [OpenAIAgents, AsyncLangChain, PydanticAI])
def test_a_call_that_is_cancelled_again_and_again_is_finished(make, tmp_path):
    guard = guard_of(rule("quota", max=5), state={"url": f"sqlite:///{tmp_path}/state.db"})
    events, scopes = watch(guard), []

    async def wait():
        scopes[0].cancel()
        await anyio.sleep_forever()

    async def cancelled():
        loop = make(guard, [wait], [("wait", {})])
        with anyio.CancelScope() as scope:
            scopes.append(scope)
            await loop.coroutine()
        with anyio.fail_after(60):
            while len(events) < 2:
                await anyio.sleep(0.01)

    with guard:
        anyio.run(cancelled)
    assert outcomes(events) == ["admitted", "cancelled"]


def codename(result):
    """A redactor that reads nothing but a string in `data`."""
    if isinstance(result.data, str):
        return attrs.evolve(result, data=result.data.replace("Heron", "***"))
    return None


def seen_past_a_redactor(make, returned):
    guard = guard_of()
    guard.add("post_tool", "codename", codename)
    loop = make(guard, [make.open_tool("read", lambda: returned)])
    loop.start([("read", {})])
    return loop.seen[0]


@pytest.mark.parametrize(
    "returned",
    ['{"plan": "Heron ships"}', [{"type": "text", "text": "Heron ships", "label": "a"}]],
    ids=["json-text", "row"],
)
def test_a_redactor_of_strings_sees_text_that_looks_like_data(make, returned):
    if make is PydanticAI and isinstance(returned, list):
        returned = json.dumps(returned)  # It has no blocks, so a list is plain data there.
    assert "*** ships" in seen_past_a_redactor(make, returned)


def test_a_redactor_of_strings_sees_bytes(make):
    seen = seen_past_a_redactor(make, b"Heron ships")
    assert "*** ships" in (base64.b64decode(seen).decode() if make is PydanticAI else seen)


@pytest.mark.parametrize("types", [["file"], ["document"], ["file", "dir"], ["text"]], ids="+".join)
def test_rows_with_a_type_field_are_data(make, types):
    rows = [{"type": each, "text": "a", "label": "internal"} for each in types]
    labelled = {"result_path": "*.label", "op": "equals", "value": "internal"}
    guard = guard_of(
        rule("flow", scope="send", after=[{"scope": "ls", "matcher": labelled}]),
        rule("dlp", scope="ls", fields=["*.label"]),
    )
    loop = make(guard, [make.open_tool("ls", lambda: rows), make.open_tool("send", lambda: "Sent")])
    loop.start([("ls", {})], [("send", {})])
    assert "internal" not in loop.seen[0]
    assert "Denied by policy" in loop.seen[1]


def test_a_reload_while_a_tool_runs_changes_nothing_for_its_call(make):
    hiding = rule("dlp", detect=["email"])
    guard = guard_of(hiding)
    events = watch(guard)

    def look_up(order: str) -> str:
        """Look up an order."""
        guard.reload(Policy.from_dict({"revision": order, "rules": []}))
        return "pat@example.org"

    loop = make(guard, [look_up])
    loop.start([("look_up", {"order": "A7"})], [("look_up", {"order": "B2"})])
    assert ["pat@example.org" in text for text in loop.seen] == [False, True]
    assert outcomes(events) == ["admitted", "ok"] * 2


def test_an_ask_pauses_once_a_reload_has_removed_the_approver(make, refund, refunds):
    guard = guard_of(ASK, approvals={"via": "terminal"})
    loop = make(guard, [refund])
    guard.reload(Policy.from_dict({"rules": [ASK]}))
    assert len(loop.start(A7)) == 1
    assert refunds == []
