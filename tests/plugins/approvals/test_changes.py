"""An approval counts only if the policy, as it is when the call runs, would accept it."""

import asyncio
import json

import pytest

from support import rule
from toolveto import Allow, Call, Deny, Guard, Policy
from toolveto_approvals.identity import token_digest
from toolveto_approvals.requests import Person

REFUND = Call("refund", {"order": 7}, session="s", user="pat")
ANYONE = rule("ask", id="r")
FINANCE = ANYONE | {"approvers": ["finance"]}
TWO = ANYONE | {"approvals_needed": 2}
BOTH = FINANCE | TWO
KIM = Person("kim", ("finance",))


def token(secret, **more):
    return {"sha256": token_digest(secret), "groups": ["finance"], **more}


def with_inbox(*rules, **tokens):
    return Policy.from_dict({"approvals": {"via": "inbox", "tokens": tokens}, "rules": list(rules)})


def without_inbox(*rules):
    return Policy.from_dict({"rules": list(rules)})


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ask(guard, call=REFUND):
    decision = guard.admit(call, wait=False)
    return decision.request_id or decision.verdict


def approve(guard, request_id, secret, always=False):
    inbox = guard.approver
    return inbox.ledger.answer(request_id, "approved", inbox.identify(secret), always=always)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (without_inbox(ANYONE), FINANCE),
        (without_inbox(ANYONE), TWO),
        (None, FINANCE),
    ],
)
def test_a_host_cannot_resume_what_now_needs_a_group_or_a_count(before, after):
    with Guard(before or with_inbox(FINANCE)) as guard:
        request_id = ask(guard)
        guard.reload(without_inbox(after))
        decision = guard.resume(request_id, Allow(by="pat", approvers=("a", "b")))
    assert (decision.verdict, "this approver cannot" in decision.reason) == ("deny", True)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("rules", "verdict", "times"),
    [
        ([rule("denylist")], "deny", 1),
        ([FINANCE], "deny", 1),
        ([TWO], "deny", 1),
        ([ANYONE, rule("ask", id="new")], "allow", 2),
        ([rule("denylist", scope="other"), ANYONE | {"timeout_seconds": 60}], "allow", 1),
        ([], "allow", 1),
    ],
)
def test_a_call_that_waited_through_a_reload_is_judged_again(rules, verdict, times, is_async):
    asked, events = [], []

    def approver(decision):
        asked.append(decision)
        if len(asked) == 1:
            guard.reload(without_inbox(*rules))
        return Allow(by="pat")

    with Guard(without_inbox(ANYONE), approver=approver) as guard:
        guard.on_event(events.append)
        decision = asyncio.run(guard.aadmit(REFUND)) if is_async else guard.admit(REFUND)
    assert (decision.verdict, len(asked), len(events)) == (verdict, times, 1)


def test_a_waiting_call_is_asked_about_again_when_its_rule_comes_to_name_a_group():
    async def next_request(ledger):
        while not (found := ledger.pending()):
            await asyncio.sleep(0.01)
        return found[0]

    async def main(guard):
        ledger, call = guard.approver.ledger, asyncio.create_task(guard.aadmit(REFUND))
        first = await next_request(ledger)
        await guard.areload(with_inbox(FINANCE))
        ledger.answer(first.id, "approved", Person("pat", is_proven=False))
        ledger.answer((await next_request(ledger)).id, "approved", KIM)
        return await call

    with Guard(with_inbox(ANYONE)) as guard:
        decision = asyncio.run(asyncio.wait_for(main(guard), 60))
    assert (decision.verdict, decision.approver) == ("allow", "kim")


EVE_NOW = {
    "removed": {},
    "replaced": {"eve": token("new")},
    "out of the group": {"eve": token("eve", groups=[])},
    "the same person": {"eve": token("eve", aliases=["bob"])},
}


@pytest.mark.parametrize("change", EVE_NOW)
@pytest.mark.parametrize("always", [False, True])
def test_an_approval_ends_with_the_token_that_gave_it(change, always):
    with Guard(with_inbox(BOTH, eve=token("eve"), bob=token("bob"))) as guard:
        request_id = ask(guard)
        approve(guard, request_id, "eve", always)
        shown = approve(guard, request_id, "bob", always).shown()
        guard.reload(with_inbox(BOTH, bob=token("bob"), **EVE_NOW[change]))
        assert ask(guard) not in (request_id, "allow", "deny")
        assert guard.approver.ledger.standing() == []
    assert token_digest("eve") not in json.dumps(shown)


def test_a_pending_request_needs_someone_else_in_place_of_a_removed_token():
    others = {"bob": token("bob"), "lee": token("lee")}
    with Guard(with_inbox(BOTH, eve=token("eve"), **others)) as guard:
        approve(guard, request_id := ask(guard), "eve")
        guard.reload(with_inbox(BOTH, **others))
        assert guard.approver.ledger.get(request_id).approvals == []
        assert approve(guard, request_id, "bob").status == "pending"
        approve(guard, request_id, "lee")
        assert guard.admit(REFUND, wait=False).approvers == ("bob", "lee")


@pytest.mark.parametrize(
    ("first", "second", "is_pooled"),
    [(FINANCE, TWO, False), (FINANCE, ANYONE, False), (FINANCE, FINANCE, True)],
)
def test_always_answers_to_separate_requests_add_up_only_on_equal_terms(first, second, is_pooled):
    second = second | {"id": "second"}
    with Guard(with_inbox(first)) as guard:
        guard.approver.ledger.answer(ask(guard), "approved", KIM, always=True)
        guard.reload(with_inbox(second))
        request_id = ask(guard)
        for name in ("joe", "sam")[: second.get("approvals_needed", 1)]:
            person = Person(name, tuple(second.get("approvers", ())))
            guard.approver.ledger.answer(request_id, "approved", person, always=True)
        guard.reload(with_inbox(first, second))
        assert (ask(guard) == "allow") == is_pooled


@pytest.mark.parametrize("asking", [FINANCE, TWO])
def test_a_hosts_poll_meets_groups_and_counts_only_if_it_answers_from_the_inbox(asking):
    def poll(_decision):
        return Allow(by="kim", approvers=("kim", "lee"))

    with Guard(with_inbox(asking)) as guard:
        assert guard.admit(REFUND, poll=poll).verdict == "deny"
        assert guard.admit(REFUND, poll=guard.approver.poll).verdict == "ask"
        poll.answers_from = guard.approver
        assert guard.admit(REFUND, poll=poll).verdict == "allow"


@pytest.mark.parametrize("is_approved", [False, True])
def test_cancelling_a_paused_call_ends_its_request_and_its_approval(is_approved):
    with Guard(with_inbox(FINANCE)) as guard:
        ledger, request_id = guard.approver.ledger, ask(guard)
        if is_approved:
            ledger.answer(request_id, "approved", KIM)
        guard.resume(request_id, Deny("The turn ended.", how="cancelled"))
        assert ledger.get(request_id).caller != "paused"
        assert ask(guard) not in (request_id, "allow", "deny")


@pytest.mark.parametrize("has_inbox", [False, True])
def test_an_allow_that_nobody_gave_is_a_failure(has_inbox):
    with Guard((with_inbox if has_inbox else without_inbox)(ANYONE)) as guard:
        decision = guard.resume(ask(guard), Allow(how="timeout"))
        assert (decision.verdict, decision.answer) == ("deny", "failed")
        assert ask(guard) != "allow"


def test_a_guard_is_not_ready_while_its_inbox_has_no_key(tmp_path):
    with Guard(with_inbox(ANYONE)) as guard:
        ask(guard)
        assert guard.outages() == []
        next(tmp_path.rglob("*.key")).write_text("")
        assert [each.part for each in guard.outages()] == ["store"]


@pytest.mark.parametrize("others", [[], [rule("audit", scope="other", path="other.jsonl")]])
def test_a_revocation_is_left_for_a_guard_that_has_a_log_for_it(others, tmp_path):
    logging = with_inbox(ANYONE, rule("audit", scope="refund", path="log.jsonl"))
    with Guard(logging) as guard, Guard(with_inbox(ANYONE, *others)) as other:
        guard.approver.ledger.answer(request_id := ask(guard), "approved", KIM, always=True)
        other.approver.ledger.revoke(request_id, KIM)
        ask(other), ask(guard)
    assert (tmp_path / "log.jsonl").read_text().count('"revocation"') == 1
