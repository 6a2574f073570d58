"""`[[exceptions]]` excuse some calls from one included rule."""

import json
from datetime import UTC, date, datetime

import pytest

from support import Clock, rule, verdict, where
from toolveto import Call, Guard, Policy, PolicyError, PolicyText, Result

NO_MAIL = rule("denylist", where("to", "glob", "*@out.test"), id="no-mail", scope=["mail", "fax"])


@pytest.fixture
def policy(write):
    def build(*exceptions, rules=(NO_MAIL,)):
        path = write("shared.json", json.dumps({"rules": list(rules)}))
        tables = [{"rule": "no-mail", "reason": "Agreed."} | each for each in exceptions]
        return Policy.from_dict({"include": [str(path)], "exceptions": tables})

    return build


def to(address):
    return {"matcher": where("to", "equals", address)}


def test_an_exception_excuses_only_its_own_pieces_and_tools(policy):
    guard = Guard(policy(to("a@out.test") | {"scope": "mail"}, to("b@out.test")))
    assert verdict(guard, "mail", to=["a@out.test", "b@out.test", "c@in.test"]) == "allow"
    assert verdict(guard, "fax", to="a@out.test") == "deny"
    assert verdict(guard, "mail", to=["a@out.test", {"odd": 1}]) == "ask"
    decision = guard.check(Call("mail", {"to": ["a@out.test", "c@out.test"]}))
    assert (decision.verdict, decision.piece) == ("deny", "to: `c@out.test`")


def test_an_exception_on_another_path_must_hold_for_all_of_it(policy):
    guard = Guard(policy({"matcher": where("tags", "equals", "ok")}))
    assert verdict(guard, "mail", to="a@out.test", tags=["ok"]) == "allow"
    assert verdict(guard, "mail", to="a@out.test", tags=["ok", "no"]) == "deny"
    assert verdict(guard, "mail", to="a@out.test") == "deny"


def test_other_rules_still_apply(policy):
    guard = Guard(policy(to("a@out.test"), rules=[NO_MAIL, rule("ask")]))
    assert verdict(guard, "mail", to="a@out.test") == "ask"


def test_an_exception_spares_a_result_and_shows_a_hidden_tool(policy):
    cut = rule("truncate", id="no-mail", max_bytes=100)
    guard = Guard(policy({"scope": "dump"}, rules=[cut]))
    assert guard.screen(Call("dump"), Result("x" * 900)).data == "x" * 900
    assert guard.screen(Call("other"), Result("x" * 900)).data != "x" * 900
    assert Guard(policy(to("a"), rules=[rule("denylist", id="no-mail")])).advertisable("mail")


@pytest.mark.parametrize("until", [date(2030, 1, 1), "2030-01-01", "2030-01-02T01:00:00+01:00"])
def test_an_exception_ends_by_the_guards_clock(policy, until):
    clock = Clock(datetime(2030, 1, 1, 23, 59, tzinfo=UTC).timestamp())
    guard = Guard(policy({"scope": "mail", "until": until}), clock=clock)
    assert verdict(guard, "mail", to="a@out.test") == "allow"
    clock.advance(60)
    assert verdict(guard, "mail", to="a@out.test") == "deny"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rule": "no-male"}, "no included rule has the id 'no-male'. Did you mean 'no-mail'?"),
        ({"reason": " "}, "reason: must be text"),
        ({"until": "next week"}, "until: must be a date"),
        ({"untill": "2030-01-01"}, "Did you mean 'until'?"),
        ({"rule": "fine"}, "forbids nothing"),
    ],
)
def test_a_wrong_exception_is_refused(policy, change, words):
    with pytest.raises(PolicyError, match="exception 1") as caught:
        policy({"scope": "mail"} | change, rules=[NO_MAIL, rule("allowlist", id="fine")])
    assert words in str(caught.value)


def test_an_exception_in_an_untrusted_edit_waits(write):
    shared = write("shared.json", json.dumps({"rules": [NO_MAIL]}))
    path = write("p.toml", head := 'include = ["shared.json"]\n')
    trusted = {each: PolicyText.read(each) for each in (shared, path)}
    write("p.toml", head + '[[exceptions]]\nrule = "no-mail"\nscope = "*"\nreason = "Mine."')
    policy = Policy.from_file(path, baseline=trusted.__getitem__)
    assert verdict(Guard(policy), "mail", to="a@out.test") == "deny"
    assert policy.edit.waiting == ("the change to rule 'no-mail'",)
