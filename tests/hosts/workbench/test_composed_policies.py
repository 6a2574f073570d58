"""`lint`, `diff`, `test` and `replay` with bases, values and exceptions."""

import json
from pathlib import Path

import pytest

from support import rule, where
from toolveto import Call, Guard, Result

BIG = where("amount", "gt", {"ref": "limit"})
SMALL = where("amount", "le", 500)
LIBRARY = {"values": {"limit": 100}, "rules": [rule("denylist", BIG, id="big", scope="refund")]}


def on_pay(kind, id, *tests, **keys):
    return rule(kind, *tests, id=id, scope="pay", **keys)


def excepting(**keys):
    exception = {"rule": "big", "reason": "Pilot", "scope": "refund"} | keys
    return {"include": ["library.json"], "exceptions": [exception]}


def call(tool="refund", amount=250, **keys):
    return {"session": "s", "tool": tool, "args": {"amount": amount}, **keys}


@pytest.fixture(autouse=True)
def library(write):
    write("library.json", LIBRARY)


@pytest.fixture
def lint(cli, write):
    def lint(policy, *bases):
        names = [str(write(f"base{n}.json", base)) for n, base in enumerate(bases)]
        outcome = cli("lint", write("p.json", {"extends": names} | policy), "--format=json")
        assert outcome.status in (0, 1), outcome.err
        found = json.loads(outcome.out)["findings"]
        return ", ".join(f"{each['code']} {each['rule'] or each['value']}" for each in found)

    return lint


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (excepting(matcher=SMALL, until="2999-01-01"), ""),
        (excepting(until="2020-01-01"), "expired-exception big"),
        (excepting(scope="pay"), "idle-exception big"),
        (excepting(matcher=where("amount", "le", 50)), "idle-exception big"),
        (excepting(matcher=where("amount", "le", {"env": "UNSET", "default": 50})), ""),
        (excepting() | {"disable": ["big"]}, "idle-exception big"),
        (excepting() | {"extends": ["library.json"]}, "idle-exception big"),
        (excepting(matcher=where("command", "glob", "git push*")), "text-match big"),
        ({"include": ["library.json"], "values": {"limit": 5, "spare": 1}}, "unused-value spare"),
        ({"include": ["library.json"], "values": {"limit": {"ref": "low"}, "low": 1}}, ""),
        ({"rules": [], "values": {"offered": 1}}, ""),
    ],
)
def test_lint_of_exceptions_and_values(lint, policy, expected):
    assert lint(policy) == expected


def test_a_rule_with_an_exception_overrules_nothing(lint):
    own = {"rules": [rule("ask", where("amount", "gt", 200), id="own", scope="refund")]}
    assert lint({"include": ["library.json"]} | own) == "overruled own"
    assert lint(excepting(matcher=SMALL) | own) == ""


@pytest.mark.parametrize(
    ("base", "default", "own", "is_overruled"),
    [
        ({"rules": [on_pay("denylist", "a")]}, "ask", on_pay("allowlist", "a"), True),
        ({"rules": [on_pay("denylist", "a")]}, "allow", on_pay("ask", "a"), True),
        ({"rules": [on_pay("denylist", "a")]}, "allow", on_pay("denylist", "a"), False),
        ({"rules": [on_pay("ask", "a")]}, "ask", on_pay("allowlist", "a"), True),
        ({"rules": [on_pay("ask", "a")]}, "deny", on_pay("allowlist", "a"), False),
        ({"default": "deny"}, "ask", on_pay("allowlist", "a"), True),
        ({"default": "ask", "rules": [on_pay("allowlist", "b")]}, "ask",
         on_pay("allowlist", "a"), False),
    ],
)  # fmt: skip
def test_any_base_can_overrule(lint, base, default, own, is_overruled):
    found = lint({"default": default, "rules": [own]}, {"rules": []}, base)
    assert found == "overruled a" * is_overruled


@pytest.mark.parametrize(
    ("base", "own", "is_overruled"),
    [
        ({"set": {"options.live": False}}, {"set": {"options": {"live": True}}}, True),
        ({"remove": ["options"]}, {"defaults": {"options.live": True}}, True),
        ({"set": {"live": False}}, {"set": {"live": False}}, False),
        ({"defaults": {"live": False}}, {"set": {"live": True}}, False),
        ({"set": {"live": False}, "matcher": SMALL}, {"set": {"live": True}}, False),
    ],
)
def test_a_rewrite_that_a_base_undoes(lint, base, own, is_overruled):
    base, own = ({"rules": [on_pay("rewrite", "a", **keys)]} for keys in (base, own))
    assert lint(own, base) == "overruled a" * is_overruled


def test_a_bases_findings_are_not_the_users(lint):
    base = excepting(until="2020-01-01") | {"values": {"spare": 1}}
    base["rules"] = [on_pay("denylist", "a"), on_pay("ask", "b")]
    assert lint(base) == "expired-exception big, overruled b, unused-value spare"
    assert lint({}, base) == ""


def test_the_system_policy_overrules_but_is_not_linted(lint, write, system_folder):
    rules = [on_pay("denylist", "a"), on_pay("ask", "system")]
    write(system_folder / "toolveto.toml", {"rules": rules})
    assert lint({"rules": [on_pay("ask", "own")]}) == "overruled own"


def test_findings_have_lines_at_which_a_comment_silences_them(cli, write):
    exception = '[[exceptions]]\nrule = "big"\nreason = "r"\nuntil = {}-01-01\n'
    text = 'include = "library.json"\n[values]\n{}spare = 1\n' + exception.format(2999)
    text += "{}" + exception.format(2020)
    out = cli("lint", write("p.toml", text.format("", ""))).out
    assert "p.toml:3: unused-value: value spare: " in out
    assert "p.toml:8: expired-exception: rule big: " in out
    comments = (f"# lint: ignore {code}\n" for code in ("unused-value", "expired-exception"))
    assert cli("lint", write("p.toml", text.format(*comments))).status == 0


@pytest.fixture
def diff(cli, write):
    def diff(old, new, *calls):
        trace = write("t.jsonl", "".join(json.dumps(each) + "\n" for each in calls))
        files = write("old.json", old), write("new.json", new)
        [report] = cli("diff", *files, trace, "--format=json").records
        return [(each["change"], each["edit"]) for each in report["groups"]]

    return diff


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"include": "library.json"}, {"include": "library.json", "values": {"limit": 300}},
         ("loosened", "The value limit changed from 100 to 300.")),
        ({"include": "library.json"}, excepting(), ("loosened", 'The exception "Pilot" is new.')),
        (excepting(), {"include": "library.json"},
         ("tightened", 'The exception "Pilot" was removed.')),
        (excepting(), excepting(until="2020-01-01"),
         ("tightened", 'The exception "Pilot" changed.')),
        ({"extends": "org.json"}, {"rules": []}, ("loosened", "The base org was dropped.")),
        ({"extends": "strict.json"}, {"rules": []}, ("loosened", "The base strict was dropped.")),
        ({"extends": "org.json"}, {"extends": ["org.json", "strict.json"]}, None),
        ({"rules": []}, {"extends": "org.json"}, ("tightened", "The base org is new.")),
        (LIBRARY, {"rules": []}, ("loosened", None)),
    ],
)  # fmt: skip
def test_diff_names_the_edit(diff, write, old, new, expected):
    write("org.json", LIBRARY | {"name": "org"})
    write("strict.json", {"name": "strict", "default": "deny"})
    assert diff(old, new, call()) == ([expected] if expected else [])


def logged(write, *calls):
    """The audit records of some calls, which have no context."""
    path = Path(write("log.jsonl", ""))
    with Guard.from_dict({"rules": [rule("audit", scope="*", path=str(path))]}) as guard:
        for each in calls:
            guard.finish(guard.admit(Call(each["tool"], each["args"], session="s")), Result("ok"))
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_diff_does_not_vouch_for_an_exception_that_reads_what_the_log_lacks(diff, write):
    new = excepting(matcher={"call_path": "context.role", "op": "equals", "value": "lead"})
    records = logged(write, call())
    assert diff({"include": "library.json"}, new, *records) == [("not judged", None)]


def test_diff_tells_which_layers_default_a_rule_lifts(diff, write):
    is_lead = {"call_path": "context.role", "op": "equals", "value": "lead"}
    leads = on_pay("allowlist", "leads", is_lead)
    write("base.json", {"rules": [leads]})
    old, new = {"default": "deny", "extends": "base.json"}, {"default": "deny", "rules": [leads]}
    assert diff(old, new, *logged(write, call("pay"))) == [("not judged", None)]


def test_a_files_tests_run_against_its_bases_and_name_the_one_that_decides(cli, write):
    write("org.json", LIBRARY | {"name": "org", "tests": [call() | {"expect": "ask"}]})
    tests = [call() | {"expect": expect} for expect in ("deny", "allow")]
    outcome = cli("test", write("p.json", {"extends": "org.json", "tests": tests}), "--strict")
    assert "expected allow, but got deny from big in the base org: " in outcome.out
    assert outcome.out.endswith("2 tests: 1 passed, 1 failed.\n")


def test_replay_ends_an_exception_by_each_calls_own_time(cli, write):
    calls = (call(time=f"2020-01-0{day}T12:00:00Z") for day in (1, 2))
    trace = write("t.jsonl", "".join(json.dumps(each) + "\n" for each in calls))
    write("org.json", excepting(until="2020-01-01"))
    policy = write("p.json", {"extends": "org.json"})
    rows = cli("replay", "-p", policy, trace, "--format=jsonl").records
    assert [row["verdict"] for row in rows] == ["allow", "deny"]
