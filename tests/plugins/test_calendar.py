from datetime import datetime

import pytest

from support import Clock, guard_of, in_threads, refusal, rule, verdict, where
from toolveto import Call, Guard, MemoryStore

PLANS = {"max_from": "context.plan", "limits": {"free": 1, "pro": 3}}


def at(text):
    return datetime.fromisoformat(text).timestamp()


def guard_at(time, *rules, store=None):
    clock = Clock(at(time))
    return Guard.from_dict({"rules": list(rules)}, clock=clock, store=store), clock


def admit(guard, user="u", session="s", **context):
    return guard.admit(Call("t", session=session, user=user, context=context))


def room(guard, **keys):
    """How many more calls are let through, up to 9."""
    return [admit(guard, **keys).verdict for _ in range(9)].count("allow")


# 4 January 2027 is a Monday.
@pytest.mark.parametrize(
    ("value", "inside", "outside"),
    [
        ("Mon-Fri 09:00-17:00", ["04T09:00", "08T16:59:59"], ["04T08:59", "04T17:00", "09T12:00"]),
        ("sat, Sunday", ["09T00:00", "10T23:59", "09"], ["08T23:59", "11T00:00", "11"]),
        ("Fri - Mon", ["08T01:00", "10T01:00", "04T01:00"], ["05T01:00"]),
        ("22:00-06:00", ["04T22:00", "04T05:59"], ["04T06:00", "04T21:59"]),
        ("Sun 22:00-6:00", ["10T23:00", "04T05:00"], ["10T05:00", "04T23:00"]),
        ("Mon 09:00-12:00,14:00-24:00", ["04T11:00", "04T23:59"], ["04T13:00", "05T00:00"]),
        (["Mon 00:00-24:00", "Wed 10:00-11:00"], ["04T00:00", "06T10:30"], ["06T09:00"]),
    ],
)
def test_during(value, inside, outside):
    guard = guard_of(rule("denylist", where("at", "during", value)))
    found = [verdict(guard, at=f"2027-01-{each}") for each in (*inside, *outside)]
    assert found == ["deny"] * len(inside) + ["allow"] * len(outside)


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2027-03-26T07:30Z", "deny"),
        ("2027-03-26T15:30Z", "allow"),
        ("2027-03-29T07:30Z", "allow"),
        ("2027-03-29T15:30Z", "deny"),
    ],
)
def test_office_hours_follow_the_clock_and_daylight_saving_time(time, expected):
    hours = {"op": "during", "value": "Mon-Fri 09:00-17:00", "timezone": "Europe/Paris"}
    guard, _ = guard_at(time, rule("denylist", unless={"call_path": "time", **hours}))
    assert verdict(guard) == expected


@pytest.mark.parametrize("piece", ["tomorrow", 9, {}, "2027-01-04", "0001-01-01T00:00+14:00"])
def test_what_is_not_a_time_is_opaque(piece):
    guard = guard_of(rule("denylist", where("at", "during", "09:00-17:00")))
    assert verdict(guard, at=piece) == "ask"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (rule("ask", where("at", "during", "weekdays")), "'weekdays' is neither days nor hours"),
        (rule("ask", where("at", "during", "9-17")), "as in 'Mon-Fri 09:00-17:00'"),
        (rule("ask", where("at", "during", "09:00-25:00")), "neither"),
        (rule("ask", where("at", "during", " ")), "neither"),
        (rule("ask", where("at", "during", "09:00-09:00")), "00:00-24:00"),
        (rule("ask", where("at", "during", "Mon 09:00-10:00, Tue")), "Give a list"),
        (rule("ask", where("at", "during", "Mon", timezone="Paris")), "'Europe/Paris'?"),
        (rule("quota", max=1, period="day", timezone="../x"), "not a known time zone"),
        (rule("quota", max=1, timezone="Asia/Tokyo"), "without a period"),
        (rule("quota", max=1, period="day", window_seconds=5), "Keep one"),
        (rule("quota", max=1, per=["global", "user"]), "'global' alone"),
        (rule("quota", max=1, per=[]), "whose count"),
        (rule("quota", max_from="args.limit"), "pick its own limit"),
        (rule("quota", max=1, limits={"a": 1}), "needs a max_from"),
        (rule("quota", max_from="context.plan", limits={"a": -1}), ">= 0"),
    ],
)
def test_bad_settings_are_refused(table, words):
    assert words in refusal(table)


@pytest.mark.parametrize(
    ("period", "timezone", "start", "end"),
    [
        ("day", "Europe/Paris", "2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"),
        ("day", "Europe/Paris", "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"),
        # Santiago skips this midnight.
        ("day", "America/Santiago", "2024-09-07T00:00-04:00", "2024-09-08T01:00-03:00"),
        ("week", "Europe/Paris", "2027-03-22T00:00+01:00", "2027-03-29T00:00+02:00"),
        ("month", "UTC", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("month", "Asia/Tokyo", "2027-12-01T00:00+09:00", "2028-01-01T00:00+09:00"),
    ],
)
def test_a_period_runs_from_one_local_midnight_to_another(period, timezone, start, end):
    guard, clock = guard_at(
        start, rule("quota", max=2, per="user", period=period, timezone=timezone)
    )
    assert admit(guard).verdict == "allow"
    clock.advance(at(end) - at(start) - 1)
    assert room(guard) == 1
    assert f"The {period} ends at {end[:10]} {end[11:16]} {timezone}." in admit(guard).reason
    clock.advance(1)
    assert room(guard) == 2


def test_many_calls_just_before_midnight_are_exact_and_stay_in_their_day():
    guard, clock = guard_at("2027-01-04T23:59:59Z", rule("quota", max=600, period="day"))
    assert sum(in_threads(4, lambda _: sum(room(guard) for _ in range(18)))) == 600
    clock.advance(1)
    assert room(guard) == 9


def test_a_refund_goes_to_its_own_day():
    guard, clock = guard_at("2027-01-04T23:00Z", rule("quota", max=2, period="day"))
    late = admit(guard)
    guard.withdraw(admit(guard), "Not run.")
    assert room(guard) == 1
    clock.advance(7200)
    assert room(guard) == 2
    guard.withdraw(late, "Not run.")
    assert room(guard) == 0


@pytest.mark.parametrize("edit", [{"max": 3}, {"max": 3, "period": "week"}, PLANS])
@pytest.mark.parametrize("before", [{"period": "day"}, {"window_seconds": 86400}, {}])
def test_an_edit_keeps_the_count(before, edit):
    store, table = MemoryStore(), rule("quota", id="daily", max=2, per="user")
    assert room(guard_at("2027-01-05T10:00Z", table | before, store=store)[0]) == 2
    guard, clock = guard_at("2027-01-05T11:00Z", table | {"period": "day"} | edit, store=store)
    assert room(guard, plan="pro") == 1
    clock.advance(7 * 86400)
    assert room(guard, plan="pro") == 3


def test_a_list_in_per_counts_each_combination():
    guard = guard_of(rule("quota", max=1, per=["context.tenant", "user"]))
    owners = [("a", "bc"), ("ab", "c"), ("a", "c"), ("bc", "a"), ("a", "bc")]
    assert [room(guard, tenant=tenant, user=user) for tenant, user in owners] == [1, 1, 1, 1, 0]
    assert "per context.tenant, and this call does not have" in admit(guard).reason


def test_a_list_in_per_may_have_the_session():
    guard = guard_of(rule("quota", max=1, per=["session", "user"]))
    assert [room(guard, session=s, user=u) for s, u in ("su", "sv", "tu", "su")] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("keys", "plan", "expected"),
    [
        *(({}, plan, count) for plan, count in [(2, 2), ("3", 3), (0, 0), ("inf", 9), (None, 0)]),
        *(({"max": 5}, plan, 0) for plan in ("pro", True, -1, "nan", [1, 2], {})),
        ({"max": 5}, None, 5),
        *((PLANS, plan, count) for plan, count in [("free", 1), ("pro", 3), ("x", 0), (7, 0)]),
    ],
)
def test_the_limit_comes_from_the_call(keys, plan, expected):
    guard = guard_of(rule("quota", **{"max_from": "context.plan"} | keys))
    assert room(guard, plan=plan) == expected


def test_no_person_is_asked_about_a_call_that_has_no_limit():
    decision = guard_of(rule("quota", action="ask", **PLANS)).check(Call("t", session="s"))
    assert (decision.verdict, "from context.plan" in decision.reason) == ("deny", True)


def test_an_unknown_plan_is_told_the_names():
    assert "one of 'free', 'pro'." in admit(guard_of(rule("quota", **PLANS)), plan="Pro").reason


def hours(value):
    return {"call_path": "time", "op": "during", "value": value, "timezone": "Europe/Berlin"}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (rule("denylist", hours("17:00-09:00")), "Mon 17:00, within 17:00-09:00"),
        (rule("denylist", unless=hours("09:00-17:00")), "Mon 17:00, outside 09:00-17:00"),
        (rule("ask", hours(["Sun", "Mon"])), "Mon 17:00, within Sun or Mon"),
    ],
)
def test_a_denial_gives_the_local_time_and_the_hours(table, words):
    guard, _ = guard_at("2027-01-04T16:00Z", table)
    assert f"in Europe/Berlin: `{words}`" in admit(guard).reason


def test_hours_from_the_environment_are_not_split_at_commas(monkeypatch):
    monkeypatch.setenv("HOURS", "Mon,Wed 09:00-17:00")
    guard, clock = guard_at("2027-01-04T10:00Z", rule("denylist", unless=hours({"env": "HOURS"})))
    assert admit(guard).verdict == "allow"
    clock.now = at("2027-01-04T20:00Z")
    assert admit(guard).verdict == "deny"
