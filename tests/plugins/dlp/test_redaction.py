import copy
import dataclasses
import json
from collections import OrderedDict, defaultdict, deque, namedtuple
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace

import attrs
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from support import guard_of, rule
from toolveto_dlp._detection import Detection

mask = guard_of(rule("dlp", detect=["secrets", "pii"])).mask

PAT, SAM, EMAIL = "pat@example.org", "sam@example.org", "[REDACTED:email]"
VISA, CARD = "4" + "1" * 15, "[REDACTED:credit_card]"
TOKEN = "ghp_" + "a1B" * 12

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Person:
    mail: object


@attrs.frozen
class Account:
    owner: object


class Model(SimpleNamespace):
    """Shaped like a pydantic model."""

    model_fields = {"mail": None}  # noqa: RUF012


@pytest.mark.parametrize(
    "build",
    [
        lambda x: [{"to": [x], "n": 1, "ok": True, "none": None, "part": 0.5}],
        lambda x: (x, {x}, frozenset({x}), {(x, 1): 2}),
        lambda x: Pair(x, 2),
        lambda x: OrderedDict(a=x),
        lambda x: defaultdict(list, a=[x]),
        lambda x: deque([x], 3),
        lambda x: x.encode() + b" \xff",
        lambda x: bytearray(x.encode()),
        lambda x: Account(Person([x])),
        lambda x: SimpleNamespace(mail=x),
        lambda x: Model(mail=x, __pydantic_extra__={"other": x}),
        lambda x: f"\ud800 {x} \udfff",
    ],
)
def test_data_keeps_its_shape_and_types(build):
    original = build(PAT)
    assert repr(mask(original)) == repr(build(EMAIL))
    assert original == build(PAT)
    clean = build("nobody")
    assert mask(clean) is clean


def test_a_read_only_mapping_becomes_a_dict():
    assert mask(MappingProxyType({"to": PAT})) == {"to": EMAIL}


def test_keys_and_members_that_become_equal_are_all_kept():
    table = {PAT: 1, EMAIL: 2, SAM: 3, f"{EMAIL}#2": 4}
    expected = {f"{EMAIL}#3": 1, EMAIL: 2, f"{EMAIL}#4": 3, f"{EMAIL}#2": 4}
    assert mask(table) == expected
    assert mask(json.dumps(table)) == json.dumps(expected)
    assert mask({PAT, SAM}) == {EMAIL, f"{EMAIL}#2"}
    assert sorted(mask({(PAT,): 1, (SAM,): 2}).values()) == [1, 2]


def test_a_number_that_is_a_card_becomes_a_placeholder():
    huge = 10**5000
    assert mask([int(VISA), float(VISA), 1767225600123, huge]) == [
        CARD,
        CARD,
        1767225600123,
        huge,
    ]


def test_an_object_that_cannot_be_rebuilt_is_logged_as_its_redacted_text():
    class Client:
        def __str__(self):
            return "a client"

        def __repr__(self):
            return f"Client({PAT})"

    values = [Client(), PurePosixPath("/mail", PAT), ValueError(PAT)]
    client, path, error = mask(values)
    assert (client, path) == (f"Client({EMAIL})", PurePosixPath("/mail", EMAIL))
    assert repr(error) == repr(ValueError(EMAIL))


@pytest.mark.parametrize(
    ("frame", "hit", "stand_in"),
    [
        (r'{"cmd": "mail \"%s\"", "tries": 2}', PAT, EMAIL),
        ('{ "a" :\t[1.50, 1e3,\r\n "%s" ] }\n', PAT, EMAIL),
        (r'["caf\u00e9\/\n%s\t\ud83d\ude00"]', PAT, EMAIL),
        (r'["C:\\%s\\"]', "tom@example.org", EMAIL),
        ('["%s"]', r"pat\u0040example.org", EMAIL),
        ('"%s"', r"\u0070at@example.or\u0067", EMAIL),
        ('["%s"]', r"\u0067" + TOKEN[1:], "[REDACTED:github_token]"),
        ('{"card": %s, "n": 1}', VISA, f'"{CARD}"'),
        ('\ufeff{"n": 1}\n{"card": %s}\n', VISA, f'"{CARD}"'),
        (r'{"body": "{\"card\": %s}"}', VISA, rf"\"{CARD}\""),
        (r'{"body": "[\"a\\n%s\"]"}', r"pat\\u0040example.org", EMAIL),
        (r'200 OK {"cut": "a\n%s\" and', PAT, EMAIL),
        (r"OFFICE\%s", "tom@example.org", EMAIL),
    ],
)
def test_only_the_hit_changes_in_json_and_escaped_text(frame, hit, stand_in):
    assert mask(frame % hit) == frame % stand_in


@pytest.mark.parametrize(
    "unit",
    [
        "1",
        "1111 ",
        "\\",
        "a@",
        "a.",
        "[",
        '"',
        "eyJ",
        "token=",
        "%41",
        "-----BEGIN " + "PRIVATE KEY-----",
    ],
)
def test_long_repetitive_text_is_handled(unit):
    padding = unit * (200_000 // len(unit))
    assert mask(f"{padding} {PAT}") == f"{padding} {EMAIL}"


FRAGMENTS = [PAT, SAM, VISA, TOKEN, EMAIL, "AKIA" + "Q" * 16, *"\"'\\\n\t /@.-_1né{}[]:,=", "u0040"]
FRAGMENTS += [
    "password",
    "password=",
    "hunter22",
    "phone ",
    "555 0142",
    "a://u:",
    "%40",
    "10.0.0.7",
]
FRAGMENTS += ["Authorization: Bearer ", "[TOKEN:secret:0123456789abcdef]", "😀"]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=8).map("".join)
documents = st.recursive(
    texts | st.none() | st.integers() | st.just(int(VISA)),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner) | inner.map(json.dumps),
    max_leaves=8,
)


@seed(4)
@settings(max_examples=300, deadline=None)
@given(documents)
def test_redaction_is_idempotent_and_leaves_its_input_alone(document):
    before = copy.deepcopy(document)
    once = mask(document)
    assert document == before
    assert mask(once) is once
    assert TOKEN not in repr(once)


@seed(4)
@settings(max_examples=300, deadline=None)
@given(documents)
def test_putting_the_originals_back_gives_the_text(document):
    text, originals = f"text: {document}", []

    def replace(label, original):
        originals.append(original)
        return f"[TOKEN:{label}:{len(originals):016x}]"

    scrubbed, findings = Detection(("secrets", "pii")).scrub(text, replace)
    assert [finding.original for finding in findings] == originals
    for number, finding in enumerate(findings, 1):
        scrubbed = scrubbed.replace(f"[TOKEN:{finding.label}:{number:016x}]", finding.original)
    assert scrubbed == text


@pytest.mark.parametrize("line", ["plain {} text", '{{"note": "a\\n{}"}}', "Phone:\n555 0142 {}"])
def test_hits_are_found_wherever_blocks_end(line):
    for padding in range(6000, 6200, 7):
        filler = '{"n": "%s"}\n' % ("x" * padding)
        text = (filler + line.format(PAT) + "\n") * 3
        assert mask(text) == text.replace(PAT, EMAIL).replace("555 0142", "[REDACTED:phone]")


def test_a_long_log_of_json_lines_stays_valid():
    rows = [{"n": n, "note": "fine " * 20} for n in range(500)]
    rows[250] = {"card": int(VISA), "password": 123456}
    masked = mask("\n".join(map(json.dumps, rows)))
    rows[250] = {"card": CARD, "password": "[REDACTED:secret]"}
    assert list(map(json.loads, masked.splitlines())) == rows


@seed(4)
@settings(max_examples=500, deadline=None)
@given(texts)
def test_a_string_is_redacted_alike_in_data_and_in_json_text(text):
    assert json.loads(mask(json.dumps([text]))) == mask([text])


def shape(value):
    if isinstance(value, dict):
        return {position: shape(item) for position, item in enumerate(value.values())}
    return list(map(shape, value)) if isinstance(value, list) else None


@seed(4)
@settings(max_examples=300, deadline=None)
@given(documents, st.booleans(), st.sampled_from([None, 2]))
def test_json_text_stays_valid_and_keeps_its_shape(document, ensure_ascii, indent):
    text = mask(json.dumps([document], ensure_ascii=ensure_ascii, indent=indent))
    assert shape(json.loads(text)) == shape([document]) == shape(mask([document]))
    assert json.dumps(json.loads(text), ensure_ascii=ensure_ascii, indent=indent) == text


def test_a_word_at_the_end_of_a_block_speaks_for_the_next_line():
    text = f"{'x' * 6200} Phone:\n555 0142\n"
    assert mask(text) == text.replace("555 0142", "[REDACTED:phone]")


def test_the_rest_of_a_word_at_the_start_of_a_block_is_no_hit():
    for padding in range(50, 70):
        text = f"{'x' * 6200} task-{'a1' * 16} {'y' * padding}\nsk-{'a1' * 16}"
        assert mask(text) == text[:-35] + "[REDACTED:openai_key]"


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "part",
    [
        {PAT: {"a": ["}"] * 50}, "gap": [{"a": "]" * 7000}], SAM: 2},
        {"api_keys": [f"{n:08}aB" for n in range(900)], "n": int(VISA)},
        {"name": "DB_PASSWORD", "value": "sword}fish"},
        ['\\"}\\', '"', f'"] {PAT} \\', "\\\\"],
    ],
    ids=["keys", "list", "pair", "quotes"],
)
def test_long_json_is_redacted_as_its_data_is_wherever_blocks_end(part, indent):
    for padding in range(6080, 6160, 5):
        data = [{"a": "x" * padding}, part, [{"b": 'a "}" \\'}] * 400, part]
        assert mask(json.dumps(data, indent=indent)) == json.dumps(mask(data), indent=indent)
        assert mask(data) != data


def test_a_lone_backslash_may_end_a_text():
    text = "- name: DB_PASSWORD\n  value: \\"
    assert mask(text) is text


@pytest.mark.parametrize(
    ("detector", "template"),
    [("variable", "- name: DB_PASSWORD\n  value: {}"), ("aws_secret_key", "aws_secret_key\t=\t{}")],
)
def test_a_detector_alone_reads_through_escaped_space(detector, template):
    alone = guard_of(rule("dlp", detect=[detector])).mask
    text, expected = (json.dumps([template.format(x)]) for x in ("aB3d" * 10, "[REDACTED:%s]"))
    assert alone(text) == expected % detector


@pytest.mark.parametrize("write", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
def test_a_private_key_with_a_row_for_each_line_is_found_in_long_json(write):
    def rows(line):
        return [["-----BEGIN " + "PRIVATE KEY-----"], *[[line]] * 200, ["the end"]]

    assert mask(write(rows("aB3+" * 16))) == write(rows("[REDACTED:private_key]"))
