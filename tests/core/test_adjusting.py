"""A rule with no id keeps its state when only its adjustable settings are edited."""

from typing import ClassVar

import attrs
import pytest

import toolveto
from toolveto import Call, Deny, Guard, MemoryStore


@pytest.fixture
def uses(make_kind, tmp_path):
    """Save a policy, make one call under it, and give what each of its rules has counted."""
    store, counts = MemoryStore(), {}

    @toolveto.kind("tally")
    @attrs.frozen
    class Tally:
        most: int
        unit: str = "calls"
        days: int = 1
        adjustable: ClassVar = ("most", "days")

        @toolveto.hookimpl
        def claim(self, ctx):
            counts[self.most] = ctx.global_state.increment("n")
            return Deny() if counts[self.most] > self.most else None

    def call(*rules, file="policy.toml"):
        counts.clear()
        text = "".join(f'[[rules]]\nkind = "tally"\nscope = "*"\n{each}\n' for each in rules)
        (tmp_path / file).write_text(text)
        Guard.from_file(tmp_path / file, store=store).admit(Call("tool"))
        return dict(counts)

    return call


def test_an_edit_to_an_adjustable_setting_or_the_reason_keeps_the_state(uses):
    assert uses("most = 5") == {5: 1}
    assert uses("most = 9") == {9: 2}
    assert uses('most = 9\nreason = "Enough."') == {9: 3}


def test_another_setting_or_another_file_starts_anew(uses):
    uses("most = 5")
    assert uses('most = 5\nunit = "mails"') == {5: 1}
    assert uses("most = 6", file="other.toml") == {6: 1}


def test_rules_that_differ_only_in_such_a_setting_each_keep_their_own(uses):
    uses("most = 50")
    assert uses("most = 10", "most = 50") == {10: 1, 50: 2}
    assert uses("most = 60", "most = 10") == {60: 3, 10: 2}
    assert uses("most = 60", "most = 10", "most = 50") == {60: 4, 10: 3, 50: 1}
    assert uses("most = 10") == {10: 4}


def test_a_copy_of_the_file_finds_what_an_edited_rule_has_inherited(uses):
    uses("most = 5")
    uses("most = 9")
    assert uses("most = 9", file="worktree.toml") == {9: 3}


def test_an_edited_rule_is_told_from_a_new_one_by_the_settings_that_it_kept(uses):
    uses("most = 10\ndays = 7")
    assert uses("most = 10\ndays = 1", "most = 9\ndays = 7") == {10: 1, 9: 2}
    assert uses("most = 8\ndays = 7") == {8: 3}


def test_what_an_edited_rule_remembered_is_kept(make_kind, tmp_path):
    store, counts, path = MemoryStore(), [], tmp_path / "policy.toml"

    @toolveto.kind("memo")
    @attrs.frozen
    class Memo:
        most: int
        adjustable: ClassVar = ("most",)

        @toolveto.hookimpl
        def claim(self, ctx):
            ctx.remember(str(self.most), True)
            counts.append(len(dict(ctx.state.items())))

    for most in (1, 2):
        path.write_text(f'[[rules]]\nkind = "memo"\nscope = "*"\nmost = {most}\n')
        Guard.from_file(path, store=store).admit(Call("tool", session="s"))
    assert counts == [1, 2]


def test_state_stays_under_the_names_that_stores_already_hold(uses, monkeypatch):
    written, commit = {}, MemoryStore.commit

    def note(store, changes, now):
        written.update(changes.writes)
        return commit(store, changes, now)

    def count(ctx):
        ctx.state.increment("n")
        ctx.shared_state("pool").increment("n")

    monkeypatch.setattr(MemoryStore, "commit", note)
    guard = Guard()
    guard.add("claim", "count", count)
    guard.admit(Call("tool", session="s"))
    assert {space for (_, space), _ in written} == {
        "root/live/rule/count",
        "root/live/kind/handler/pool",
    }
    uses("most = 5")
    lineage = [e.value for ((_, space), _), e in written.items() if space == "root/live/lineage"]
    assert [each["version"] for each in lineage if isinstance(each, dict)] == [1]


def test_rules_edited_alike_are_told_apart_by_their_other_settings(uses):
    uses("most = 10\ndays = 7")
    uses("most = 10\ndays = 7", "most = 20\ndays = 7")
    assert uses("most = 20\ndays = 1", "most = 10\ndays = 1") == {20: 2, 10: 3}
