"""Rules whose every call is already settled by another rule."""

import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence

import attrs

from toolveto import STRICTNESS, Rule, Selector
from toolveto_workbench._linting.conditions import Condition, all_implied
from toolveto_workbench._linting.model import Entry, Finding, Layer
from toolveto_workbench._linting.names import PatternIndex, contains

_DOES = {"deny": "denies", "ask": "asks about", "allow": "allows"}
#: How many rules of one shelf are compared with a rule, which keeps the time linear.
_MOST_COMPARED = 24


class Settlers:
    """A layer's rules that give a verdict on all that they select."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        whole = (rule for rule in layer.rules if rule.is_enforced and not rule.selector.exceptions)
        entries = [each for rule in whole for each in _verdicts(rule)]
        uses = Counter(label for each in entries for c in each.matcher for label in _labels(c))
        self._shelves: PatternIndex[dict[Hashable, list[Entry]]] = PatternIndex()
        for entry in entries:
            labels: list[Hashable] = [(None, entry.verdict)]
            if entry.matcher:
                rarest = min(entry.matcher, key=lambda c: max(uses[each] for each in _labels(c)))
                labels = [rarest.key, *_labels(rarest)]
            for pattern in entry.patterns:
                shelves = self._shelves.setdefault(pattern, {})
                for label in labels:
                    shelves.setdefault(label, []).append(entry)

    def near(self, pattern: str, matcher: Sequence[Condition] = ()) -> Iterator[Entry]:
        """The rules that have a whole pattern in scope, and might select what a matcher does."""
        labels: list[Hashable] = [(None, verdict) for verdict in _DOES]
        labels += [label for each in matcher for label in (_labels(each)[0], each.key)]
        for shelves in self._shelves.containing(pattern):
            for label in labels:
                yield from itertools.islice(shelves.get(label, ()), _MOST_COMPARED)

    def stricter(self, entry: Entry, pattern: str, verdicts: Container[str]) -> str | None:
        """In words, a rule that gives one of some verdicts to all that another layer's selects."""
        others = (each for each in self.near(pattern, entry.matcher) if each.verdict in verdicts)
        other = next((each for each in others if _settles(each, entry)), None)
        return f"{other.id!r} {_DOES[other.verdict]} every call that it selects" if other else None

    def needing_more(self, entry: Entry, pattern: str) -> str | None:
        """In words, a rule that has more people approve all that an ask rule gives a count for."""
        if not (entry.rule and "approvals_needed" in entry.rule.table):
            return None
        for other in self.near(pattern, entry.matcher):
            if (needed := _approvals(other)) > _approvals(entry) and _settles(other, entry):
                return f"{other.id!r} needs {needed} approvals for every call that it selects"
        return None

    def denials(self, pattern: str) -> Iterator[Entry]:
        """The rules that deny these tools whatever their arguments."""
        return (each for each in self.near(pattern) if each.verdict == "deny" and not each.unless)


def shadowed(entry: Entry, own: Settlers) -> Finding | None:
    """The finding for a rule whose every call gets as strict a verdict from another."""
    if not entry.verdict:
        return None
    found = []
    for pattern in entry.patterns:
        others = (
            other
            for other in own.near(pattern, entry.matcher)
            # To override an included file is a use of it, not a fault in it.
            if other is not entry and (own.layer.owns(entry) or other.file == entry.file)
        )
        other = next((o for o in others if _settles(o, entry) and not _is_kept(entry, o)), None)
        if other is None:
            return None
        found.append(other)
    who = " and ".join(dict.fromkeys(f"{each.id!r} {_DOES[each.verdict]}" for each in found))
    if all(each.verdict == entry.verdict for each in found):
        cause = f"It never changes a verdict: {who} every call that it selects."
        return entry.finding("shadowed", cause, "Remove it, or narrow the other rule.")
    cause = f"It never gets its way: {who} every call that it selects, and the stricter rule wins."
    return entry.finding(
        "overruled", cause, "Put the exception in the stricter rule's `unless`, or remove this one."
    )


def _settles(wide: Entry, narrow: Entry) -> bool:
    """Whether, with `wide` in force, `narrow` changes no verdict."""
    if STRICTNESS[wide.verdict] < STRICTNESS[narrow.verdict]:
        return False
    if not all_implied(narrow.matcher, wide.matcher, permits=(narrow.permits, wide.permits)):
        return False
    if wide.unless and (wide.permits != narrow.permits or _tests(wide) != _tests(narrow)):
        return False
    if narrow.permits or not narrow.matcher:
        return True
    assert narrow.rule
    assert wide.rule
    # Where `narrow` cannot tell, `wide` either applies or cannot tell either.
    least = [STRICTNESS[wide.verdict], *([_if_opaque(wide.rule)] if wide.matcher else [])]
    return min(least) >= _if_opaque(narrow.rule)


def _approvals(entry: Entry) -> int:
    terms = entry.rule and entry.rule.declared.ask_terms
    return terms.approvals_needed if terms else 1


def _if_opaque(rule: Rule) -> int:
    return STRICTNESS["allow" if rule.on_opaque == "ignore" else rule.on_opaque]


def _is_kept(narrow: Entry, wide: Entry) -> bool:
    """Whether a rule that changes no verdict has another use, or is the first of two alike."""
    if narrow.verdict != wide.verdict:
        return False
    assert narrow.rule
    assert wide.rule
    is_first = narrow.position < wide.position
    if narrow.verdict == "ask" and narrow.rule.plugin != wide.rule.plugin:
        return True  # Its settings say who may answer, or how soon.
    if narrow.reason not in ("", wide.reason) and (is_first or narrow.verdict == "ask"):
        return True  # Its reason is shown.
    shares = any(contains(mine, its) for mine in narrow.patterns for its in wide.patterns)
    return is_first and shares and _settles(narrow, wide)


def _tests(entry: Entry) -> tuple[set[str], set[str]]:
    return {each.written for each in entry.matcher}, {each.written for each in entry.unless}


def _labels(condition: Condition) -> list[Hashable]:
    values = map(str, condition.values) if condition.values else [condition.written]
    return [(condition.key, value) for value in values]


def _verdicts(entry: Entry) -> Iterator[Entry]:
    """The entry if it always gives one verdict, or else one for the tools that it denies."""
    if entry.verdict:
        yield entry
    elif entry.profile.denies and "*" in entry.patterns and not (entry.matcher or entry.unless):
        yield attrs.evolve(entry, verdict="deny", selector=Selector(entry.profile.denies))
