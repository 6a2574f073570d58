"""Values from the environment are never shown, and hiding them garbles nothing else."""

import dataclasses

import pytest

from support import guard_of, rule, where
from toolveto import Allow, Call
from toolveto.testing import ScriptedApprover


def asked_about(args, *rules):
    approver = ScriptedApprover(Allow())
    guard_of(*rules, approver=approver).admit(Call("refund", args, session="s"))
    return approver.asked[0]


@pytest.mark.parametrize("amount", [10000000, "10000000", "21000", 1000.5, "1000.50"])
def test_the_approver_sees_an_amount_whose_digits_hold_the_limit(amount, monkeypatch):
    monkeypatch.setenv("LIMIT", "1000")
    asked = asked_about({"amount": amount}, rule("ask", where("amount", "gt", {"env": "LIMIT"})))
    assert asked.call.args == {"amount": amount}
    assert f"amount: `{amount}`" in asked.message


def test_a_number_or_a_choice_is_hidden_in_reasons_but_not_in_arguments(monkeypatch):
    monkeypatch.setenv("LIMIT", "1000")
    monkeypatch.setenv("PER", "shadow")
    args = {"amount": 2000, "note": "order 1000, /etc/shadow"}
    asked = asked_about(
        args,
        rule("quota", max={"env": "LIMIT"}, sum_param="amount", action="ask"),
        rule("denylist", scope="other", mode={"env": "PER"}),
    )
    assert asked.call.args == args
    assert "amount of [env] per session" in asked.reason


def test_a_text_is_hidden_everywhere_even_if_it_is_digits(monkeypatch):
    monkeypatch.setenv("PIN", "4821")
    args = {"note": "pin=4821.", "amount": "948210"}
    asked = asked_about(args, rule("ask", where("note", "contains", {"env": "PIN"})))
    assert asked.call.args == {"note": "pin=[env].", "amount": "948210"}
    assert "4821" not in asked.message


@dataclasses.dataclass
class Target:
    host: str


def test_a_text_is_hidden_in_keys_sets_and_records(monkeypatch):
    def holding(host):
        return {"ports": {host: 1}, "hosts": {host}, "target": Target(host), "n": 1}

    monkeypatch.setenv("HOST", "db.internal")
    rules = rule("ask"), rule("denylist", where("host", "equals", {"env": "HOST"}))
    assert asked_about(holding("db.internal"), *rules).call.args == holding("[env]")
