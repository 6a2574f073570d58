import pytest

from support import Clock, guard_of, in_threads, refusal, rule, verdict, watch, where
from toolveto import Allow, Call, Guard, Policy, Result


def admit(guard, tool="tool", session="s", user=None, **args):
    return guard.admit(Call(tool, args, session=session, user=user)).verdict


def letters(verdicts):
    """Verdicts as + for allow, - for deny and ? for ask."""
    return "".join({"allow": "+", "deny": "-", "ask": "?"}[each] for each in verdicts)


@pytest.mark.parametrize("keys", [{}, {"window_seconds": 600}, {"action": "ask"}])
def test_16_threads_racing_for_a_quota_of_100_get_exactly_100(keys):
    guard = guard_of(rule("quota", max=100, **keys))
    assert sum(in_threads(16, lambda _: [admit(guard) for _ in range(25)].count("allow"))) == 100


@pytest.mark.parametrize(
    ("per", "expected"),
    [("session", "+-+-"), ("user", "+--+"), ("global", "+---"), ("customer", "++--")],
)
def test_whose_quota_it_is(per, expected):
    guard = guard_of(rule("quota", max=1, per=per))
    calls = [("s", "u", 7), ("s", "u", "Pat"), ("t", "u", "7.0"), ("s", "v", " pat")]
    found = [admit(guard, session=s, user=u, customer=c) for s, u, c in calls]
    assert letters(found) == expected


@pytest.mark.parametrize("args", [{}, {"customer": None}, {"customer": [1, 2]}, {"customer": {}}])
def test_a_call_that_has_no_one_owner_is_denied(args):
    assert admit(guard_of(rule("quota", max=9, per="customer")), **args) == "deny"


@pytest.mark.parametrize(
    ("per", "fix"),
    [
        ("user", "`user` on the call or in `guard.session()`"),
        ("context.team", "`context` on the call"),
        ("customer", "Give one value for customer."),
    ],
)
def test_a_call_with_no_owner_is_told_the_rule_and_the_fix(per, fix):
    reason = guard_of(rule("quota", id="daily", max=9, per=per)).check(Call("t")).reason
    assert ("Rule daily" in reason, fix in reason) == (True, True)


def test_amounts_add_up_exactly_and_nothing_refills_them():
    guard = guard_of(rule("quota", max=0.6, sum_param="amount"), on_opaque="ignore")
    amounts = [0.1, ["0.1", 0.1], 0.31, -5, "-inf", "lots", float("nan"), "1e999999", 0.3, 1e-30]
    assert letters(admit(guard, amount=each) for each in amounts) == "++-++++-+-"
    assert "0.6 is used" in guard.check(Call("t", {"amount": 1}, session="s")).reason


@pytest.mark.parametrize("amount", ["lots", True, {"value": 1}])
def test_an_amount_that_is_not_a_number_is_opaque(amount):
    guard = guard_of(rule("quota", id="q", max=100, sum_param="amount"))
    decision = guard.check(Call("t", {"amount": amount}, session="s"))
    assert (decision.verdict, "(rule q, amount: `" in decision.message) == ("ask", True)


def test_past_the_quota_a_person_can_approve_and_is_asked_each_time():
    asked = []
    guard = guard_of(
        rule("quota", max=1, action="ask"), approver=lambda d: asked.append(d) or Allow()
    )
    assert (letters(admit(guard) for _ in range(3)), len(asked)) == ("+++", 2)


def test_a_window_rolls():
    clock = Clock()
    guard = Guard(
        Policy.from_dict({"rules": [rule("quota", max=2, window_seconds=60)]}), clock=clock
    )
    found = []
    for pause in (0, 30, 29, 1, 29, 1):
        clock.now += pause
        found.append(admit(guard))
    assert letters(found) == "++-+-+"


def test_a_busy_window_never_lets_more_through():
    clock = Clock()
    table = rule("quota", max=600, window_seconds=1000)
    guard = Guard(Policy.from_dict({"rules": [table]}), clock=clock)
    times = []
    for _ in range(1300):
        clock.now += 1
        times += [clock.now] * (admit(guard) == "allow")
    assert len(times) > 890
    assert min(late - early for early, late in zip(times, times[600:], strict=False)) >= 1000


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (rule("quota"), "max: is missing"),
        (rule("quota", max=-1), "must be >= 0"),
        (rule("quota", max=1, per="sesion"), "Did you mean 'session'"),
        (rule("loop", action="warn"), "deny | ask"),
        (rule("truncate", max_bytes=0), "must be > 0"),
        (rule("rewrite"), "changes nothing"),
        (rule("rewrite", default={"a": 1}), "`defaults`"),
        (rule("rewrite", remove="a.*"), "wildcard"),
    ],
)
def test_bad_settings_are_refused(table, words):
    assert words in refusal(table)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("a1 a1 a1 a1 b1 a1", "++--++"),
        ("a1 a2 a3 a3 a3", "++++-"),
        ("a1 x1 a1 x1 a1", "+++++"),
        ("x1 x1 x1 x1", "++++"),
    ],
)
def test_a_loop_is_the_same_call_with_the_same_result_in_a_row(steps, expected):
    guard = guard_of(rule("loop", scope="tool", max=2))
    found = []
    for what, result in steps.split():
        decision = guard.admit(Call("other" if what == "x" else "tool", {"n": what}, session="s"))
        guard.finish(decision, Result(error=result))
        found.append(decision.verdict)
    assert letters(found) == expected


def truncated(data, max_bytes, *rules):
    return guard_of(rule("truncate", max_bytes=max_bytes), *rules).run(Call("t"), lambda: data)


@pytest.mark.parametrize("max_bytes", [100, 101, 102, 103])
@pytest.mark.parametrize("char", ["a", "é", "😀", "\ud800"])
def test_text_is_cut_on_a_character_boundary(char, max_bytes):
    result = truncated(char * 200, max_bytes)
    head, marker = result.data.split("\n")
    size = len(char.encode(errors="surrogatepass"))
    assert (set(head), marker) == ({char}, f"[truncated: {(200 - len(head)) * size} more bytes]")
    assert max_bytes - 6 <= len(head) * size + 1 + len(marker) <= max_bytes
    assert truncated(char * 200, 200 * size) == Result(char * 200)


def test_no_part_of_a_secret_at_the_cut_is_shown():
    token = "ghp" + "_" + "aB3dE5gH7jK9" * 3
    for max_bytes in range(100, 180, 7):
        shown = truncated(f"{'x ' * 40}{token} {'y' * 500}", max_bytes, rule("dlp")).data
        assert "ghp_" not in shown
        assert "aB3d" not in shown


def test_structured_data_keeps_its_shape_and_its_images():
    image = {"type": "image", "data": "A" * 5000, "mimeType": "image/png"}
    content = [{"text": "x" * 5000, "type": "text"}, {"text": "y"}, image]
    result = truncated({"content": content, "id": 7, "raw": b"z" * 5000}, 200)
    first, kept, marker = result.data["content"]
    assert (len(first["text"]) < 200, first["type"], kept) == (True, "text", image)
    assert (marker, result.data["id"], len(result.data["raw"])) == (
        "[truncated: 1 more items]",
        7,
        5000,
    )
    assert len(truncated(list(range(10_000)), 200).data) < 200
    assert len(truncated(Result(error="e" * 5000), 200).error.message) <= 200


def test_the_markers_among_items_and_keys_are_listed_for_the_host():
    result = truncated({"rows": list(range(500)), "ids": dict.fromkeys(map(str, range(99)))}, 50)
    assert result.metadata["markers"] == [result.data["rows"][-1], *result.data["ids"]]
    assert "markers" not in truncated("x" * 500, 50).metadata


def test_a_rewrite_sets_defaults_and_removes():
    changes = {"set": {"options": {"dry": True}, "a.b": 1}, "defaults": {"region": "eu", "n": 1}}
    guard = guard_of(rule("rewrite", remove=["force", "x.y"], **changes))
    call = Call("t", {"force": True, "options": {"dry": False, "tag": "v"}, "n": 0})
    expected = {"options": {"dry": True, "tag": "v"}, "n": 0, "region": "eu", "a": {"b": 1}}
    assert guard.run(call, dict).data == expected
    assert verdict(guard, options='{"dry": false}') == "deny"


def test_a_value_set_from_the_environment_reaches_only_the_tool(monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "open-sesame")
    guard = guard_of(rule("rewrite", set={"key": {"env": "SERVICE_KEY"}}))
    events = watch(guard)
    assert guard.admit(Call("t")).call.args == {"key": "open-sesame"}
    assert events[0].call.args == {"key": "[env]"}


def test_other_rules_judge_the_rewritten_call():
    guard = guard_of(
        rule("denylist", where("region", "equals", "us")),
        rule("rewrite", defaults={"region": "us"}),
    )
    assert [verdict(guard), verdict(guard, region="eu")] == ["deny", "allow"]


@pytest.mark.parametrize(
    "data",
    [
        [""] * 9999,
        {str(row): dict.fromkeys(map(str, range(60)), "short") for row in range(60)},
        {"x" * 9999: 1},
        set(range(9999)),
        {"type": "image_search", "source": "web", "text": "x" * 9999},
        Result(error={"message": "m", "details": {"log": "x" * 9999}}),
    ],
    ids=range(6),
)
def test_no_shape_gets_around_the_cap(data):
    assert len(repr(truncated(data, 100))) < 4500


def test_results_that_cannot_be_compared_are_not_a_loop():
    guard = guard_of(rule("loop", max=2))
    assert [guard.run(Call("t", session="s"), object).error for _ in range(3)] == [None] * 3


def test_a_rewrite_leaves_alone_what_cannot_hold_its_key():
    guard = guard_of(rule("rewrite", remove="options.force", set={"labels": {"a.b/c": 1}}))
    call = Call("t", {"options": "fast"})
    assert guard.check(call).call.args == {"options": "fast", "labels": {"a.b/c": 1}}


USER = {"value_from": "user"}


def test_a_rewrite_takes_values_from_the_call_at_any_depth():
    changes = {
        "id": USER,
        "filter": {"owner": USER, "all": [{"in": {"value_from": "context.ids"}}]},
    }
    guard = guard_of(rule("rewrite", set=changes, defaults={"a.by": USER}))
    args = {"id": "pat", "filter": {"owner": "pat", "open": True}}
    assert guard.check(Call("t", args, user="kim", context={"ids": [1, 2]})).call.args == {
        "id": "kim",
        "filter": {"owner": "kim", "open": True, "all": [{"in": [1, 2]}]},
        "a": {"by": "kim"},
    }


@pytest.mark.parametrize("user", [None, ""])
def test_a_call_that_lacks_a_rewrites_value_is_denied(user):
    def check(args, **keys):
        return guard_of(rule("rewrite", **keys)).check(Call("t", args, user=user))

    denial = check({"id": "pat"}, set={"id": USER})
    assert (denial.verdict, denial.failed) == ("deny", False)
    assert "id is set from the call's user" in denial.reason
    assert check({}, defaults={"id": USER}).verdict == "deny"
    assert check({"id": "pat"}, defaults={"id": USER}).verdict == "allow"
    assert check({"id": "pat"}, set={"id": USER}, mode="shadow").verdict == "allow"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"value_from": "usr"}, "Did you mean 'user'"),
        ({**USER, "default": "x"}, "stands alone"),
        ([{"value_from": "prompt"}], "a part of the call"),
    ],
)
def test_a_bad_value_from_in_a_rewrite_is_refused(value, words):
    assert words in refusal(rule("rewrite", set={"id": value}))


@pytest.mark.parametrize("key", ["valuefrom", "value-from", "Value_From"])
def test_value_from_folds_as_other_keys_do(key):
    guard = guard_of(rule("rewrite", set={"id": {key: "user"}, "ids": [{key: "user"}]}))
    assert guard.check(Call("t", user="kim")).call.args == {"id": "kim", "ids": ["kim"]}


@pytest.mark.parametrize("key", ["value_form", "values_from", "vaule_from", "value_frm"])
def test_a_near_miss_of_value_from_is_refused(key):
    for value in ({key: "user"}, [{key: "user"}]):
        assert "misspelt value_from" in refusal(rule("rewrite", set={"id": value}))
    near = {"value": 1, "valid_from": 2, "value_format": 3, "date_from": 4}
    guard = guard_of(rule("rewrite", set={f"id.{key}": 0, "id": near}))
    assert guard.check(Call("t")).call.args == {"id": {key: 0, **near}}
