import pytest

from support import guard_of, refusal, rule
from toolveto import Call, Policy, PolicyError, Result, ToolError

PAT, EMAIL = "pat@example.org", "[REDACTED:email]"
TOKEN = "ghp_" + "a1B" * 12
MAIL = Call("mail", {"messages": [{"to": [PAT], "n": 1}]})


def dlp(**keys):
    return rule("dlp", **{"detect": ["secrets", "pii"], **keys})


def finish(result, *rules):
    guard = guard_of(*rules)
    return guard.finish(guard.admit(Call("read")), result)


def everywhere(text):
    return Result([text], ToolError("failed", text, True, text, {"who": text}), {"from": text})


def test_data_error_and_metadata_are_redacted_by_default():
    assert finish(everywhere(PAT), dlp()) == everywhere(EMAIL)


@pytest.mark.parametrize("results", ["redact", "withhold", "log", "off"])
def test_a_clean_result_is_passed_on_as_it_is(results):
    result = everywhere("nobody")
    assert finish(result, dlp(results=results)) is result


@pytest.mark.parametrize("result", [Result(PAT), Result(error=PAT), Result(metadata={"a": PAT})])
def test_withhold_names_the_detector_and_not_the_value(result):
    withheld = finish(result, dlp(results="withhold"))
    assert withheld.error.code == "permission_denied"
    assert "email" in withheld.error.message
    assert PAT not in repr(withheld)


def test_log_only_adds_counts():
    result = Result([PAT, PAT, TOKEN], metadata={"rows": 3})
    logged = finish(result, dlp(results="log", detect="pii"), dlp(results="log", detect="secrets"))
    assert logged.data is result.data
    assert logged.metadata == {"rows": 3, "dlp": {"email": 2, "github_token": 1}}
    assert result.metadata == {"rows": 3}


def test_a_result_that_cannot_be_read_is_withheld():
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    assert finish(Result(Unprintable()), dlp()).error.details["withheld"]


@pytest.mark.parametrize("action", ["deny", "ask"])
def test_arguments_are_refused_by_detector_and_path(action):
    guard = guard_of(dlp(args=action))
    decision = guard.check(MAIL)
    assert decision.verdict == action
    assert "email in messages.0.to.0" in decision.reason
    assert PAT not in decision.message
    assert guard.check(Call("mail", {"to": "nobody"})).verdict == "allow"


def test_a_path_does_not_show_a_key_that_is_a_hit():
    decision = guard_of(dlp(args="deny")).check(Call("t", {"keys": {PAT: TOKEN}}))
    assert f"email in keys, github_token in keys.{EMAIL}" in decision.reason


def test_the_tool_gets_redacted_arguments():
    result = guard_of(dlp(args="redact", results="off")).run(MAIL, lambda messages: messages)
    assert result.data == [{"to": [EMAIL], "n": 1}]


@pytest.mark.parametrize(("args", "metadata"), [("off", {}), ("log", {"dlp_args": {"email": 1}})])
def test_log_and_off_let_arguments_through(args, metadata):
    result = guard_of(dlp(args=args, results="off")).run(MAIL, lambda messages: messages)
    assert result == Result([{"to": [PAT], "n": 1}], metadata=metadata)


def test_observers_see_masked_calls_whatever_the_settings():
    guard = guard_of(dlp(results="off", scope="other"))
    events = []
    guard.add("observe", "log", events.append)
    guard.admit(MAIL)
    assert events[0].call.args == {"messages": [{"to": [EMAIL], "n": 1}]}


def test_a_dlp_rule_never_allows_a_call():
    assert guard_of(dlp(args="deny"), default="deny").check(Call("t")).verdict == "deny"


def test_only_redacting_arguments_needs_trust():
    assert Policy.from_dict({"rules": [dlp(args="deny")]}, trusted=False).rules
    with pytest.raises(PolicyError, match="toolveto trust"):
        Policy.from_dict({"rules": [dlp(args="redact")]}, trusted=False)


def test_an_unknown_action_is_refused():
    assert "withhold | log | off" in refusal(dlp(results="hide"))


def test_no_part_of_a_secret_is_shown_where_a_result_is_cut():
    text = f"{'x' * 100} {TOKEN} {'y' * 200}"
    for max_bytes in range(100, 220, 5):
        shown = finish(Result(text), rule("truncate", max_bytes=max_bytes), dlp()).data
        assert len(shown) < len(text)
        assert "ghp" not in shown
        assert "a1B" not in shown


@pytest.mark.parametrize(
    "template",
    [
        "- name: DB_PASSWORD\n  value: {}\n",
        "\x1b[32mDB_PASSWORD\x1b[0m={}",
        "postgres://app:ab/{}@db/shop",
    ],
)
def test_a_password_that_stands_apart_from_its_name(template):
    password = "Zq8" + "vL2mPx71"
    assert password not in guard_of(rule("dlp")).mask(template.format(password))
