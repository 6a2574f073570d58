import base64
import errno
import json
import os
import re
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from support import guard_of, refusal, rule
from toolveto import Call, Policy, PolicyError, Regex, Result, ToolError, ValuePath
from toolveto_dlp._detection import Detection
from toolveto_dlp._detectors import detectors

PAT, DOB = "pat@example.org", "[REDACTED:dob]"
VALUE = 'plum "tree" ' + "7" * 3


def mask(value, **keys):
    return guard_of(rule("dlp", **keys)).mask(value)


@pytest.mark.parametrize(
    "write",
    [lambda x: x, json.dumps, lambda x: json.dumps(x, indent=1), lambda x: json.dumps(x).encode()],
    ids=["data", "json", "indented", "bytes"],
)
def test_fields_are_masked_by_path_whatever_they_hold(write):
    def person(address, dob, year):
        inner = json.dumps({"dob": year, "address": "kept"})
        return write({"address": address, "kin": [{"dob": dob}, {"dob": None}], "raw": inner})

    expected = person("[REDACTED:address]", DOB, DOB)
    fields = ["**.dob", "address"]
    assert mask(person({"city": "Oslo"}, "1990-04-05", 1990), fields=fields) == expected
    assert mask(expected, fields=fields) is expected


def test_fields_reach_records_positions_and_leaves():
    assert mask(SimpleNamespace(dob=1), fields="dob") == SimpleNamespace(dob=DOB)
    assert mask(("a", "b"), fields="1") == ("a", "[REDACTED:field]")
    assert mask({"dob": {"y": [1]}, "n": 2}, fields="dob.**") == {"dob": {"y": [DOB]}, "n": 2}


def test_both_values_of_a_repeated_key_are_masked():
    assert mask('{"dob": 1, "d\\u006fb": 2}', fields="dob").count(DOB) == 2


keys = st.sampled_from("ab")
trees = st.recursive(
    st.integers(1, 9), lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
)
paths = st.lists(st.sampled_from(["a", "b", "0", "*", "**"]), max_size=2)


@seed(4)
@given(st.dictionaries(keys, trees), paths, keys)
def test_fields_mask_what_a_value_path_finds(tree, steps, last):
    path = ".".join([*steps, last])
    masked = mask(tree, fields=path)
    assert set(ValuePath(path).find(masked)) <= {f"[REDACTED:{last}]"}
    assert (masked is tree) == (not ValuePath(path).find(tree))
    assert json.loads(mask(json.dumps(tree), fields=path)) == masked


def result_of(text, **keys):
    guard = guard_of(rule("dlp", **keys))
    return guard.finish(guard.admit(Call("t", session="s")), Result(text)).data


@pytest.mark.parametrize(
    "case",
    [
        '```json\n{"dob": «"1990-04-05"», "kin": {"dob": 1}}\n```',
        'HTTP/1.1 200 "OK\n\n{"dob": «1990»}',
        '[INFO] got {"dob": «{"y": [1990, "]"]}», "n": 1} and {"dob": «true»}, {"dob": null}',
        '{\n  // the person\n  "n": 1,\n  "dob": «1990»,\n}',
        '{"n": 1, ... 20 lines cut ... "dob": «1990», "note": "a',
        '{"n": 1, "dob": «"1990-0»',
        '{"n": 1, "dob": «{"y": 1990, "m»',
        '{"n": 1, "dob": «[»',
        '{"list": [1, "a\n{"dob": «1990»}\n',
        '{"path": "C:\\dir", "dob": «1990»}',
        'row = {"dob": person.dob, "n": row["dob"]}',
    ],
)
def test_fields_are_masked_in_a_result_that_is_almost_json(case):
    expected = re.sub("«[^»]*»", f'"{DOB}"', case)
    assert result_of(re.sub("[«»]", "", case), fields="dob") == expected
    assert result_of(expected, fields="dob") == expected


def test_fields_are_masked_in_a_string_that_is_cut_short():
    text, expected = (json.dumps({"raw": json.dumps({"dob": x, "n": "é"})}) for x in (1990, DOB))
    assert result_of(text[:-9], fields="raw.dob") == expected[:-9]


@seed(4)
@given(st.dictionaries(keys, trees), paths, keys)
def test_text_around_json_changes_nothing_that_fields_mask(tree, steps, last):
    path = ".".join([*steps, last])
    expected = json.dumps(mask(tree, fields=path))
    assert result_of(f"Found: {json.dumps(tree)}.", fields=path) == f"Found: {expected}."


@seed(4)
@given(
    st.lists(st.sampled_from([*'[]{}":,\\\n 1', '"dob":', '{"dob":', "\\u00", "x"])).map("".join)
)
def test_any_broken_json_is_masked_without_an_error(text):
    shown = result_of(f'{text}\n{{"dob": 1990}}', fields="dob")
    assert DOB in shown
    assert "1990" not in shown


def test_a_fragment_of_json_hides_no_command_from_an_approver():
    command = """echo '{"dob": "'; reboot; echo '"}'"""
    assert mask(command, fields="dob") is command


def test_fields_start_at_each_part_of_a_result():
    def result(dob):
        return Result({"dob": dob}, ToolError("failed", "no", details={"dob": dob}), {"dob": dob})

    guard = guard_of(rule("dlp", fields="dob"))
    assert guard.finish(guard.admit(Call("t", session="s")), result(1990)) == result(DOB)


def test_findings_have_safe_paths_and_exact_originals():
    encoded, card = base64.b64encode(PAT.encode()).decode(), int("4" + "1" * 15)
    value = {PAT: {"dob": [1990]}, "a": r'["sam\u0040example.org"]', "b": [encoded, card]}
    _, findings = Detection(("pii",), (ValuePath("*.dob"),)).scrub(value)
    assert list(map(tuple, findings)) == [
        ("dob", "[REDACTED:email].dob", [1990]),
        ("email", "", PAT),
        ("email", "a", "sam@example.org"),
        ("email", "b.0", encoded),
        ("credit_card", "b.1", card),
    ]
    assert PAT not in repr(findings)


def test_patterns_are_a_table_or_a_list():
    assert mask("é EMP-123 \ud800", patterns={"staff": r"EMP-\d+"}) == "é [REDACTED:staff] \ud800"
    assert mask('["EMP-1"]', patterns=[r"^EMP-\d+$"]) == '["[REDACTED:pattern]"]'
    assert mask("pin 12", patterns=[r"pin (?P<secret>\d+)"]) == "pin [REDACTED:pattern]"


def test_a_pattern_never_matches_a_stand_in():
    text = f"{DOB} [TOKEN:dob:0123456789abcdef]"
    assert mask(f"{text}x", patterns=[r"\S+"]) == f"{text}[REDACTED:pattern]"


@pytest.mark.parametrize(
    "write",
    [
        lambda x: f"a{x}b",
        lambda x: {x: [x]},
        lambda x: json.dumps([x]),
        lambda x: f"log {json.dumps(x)}",
    ],
)
def test_the_value_of_a_variable_never_appears(monkeypatch, write):
    monkeypatch.setenv("HIDDEN", VALUE)
    assert mask(write(VALUE), env=["HIDDEN", "NOT_SET"]) == write("[REDACTED:env]")


def test_a_variable_is_found_encoded_as_a_number_and_as_json(monkeypatch):
    values = {"HIDDEN": VALUE, "PIN": "4821", "ACCOUNT": '{"id": "plum"}'}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    written = [base64.b64encode(VALUE.encode()).decode(), 4821, values["ACCOUNT"]]
    assert mask(written, env=list(values)) == ["[REDACTED:env]"] * 3


def test_variables_are_read_at_first_use(monkeypatch):
    detection = Detection(env=("HIDDEN",))
    monkeypatch.setenv("HIDDEN", VALUE)
    assert detection.scrub(VALUE)[0] == "[REDACTED:env]"


def test_allowed_values_pass():
    value = {"to": f"{PAT}, sam@example.org", "password": "letmein", "dob": "unknown"}
    masked = mask(value, detect=["secrets", "pii"], fields="dob", allow=[PAT, "letmein", "unknown"])
    assert masked == {**value, "to": f"{PAT}, [REDACTED:email]"}


@pytest.mark.parametrize("keys", [{"fields": "dob"}, {"patterns": "x"}, {"env": "HOME"}])
def test_a_rule_with_its_own_masks_needs_trust(keys):
    assert Policy.from_dict({"rules": [rule("dlp", detect=[], **keys)]}).rules
    with pytest.raises(PolicyError, match="toolveto trust"):
        Policy.from_dict({"rules": [rule("dlp", **keys)]}, trusted=False)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"patterns": ["(?<=a)b"]}, "not a valid regex"),
        ({"patterns": {"a": "(?<=a)b"}}, "not a valid regex"),
        ({"patterns": ["a*"]}, "matches an empty text"),
        ({"patterns": {"a b": "x"}}, "cannot be a label"),
        ({"fields": ["$.a"]}, "not a path"),
        ({"env": ["$HOME"]}, "item 1 of env is not a variable's name"),
    ],
)
def test_bad_settings_are_refused(keys, cause):
    assert cause in refusal(rule("dlp", **keys))


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(detectors, "_registered", {})
    return lambda name, plugin: detectors.register(name)(plugin)


def test_other_detectors_run_only_when_named(register):
    register("staff", Regex(r"EMP-\d+"))
    register("shout", lambda text: [(0, len(text))] if text.endswith("!") else [])
    texts = ["EMP-1", "hey!"]
    assert mask(texts, detect=["secrets", "pii"]) is texts
    assert mask(texts, detect=["staff", "shout"]) == ["[REDACTED:staff]", "[REDACTED:shout]"]


def test_a_detector_is_found_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme_ids.py").write_text("import toolveto\nbadge = toolveto.Regex('B[0-9]+')\n")
    (info := tmp_path / "acme_ids-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme-ids\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[toolveto.detectors]\nbadge = acme_ids:badge\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert mask("B12", detect="badge") == "[REDACTED:badge]"


def crash(text):
    yield 0, 0
    raise KeyError(text)


def refused(text):
    raise ConnectionRefusedError(errno.ECONNREFUSED, text)


@pytest.mark.parametrize(
    ("detector", "cause"),
    [
        (crash, "raised KeyError at test_settings.py:"),
        (refused, f"raised ConnectionRefusedError ({os.strerror(errno.ECONNREFUSED)})"),
        (sys.exit, "raised SystemExit"),
        (lambda text: None, "gave something other than (start, end) pairs"),
        (lambda text: [text], "gave something other than (start, end) pairs"),
        (lambda text: [(0, 1.5)], "gave something other than (start, end) pairs"),
    ],
)
def test_a_detector_that_fails_is_named_without_its_text(detector, cause, register):
    register("shaky", detector)
    guard = guard_of(rule("dlp", detect="shaky", args="deny"))
    withheld = guard.screen(Call("t", session="s"), Result("plum")).error.message
    denied = guard_of(rule("dlp", detect="shaky", args="deny")).check(Call("t", {"a": "plum"}))
    assert f"the detector 'shaky' {cause}" in withheld
    assert "plum" not in withheld
    assert denied.verdict == "deny"
    assert f"the detector 'shaky' {cause}" in denied.reason


@pytest.mark.parametrize(("name", "sort"), [("email", "one"), ("pii", "group")])
def test_a_detector_cannot_take_a_built_in_name(name, sort, register):
    register(name, Regex("x"))
    assert f"clashes with the built-in {sort}" in refusal(rule("dlp", detect=name))
    assert guard_of(rule("dlp", detect="phone")).mask("x") == "x"


def test_a_broken_detector_fails_closed(register):
    register("wrong", 7)
    register("wild", lambda text: [(0, len(text) + 1)])
    assert "cannot be used" in refusal(rule("dlp", detect="wrong"))
    guard = guard_of(rule("dlp", detect="wild"))
    result = guard.finish(guard.admit(Call("t", session="s")), Result("x"))
    assert result.error.details["withheld"]
