import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import guard_of, refusal, rule, verdict, watch, where
from toolveto import Allow, Call, Denied, Policy, PolicyError, ToolvetoError
from toolveto_dlp import protect

ADDRESS = "pat@example.org"
KEY = "ghp" + "_" + "aB3dE5gH7jK9" * 3


def tokenizing(*others, restore_to=("mail",), approver=None, **keys):
    keys = {"detect": ["secrets", "email"], "scope": ["crm", "message"], **keys}
    table = rule("dlp", results="tokenize", restore_to=restore_to, **keys)
    return guard_of(table, *others, approver=approver)


def read(guard, data, session="s", tool="crm"):
    return guard.run(Call(tool, session=session), lambda: data).data


def received(guard, **args):
    decision = guard.admit(Call("mail", args, session="s"))
    assert decision.verdict == "allow", decision.reason
    return decision.call.args


def test_a_token_is_stable_within_a_session_and_reveals_nothing():
    guard = tokenizing()
    token, again, other = read(guard, [ADDRESS, ADDRESS, "lee@example.org"])
    assert token == again == read(guard, ADDRESS) == read(guard, token) != other
    assert token not in (read(guard, ADDRESS, "t"), read(tokenizing(), ADDRESS))
    assert "example" not in token
    assert protect(guard, f"I am {ADDRESS}", session="s") == f"I am {token}"


@pytest.mark.parametrize(
    ("tool", "argument", "session", "spell", "words"),
    [
        ("mail", "body", "s", str, "to of mail"),
        ("post", "to", "s", str, "to of mail"),
        ("mail", "to", "t", str, "not issued"),
        ("mail", "to", None, str, "not issued"),
        ("mail", "to", "s", lambda token: token[1:-1], "only whole"),
        ("mail", "to", "s", lambda token: token.replace(":", "%3A"), "only whole"),
        ("write", "content", "s", lambda token: [{"a": f"KEY={token}"}], "hidden value"),
    ],
)
def test_a_token_anywhere_else_is_denied(tool, argument, session, spell, words):
    guard = tokenizing(restore_to={"mail": ["to"]})
    token = read(guard, ADDRESS)
    assert received(guard, to=[token]) == {"to": [ADDRESS]}
    decision = guard.admit(Call(tool, {argument: spell(token)}, session=session))
    assert (decision.verdict, words in decision.reason) == ("deny", True)


def test_the_policy_judges_the_real_value_and_does_not_show_it():
    guard = tokenizing(rule("denylist", where("to", "glob", "*@example.org")))
    decision = guard.check(Call("mail", {"to": read(guard, ADDRESS)}, session="s"))
    assert (decision.verdict, ADDRESS in decision.message) == ("deny", False)


@pytest.mark.parametrize("args", ["deny", "redact"])
def test_a_restored_value_is_not_a_leak_but_another_is(args):
    guard = tokenizing(restore_to={"mail": ["to"]}, scope="*", args=args)
    token = read(guard, ADDRESS)
    assert received(guard, to=token) == {"to": ADDRESS}
    decision = guard.check(Call("mail", {"to": token, "body": ADDRESS}, session="s"))
    assert decision.verdict == "deny" or ADDRESS not in decision.call.args["body"]


def test_a_value_with_no_pattern_reaches_no_log_person_or_echo():
    shown = []
    guard = tokenizing(
        rule("ask", where("to", "contains", "Pat"), scope="mail"),
        fields=["name"],
        approver=lambda decision: shown.append(decision) or Allow(),
    )
    events = watch(guard)
    token = read(guard, {"name": "Pat Quill"})["name"]
    sent = guard.run(Call("mail", {"to": token}, session="s"), lambda to: f"Sent to {to}.")
    failed = guard.run(Call("mail", {"to": token}, session="s"), lambda to: {}[to])
    assert (sent.data, len(shown)) == (f"Sent to {token}.", 2)
    assert "Quill" not in repr([shown, events, failed])


texts = st.text(st.sampled_from('ab "\\\n{é'), max_size=6)
leaves = st.one_of(
    st.integers(0, 99),
    texts,
    st.builds("{} {} {}".format, texts, st.sampled_from([ADDRESS, KEY, "l@example.com"]), texts),
)
keys = st.sampled_from(["a", "name", ADDRESS])
nested = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=6
)


@given(nested)
def test_restoring_gives_the_original(data):
    guard = tokenizing(fields=["**.name"])
    shown = read(guard, [data])
    assert ADDRESS not in repr(shown)
    assert received(guard, x=shown)["x"] == [data]
    shown = read(guard, json.dumps([data]))
    assert json.loads(received(guard, x=shown)["x"]) == [data]


def test_tokens_need_a_session_and_end_with_it():
    guard = tokenizing()
    assert "no session" in guard.admit(Call("crm")).reason
    token = read(guard, ADDRESS)
    guard.forget_session("s")
    assert verdict(guard, "mail", to=token) == "deny"


def test_a_file_that_is_written_back_gets_its_values_back():
    guard = tokenizing(restore_to=["write"])
    content = read(guard, f"TOKEN={KEY}\nPORT=80").replace("PORT=80", "PORT=81")
    decision = guard.admit(Call("write", {"content": content}, session="s"))
    assert (KEY in content, decision.call.args["content"]) == (False, f"TOKEN={KEY}\nPORT=81")


@pytest.mark.parametrize("tool", ["write", "edit", "bash", "fs:write_file"])
def test_a_placeholder_that_was_given_is_never_written(tool):
    guard = guard_of(rule("dlp", scope="read"))
    content = read(guard, f"TOKEN={KEY}\nPORT=80", tool="read").replace("80", "81")
    decision = guard.check(Call(tool, {"edits": [{"new": content}]}, session="s"))
    assert (decision.verdict, "placeholder" in decision.reason) == ("deny", True)
    assert guard.check(Call(tool, {"content": content})).verdict == "deny"
    assert guard.check(Call(tool, {"content": content}, session="never-shown")).verdict == "allow"
    assert verdict(guard, "chat", text=content) == "allow"


def test_protect_raises_if_the_text_is_withheld():
    with pytest.raises(Denied, match="withheld"):
        protect(guard_of(rule("dlp", results="withhold")), KEY, session="s")


def test_restoring_needs_tokens_and_trust():
    assert "tokenize" in refusal(rule("dlp", restore_to=["mail"]))
    restoring = rule("dlp", results="tokenize", restore_to=["mail"])
    with pytest.raises(PolicyError, match="toolveto trust"):
        Policy.from_dict({"rules": [restoring]}, trusted=False)


def test_a_restored_value_stays_hidden_in_later_results_and_as_a_number():
    guard = tokenizing(fields=["pin", "note"])
    events = watch(guard)
    tokens = read(guard, {"pin": 4821, "note": "open sesame"})
    echo = guard.run(Call("mail", tokens, session="s"), dict).data
    later = read(guard, ["It says open sesame.", "open%20sesame", 4821], tool="other")
    assert echo == tokens
    assert ("sesame" in repr(later), later[2]) == (False, 4821)
    assert "4821" not in repr([event.call.args for event in events])


@pytest.mark.parametrize("name", ["Pat O'Quill", 'Pat "Q" Quill', "Pat\\Quill é", 'é\x01"Quill'])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda token: [f'Say "hi" to {token}'],
        lambda token: json.dumps({"a": token}),
        lambda token: [json.dumps({"a": json.dumps([token])})],
    ],
)
def test_a_restored_value_is_hidden_again_however_it_was_quoted(name, wrap):
    guard = tokenizing(fields=["name"])
    sent = wrap(read(guard, {"name": name})["name"])
    assert guard.run(Call("mail", {"to": sent}, session="s"), lambda to: to).data == sent


def test_the_start_of_a_placeholder_does_not_shield_a_whole_one():
    guard = guard_of(rule("dlp"))
    content = f'prefix = "[REDACTED:"; key = "{read(guard, KEY)}"'
    assert verdict(guard, "write", content=content) == "deny"


def test_a_word_within_a_hidden_table_does_not_spoil_other_text():
    guard = tokenizing(fields=["address"])
    token = read(guard, {"address": {"type": "home", "city": "Rome"}})["address"]
    received(guard, to=token)
    assert guard.run(Call("mail", {"n": 1}, session="s"), lambda n: "/home/u").data == "/home/u"


def test_json_lines_are_restored_as_they_were():
    guard = tokenizing()
    text = '{"a":"\\u00e9 %s"}\n{"password":"x\\"yZ3kq81Lm"}\n' % ADDRESS  # noqa: UP031
    shown = read(guard, text)
    assert ("yZ3" in shown, received(guard, x=shown)["x"]) == (False, text)


def test_a_token_is_neither_cut_nor_usable_when_cut():
    guard = tokenizing(rule("truncate", max_bytes=60))
    assert "[TOK" not in read(guard, f"Write to {ADDRESS} {'x' * 99}")
    token = read(guard, ADDRESS)
    found = [verdict(guard, "write", text=each) for each in (token[:-5], token.lower())]
    assert (found, verdict(guard, "write", text=f"CACHE_{token[1:-1]}")) == (["deny"] * 2, "allow")


def test_protect_refuses_to_pass_text_that_no_rule_would_see():
    with pytest.raises(ToolvetoError, match="scope"):
        protect(tokenizing(scope="crm"), ADDRESS, session="s")


def test_a_placeholder_that_was_given_without_a_session_is_written_in_none():
    guard = guard_of(rule("dlp", scope="read"))
    content = read(guard, f"TOKEN={KEY}", session=None, tool="read")
    assert verdict(guard, "write", content=content) == "deny"
    assert verdict(guard, "write", content="[REDACTED:jwt]") == "allow"


def test_a_restored_value_is_hidden_in_an_object():
    guard = tokenizing(fields=["name"])
    token = read(guard, {"name": "Pat Quill"})["name"]
    received(guard, to=token)
    assert read(guard, [io.StringIO("Pat Quill")], tool="other")[0].getvalue() == token
