"""A path and, on the next line, JSON. A path finds the same in JSON text as in its data."""

import json

from fuzz.judging import judge, text_of

from support import guard_of, rule, where
from toolveto import Opaque, ValuePath

SEEDS = [
    b'a.b\n{"a": {"b": [1, 2.5, "x"]}}',
    b'items.*.price\n{"items": [{"price": "12"}, {"price": null}, {}]}',
    b'**.a\\.b\n[{"a.b": true}, "{\\"a.b\\": 1e3}"]',
    b'1.**\n[0, {"a": 1, "a": 2}]',
    b'a.0\n{"a": "[1, "}',
]
WORDS = [
    *rb'. * ** \. $ [0] -1 NaN Infinity 1e999 null \ud800 \" {} [] "" 1_0 0x1'.split(),
    *(each.encode() for each in "²٣\ufeff"),
    b"[" * 101,
    b"9" * 400,
]
FINDINGS = {}

_TESTS = [("gt", 10), ("equals", [1, "x"]), ("contains", "x"), ("regex", "^x"), ("glob", "*x")]
_PAIRS = [
    (
        guard_of(rule("denylist", where(path, op, value))),
        guard_of(rule("allowlist", where(path, op, value)), default="deny"),
    )
    for path in ("a", "a.*", "a.**")
    for op, value in _TESTS
]


def check(data):
    spelling, _, document = text_of(data).partition("\n")
    for restricting, permitting in _PAIRS:
        verdicts = judge(restricting, a=document), judge(permitting, a=document)
        assert verdicts != ("allow", "allow"), "every piece matches, and yet none does"
    try:
        path = ValuePath(spelling)
    except ValueError:
        return
    in_text = path.find(document)
    try:
        value = json.loads(document)
    except (ValueError, RecursionError):
        return
    if isinstance(value, dict | list) and not any(isinstance(each, Opaque) for each in in_text):
        assert set(map(repr, path.find(value))) <= set(map(repr, in_text))
