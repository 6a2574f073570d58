import asyncio
import base64
import dataclasses
import json
import os
import queue
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import attrs
import pytest
import standardwebhooks

from support import Clock, guard_of, refusal, rule, watch, where
from toolveto import Allow, Call, Deny, Guard, MemoryStore, Policy
from toolveto_approvals.contact import contact_human
from toolveto_approvals.requests import CannotAnswer, Person

KIM = Person("kim")
REFUND = Call("refund", {"order": 7}, session="s", id="call-1")


def with_inbox(*rules, clock=None, store=None, **settings):
    data = {
        "approvals": {"via": "inbox", **settings},
        "rules": list(rules or [rule("ask", id="r")]),
    }
    options = {"clock": clock} if clock else {}
    guard = Guard(Policy.from_dict(data), store=store or MemoryStore(), **options)
    return guard, guard.approver.ledger


def ask(guard, call=REFUND):
    decision = guard.admit(call, wait=False)
    return decision.request_id or decision.verdict


async def pending(ledger, count=1):
    async with asyncio.timeout(60):
        while len(found := ledger.pending()) < count:
            await asyncio.sleep(0.01)
    return found


def test_a_request_holds_the_whole_masked_call_and_then_its_answer():
    rules = [
        rule("ask", id="a", reason="One."),
        rule("ask", id="b", priority=2),
        rule("dlp", detect="email"),
    ]
    guard, ledger = with_inbox(*rules)
    args = {"to": "pat@example.org", "body": "x" * 100_000, "odd": b"\0"}
    request_id = ask(guard, Call("mail", args, session="s", user="u", agent="g"))
    ledger.answer(request_id, "rejected", KIM, "Not today.")
    request = ledger.get(request_id)
    assert request.args == {**args, "to": "[REDACTED:email]", "odd": "b'\\x00'"}
    assert (request.session, request.user, request.agent, request.priority) == ("s", "u", "g", 2)
    assert ([each.rule for each in request.asks], request.asks[0].reason) == (["a", "b"], "One.")
    assert (request.answered_by, request.comment, ledger.history()) == (
        "kim",
        "Not today.",
        [request],
    )
    assert request.created <= request.answered_at < request.expires == request.created + 300


@pytest.mark.parametrize(
    "change",
    [
        {"args": {"order": 8}},
        {"args": {"order": 7.0}},
        {"session": "t"},
        {"tool": "pay"},
        {"cwd": "/"},
        {"root": "/"},
        {"context": {"tenant": "b"}},
    ],
)
def test_an_approval_covers_one_exact_call_once(change):
    guard, ledger = with_inbox()
    first = ask(guard)
    ledger.answer(first, "approved", KIM)
    assert ask(guard, attrs.evolve(REFUND, **change)) not in (first, "allow", "deny")
    assert ask(guard, attrs.evolve(REFUND, id="call-2")) == "allow"
    assert ask(guard) not in (first, "allow", "deny")


def test_calls_that_look_alike_when_masked_are_different_requests():
    guard, _ = with_inbox(rule("ask"), rule("dlp", detect="email"))
    calls = [Call("mail", {"to": f"{name}@example.org"}, session="s") for name in ("pat", "lee")]
    assert ask(guard, calls[0]) == ask(guard, calls[0]) != ask(guard, calls[1])


def test_a_late_or_second_answer_is_refused():
    clock = Clock()
    guard, ledger = with_inbox(rule("ask", timeout_seconds=60), clock=clock)
    late = ask(guard)
    clock.now += 60
    with pytest.raises(CannotAnswer, match="expired"):
        ledger.answer(late, "approved", KIM)
    again = ask(guard)
    ledger.answer(again, "rejected", KIM, "Ask for the receipt.")
    with pytest.raises(CannotAnswer, match="rejected by kim"):
        ledger.answer(again, "approved", KIM)
    assert "Ask for the receipt." in guard.run(REFUND, dict).error.message


def test_a_timeout_closes_the_request_and_is_audited_as_one():
    guard, ledger = with_inbox(rule("ask", timeout_seconds=0.05))
    events = watch(guard)
    assert guard.admit(REFUND).verdict == asyncio.run(guard.aadmit(REFUND)).verdict == "deny"
    assert ["timeout" in event.decision.reason for event in events] == [True, True]
    assert [each.status for each in ledger.history()] == ["expired"] * 2


@pytest.mark.parametrize("approved", [False, True])
def test_a_cancelled_call_does_not_run_even_as_its_approval_arrives(approved):
    guard, ledger = with_inbox()
    ran = []

    async def main():
        task = asyncio.create_task(guard.arun(REFUND, lambda order: ran.append(order)))
        [request] = await pending(ledger)
        if approved:
            ledger.answer(request.id, "approved", KIM)
        task.cancel()
        await asyncio.wait([task])
        return ledger.get(request.id).status

    assert (asyncio.run(main()), ran) == ("approved" if approved else "cancelled", [])
    assert ask(guard) != "allow"


def test_two_waiting_twins_need_two_approvals():
    guard, ledger = with_inbox()

    async def main():
        twins = [asyncio.create_task(guard.aadmit(REFUND)) for _ in range(2)]
        for status in ("approved", "rejected"):
            [request] = await pending(ledger)
            ledger.answer(request.id, status, KIM)
        return sorted(each.verdict for each in await asyncio.gather(*twins))

    assert asyncio.run(main()) == ["allow", "deny"]


def test_1000_waiting_calls_share_a_few_threads():
    guard, ledger = with_inbox()

    async def main():
        calls = [Call("t", {"n": n}, session="s") for n in range(1000)]
        waiting = asyncio.gather(*map(guard.aadmit, calls))
        requests = await pending(ledger, 1000)
        threads = threading.active_count()
        for request in requests:
            ledger.answer(request.id, "approved", KIM)
        return threads, {each.verdict for each in await waiting}

    before = threading.active_count()
    threads, verdicts = asyncio.run(main())
    # On a busy machine, admitting them can fill the kernel's pool of 256. Waiting adds none.
    assert (threads - before < 300, verdicts) == (True, {"allow"})


@pytest.mark.parametrize(("status", "verdict"), [("approved", "allow"), ("rejected", "deny")])
def test_always_lasts_for_the_session_until_it_is_revoked(status, verdict):
    guard, ledger = with_inbox()
    answered = ledger.answer(ask(guard), status, KIM, always=True)
    assert [ask(guard), guard.admit(REFUND).verdict] == [verdict] * 2
    for change in ({"session": "t"}, {"args": {"order": 8}}):
        assert ask(guard, attrs.evolve(REFUND, **change)) != verdict
    assert [each.id for each in ledger.standing()] == [answered.id]
    ledger.revoke(answered.id, KIM)
    assert ledger.standing() == []
    ledger.answer(ask(guard), status, KIM, always=True)
    guard.forget_session("s")
    assert (ledger.standing(), ask(guard) == verdict) == ([], False)


def test_no_answer_overrides_a_deny_a_floor_or_another_rules_ask():
    guard, ledger = with_inbox()
    ledger.answer(ask(guard), "approved", KIM, always=True)
    forks = [{"rules": [rule("denylist")]}, {"floor": [{"scope": "other"}]}, {"default": "ask"}]
    verdicts = [guard.fork(each).admit(REFUND, wait=False).verdict for each in forks]
    assert verdicts == ["deny", "deny", "ask"]


FINANCE = rule("ask", where("amount", "gt", 100), approvers=["finance"])


@pytest.mark.parametrize("amount", [250, "lots"])
def test_only_the_group_can_answer_and_no_host_can(amount):
    call = Call("refund", {"amount": amount}, session="s")
    guard, ledger = with_inbox(FINANCE)
    request_id = ask(guard, call)
    with pytest.raises(CannotAnswer, match="group finance"):
        ledger.answer(request_id, "approved", Person("lee", ("support",)))
    assert guard.resume(request_id, Allow()).request_id == request_id
    assert guard.resume(request_id, Deny()).verdict == "deny"
    ledger.answer(request_id, "approved", Person("kim", ("finance",)))
    assert ask(guard, call) == "allow"
    elsewhere = guard_of(FINANCE, approver=lambda _: Allow())
    assert elsewhere.admit(call).verdict == ask(elsewhere, call) == "deny"


def test_a_host_can_answer_an_open_request_once():
    guard, ledger = with_inbox()
    assert guard.resume(ask(guard), Allow(by="pat")).approver == "pat"
    assert guard.resume(ask(guard), Deny()).verdict == "deny"
    assert ([each.status for each in ledger.history()], ledger.pending()) == (
        ["rejected", "approved"],
        [],
    )


def test_a_redelivered_call_learns_of_its_answer():
    guard, ledger = with_inbox()
    ledger.answer(guard.admit(REFUND, wait=False, delivery_key="k").request_id, "approved", KIM)
    assert [guard.admit(REFUND, wait=False, delivery_key="k").verdict for _ in range(2)] == [
        "allow"
    ] * 2


def test_a_store_that_fails_denies_with_the_cause():
    guard, _ = with_inbox(store=MemoryStore(max_entries=1))
    for decision in (guard.admit(REFUND), guard.admit(REFUND, wait=False)):
        assert (decision.failed, "store is full" in decision.reason) == (True, True)


def test_a_record_is_shown_and_compared_in_full():
    @dataclasses.dataclass
    class Payment:
        order: int
        payee: str = dataclasses.field(repr=False)

    guard, ledger = with_inbox()
    one, other = (ask(guard, Call("pay", {"p": Payment(7, to)}, session="s")) for to in "ab")
    assert (one != other, ledger.get(one).args) == (True, {"p": {"order": 7, "payee": "a"}})


def test_an_approval_ends_with_its_session():
    guard, ledger = with_inbox()
    ledger.answer(ask(guard), "approved", KIM)
    guard.forget_session("s")
    assert ask(guard) != "allow"


def test_a_call_outlasts_its_cancelled_twin_but_not_its_guard():
    guard, ledger = with_inbox()

    async def main():
        waiting = asyncio.create_task(guard.aadmit(REFUND))
        [first] = await pending(ledger)
        ledger.withdraw(first.id)
        [second] = await pending(ledger)
        guard.close()
        return first.id != second.id, (await waiting).verdict, ledger.pending()

    assert asyncio.run(main()) == (True, "deny", [])


def test_a_question_to_an_inbox_that_closed_unused_does_not_wait():
    guard, _ = with_inbox()
    tool = contact_human(guard)
    guard.close()
    assert asyncio.run(asyncio.wait_for(tool("Still there?"), 30))["status"] == "cancelled"


def test_an_agent_can_ask_a_question():
    guard, ledger = with_inbox(rule("dlp", detect="email"))

    async def main():
        tool = contact_human(guard, session="s")
        asking = asyncio.create_task(
            tool("Write to pat@example.org?", "decision", ["now", "later"])
        )
        [request] = await pending(ledger)
        for status, text in [("approved", ""), ("answered", "never")]:
            with pytest.raises(CannotAnswer):
                ledger.answer(request.id, status, KIM, text)
        ledger.answer(request.id, "answered", KIM, "later")
        return request.args["question"], await asking

    answer = {"status": "answered", "answer": "later", "by": "kim"}
    assert asyncio.run(main()) == ("Write to [REDACTED:email]?", answer)


@pytest.fixture
def receiver():
    """A webhook receiver on loopback that fails twice, and the requests that it has had."""
    received, statuses = queue.Queue(), iter([500, 302])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(next(statuses, 204))
            self.send_header("location", "/")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", received
        server.shutdown()


def test_a_webhook_is_signed_retried_and_sent_once_for_a_request(receiver):
    url, received = receiver
    secret = "whsec_" + base64.b64encode(os.urandom(24)).decode()
    guard, ledger = with_inbox(webhook={"url": url, "secret": secret, "retry_seconds": 0.01})
    [request_id] = {ask(guard), ask(guard)}
    tries = [received.get(timeout=30) for _ in range(3)]
    events = [standardwebhooks.Webhook(secret).verify(*each) for each in tries]
    assert {(e["type"], e["data"]["id"]) for e in events} == {("approval.requested", request_id)}
    ledger.answer(request_id, "approved", KIM)
    assert ask(guard) == "allow"
    guard.close()
    assert received.empty()


def test_slack_gets_a_calls_text_only_as_plain_text(receiver):
    url, received = receiver
    guard, _ = with_inbox(webhook={"url": url, "format": "slack", "retries": 0})
    ask(guard, Call("post", {"text": "<!channel>" + "x" * 9000}, session="s"))
    message = json.loads(received.get(timeout=30)[0])
    texts = [block["text"] for block in message["blocks"]]
    assert ("<!" in message["text"], {each["type"] for each in texts}) == (False, {"plain_text"})
    assert len(texts[-1]["text"]) < 3000


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"webhook": {"url": "https://example.org"}}, "whsec_"),
        ({"webhook": {"url": "file:///a", "format": "slack"}}, "https://"),
        ({"tokens": {"kim": {"sha256": "the-token-itself"}}}, "approvals token"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    assert words in refusal(approvals={"via": "inbox", **settings})


def test_the_command_line_answers_a_waiting_call_in_the_default_store(tmp_path):
    policy = tmp_path / "toolveto.toml"

    def approvals(*arguments, status=0, **variables):
        command = [sys.executable, "-m", "toolveto_cli", "-p", policy, "approvals", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
        assert done.returncode == status, done.stderr
        return done

    made = approvals("token", "kim", "--group", "finance")
    assert tomllib.loads(made.stdout)["approvals"]["tokens"]["kim"]["groups"] == ["finance"]
    rules = '[[rules]]\nkind = "ask"\nscope = "*"\napprovers = "finance"\ntimeout_seconds = 60'
    policy.write_text(f'[approvals]\nvia = "inbox"\n{made.stdout}{rules}')
    with Guard.from_file(policy) as guard, ThreadPoolExecutor() as pool:
        waiting = pool.submit(guard.admit, Call("post", {"text": "\x1b[2J\u202e"}, session="s"))
        asyncio.run(pending(guard.approver.ledger))
        listed = json.loads(approvals("list", "--format", "jsonl").stdout)
        assert (listed["tool"], listed["args"]) == ("post", {"text": "\x1b[2J\u202e"})
        assert approvals("show", listed["id"]).stdout.isascii()
        assert "group finance" in approvals("approve", listed["id"], status=2).stderr
        approvals("approve", listed["id"], TOOLVETO_TOKEN=made.stderr.split()[-1])
        assert (waiting.result().verdict, waiting.result().approver) == ("allow", "kim")
    assert "approved by kim" in approvals("list", "--history").stdout
    assert (tmp_path / ".toolveto" / "state.db").exists()


FORKING_AGENT = """
import multiprocessing, sys, threading, time
from toolveto import Call, Guard

webhook = {"url": sys.argv[1], "format": "slack", "retries": 0}
guard = Guard.from_dict({"default": "ask", "approvals": {"via": "inbox", "webhook": webhook}})

def ask(tool, wait=True):
    print(tool, guard.admit(Call(tool), wait=wait).verdict, flush=True)

thread = threading.Thread(target=ask, args=["parent"])
thread.start()
while not guard.approver.ledger.pending():
    time.sleep(0.01)
fork = multiprocessing.get_context("fork").Process
children = [fork(target=ask, args=["child"]), fork(target=ask, args=["brief", False])]
for child in children:
    child.start()
thread.join()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_children_forked_while_a_call_waits_announce_and_hear_their_own(receiver, tmp_path):
    url, received = receiver
    command = [sys.executable, "-c", FORKING_AGENT, url]
    policy = Policy.from_dict({"approvals": {"via": "inbox"}}, folder=tmp_path)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as agent:
        try:
            announced = [json.loads(received.get(timeout=60)[0])["text"] for _ in range(3)]
            with Guard(policy) as desk:
                for request in desk.approver.ledger.pending():
                    assert sum(request.id in text for text in announced) == 1
                    desk.approver.ledger.answer(request.id, "approved", KIM)
            said = agent.communicate(timeout=60)[0].split()
        finally:
            agent.kill()
    assert sorted(said) == ["allow", "allow", "ask", "brief", "child", "parent"]
    assert received.empty()
