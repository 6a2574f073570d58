"""A call reads as much of the store in a session with many tokens as in one with few."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import guard_of, rule, watch
from toolveto import Call
from toolveto_dlp import _known

RULE = rule(
    "dlp",
    scope=["crm", "mail"],
    fields=["*.name"],
    results="tokenize",
    restore_to=["mail"],
    args="deny",
)


@pytest.fixture(params=["memory", "sqlite"])
def guard(request, tmp_path):
    url = "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/state.db"
    with guard_of(RULE, rule("dlp", scope="read"), state={"url": url}) as guard:
        yield guard


@pytest.fixture
def reads(guard, monkeypatch):
    """Counts the store's reads, and the entries that they return."""
    counts, store = Counter(), type(guard._runtime.store)
    get, scan = store.get, store.scan

    def counted_get(self, key):
        counts["gets"] += 1
        return get(self, key)

    def counted_scan(self, space):
        entries = scan(self, space)
        counts.update(scans=1, entries=len(entries))
        return entries

    monkeypatch.setattr(store, "get", counted_get)
    monkeypatch.setattr(store, "scan", counted_scan)
    return counts


def run(guard, tool, session, data=None, **args):
    result = guard.run(Call(tool, args, session=session), lambda **_: data)
    assert result.error is None, result.error
    return result.data


def issue(guard, session, numbers):
    rows = run(guard, "crm", session, [{"name": f"Person {n} Quill"} for n in numbers])
    return [row["name"] for row in rows]


def test_the_reads_do_not_grow_with_the_tokens(guard, reads):
    watch(guard)
    costs = []
    for session, count in (("few", 10), ("many", 300)):
        tokens = issue(guard, session, range(count))
        run(guard, "mail", session, to=tokens)
        run(guard, "other", session)
        reads.clear()
        run(guard, "other", session, "fine", text="unrelated")
        run(guard, "write", session, text="[REDACTED:jwt]")
        assert run(guard, "mail", session, "to Person 3 Quill", to=tokens[3]) == f"to {tokens[3]}"
        issue(guard, session, [-1])
        costs.append(dict(reads))
    assert costs[0] == costs[1]
    assert list(costs[0]) == ["gets"]


def test_a_process_that_is_new_to_a_session_reads_pages_and_hides_every_value(guard, reads):
    tokens = [token for n in (0, 100, 200) for token in issue(guard, "s", range(n, n + 100))]
    run(guard, "mail", "s", to=tokens)
    _known._copy_of.cache_clear()
    reads.clear()
    run(guard, "other", "s")
    assert reads.total() < 15
    assert run(guard, "other", "s", [f"Person {n} Quill" for n in range(300)]) == tokens


def test_values_are_hidden_after_a_call_that_was_undone(guard):
    is_broken = False

    def observe(event):
        if is_broken and event.result:
            raise RuntimeError

    issue(guard, "s", [0])
    guard.add("observe", "broken", observe)
    events = watch(guard)
    is_broken = True
    assert guard.run(
        Call("crm", session="s"), lambda: [{"name": f"n{n}"} for n in range(300)]
    ).error
    is_broken = False
    run(guard, "mail", "s", to=issue(guard, "s", range(300)))
    assert "Quill" not in repr([event.call.args for event in events])


letters = st.text('ab é€"', min_size=2, max_size=11)


@given(st.lists(letters, max_size=4), st.data())
def test_the_index_finds_what_a_search_for_each_value_finds(values, data):
    text = "".join(data.draw(st.lists(st.sampled_from([*values, "a", " "]), max_size=6)))
    expected = {
        (start, start + len(value))
        for value in {each for value in values for each in _known.spellings(value)}
        for start in range(len(text))
        if text.startswith(value, start)
        and (
            len(value) >= 8
            or not (text[:start][-1:].isalnum() or text[start + len(value) :][:1].isalnum())
        )
    }
    assert set(_known.Index(values).find(text)) == expected
