"""What `--context` tells the rules."""

import json

import pytest
from click.testing import CliRunner

from support import guard_of
from toolveto_common.errors import InputError
from toolveto_mcp._command import mcp
from toolveto_mcp._governing.notifications import MessageScreen, placeholder_call
from toolveto_mcp._peers import Caller


def test_rules_see_the_context_and_no_message_changes_it(lab):
    lab.policy(
        {"kind": "quota", "scope": "*", "period": "day", "max_from": "context.plan"}
        | {"limits": {"free": 1, "pro": 9}},
    )
    wire = lab.stdio("--context", '{"tenant": "acme"}', "--context", '{"plan": "free"}')
    claimed = {"plan": "pro", "context": {"plan": "pro"}}
    assert not wire.call("echo", claimed, meta=claimed, context=claimed).get("isError")
    assert wire.call("echo", claimed, meta=claimed, context=claimed)["isError"]
    assert len(lab.received()) == 1


def test_a_mask_is_told_whose_message_it_is():
    guard = guard_of()
    guard.add("mask", "whose", lambda value, call: f"{call.user} of {call.context['tenant']}")
    source = placeholder_call("s", "log", Caller("s1", "kim", {"tenant": "acme"}))
    assert MessageScreen(guard, [source]).message({"data": "text"}) == {"data": "kim of acme"}


@pytest.mark.parametrize(
    ("texts", "fault"),
    [
        (["[]"], "Give an object"),
        (["{"], "Give an object"),
        (['{"a": 1}', '{"a": 2}'], "twice"),
        ([json.dumps({"annotations": {"readOnlyHint": True}})], "sets context.annotations itself"),
    ],
)
def test_a_wrong_context_is_refused(texts, fault):
    words = [word for text in texts for word in ("--context", text)]
    with pytest.raises(InputError, match=fault):
        CliRunner().invoke(mcp, ["--name", "s", *words, "--", "true"], catch_exceptions=False)


def test_a_quota_with_no_context_names_the_option(lab):
    lab.policy(
        {"kind": "quota", "scope": "s:echo", "max": 1, "period": "day", "per": ["context.tenant"]}
    )
    assert "--context-claim" in lab.inline().call("echo")["content"][0]["text"]
