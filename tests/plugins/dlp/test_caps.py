"""Padding a secret past one of the scanner's sizes never lets it through."""

import base64
import functools
import json
import re
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from support import guard_of, rule, watch
from toolveto import Call, Result
from toolveto_dlp import _candidates, _json_text
from toolveto_dlp._objects import graph

TOKEN, AWS = "ghp_" + "a1B" * 12, "AKIA" + "Q7" * 8
PASSWORD = "Zq8" + "vL2mPx71"
# It passes Luhn's check, but has no known issuer.
CARD = "56123456" + "78901230"
LINE, LAST = "MIIEv/Q+7Zx8kPaB" * 4, "Qw7kPz=="
BEGIN, END = (f"-----{word} PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
JWT = "eyJ%s.eyJhYmMi.c2lnbmF0dXJl"
# What follows this line starts the scanner's second block.
BLOCK = "x " * 3070

RULE = rule(
    "dlp", detect=["secrets", "pii"], fields=["**.dob"], patterns=[r"EMP-\d{6}"], args="deny"
)
WITH_SETTINGS, PLAIN = guard_of(RULE), guard_of(rule("dlp", detect=RULE["detect"], args="deny"))


def times(count, change, value):
    return functools.reduce(lambda each, _: change(each), range(count), value)


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


def nested(depth, inner):
    return "[" * depth + inner + "]" * depth


def prefixed(width, *lines):
    return "\n".join(f"{'- ' * (width // 2)}{line}" for line in lines)


#: The size of the cap, what must not be seen, and how to make a value of a given size.
CAPS = {
    "small value": (2048, TOKEN, lambda n: ["x " * (n // 2 - 20), TOKEN]),
    "long JSON": (
        8192,
        PASSWORD,
        lambda n: json.dumps({"a": "x" * (n - 36), "password": PASSWORD}),
    ),
    "stretch of JSON": (
        65536,
        PASSWORD,
        lambda n: json.dumps([{"a": "x" * 960, "password": PASSWORD}] * (n // 1000)),
    ),
    "block": (12288, TOKEN, lambda n: f"{'x' * (n - 20)} {TOKEN}"),
    "overlap at a quote": (100, PASSWORD, lambda n: f'{BLOCK}password{" " * n}= "{PASSWORD}"'),
    "overlap in JSON": (
        100,
        PASSWORD,
        lambda n: f'{{"a": "{BLOCK[:-20]}", "password"{" " * 20}\n{chr(10) * n}: "{PASSWORD}"}}',
    ),
    "overlap at a line": (
        100,
        PASSWORD,
        lambda n: f"{BLOCK}name: {'A' * n}_PASSWORD\n  value: {PASSWORD}",
    ),
    "overlap at a quoted line": (
        12288,
        PASSWORD,
        lambda n: f'name: {"A" * n}_PASSWORD\n{" " * n}value: "{PASSWORD}" {BLOCK * 3}',
    ),
    "layers of base64": (1, None, lambda n: times(n, in_base64, f"key {TOKEN}")),
    "layers of percents": (8, None, lambda n: times(n, quote, "pat@example.org")),
    "width of base64": (
        76,
        None,
        lambda n: textwrap.fill(in_base64(f"{'x' * (n // 4 * 3 - 9)} {TOKEN}"), n // 4 * 4),
    ),
    "odd width of base64": (70, None, lambda n: textwrap.fill(in_base64(f"{'x' * n} {TOKEN}"), n)),
    "path before a key": (200, AWS, lambda n: f"{'dir/' * (n // 4)}{AWS}"),
    "path around a key": (200, AWS, lambda n: f"{'dir/' * (n // 4)}{AWS}{'/dir' * n}"),
    "digits of a number": (40, "1234567", lambda n: {"password": int(("1234567" * n)[:n])}),
    "depth of JSON": (1000, "48213", lambda n: nested(n, '{"password": 48213}')),
    "depth of a field": (1000, "1990", lambda n: nested(n, '{"dob": 1990}')),
    "depth beside a field": (
        1000,
        "1990",
        lambda n: f'{{"a": {nested(n, "")}, "dob": 1990}}',
    ),
    "JSON in JSON": (1, "48213", lambda n: times(n, json.dumps, {"password": 48213})),
    "lists under a key": (
        1,
        PASSWORD,
        lambda n: json.dumps(
            {"password": [{"a": BLOCK}, times(n - 1, lambda x: [[], x], PASSWORD)]}
        ),
    ),
    "numbers under a key": (
        1,
        "48213",
        lambda n: f'{{"password": [[], {nested(n, "48213")}]}}',
    ),
    "length of a key": (100, PASSWORD, lambda n: {f"{'a' * n}_password": PASSWORD}),
    "length of a flag": (80, "my_dog", lambda n: f"run --{'a' * (n - 3)}-password=my_dog"),
    "bare value": (200, PASSWORD, lambda n: f"PASSWORD={('a1' * n)[: n - 12]}!{PASSWORD}"),
    "bare value after a name": (200, PASSWORD, lambda n: f"PASSWORD=key{'a1' * n}!{PASSWORD} x"),
    "value like a placeholder": (200, PASSWORD, lambda n: {"password": "x" * n + PASSWORD}),
    "bare value like one": (200, PASSWORD, lambda n: f"PASSWORD={'x' * n}{PASSWORD}"),
    "words of a phrase": (12, "horse", lambda n: f"passphrase: correct{' horse' * n}\n"),
    "words of a setting": (64, "horse", lambda n: f"A=b;Password=a1b2 {'x' * (n - 6)}horse;C=d"),
    "scheme": (25, PASSWORD, lambda n: f"Authorization: {'S' * n} {PASSWORD * 2}"),
    "private key": (65536, LINE, lambda n: "\n".join([BEGIN, *[LINE] * (n // 65), END])),
    "private key's rows": (65536, LINE, lambda n: json.dumps([[BEGIN], *[[LINE]] * (n // 70)])),
    "prefix of a key's lines": (200, LINE, lambda n: prefixed(n, BEGIN, LINE, LINE, END)),
    "prefix in a cut key": (200, LINE, lambda n: prefixed(n, BEGIN, LINE, LINE)),
    "prefix of a last line": (200, LAST, lambda n: prefixed(n, BEGIN, LINE, LAST, END)),
    "prefix after a key's fields": (
        200,
        LINE,
        lambda n: prefixed(n, BEGIN, "Proc-Type: 4,ENCRYPTED", "DEK-Info: AES,0A", "", LINE, END),
    ),
    "space after a header": (24, LINE, lambda n: [BEGIN + " " * n, LINE]),
    "uncovered hit": (200, "c2lnbmF0", lambda n: f"{BLOCK * 9}EMP-123456{JWT % ('a' * n)} {BLOCK}"),
    "space after card": (36, CARD, lambda n: f"card{' ' * n}{CARD}"),
    "space after SSN": (36, "219099998", lambda n: f"SSN:{' ' * n}219099998"),
    "space after phone": (30, "555 0142", lambda n: f"Phone:{' ' * n}555 0142"),
    "space after host": (12, "1.2.3.4", lambda n: f"host{' ' * n}1.2.3.4"),
    "passes": (8, AWS, lambda n: f"EMP-123456{AWS} " * n),
}


#: A path is followed by recursion, so past Python's limit the whole result is withheld.
WITHHELD = {"depth of JSON", "depth of a field", "depth beside a field"}


def sizes(cap):
    """Just below, just past and far past."""
    return [max(1, cap * 9 // 10), cap + cap // 10 + 1, cap * (10 if cap < 10_000 else 3)]


@pytest.mark.parametrize(
    ("name", "size"), [(name, size) for name, row in CAPS.items() for size in sizes(row[0])]
)
def test_a_padded_secret_is_hidden_and_denied(name, size):
    _, secret, build = CAPS[name]
    value = build(size)
    needs_settings = any(word in str(value) for word in ("dob", "EMP-"))
    for guard in [WITH_SETTINGS] if needs_settings else [WITH_SETTINGS, PLAIN]:
        result = guard.finish(guard.admit(Call("read")), Result(value))
        if secret is None:
            assert re.fullmatch(r"\[REDACTED:\w+\]", result.data)
        else:
            assert result.error is None or (name in WITHHELD and guard is WITH_SETTINGS)
            assert secret not in repr(result)
        assert guard.check(Call("send", {"a": value})).verdict == "deny"


def test_what_is_encoded_too_often_to_read_is_a_hit():
    assert PLAIN.mask(times(8, quote, "a b")) == times(8, quote, "a b")
    assert PLAIN.mask(times(9, quote, "a b")) == "[REDACTED:encoded]"


def test_lines_of_base64_that_are_values_of_their_own_are_each_read():
    clean, hit = (in_base64(f"{word} {'x' * 31}").rstrip("=") for word in ("a" * 20, AWS))
    assert PLAIN.mask(f"{clean}\n{hit}\n{clean}") == f"{clean}\n[REDACTED:aws_access_key]\n{clean}"


def test_a_command_on_the_line_after_base64_stays_in_view():
    run = in_base64(f"{AWS} {'x' * 45}")
    assert PLAIN.mask(f"echo {run}\nexit") == "echo [REDACTED:aws_access_key]\nexit"


@pytest.mark.parametrize("rest", [";reboot", "&&make deploy", "&user=pat", " ls"])
def test_what_follows_a_long_value_stays_in_view(rest):
    assert PLAIN.mask(f"x password=key{'a1!' * 300}{rest}") == f"x password=[REDACTED:secret]{rest}"


def test_data_too_deep_to_walk_is_withheld_and_not_logged():
    guard, deep = guard_of(rule("dlp")), times(5000, lambda inner: [inner], TOKEN)
    events = watch(guard)
    assert guard.run(Call("read"), lambda: deep).error.details["withheld"]
    assert guard.admit(Call("send", {"a": deep})).verdict == "deny"
    assert TOKEN not in repr(events)


PIECES = ["password", '"password"', "name: A_SECRET", "value: ", "Phone:", "555 0142", PASSWORD]
PIECES += [TOKEN, '"', ":", "=", "\n", " ", " " * 150, "\n" * 150, "x" * 150, ', "a": ']


@seed(4)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.integers(150, 400))
def test_the_size_of_a_block_changes_nothing(text, size):
    expected = PLAIN.mask(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_candidates, "_BLOCK", size)
        assert PLAIN.mask(text) == expected


@seed(4)
@given(
    st.recursive(
        st.sampled_from([PASSWORD, 48213, None, ": [", "]"]),
        lambda inner: (
            st.lists(inner) | st.dictionaries(st.sampled_from(["password", "a", "b"]), inner)
        ),
        max_leaves=12,
    ),
    st.sampled_from([None, 1]),
)
def test_a_key_reaches_as_far_in_json_text_as_in_data(value, indent):
    data = [{"password": value}, value]
    assert json.loads(PLAIN.mask(json.dumps(data, indent=indent))) == PLAIN.mask(data)


@seed(4)
@given(st.lists(st.sampled_from([*"[]{},:1 ", '"a"', '"a":', "[]", "{}"]), max_size=9).map("".join))
def test_deep_json_is_valid_exactly_if_shallow_json_is(inner):
    shallow, deep = (nested(depth, inner) for depth in (10, 2000))
    assert _json_text.is_json(deep) == _json_text.is_json(shallow)


def test_a_number_too_long_to_write_out_is_withheld():
    assert PLAIN.finish(PLAIN.admit(Call("read")), Result([1 << 400_000])).error.details["withheld"]


def test_more_objects_than_the_limit_are_withheld_and_not_logged(monkeypatch):
    monkeypatch.setattr(graph, "MAX_OBJECTS", 3)
    guard, objects = guard_of(rule("dlp")), [KeyError(), KeyError(), KeyError(), KeyError(TOKEN)]
    events = watch(guard)
    assert guard.run(Call("read"), lambda: objects).error.details["withheld"]
    assert guard.admit(Call("send", {"a": objects})).verdict == "deny"
    assert TOKEN not in repr(events)


@pytest.mark.parametrize(
    "text",
    [
        f"The file starts with {BEGIN}. {'More words. ' * 30}commit {'a1' * 20}",
        times(4, in_base64, "nothing to see in here"),
        times(4, quote, "https://example.org/?next=/a b"),
        json.dumps({"password": [{"hint": "Zq8vL2mP"}], "next": ["Zq8vL2mP"]}),
    ],
)
def test_long_and_layered_text_with_no_secret_is_left_alone(text):
    assert PLAIN.mask(text) is text
