"""Index keys for globs: what a text must have in it for a glob to match.

A text is names with slashes between them. A glob's name with no wildcard is a key as it stands. Any
other gives each three characters in a row that it fixes, the slashes around it included.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence

from toolveto import KeyIndex


def keys_of_name(runs: Sequence[str]) -> set[Hashable]:
    """The keys of one name in a glob, given as the runs of text around its wildcards."""
    if len(runs) == 1:
        return {runs[0]}
    first, *middle, last = runs
    return set().union(*map(keys_of_run, (f"/{first}", *middle, f"{last}/")))


def keys_of_run(text: str) -> set[Hashable]:
    """The keys of text that may be anywhere in a name."""
    return set(_triples(text))


def _triples(text: str) -> Iterable[Hashable]:
    return zip(text, text[1:], text[2:], strict=False)


class NameIndex(KeyIndex):
    """An index whose keys come from globs."""

    def __init__(self, needs: Iterable[tuple[int, Iterable[Hashable]]]) -> None:
        super().__init__(needs)
        self._has_wildcards = tuple in map(type, self.keys)

    def find_in(self, text: str, other_keys: Iterable[Hashable] = ()) -> list[int]:
        """The positions of the globs that might match a text, or some of its names."""
        triples = _triples(f"/{text}/") if self._has_wildcards else ()
        return self.find(itertools.chain(text.split("/"), triples, other_keys))
