"""Who may see and answer, in the web inbox, the requests of hooks and of a sandbox's network."""

from urllib.parse import quote

import attrs
import pytest

from toolveto import Call, Guard
from toolveto_approvals.requests import Person
from toolveto_common import portable
from toolveto_common.network_asks import inbox_asker


def printed_token(site):
    return site.url.partition("#token=")[2]


def listed(site, who, route="pending", key="requests"):
    return [each["id"] for each in site.send(f"/api/{route}", who=who).data[key]]


def test_the_local_user_sees_both_inboxes_as_one(new_site, hooks):
    site = new_site(named=False).start()
    token = printed_token(site)
    requests = [hooks.submit(), site.ask(), hooks.submit(), site.ask()]
    with inbox_asker() as ask, Guard.from_file(site.policy) as guard:
        network = ask(guard.check(Call("risky_network", {"host": "example.org"})))
        assert listed(site, token) == [*requests, network]
    for request in requests:
        assert site.answer(request, who=token).status == 200
    first = site.send("/api/history?limit=3", who=token).data
    rest = listed(site, token, f"history?limit=3&before={quote(first['next'])}")
    assert [each["id"] for each in first["requests"]] + rest == [*reversed(requests), network]


@pytest.mark.parametrize("shares_the_store", [False, True])
def test_a_named_token_never_sees_them(new_site, hooks, shares_the_store):
    waiting, from_sandbox, standing = hooks.submit(), hooks.submit(origin=None), hooks.submit()
    hooks.ledger.answer(standing, "approved", Person("me"), always=True)
    state = f"[state]\nurl = 'sqlite:///{hooks.path}'\n" * shares_the_store
    site = new_site(rules=f'{state}[[rules]]\nkind = "ask"\nscope = "*"').start()
    assert site.ledger.has(waiting) == shares_the_store
    assert listed(site, "kim") == listed(site, "kim", "history") == []
    assert listed(site, "kim", "history", "standing") == []
    for request in (waiting, from_sandbox):
        assert site.send(f"/api/requests/{request}").status == site.answer(request).status == 404
    assert site.send(f"/api/requests/{standing}/revoke", {}).status == 404


@pytest.mark.parametrize("sign", ["ancestor", "variable"])
def test_an_inbox_that_an_agent_started_answers_none(new_site, hooks, monkeypatch, sign):
    if sign == "ancestor":
        request = hooks.submit(origin=attrs.evolve(hooks.origin, is_agent=True))
    else:
        request = hooks.submit(origin=None)
        monkeypatch.setenv(portable.agent_named("codex").command_variables[0], "set")
    site = new_site(named=False).start()
    token = printed_token(site)
    (shown,) = site.send("/api/pending", who=token).data["requests"]
    assert "inside a coding agent" in shown["why_not"]
    assert [shown[f"may_{act}"] for act in ("answer", "reject", "revoke")] == [False] * 3
    for status in ("approved", "rejected"):
        assert site.answer(request, status, who=token).status == 403
    assert hooks.ledger.get(request).status == "pending"
    hooks.ledger.answer(request, "rejected", Person("me"), always=True)
    assert site.send(f"/api/requests/{request}/revoke", {}, who=token).status == 403
