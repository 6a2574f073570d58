"""No operation reaches another namespace."""

import itertools
from datetime import datetime

import attrs
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.knowledge import HashingEmbedder
from toolveto_knowledge import Kind, KnowledgeBase, KnowledgeError, Link, Page, Recipe, Step

IDS = st.sampled_from("abc")
WORDS = ["walrus", "penguin", "otter", "heron"]
TEXTS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join)
LABELS = st.sampled_from(["cites", "refutes"])


def call(name, *args, **options):
    return st.tuples(st.just(name), st.tuples(*args), st.fixed_dictionaries({}, optional=options))


PUTS = st.tuples(
    st.just("put"),
    st.just(()),
    st.fixed_dictionaries(
        {"id": IDS, "text": TEXTS},
        optional={
            "parent": IDS,
            "kind": st.sampled_from(["fact", "bird"]),
            "fields": st.fixed_dictionaries({"tags": TEXTS}),
            "links": st.lists(st.builds(Link, label=LABELS, target=IDS, note=TEXTS), max_size=2),
        },
    ),
)
WRITES = st.one_of(
    PUTS,
    call("delete", IDS, erase=st.booleans()),
    call("restore", IDS),
    call("mark_sources", st.dictionaries(IDS, st.booleans())),
    call("set_fields", IDS, st.fixed_dictionaries({"tags": TEXTS})),
    call("link", IDS, LABELS, IDS, TEXTS),
    call("unlink", IDS, LABELS, IDS),
    call("declare", st.sampled_from([Kind("bird", {"tags": "tags"}), Recipe("up", [Step()])])),
    call("embed", replace=st.booleans()),
)
READS = [
    ("schema", (), {}),
    ("deleted_objects", (), {}),
    ("source_marks", (), {}),
    ("has", ("links",), {}),
    ("find_objects", (), {"limit": 1}),
    ("find_links", (), {"limit": 1}),
    ("search", (" ".join(WORDS),), {"limit": 1}),
    ("search", (" ".join(WORDS),), {"lexical": True}),
    ("search", ("otter",), {"where": {"tags": WORDS}, "within": ["a", "b"]}),
    ("find_exact", ("walrus",), {}),
    ("expand", ("a", "up"), {}),
    ("expand", ("b", Step(hops=3)), {}),
    ("find_objects", (), {"parent": "a"}),
    ("find_links", ("c",), {}),
    ("get", ("a",), {}),
    ("text", ("b",), {}),
]

_example_numbers = itertools.count()


def outcome(kb, name, args, options):
    """What an operation gives, with all its pages, and with no times."""
    try:
        value = getattr(kb, name)(*args, **options)
    except KnowledgeError as error:
        return str(error)
    if isinstance(value, Page) and value.cursor:
        return plain(value.items), outcome(kb, "resume", (value.cursor,), {})
    return plain(value)


def plain(value):
    if attrs.has(type(value)):
        return plain(attrs.astuple(value, recurse=False))
    if isinstance(value, list | tuple):
        return [plain(each) for each in value if not isinstance(each, datetime)]
    return value


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    start=st.lists(st.tuples(TEXTS, TEXTS), min_size=3, max_size=3),
    turns=st.lists(st.tuples(WRITES, WRITES), min_size=3, max_size=8),
)
def test_a_namespace_behaves_as_if_it_had_the_database_to_itself(url, start, turns):
    """Its twin has the same writes, all made before the neighbour's first."""
    number = next(_example_numbers)
    firsts = [
        tuple(("put", (), {"id": id, "text": text}) for text in texts)
        for id, texts in zip("abc", start, strict=True)
    ]
    with KnowledgeBase(url, embedder=HashingEmbedder()) as base:
        twin, mine, neighbour = (base.in_namespace(f"{n}{number}") for n in ("twin", "it", "IT"))
        expected = [outcome(twin, *write) for write, _ in firsts + turns]
        expected += [outcome(twin, *read) for read in READS]
        seen = []
        for write, other in firsts + turns:
            seen.append(outcome(mine, *write))
            outcome(neighbour, *other)
            neighbour.search("walrus")
        assert seen + [outcome(mine, *read) for read in READS] == expected
        assert [outcome(twin, *read) for read in READS] == expected[len(seen) :]


def test_a_cursor_or_an_id_opens_nothing_in_another_namespace(kb):
    for id in "abc":
        kb.put(id=id, text="walrus", links=[Link(label="cites", target="a")])
    stranger = kb.in_namespace("stranger")
    finds = (kb.search, kb.find_exact)
    pages = [each("walrus", limit=1) for each in finds]
    pages += [kb.find_objects(limit=1), kb.find_links(limit=1)]
    for _ in ("never written", "written"):
        assert [len(stranger.resume(page.cursor)) for page in pages] == [0] * 4
        assert "no object" in outcome(stranger, "resume", (kb.expand("a", limit=1).cursor,), {})
        assert "no object" in outcome(stranger, "put", (), {"parent": "a"})
        stranger.declare(Kind("bird"))
