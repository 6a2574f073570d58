"""Loading one of `[[exceptions]]`, which excuses some calls from an included rule."""

import contextlib
import math
from datetime import UTC, date, datetime, time

import attrs

from toolveto._matching.selector import Excuse, Selector
from toolveto._policy.checking import Problems, must_be, refuse_unknown, respell
from toolveto._policy.environment import reads_environment
from toolveto._policy.rules import Rule
from toolveto._policy.selectors import load_selector
from toolveto._policy.settings import structure
from toolveto._policy.values import Values

_KEYS = ("rule", "scope", "matcher", "reason", "until")
_DAY_SECONDS = 86_400


def load_exception(written: object, source: str, values: Values, *, may_wait: bool) -> Excuse:
    """Build an exception. Raises Problems with all that is wrong with it.

    With `may_wait`, one that reads the environment is no fault, and excuses nothing.
    """
    problems = Problems()
    table = respell(written, _KEYS, problems)
    refuse_unknown(table, _KEYS, problems)
    for key in table:
        with problems.at(key):
            table[key] = values.expand(table[key])
    problems.raise_if_any()
    for key, hint in (("rule", "the rule's id"), ("reason", "why these calls are excused")):
        if not (isinstance(table.get(key), str) and table[key].strip()):
            problems.add(f"must be text that gives {hint}. Add it.", key)
    if not table.keys() & {"scope", "matcher", "until"}:
        problems.add("would excuse every call. Give it a scope or a matcher, or use `disable`.")
    if may_wait and reads_environment(table):
        problems.raise_if_any()
        return Excuse(Selector(), -math.inf, source, table)
    with problems.at("until"):
        expires = _expiry(table["until"]) if "until" in table else math.inf
    with problems.at():
        selector = load_selector(table, needs_scope=False)
    problems.raise_if_any()
    return Excuse(selector, expires, source, table)


def with_exception(rule: Rule, excuse: Excuse) -> Rule:
    """A copy of a rule that does not apply to the calls that an exception covers."""
    selector = attrs.evolve(rule.selector, exceptions=(*rule.selector.exceptions, excuse))
    return attrs.evolve(rule, selector=selector)


def _expiry(until: object) -> float:
    """When an exception ends. A date lasts through its day, and a time with no offset is UTC."""
    if not isinstance(until, date):
        text: str = structure(until, str)
        for cls in (datetime, date):
            with contextlib.suppress(ValueError):
                until = cls.fromisoformat(text)
    if isinstance(until, datetime):
        return until.replace(tzinfo=until.tzinfo or UTC).timestamp()
    if isinstance(until, date):
        return datetime.combine(until, time(), UTC).timestamp() + _DAY_SECONDS
    raise ValueError(must_be("a date such as 2027-03-31, or a date and a time", until))
