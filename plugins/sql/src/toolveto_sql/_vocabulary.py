"""The word lists in vocabulary.toml."""

import difflib
import functools
import tomllib
from collections.abc import Collection
from importlib import resources

_LISTS: dict[str, dict[str, str]] = tomllib.loads(
    resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8")
)


@functools.cache
def words(table: str, *keys: str) -> frozenset[str]:
    """The words under those of the keys that a table has, or under all of its keys."""
    lists = _LISTS[table]
    return frozenset(word for key in keys or lists for word in lists.get(key, "").split())


def refuse_unknown(noun: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        guess = "".join(f"Did you mean {g!r}? " for g in difflib.get_close_matches(name, known, 1))
        raise ValueError(f"unknown {noun} {name!r}. {guess}Use one of: {', '.join(known)}.")
