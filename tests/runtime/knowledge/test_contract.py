"""What a knowledge base does, on each store."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pytest

from support.knowledge import HashingEmbedder
from toolveto_knowledge import (
    Draft,
    EmbedderChanged,
    EmbedderUnavailable,
    Kind,
    KnowledgeBase,
    KnowledgeError,
    Link,
    NotFound,
    Origin,
    Recipe,
    Step,
)

TICKET = Kind(
    "ticket",
    {"status": "text", "rank": "integer", "due": "time", "paid": "boolean", "tags": "tags"},
    required="status",
)


def ids(page):
    return [each.id for each in page]


def every_page(kb, page):
    found = list(page)
    while page.cursor:
        page = kb.resume(page.cursor)
        found += page
    return found


def test_a_base_with_no_embedder_searches_by_stems(url):
    with KnowledgeBase(url) as kb:
        assert not kb.search("refund")
        kb.put(id="refunds", title="Refund policy", text="We pay you back within five days.")
        kb.put(id="post", title="Shipping", text="How parcels do travel.")
        page = kb.search("how long do refunds take?", limit=10)
    assert (ids(page), page.mode, page.notices, page.cursor) == (["refunds"], "lexical", (), None)
    assert page[0].score > 0


def test_vectors_find_what_words_miss_and_both_together_win(kb):
    kb.put(id="meaning", text="refund")
    kb.put(id="other", text="parcels travel slowly")
    page = kb.search("reimbursement")
    assert (page[0].id, page.mode) == ("meaning", "hybrid")
    assert not kb.search("reimbursement", lexical=True)
    kb.put(id="both", text="reimbursement rules")
    assert ids(kb.search("reimbursement")) == ["both", "meaning", "other"]


def test_a_hit_on_a_part_leads_to_its_object_once(kb):
    text = "".join(f"Paragraph {n} is about weather. " * 30 + "\n\n" for n in range(150))
    text += "The weather code is zebra."
    book = kb.put(id="book", title="Almanac", text=text)
    kb.put(id="note", text="Some words on weather, among a good many words on other things.")
    assert kb.text("book") == text
    assert max(len(each.text) for each in kb.parts("book")) <= 2000
    hit = kb.search("zebra")[0]
    assert (hit.id, hit.part.position) == ("book", book.part_count - 1)
    assert kb.parts("book", hit.part.position, 1) == [hit.part]
    kb.put(id="book", parts=["weather"] * 300)
    assert ids(kb.search("weather", lexical=True)) == ["book", "note"]


def test_replacing_leaves_nothing_of_the_old_and_embeds_only_changes(kb, embedder):
    first = kb.put(id="a", text="walrus", fields={"tags": ["old"]})
    assert kb.search("walrus")[0].part.text == "walrus"
    second = kb.put(id="a", text="penguin")
    assert second.created_at == first.created_at < second.updated_at
    assert not kb.search("walrus", lexical=True)
    assert [hit.part.text for hit in kb.search("walrus")] == ["penguin"]
    assert not kb.find_objects(where={"tags": "old"})
    embedder.is_down = True
    assert kb.put(id="a", text="penguin", fields={"tags": "new"}).fields == {"tags": ["new"]}


def test_a_delete_hides_a_family_until_it_is_restored(kb):
    kb.put(id="other", text="other")
    kb.put(id="top", text="walrus")
    kb.put(id="child", parent="top", text="car", links=[Link(label="cites", target="other")])
    kb.put(id="early", parent="top", text="early")
    kb.delete("early")
    assert kb.delete("top") == 2
    assert kb.get("child") is None
    assert ids(kb.search("walrus car")) == ids(kb.find_objects()) == ["other"]
    assert not any([kb.find_exact("walrus"), kb.find_links(), kb.expand("other")])
    assert (kb.schema().counts, kb.schema().labels) == ({"document": 1}, {})
    with pytest.raises(NotFound):
        kb.text("child")
    with pytest.raises(KnowledgeError, match="inside top, which is deleted"):
        kb.restore("child")
    assert kb.restore("top") == 2
    assert kb.search("automobile")[0].id == "child"
    assert ids(kb.search("walrus", lexical=True)) == ["top"]
    assert (ids(kb.expand("other")), kb.get("early")) == (["child"], None)
    assert kb.delete("top", erase=True) == 3
    with pytest.raises(NotFound):
        kb.restore("top")


def test_writing_an_object_again_keeps_its_links_and_its_origin(kb):
    outsider = Origin(untrusted=True)
    kb.put(id="other", text="other")
    kb.put(id="a", text="old", links=[Link(label="cites", target="other")], origin=outsider)
    kb.link("other", "answers", "a")
    kb.delete("a")
    assert ids(kb.deleted_objects()) == ["a"]
    assert kb.put(id="a", text="new").origin == outsider
    assert (len(kb.find_links()), ids(kb.deleted_objects())) == (2, [])
    assert not kb.put(id="a", text="checked", origin=Origin()).origin.untrusted


def test_fields_change_alone_and_a_date_stands_for_its_day(kb):
    kb.declare(TICKET)
    kb.put(id="a", kind="ticket", text="jam", fields={"status": "open", "rank": 1})
    changed = kb.set_fields("a", {"due": "2026-06-02T12:00:00Z", "rank": None})
    assert (set(changed.fields), kb.text("a")) == ({"status", "due"}, "jam")
    day = "2026-06-02"
    wanted = [day, [date(2026, 6, 2)], {"lte": day}, {"gt": day}, {"lt": day}, f"{day}T00:00"]
    assert [len(kb.find_objects(where={"due": each})) for each in wanted] == [1, 1, 1, 0, 0, 0]
    assert not kb.find_objects(where={"rank": 1})
    with pytest.raises(KnowledgeError, match="requires the field status"):
        kb.set_fields("a", {"status": None})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"kind": "tiket"}, "b: There is no kind named 'tiket'. Use one of: .*ticket"),
        ({"kind": "ticket"}, "requires the field status"),
        ({"kind": "ticket", "fields": {"status": 3}}, "status cannot be 3. Give text"),
        ({"kind": "ticket", "fields": {"status": "", "rank": True}}, "whole number"),
        ({"kind": "ticket", "fields": {"status": "", "due": "soon"}}, "Give a time"),
        ({"fields": {"colour": "red"}}, "has no field 'colour'"),
        ({"parent": "nobody"}, "b: There is no object with the id 'nobody'"),
        ({"parent": "b"}, "inside itself"),
        ({"links": [Link(label="cites", target="nobody")]}, "no object with the id 'nobody'"),
        ({"id": "a"}, "2 drafts have the id 'a'"),
        ({"id": "a\0"}, "no control character"),
        ({"text": b"bytes"}, "Its text is bytes"),
        ({"text": "x" * 10_000_001}, "at most 10,000,000"),
    ],
)
def test_a_bad_draft_is_named_and_nothing_of_its_batch_is_written(kb, fault, message):
    kb.declare(TICKET)
    with pytest.raises(KnowledgeError, match=message):
        kb.put_many([Draft(id="a", text="walrus"), Draft(**{"id": "b", **fault})])
    assert not kb.find_objects()
    assert not kb.search("walrus")


def test_a_parent_cannot_move_inside_its_grandchild(kb):
    kb.put_many([Draft(id="c", parent="b"), Draft(id="b", parent="a"), Draft(id="a")])
    with pytest.raises(KnowledgeError, match="inside itself"):
        kb.put(id="a", parent="c")


def test_a_kind_in_use_can_only_gain_optional_fields(kb):
    kb.declare(Kind("car", {"seats": "text"}), Kind("car", {"seats": "integer"}))
    kb.put(id="a", kind="car", fields={"seats": 4})
    kb.declare(Kind("car", {"seats": "integer", "make": "text"}))
    for fields, required in [
        ({"seats": "text"}, ()),
        ({"seats": "integer", "make": "text"}, "make"),
    ]:
        with pytest.raises(KnowledgeError, match="is in use"):
            kb.declare(Kind("car", fields, required))


def test_filters_hold_for_every_way_of_finding(kb):
    kb.declare(TICKET)
    kb.put(id="hub", text="hub", at="2020-01-01")
    for n in range(1, 5):
        fields = {"status": "open" if n % 2 else "shut", "rank": n, "due": date(2026, n, 1)}
        kb.put(
            id=f"t{n}",
            kind="ticket",
            text="printer jam",
            fields={**fields, "paid": n == 2, "tags": [f"n{n}", "x" * 5000]},
            parent="hub" if n < 3 else None,
            at=datetime(2025, n, 1, tzinfo=UTC),
            links=[Link(label="about", target="hub")],
            origin=Origin("s1", True, ["webfetch"]) if n == 4 else Origin(),
        )
    assert kb.get("t2").fields["due"] == datetime(2026, 2, 1, tzinfo=UTC)
    assert kb.get("t4").origin == Origin("s1", True, "webfetch")
    for filters, expected in [
        ({"kind": "ticket"}, "1234"),
        ({"where": {"status": "open"}}, "13"),
        ({"where": {"status": "open", "rank": {"gt": 1.5}}}, "3"),
        ({"where": {"rank": [1, 4]}}, "14"),
        ({"where": {"due": {"gte": "2026-02-01", "lt": date(2026, 4, 1)}}}, "23"),
        ({"where": {"paid": True}}, "2"),
        ({"where": {"tags": ["n1", "n2"]}}, "12"),
        ({"since": "2025-02-01", "until": "2025-03-01T01:00:00+01:00"}, "2"),
        ({"within": ["t3", "nobody"]}, "3"),
        ({"within": []}, ""),
        ({"parent": "hub"}, "12"),
        ({"session": "s1"}, "4"),
        ({"untrusted": False, "kind": ["ticket"]}, "123"),
    ]:
        pages = [
            kb.search("printer", **filters),
            kb.search("printer", lexical=True, **filters),
            kb.find_exact("jam", **filters),
            kb.find_objects(**filters),
            kb.expand("hub", **filters),
        ]
        assert [sorted(ids(each)) for each in pages] == [[f"t{n}" for n in expected]] * 5, filters
    for filters in ({"where": {"rnak": 1}}, {"where": {"rank": "1"}}, {"knid": "a"}, {"kind": ""}):
        with pytest.raises(KnowledgeError):
            kb.search("printer", **filters)


@pytest.mark.parametrize("few", [2000, 0], ids=["filtered first", "ranked first"])
def test_a_filter_finds_what_is_far_down_the_ranking(kb, few, monkeypatch):
    monkeypatch.setattr("toolveto_knowledge._searching._FEW", few)
    kb.put_many(Draft(id=f"n{n}", text="printer " * 3) for n in range(450))
    kb.put(id="far", kind="fact", text="a printer among many other quite different words")
    assert "far" not in ids(kb.search("different printer", kind="document"))
    assert ids(kb.search("printer", kind="fact")) == ["far"]


def test_pages_continue_with_nothing_repeated_or_skipped(kb):
    kb.put(id="hub")
    spoke = {"text": "printer", "links": [Link(label="about", target="hub")]}
    kb.put_many(Draft(id=f"n{n:03}", title=f"word{n}", **spoke) for n in range(130))
    expected = [f"n{n:03}" for n in range(130)]
    pages = [
        kb.search("printer", limit=45, within=expected),
        kb.find_exact("printer", limit=45),
        kb.find_objects(limit=45, within=expected),
        kb.expand("hub", limit=45),
    ]
    links = kb.find_links("hub", limit=45)
    kb.put(id="late", text="unrelated")
    for page in pages:
        assert len(page) == 45
        assert sorted(ids(every_page(kb, page))) == expected
    assert [each.source for each in every_page(kb, links)] == expected
    with pytest.raises(KnowledgeError, match="not a cursor"):
        kb.resume(pages[0].cursor[:-8])


def test_any_text_is_a_valid_query(kb):
    kb.put(id="a", text="Café NEAR the \uff21\uff22\uff23, 退款政策很好 हिन्दी \0 \ud800 100% a_b")
    kb.put(id="a", text=kb.text("a") + " الأَمْوَال")
    odd = ['"', "a AND", "NEAR(", "*", "terms:x", "'; --", "%", "\\", "\0", "\ud800", "", " ", "😀"]
    for query in [*odd, "word " * 50_000, " ".join(f"w{n}" for n in range(1000))]:
        assert set(ids(kb.search(query))) <= {"a"}
    for query in ["cafe", "CAFE\u0301", "near", "abc", "退款", "款", "हिन्दी", "الأموال", "the"]:
        assert ids(kb.search(query, lexical=True)) == ["a"], query


def test_find_exact_takes_its_text_literally_even_across_parts(kb):
    kb.put(id="long", text="a" * 1500 + "b" * 1500)
    kb.put(id="code", title="ERR_42", text="It is 100% done.")
    assert len(kb.parts("long")) == 2
    boundary = "a" * 20 + "b" * 400
    for text, expected in [("ERR_42", ["code"]), ("err_42", []), ("1%0", []), (boundary, ["long"])]:
        assert ids(kb.find_exact(text)) == expected


def test_walks_follow_labels_directions_and_containment(kb):
    kb.put_many([Draft(id=id) for id in "abcd"] + [Draft(id=id, parent="a") for id in "xy"])
    for source, label, target in [("a", "cites", "b"), ("b", "cites", "c"), ("c", "cites", "a")]:
        kb.link(source, label, target, note=f"{source} to {target}")
    kb.link("d", "refutes", "b", origin=Origin("s1", True))
    out = Step("links", labels="cites", direction="out", hops=5)
    assert [(e.id, e.hops, e.previous, e.link.note) for e in kb.expand("a", out)] == [
        ("b", 1, "a", "a to b"),
        ("c", 2, "b", "b to c"),
    ]
    assert ids(kb.expand("a")) == ["b", "c", "x", "y"]
    assert ids(kb.expand("b", Step("links", direction="in"))) == ["a", "d"]
    assert all(each.untrusted for each in kb.expand("d", Step(hops=3)))
    assert not any(each.untrusted for each in kb.expand("a"))
    kb.declare(Recipe("siblings", [Step("parent"), Step("children")]))
    assert ids(kb.expand("x", "siblings")) == ["y"]
    schema = kb.schema()
    assert (schema.labels, schema.untrusted_labels) == ({"cites": 3, "refutes": 1}, ("refutes",))
    assert [each.name for each in schema.recipes] == ["siblings"]
    assert (kb.unlink("a", "cites", "b"), kb.unlink("a", "cites", "b")) == (True, False)
    kb.put(id="c", text="kept")
    kb.put(id="b", links=[])
    assert [each.source for each in kb.find_links(label="cites")] == ["c"]
    for walk in ("cousins", Step("uncles"), Step(hops=99), []):
        with pytest.raises(KnowledgeError):
            kb.expand("a", walk)


def test_with_the_embedder_down_search_is_lexical_and_says_so(kb, embedder):
    kb.put(id="a", text="walrus")
    embedder.is_down = True
    page = kb.search("walrus")
    assert (ids(page), page.mode) == (["a"], "lexical")
    assert "embedder failed" in page.notices[0]
    with pytest.raises(EmbedderUnavailable):
        kb.put(id="a", text="penguin")
    assert kb.text("a") == "walrus"


@pytest.mark.parametrize("change", [{"name": "other"}, {"width": 32}, {"salt": 1}])
def test_another_model_is_refused_until_everything_is_embedded_again(kb, url, change):
    kb.put_many([Draft(id="a", text="walrus"), Draft(id="b", text="car")])
    assert kb.search("car").mode == "hybrid"
    with KnowledgeBase(url, embedder=HashingEmbedder(synonyms={"auto": "car"}, **change)) as other:
        for act in (lambda: other.search("car"), lambda: other.put(id="c", text="new")):
            with pytest.raises(EmbedderChanged, match="came from hashing"):
                act()
        assert other.embed(replace=True) == 2
        assert ids(other.search("auto")) == ["b", "a"]
    with pytest.raises(EmbedderChanged):
        kb.search("car")


def test_parts_written_with_no_embedder_are_reported_and_filled_in(kb):
    kb.put(id="a", text="walrus")
    kb.without_embedder().put_many([Draft(id="c", text="heron"), Draft(id="b", text="car")])
    assert "matched words only" in kb.without_embedder().search("walrus").notices[0]
    assert kb.embed(limit=1) == 1
    assert "no vectors" in kb.search("automobile").notices[0]
    reports = []
    assert kb.embed(progress=lambda *counts: reports.append(counts)) == 1
    page = kb.search("automobile")
    assert (page[0].id, page.notices, reports) == ("b", (), [(1, 1)])


def test_a_reranker_orders_the_hits_and_its_failure_is_reported(url):
    def by_length(_query, texts):
        return [len(each) for each in texts]

    with KnowledgeBase(url, reranker=by_length) as kb:
        kb.put_many(Draft(id=str(n), text="walrus" + " word" * n) for n in range(4))
        assert ids(every_page(kb, kb.search("walrus", limit=1))) == list("3210")
        assert ids(kb.search("walrus", rerank=False)) == list("0123")
    with KnowledgeBase(url, reranker=lambda *_: [1]) as kb:
        page = kb.search("walrus")
    assert (ids(page), "reranker failed" in page.notices[0]) == (list("0123"), True)


def test_threads_and_other_writers_see_each_others_changes(kb, url, embedder):
    def work(n):
        mine = kb if n % 2 else other
        for turn in range(4):
            mine.put(id=f"n{n}", text=f"word{n}x{turn}")
            assert kb.search(f"word{n}x{turn}")[0].part.text == f"word{n}x{turn}"

    with KnowledgeBase(url, embedder=embedder) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert len(kb.search("anything", limit=50)) == 8


def test_a_word_that_most_parts_have_still_counts(kb):
    texts = {"a": "otter heron", "b": "otter otter otter heron", "c": "heron heron", "d": "otter"}
    kb.put_many(Draft(id=id, text=text) for id, text in texts.items())
    kb.put_many(Draft(id=f"x{n}", text="otter and some other words") for n in range(2))
    assert ids(kb.search("otter heron", lexical=True))[:3] == ["a", "c", "b"]


def test_a_scrubbed_file_has_no_trace_of_what_was_erased(tmp_path):
    def is_in_a_file(word):
        return any(word in each.read_bytes() for each in tmp_path.glob("kb.db*"))

    with KnowledgeBase(f"sqlite:///{tmp_path / 'kb.db'}") as kb:
        kb.put(id="a", title="zanzibar", text="zanzibar")
        kb.put(id="b", text="walrus")
        kb.delete("a", erase=True)
        kb.scrub()
        assert ids(kb.search("walrus")) == ["b"]
        assert (is_in_a_file(b"walrus"), is_in_a_file(b"zanzibar")) == (True, False)
