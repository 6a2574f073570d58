"""Running every check, and the checks for rules that contradict themselves or can never matter."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Container, Iterable, Iterator, Sequence

from toolveto import Policy
from toolveto_common.replaying.trace import Step
from toolveto_common.text import counted
from toolveto_workbench._linting import composing
from toolveto_workbench._linting.conditions import PLAIN_OPS, all_implied, excludes
from toolveto_workbench._linting.model import Entry, Finding, Layer, exceptions_to, is_pack
from toolveto_workbench._linting.names import PatternIndex, may_meet
from toolveto_workbench._linting.schemas import Tool
from toolveto_workbench._linting.shadowing import Settlers, shadowed
from toolveto_workbench._linting.text_matches import text_match
from toolveto_workbench._linting.toolbox import CORRECT_THE_SOURCE, Toolbox
from toolveto_workbench._sources import Sources

_ASK_THE_BASE = "No layer can loosen its base. Make the change there, or remove this."


def find(
    policies: Sequence[Policy],
    tools: Sequence[Tool] | None = None,
    theirs: Container[Policy] = (),
    recorded: Iterable[Step] = (),
) -> Iterator[Finding]:
    """The findings for layers, the lowest first, but for `theirs`, which only bear on the others.

    A finding may quote values from the environment.
    """
    layers = [Layer.of(policy) for policy in policies]
    reaches = [Reach(layer) for layer in layers]
    toolbox = None if tools is None else Toolbox(tools, layers)
    sources = Sources(rule for policy in policies for rule in policy.rules)
    for step in recorded:
        if step.result_known == "data":
            sources.try_on(step.call, step.result)
    for depth, reach in enumerate(reaches, 1):
        if reach.layer.policy in theirs:
            continue
        yield from _check_exceptions(reach.layer, reaches[: depth - 1], toolbox)
        for entry in reach.layer.subjects():
            yield from _check(entry, reaches[:depth])
            if toolbox:
                yield from toolbox.check(entry)
            yield from _unmatched_sources(entry, sources)
    # The values of every lower layer are on offer to those above it.
    yield from composing.unused_values(policies[-1])
    if toolbox:
        yield from toolbox.ungoverned()


def _unmatched_sources(entry: Entry, sources: Sources) -> Iterator[Finding]:
    for source, results in sources.unmatched.items():
        # A trace with no result of its tools shows nothing.
        if source.rule is entry.rule and results and not is_pack(entry.file):
            cause = (
                f"Its source {source} found nothing in the trace's {counted(results, 'result')}."
            )
            yield entry.finding("unmatched-source", cause, CORRECT_THE_SOURCE)


def _check_exceptions(
    layer: Layer, bases: Sequence[Reach], toolbox: Toolbox | None
) -> Iterator[Finding]:
    yield from composing.exceptions_to_disabled(layer.policy)
    for rule in layer.rules:
        assert rule.rule
        for exception, expires in exceptions_to(rule.rule):
            if expires <= time.time():
                yield composing.expired(exception)
            elif exception.reads_environment:
                continue
            elif why := composing.misses(exception, rule) or _held_below(exception, rule, bases):
                yield exception.finding(
                    "idle-exception", f"Its exception excuses nothing: {why[0]}.", why[1]
                )
            else:
                yield from contradictory(exception)
                yield from text_match(exception)
                yield from toolbox.check(exception) if toolbox else ()


def _held_below(exception: Entry, rule: Entry, bases: Sequence[Reach]) -> tuple[str, str] | None:
    """The cause and the fix, if a base still stops every call that an exception excuses."""
    patterns = rule.patterns if "*" in exception.patterns else exception.patterns
    for base in bases:
        if composing.has_whole(base.layer, rule):
            return f"the base {base.name} has the same rule", _ASK_THE_BASE
        if all(obstacles := list(map(base.obstacle, patterns))):
            return f"in the base {base.name}, {obstacles[0]}", _ASK_THE_BASE
    return None


def _check(entry: Entry, reaches: Sequence[Reach]) -> Iterator[Finding]:
    *bases, own = reaches
    yield from contradictory(entry)
    yield from (entry.finding(*each) for each in entry.profile.findings)
    # A rule in shadow mode is not meant to change a verdict.
    dead = entry.is_enforced and (
        shadowed(entry, own.settlers)
        or outside_floor(entry, own, bases)
        or overruled_by_base(entry, own, bases)
        or always_denied(entry, own)
    )
    if dead:
        yield dead
        return
    if starved := source_denied(entry, reaches):
        yield starved
    if why := composing.undone_rewrite(entry, [base.layer for base in bases]):
        yield entry.finding("overruled", why, _ASK_THE_BASE)
    yield from idle_allowlist(entry, own)
    yield from text_match(entry)


def contradictory(entry: Entry) -> Iterator[Finding]:
    for one, other in itertools.combinations(entry.matcher, 2):
        if excludes(one, other) or excludes(other, one):
            yield entry.finding(
                "contradictory",
                f"No value of {one.path} passes both its `{one.op}` and its `{other.op}` test, "
                "and all of a matcher's tests must hold.",
                "To match either, list both values in one test, or write two rules.",
            )
            return
    is_plain = entry.unless and all(each.op in PLAIN_OPS for each in entry.unless)
    if is_plain and all_implied(entry.matcher, entry.unless, permits=(False, True)):
        yield entry.finding(
            "contradictory",
            "Its `unless` takes out every value that its matcher selects.",
            "Narrow the `unless`, or remove the rule.",
        )


def idle_allowlist(entry: Entry, reach: Reach) -> Iterator[Finding]:
    if entry.verdict != "allow" or not entry.is_enforced or reach.layer.default != "allow":
        return
    # With a floor that does the restricting, the author knows that this rule does not.
    if reach.floors and not (entry.matcher or entry.unless):
        return
    entries = (e for floor in reach.floors for name in entry.patterns for e in floor.meeting(name))
    if any(each.matcher or each.unless for each in entries):
        return
    # A pack leaves the default to the policy that includes it.
    if not is_pack(entry.file):
        yield entry.finding(
            "idle-allowlist",
            "It restricts nothing: the default is allow, so calls that it does not list run too.",
            'Set default = "ask" or "deny", or make it a [[floor]] entry.',
        )


class Entries:
    """Rules or floor entries, found by the tools that they might let through."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.all = entries
        self._index: PatternIndex[list[Entry]] = PatternIndex()
        self._by_pattern: dict[str, list[Entry]] = {}
        for entry in entries:
            for pattern in ("*",) if entry.reads_environment else entry.patterns:
                self._by_pattern[pattern] = self._index.setdefault(pattern, [])
                self._by_pattern[pattern].append(entry)
        self._patterns_meeting = functools.cache(self._scan)

    def meeting(self, pattern: str) -> Iterator[Entry]:
        """The entries that might let such a tool through, the likeliest first and some twice."""
        for entries in self._index.containing(pattern):
            yield from entries
        for each in self._patterns_meeting(pattern):
            yield from self._by_pattern[each]

    def _scan(self, pattern: str) -> list[str]:
        return [each for each in self._by_pattern if may_meet(pattern, each)]


class Reach:
    """What one layer lets run."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.name = layer.policy.name
        self.settlers = Settlers(layer)
        self.floors = [Entries(floor) for floor in layer.floors]
        self._lifters = Entries([entry for entry in layer.rules if _may_lift_default(entry)])

    def obstacle(self, pattern: str) -> str | None:
        """Why no call to these tools can run, if that is so."""
        if denial := next(self.settlers.denials(pattern), None):
            return f"{denial.id!r} denies {pattern}"
        if any(not any(floor.meeting(pattern)) for floor in self.floors):
            return f"{pattern} is outside the floor"
        return self.left_to_default(pattern, ("deny",))

    def left_to_default(self, pattern: str, verdicts: Container[str | None]) -> str | None:
        """In words, that these tools always get the default, if it is one of some verdicts."""
        if self.layer.default in verdicts and not any(self._lifters.meeting(pattern)):
            return f"no rule allows {pattern}, and the default is {self.layer.default}"
        return None


def overruled_by_base(entry: Entry, own: Reach, bases: Sequence[Reach]) -> Finding | None:
    """The finding for an allowlist or an ask rule whose every call a base treats more strictly."""
    if entry.verdict not in ("allow", "ask"):
        return None
    # Under a default of deny, an allowlist is what lets a base's question be put at all.
    asking_wins = entry.permits and own.layer.default in ("allow", "ask")
    verdicts = ("deny", "ask") if asking_wins else ("deny",)

    def causes(pattern: str) -> Iterator[str]:
        for base in bases:
            why = base.settlers.stricter(entry, pattern, verdicts)
            why = why or base.settlers.needing_more(entry, pattern)
            if why := why or base.left_to_default(pattern, verdicts):
                yield f"in the base {base.name}, {why}"

    found = [next(causes(pattern), "") for pattern in entry.patterns]
    cause = f"It never gets its way: {'; '.join(dict.fromkeys(found))}."
    return entry.finding("overruled", cause, _ASK_THE_BASE) if all(found) else None


def outside_floor(entry: Entry, own: Reach, bases: Sequence[Reach]) -> Finding | None:
    """The finding for a rule whose every call a floor denies anyway."""
    # A denylist is asked before the floor, so its reason is what the model is told.
    explains = entry.verdict == "deny" and entry.reason
    if explains or not (entry.verdict or _needs_a_call(entry)):
        return None
    floors = [f for f in own.floors if own.layer.owns(entry) or f.all[0].file == entry.file]
    if entry.permits:
        floors += [floor for base in bases for floor in base.floors]
    if not all(any(_shuts_out(floor, entry, each) for floor in floors) for each in entry.patterns):
        return None
    return entry.finding(
        "outside-floor",
        "Every call that it selects is outside the floor, and so is denied anyway.",
        "Widen the floor if such calls should run. Otherwise remove the rule.",
    )


def always_denied(entry: Entry, own: Reach) -> Finding | None:
    """The finding for a rule whose every call another rule denies."""
    if not (_needs_a_call(entry) and own.layer.owns(entry)):
        return None
    denials = [next(own.settlers.denials(pattern), None) for pattern in entry.patterns]
    if not all(denials):
        return None
    who = " and ".join(dict.fromkeys(repr(each.id) for each in denials if each))
    cause = f"It never matters: every call in its scope is denied by {who}."
    return entry.finding("shadowed", cause, "Remove it, or narrow the rule that denies them.")


def source_denied(entry: Entry, reaches: Sequence[Reach]) -> Finding | None:
    """The finding for a rule that waits for a call that can never run."""
    # Rules that share their state also share what each of them records.
    name = entry.profile.shared_state
    rules = (each for reach in reaches for each in reach.layer.rules)
    sharing = (
        [e for e in rules if e is not entry and e.profile.shared_state == name] if name else []
    )
    if any(each.reads_environment or not each.profile.awaits for each in sharing):
        return None
    shared = [scope for each in sharing for _, scope, _ in each.profile.awaits]
    for key, own, outcome in entry.profile.awaits:
        obstacles = [
            next(filter(None, (reach.obstacle(pattern) for reach in reaches)), None)
            for scope in (own, *shared)
            for pattern in scope.patterns
        ]
        if all(obstacles):
            why = "; ".join(dict.fromkeys(filter(None, obstacles)))
            cause = f"No call that its `{key}` names can run ({why}), so {outcome}."
            return entry.finding("source-denied", cause, "Allow that tool, or name another.")
    return None


def _needs_a_call(entry: Entry) -> bool:
    """Whether it is a rule that does nothing unless a call in its scope may run."""
    rule, profile = entry.rule, entry.profile
    if rule is None or entry.verdict or rule.companion or profile.shared_state:
        return False
    if profile.host_settings:
        return False
    changes_other_results = bool(rule.declared.watches) and profile.results != "keeps"
    if rule.hooks.keys() == {"prompt"}:
        return False
    # These hooks also serve a call that is denied, or no call at all.
    return rule.hooks.keys().isdisjoint({"observe", "mask", "stop"}) and not changes_other_results


def _shuts_out(floor: Entries, entry: Entry, pattern: str) -> bool:
    # Entries pool their pieces, so all of them must miss the piece that one test selects.
    return not any(floor.meeting(pattern)) or any(
        all(
            not each.reads_environment and any(excludes(true, test) for true in each.matcher)
            for each in floor.meeting(pattern)
        )
        for test in (entry.matcher if entry.verdict else ())
    )


def _may_lift_default(entry: Entry) -> bool:
    assert entry.rule
    is_in_force = not entry.rule.shadow or entry.reads_environment
    return is_in_force and not {"allow", "ask"}.isdisjoint(entry.profile.verdicts)
