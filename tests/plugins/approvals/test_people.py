"""Who may approve a request, how many people it takes, and what the ledger says became of it."""

import asyncio
import email.utils
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import attrs
import pytest

from support import Clock, refusal, rule
from toolveto import Allow, Call, Deny, Guard, MemoryStore, Policy
from toolveto_approvals import _webhook, inbox
from toolveto_approvals.contact import contact_human
from toolveto_approvals.identity import token_digest
from toolveto_approvals.requests import CannotAnswer, Person, Request

KIM, LEE, PAT = (Person(name, ("finance",)) for name in ("kim", "lee", "pat"))
REFUND = Call("refund", {"order": 7}, session="s", user="pat")
FINANCE = rule("ask", id="finance", approvers=["finance"])
TWO = rule("ask", id="two", approvals_needed=2)


def policy_of(*rules, **settings):
    return Policy.from_dict({"approvals": {"via": "inbox", **settings}, "rules": list(rules)})


def with_inbox(*rules, clock=time.time, store=None, **settings):
    guard = Guard(policy_of(*rules, **settings), store=store or MemoryStore(), clock=clock)
    return guard, guard.approver.ledger


def ask(guard, call=REFUND):
    decision = guard.admit(call, wait=False)
    return decision.request_id or decision.verdict


def numbered(number):
    return Call("refund", {"order": f"order-{number:03}"}, session="s")


def events_of(guard):
    events = []
    guard.add("observe", "events", lambda event: events.append(event))
    return events


async def pending(ledger, count=1):
    async with asyncio.timeout(60):
        while len(found := ledger.pending()) < count:
            await asyncio.sleep(0.01)
    return found


@pytest.mark.parametrize(
    ("user", "person"),
    [
        ("kim", KIM),
        (" KIM ", KIM),
        ("\uff4b\uff49\uff4d", KIM),
        ("Kim@Example.org", KIM),
        ("kim", attrs.evolve(KIM, name="kim@example.org")),
        ("Kim Lee <kim@example.org>", attrs.evolve(KIM, name="kim@example.org")),
        ("sub-9", attrs.evolve(KIM, aliases=("sub-9",))),
        ("u-1042", attrs.evolve(KIM, name="k.lee@example.org")),
    ],
)
def test_a_user_can_reject_their_own_call_but_not_approve_it(user, person):
    tokens = {"kl": {"sha256": "0" * 64, "aliases": ["u-1042", "k.lee@example.org"]}}
    guard, ledger = with_inbox(FINANCE, tokens=tokens)
    request_id = ask(guard, attrs.evolve(REFUND, user=user))
    for always in (False, True):
        with pytest.raises(CannotAnswer, match="your own call"):
            ledger.answer(request_id, "approved", person, always=always)
    assert ledger.answer(request_id, "rejected", person).status == "rejected"


@pytest.mark.parametrize(
    ("asking", "user"), [(FINANCE, None), (FINANCE, "kim@b.org"), (rule("ask"), "kim@a.org")]
)
def test_only_a_rule_with_approvers_bars_anyone_and_only_the_user(asking, user):
    guard, ledger = with_inbox(asking)
    call = attrs.evolve(REFUND, user=user)
    ledger.answer(ask(guard, call), "approved", attrs.evolve(KIM, name="kim@a.org"))
    assert ask(guard, call) == "allow"


def test_an_always_that_its_own_user_gave_under_an_earlier_version_does_not_stand():
    guard, ledger = with_inbox(FINANCE)
    first = ask(guard)
    record = ledger.answer(first, "approved", KIM, always=True).to_record()
    del record["approvals"]
    record |= {"version": 2, "answered_by": "pat"}
    guard.shared.transact("inbox", lambda state: state.set(f"request {first}", record))
    assert ask(guard) not in (first, "allow", "deny")


def test_several_rules_take_the_most_people_each_in_every_group():
    guard, ledger = with_inbox(FINANCE, TWO)
    request_id = ask(guard)
    assert ledger.answer(request_id, "approved", attrs.evolve(KIM, aliases=("sub-9",))).approvals
    for person, why in [
        (attrs.evolve(KIM, name="KIM"), "you have approved"),
        (attrs.evolve(KIM, name="sub-9"), "you have approved"),
        (PAT, "your own call"),
        (Person("sam"), "group finance"),
        (attrs.evolve(LEE, is_proven=False), "only a token"),
    ]:
        with pytest.raises(CannotAnswer, match=why):
            ledger.answer(request_id, "approved", person)
    assert ask(guard) == request_id
    assert "sub-9" not in str(ledger.answer(request_id, "approved", LEE).shown())
    decision = guard.admit(REFUND, wait=False)
    assert (decision.verdict, decision.answer) == ("allow", "person")
    assert (decision.approver, decision.approvers) == ("lee", ("kim", "lee"))


def test_one_rejection_ends_a_request_that_has_an_approval():
    guard, ledger = with_inbox(TWO)
    ledger.answer(request_id := ask(guard), "approved", KIM)
    ledger.answer(request_id, "rejected", LEE)
    with pytest.raises(CannotAnswer, match="closed"):
        ledger.answer(request_id, "approved", PAT)
    assert ask(guard) == "deny"


@pytest.mark.parametrize("says", [(True, True), (True, False), (False, True)])
def test_an_answer_stands_only_if_everyone_said_always(says):
    guard, ledger = with_inbox(TWO)
    ledger.answer(request_id := ask(guard), "approved", KIM, always=says[0])
    assert ask(guard) == request_id
    ledger.answer(request_id, "approved", LEE, always=says[1])
    assert (ask(guard), ask(guard) == "allow") == ("allow", all(says))


def test_a_higher_count_is_not_met_by_an_answer_from_before_it():
    guard, ledger = with_inbox({**TWO, "approvals_needed": 1})
    ledger.answer(first := ask(guard), "approved", KIM, always=True)
    guard.reload(policy_of(TWO))
    assert ask(guard) not in (first, "allow", "deny")


def test_a_layer_cannot_lower_the_count():
    guard, ledger = with_inbox(TWO)
    fork = guard.fork({"rules": [{**TWO, "approvals_needed": 1}]})
    assert ledger.answer(ask(fork), "approved", KIM).status == "pending"
    assert "approvals_needed" in refusal(rules=[{**TWO, "approvals_needed": 0}])


def test_whatever_cannot_count_people_does_not_approve():
    class OnePerson:
        def __call__(self, _decision):
            return Allow(by="kim", approvers=("kim", "kim"))

        poll = __call__

        def relay(self, _request_id, _answer):
            pass

    for approver in (None, lambda _decision: Allow(), OnePerson()):
        for wait in (True, False):
            decision = Guard.from_dict({"rules": [TWO]}, approver=approver).admit(REFUND, wait=wait)
            assert (decision.verdict, "cannot count people" in decision.reason) == ("deny", True)
    guard, ledger = with_inbox(TWO)
    for name in ("kim", "lee"):
        assert guard.resume(ask(guard), Allow(by=name)).verdict == "ask"
    assert ledger.pending()[0].approvals == []


def test_each_ending_is_reported_as_what_it_is():
    clock = Clock()
    guard, ledger = with_inbox(rule("ask"), clock=clock)
    events = events_of(guard)
    ledger.answer(always := ask(guard), "approved", KIM, always=True)
    clock.now += 5
    assert [ask(guard), ask(guard), ask(guard)] == ["allow"] * 3
    guard.admit(numbered(1), timeout=0.01)
    guard.resume(ask(guard, numbered(2)), Deny("The turn ended.", how="cancelled"))
    clock.now += 5
    ledger.revoke(always, LEE)
    revoked_at, clock.now = clock.now, clock.now + 5
    ask(guard), ask(guard)
    ended = [e for e in events if e.outcome != "paused"]
    assert [(e.outcome, e.decision.answer, e.decision.approver) for e in ended] == [
        ("admitted", "person", "kim"),
        ("admitted", "standing", "kim"),
        ("admitted", "standing", "kim"),
        ("denied", "timeout", None),
        ("denied", "cancelled", None),
        ("revoked", None, "lee"),
    ]
    assert (ended[-1].decision.request_id, ended[-1].decision.time) == (always, revoked_at)
    revoked, *others = ledger.history()
    assert (revoked.revoked_by, revoked.revoked_at) == ("lee", revoked_at)
    assert ledger.history(search="always revoked") == [revoked]
    assert [each.status for each in ledger.history(search="timed out")] == ["expired"]
    assert (revoked.standing_uses, revoked.used_at) == (2, revoked_at - 5)
    assert sorted((r.status, r.answered_by) for r in others) == [
        ("cancelled", None),
        ("expired", None),
    ]


def test_a_revocation_waits_for_a_log_that_takes_it():
    guard, ledger = with_inbox(rule("ask"))
    ledger.answer(request_id := ask(guard), "approved", KIM, always=True)
    ledger.revoke(request_id, LEE)
    assert not guard.approver.report_revocations(lambda _decision: False)
    events = events_of(guard)
    ask(guard)
    assert [each.kind for each in events] == ["revocation", "decision"]


def test_a_request_says_whether_anybody_waits_for_it():
    clock = Clock()
    guard, ledger = with_inbox(rule("ask"), clock=clock)
    paused = ask(guard)
    question = guard.check(numbered(1))
    dead = guard.approver.submit(Request.for_call(question, clock.now, 300), "a-process").id
    assert [ledger.get(each).caller for each in (paused, dead)] == ["paused", "waiting"]
    clock.now += 16
    answered = [ledger.answer(each, "approved", KIM) for each in (paused, dead)]
    assert [(each.caller, each.used) for each in answered] == [("paused", False), ("gone", False)]
    clock.now += 300
    assert (ledger.get(paused).caller, ask(guard) == "allow") == ("gone", False)


def test_waiting_calls_share_one_sign_of_life_which_outlasts_a_change_of_tokens(monkeypatch):
    monkeypatch.setattr(inbox, "SIGN_OF_LIFE_SECONDS", 0)
    clock = Clock()
    guard, ledger = with_inbox(FINANCE, clock=clock)

    async def main():
        calls = [asyncio.create_task(guard.aadmit(numbered(n))) for n in range(3)]
        await pending(ledger, 3)
        tokens = {"kim": {"sha256": token_digest("new"), "groups": ["finance"]}}
        await guard.areload(policy_of(FINANCE, tokens=tokens))
        clock.now += 60
        async with asyncio.timeout(60):
            while {each.caller for each in ledger.pending()} != {"waiting"}:
                await asyncio.sleep(0.01)
        assert len({waiter for each in ledger.pending() for waiter in each.waiters}) == 1
        for each in ledger.pending():
            guard.approver.ledger.answer(each.id, "approved", guard.approver.identify("new"))
        return [each.verdict for each in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == ["allow"] * 3
    assert {(r.caller, r.used_at) for r in ledger.history()} == {(None, clock.now)}


def test_the_history_is_ordered_by_answer_and_read_a_page_at_a_time():
    class Counting(MemoryStore):
        reads = 0

        def get(self, key):
            self.reads += key[1].startswith("request ")
            return super().get(key)

    clock, store = Clock(), Counting()
    guard, ledger = with_inbox(rule("ask", timeout_seconds=1e6), clock=clock, store=store)
    ids = [left := ask(guard)]
    for number in range(205):
        clock.now += 1000
        ids.insert(1, ledger.answer(ask(guard, numbered(number)), "rejected", KIM).id)
    clock.now += 1
    ledger.answer(left, "approved", LEE)
    store.reads = 0
    pages = [ledger.history(50)]
    while pages[-1]:
        pages.append(ledger.history(50, before=pages[-1][-1].cursor))
    assert ([each.id for page in pages for each in page], store.reads) == (ids, 206)
    assert [each.id for each in ledger.history(search="ORDER-003 kim")] == [ids[-4]]
    with pytest.raises(CannotAnswer, match="no place"):
        ledger.history(before="yesterday")


@pytest.mark.parametrize("record", [{"version": 99, "id": "x"}, {"version": 3}, "text"])
def test_an_unreadable_request_is_left_out_of_every_list(record, caplog):
    guard, ledger = with_inbox(rule("ask"))
    ids = [ask(guard, numbered(number)) for number in range(4)]
    for each in ids[:2]:
        ledger.answer(each, "approved", KIM, always=True)
    for each in ids[::2]:
        guard.shared.transact("inbox", lambda state, id=each: state.set(f"request {id}", record))
    lists = ledger.history(), ledger.standing(), ledger.pending()
    assert [[each.id for each in found] for found in lists] == [[ids[1]], [ids[1]], [ids[3]]]
    assert ids[0] in caplog.text
    assert ask(guard, numbered(0)) == "deny"


def test_options_that_are_masked_alike_can_be_told_apart():
    guard, ledger = with_inbox(rule("dlp", detect="email"))
    options = ["Mail ann@example.org", "Mail bob@example.org", "Wait"]

    async def main():
        asking = asyncio.create_task(contact_human(guard)("Whom?", "decision", options))
        [request] = await pending(ledger)
        ledger.answer(request.id, "answered", KIM, request.args["options"][1])
        return list(request.args["options"]), await asking

    assert asyncio.run(main()) == (
        ["1. Mail [REDACTED:email] (a…)", "2. Mail [REDACTED:email] (b…)", "3. Wait"],
        {"status": "answered", "answer": options[1], "by": "kim", "option_number": 2},
    )


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), ("9" * 5000, 300), ("-5", 0), ("soon", 0), ("", 0), (100, 100), (-100, 0)],
    ids=lambda value: str(value)[:6],
)
def test_retry_after_is_seconds_or_a_date_within_bounds(header, seconds, monkeypatch):
    monkeypatch.setattr(_webhook.time, "time", lambda: 1_800_000_000)
    if isinstance(header, int):
        header = email.utils.formatdate(1_800_000_000 + header, usegmt=True)
    assert _webhook._seconds_to_wait(header) == seconds


def test_a_webhook_waits_as_it_is_told_and_stops_at_410(caplog):
    received, statuses = queue.Queue(), iter([429, 410])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            received.put(time.monotonic())
            self.send_response(status := next(statuses, 204))
            self.send_header("retry-after", "1" if status == 429 else "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        webhook = {"url": url, "format": "slack", "retry_seconds": 0.001}
        guard, _ = with_inbox(rule("ask"), webhook=webhook)
        ask(guard, numbered(1)), ask(guard, numbered(2))
        first, second = received.get(timeout=30), received.get(timeout=30)
        ask(guard, numbered(3))
        guard.close()
        server.shutdown()
    assert (second - first >= 1, received.empty()) == (True, True)
    assert "posts no more" in caplog.text
