"""The results that rules take values from, and which of those sources have matched one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from toolveto import Call, Result, Rule, Scope


class Source(NamedTuple):
    """One entry of a profile's `sources`, with its rule."""

    rule: Rule
    label: str
    scope: Scope
    path: str
    finds: Callable[[Call, Result], bool]

    def __str__(self) -> str:
        return f"{self.label} ({self.path + ' of ' if self.path else ''}{self.scope})"


def sources_of(rule: Rule) -> list[Source]:
    return [Source(rule, *each) for each in rule.declared.profile.sources]


class Sources:
    """The sources of some rules, tried on one result after another."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        #: Each source that has matched nothing, with the number of its tools' results so far.
        self.unmatched = {source: 0 for rule in rules for source in sources_of(rule)}

    def try_on(self, call: Call, result: Result) -> None:
        for source in [each for each in self.unmatched if each.scope.includes(call)]:
            if result.error is None and result.data is not None:
                self.unmatched[source] += 1
                if source.finds(call, result):
                    del self.unmatched[source]
