"""One value among the rest of a JSON or TOML file."""

import tomllib
from pathlib import Path

import attrs
import pytest

from toolveto_coding_agents._settings_file import JsonText
from toolveto_coding_agents.additions import Item, Value

KEYS = ("hooks", "state", 'a "b.c"', "hash")
TOML = Value(Path("a.toml"), KEYS, "new", "the hash")
JSON = attrs.evolve(TOML, path=Path("a.json"))


def read(value, text):
    return tomllib.loads(text) if value is TOML else JsonText(text or "{}").value


def merged(old, keys):
    return {**old, keys[0]: merged(old.get(keys[0], {}), keys[1:])} if keys else "new"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (TOML, ""),
        (TOML, "# Mine.\nmodel = 'm'  # Why.\n"),
        (TOML, "model = 'm'\r\n\r\n[other]\r\nx = 1\r\n"),
        (TOML, "[hooks.state.theirs]\nhash = 'x'\n\n[other]\nx = 1\n"),
        (TOML, "[hooks.state.a]\nx = 1\n\n[other]\nx = 1\n\n[hooks.state.b]\nx = 1\n"),
        (TOML, "[[hooks.Stop]]\nx = 1\n"),
        (TOML, "hooks = {state = {theirs = {x = 1}}}\n"),
        (TOML, "hooks.state.theirs.x = 1\nmodel = 'm'\n"),
        (TOML, "[hooks]\nstate.theirs.x = 1\nother = 2\n"),
        (JSON, ""),
        (JSON, '{\n\t"a": 1 // Mine.\n}\n'),
        (JSON, '{"hooks": {"state": {"theirs": 1}}}'),
    ],
)
def test_a_value_is_added_and_taken_back_with_no_other_change(value, text):
    new = value.added(text)
    assert read(value, new) == merged(read(value, text), KEYS)
    assert value.added(new) == new
    assert value.removed(text) == text
    assert value.removed(new).split() == text.split()


@pytest.mark.parametrize("value", [TOML, JSON])
def test_anothers_value_is_neither_replaced_nor_removed(value):
    theirs = attrs.evolve(value, value="old").added("")
    with pytest.raises(ValueError, match="is set, where the hash must go"):
        value.added(theirs)
    assert value.removed(theirs) == theirs
    newer = attrs.evolve(value, replaces=lambda old: old == "old")
    assert newer.added(theirs) == value.added("")
    assert newer.removed(theirs) == ""


def test_a_comment_written_below_the_value_outlives_it():
    assert "# Mine." in TOML.removed(TOML.added("") + "\n# Mine.\n[other]\n")


@pytest.mark.parametrize(
    ("value", "text", "words"),
    [(TOML, "a =", "not valid TOML"), (TOML, "hooks = 3", "hooks is not"), (JSON, "[]", "content")],
)
def test_a_text_with_no_room_for_it_is_refused(value, text, words):
    with pytest.raises(ValueError, match=words):
        value.added(text)


@pytest.mark.parametrize("text", ["", '{"a": 1}', '{\n  // Ours.\n  "plugin": ["theirs"]\n}\n'])
def test_an_item_joins_a_list_and_leaves_it_as_it_was(text):
    item = Item(Path("a.json"), ("plugin",), "mine", "the entry")
    added = item.added(text)
    assert JsonText(added).value["plugin"] == ["theirs"] * ("theirs" in text) + ["mine"]
    assert item.added(added) == added
    assert item.removed(added) == text
