"""Kinds `requires` and `stop-gate`: a call, or a stop, needs an earlier successful call."""

import hashlib
import itertools
import json
import math
import operator
import uuid
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, ClassVar, Literal

import attrs

import toolveto
from toolveto import (
    Ask,
    Call,
    Context,
    Deny,
    Lookahead,
    Profile,
    Result,
    Scope,
    Selector,
    State,
    ValuePath,
    as_text,
)

_MOST_COMBINATIONS = 1000
#: The value under this key salts all others. Renewing it takes back every success at once.
_ROUND = "round"
_HINT = "hint"
_NOTES_VERSION = 1
_THIS_CALL_IN_WORDS = ("this_call.args.", "this call's ")
_later_tests = operator.attrgetter("later")
_NOT_ALONE = "the line has a command, wrapper or redirect that the rule does not name. Run it alone"
_UNSEEN = "A command does not count if a script, or a program such as `docker run`, starts it."

_SATISFIED = "satisfied"
_LAST_CHANGE = "last change"
_BEGAN_EARLY = "it began before the last change. Run it again"
_ALSO_CHANGED = "the same call also made a change. Run it on its own"
_FAILED = "it did not pass"
_NO_STATUS = "its exit status is not known. Run it in the foreground, and wait for it to end"


@toolveto.kind("requires", stage="record", rereads=True)
@attrs.frozen
class Requires:
    """A rule that objects to its calls until a call in `first` has succeeded.

    Its state holds, for each value of `same`, whether the latest `first` call qualified. If
    that depends on `this_call`, it holds notes of that call, by the position of their selector.
    """

    first: tuple[Selector, ...] = attrs.field(validator=attrs.validators.min_len(1))
    same: tuple[ValuePath, ...] = ()
    action: Literal["deny", "ask"] = "deny"
    #: `first` without its tests of the result, since a call that fails those counts too.
    watches: tuple[Selector, ...] = attrs.field(init=False, repr=False)

    _parts: list[Lookahead] = attrs.field(init=False, repr=False)

    adjustable: ClassVar = ("action",)

    @_parts.default
    def _split_first(self) -> list[Lookahead]:
        return list(map(Lookahead.of, self.first))

    @watches.default
    def _calls_that_count(self) -> tuple[Selector, ...]:
        return tuple(selector.split()[0] for selector in self.first)

    @property
    def must_record(self) -> tuple[Selector, ...]:
        """The calls that can take back an earlier success, by their result or their status."""
        return _may_fail(self.first)

    @property
    def profile(self) -> Profile:
        folder = ["cwd" for path in self.same if path.text == "path"]
        later = [p for p in self._sources("this_call") if p.startswith(("args", "context", "cwd"))]
        return Profile(
            verdicts=(self.action, "deny"),
            results="keeps",
            reads=(*(f"args.{path}" for path in self.same), *folder, *later),
            memory="session",
            counts=False,
            awaits=(("first", _tools_of(self.first), "it is never satisfied"),),
            findings=tuple(("earlier-argument", *_misreading(path)) for path in self._suspects()),
        )

    def _sources(self, origin: str) -> list[str]:
        """The paths at which `first` takes a value from the earlier "call", or from "this_call"."""
        sources = (test.value_from for selector in self.first for test in selector.leaves)
        return [each.path.text for each in sources if each and each.origin == origin]

    def _suspects(self) -> Iterator[str]:
        """The earlier call's arguments that `first` reads, and that may differ in the later one."""
        same = [f"args.{path}" for path in self.same]
        return (p for p in self._sources("call") if p.startswith("args.") and p not in same)

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        state = ctx.state
        found = [_standing(state, key) for key in self._keys(call, ctx)]
        if found and all(self._permits(each, call) for each in found):
            return None
        reason = f"This needs an earlier successful call to {' or '.join(map(str, self.first))}"
        if self.same:
            reason += f", with the same {' and '.join(map(str, self.same))}"
        reason = reason.replace(*_THIS_CALL_IN_WORDS)
        if not found:
            reason += ". This call must give that as text or a number, and not too many of them."
        elif False in found:
            reason += ". The latest one does not qualify."
            given = (path for path in self._suspects() if toolveto.call_path(path).find(call))
            reason = " ".join([reason, *(text for path in given for text in _misreading(path))])
        elif all(isinstance(each, dict) for each in found):
            return self._goes_too_far(call)
        else:
            reason += ". Make that first."
        if self.action == "ask":
            return Ask(reason)
        return Deny(reason, hint=_hint_for(state.get(_HINT), () if False in found else self.first))

    def _permits(self, stored: Any, call: Call) -> bool:
        if not isinstance(stored, dict):
            # A plain pass from before an edit says nothing about tests of `this_call`.
            return bool(stored) and None in map(_later_tests, self._parts)
        if stored["version"] != _NOTES_VERSION:
            raise ValueError("its notes were stored by a newer toolveto. Upgrade this one")
        notes = ((part, stored["notes"].get(str(at))) for at, part in enumerate(self._parts))
        return any(noted is not None and part.holds(noted, call) for part, noted in notes)

    def _goes_too_far(self, call: Call) -> Ask | Deny:
        """The objection when only tests of `this_call` fail. It does not quote the result."""
        tests = " or ".join(str(part.later) for part in self._parts if part.later)
        reason = f"The earlier call does not allow this one, which needs {tests}."
        reason = reason.replace(*_THIS_CALL_IN_WORDS)
        piece = None
        for path in self._sources("this_call"):
            name, values = path.removeprefix("args."), toolveto.call_path(path).pieces(call)
            if not values:
                reason += f" This call gives no {name}."
            elif path.startswith("args."):
                piece = piece or (name, ", ".join(as_text(each) or "…" for each in values))
        return (Ask if self.action == "ask" else Deny)(reason, piece=piece)

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> Deny | None:
        # While a person was deciding about something else, a later `first` call may have come.
        objection = None if ctx.approved and self.action == "ask" else self.pre_tool(call, ctx)
        return Deny(objection.reason) if objection else None

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if not call.session:
            return
        if ctx.unfiltered is not None and not self._earned(call, ctx.unfiltered):
            return  # Dropping rows cannot turn a failure into a success.
        runs = [e for e in self.watches if e.reads_status and e.selects(call, surely=True)]
        proved = [each for each in runs if not each.unproved(call)]
        tried = [e for e in self.watches if (e in proved or not e.reads_status) and e.covers(call)]
        if runs:
            why = _NOT_ALONE if proved else runs[0].unproved(call)
            ctx.state.set(_HINT, None if tried or result.error else why)
        if proved and result.unconfirmed and not result.error:
            ctx.state.set(_HINT, _NO_STATUS)
        if result.error or result.unconfirmed:
            if proved:
                self._take_back(call, ctx)
        elif earned := self._earned(call, result):
            keys = self._keys(call, ctx)
            if earned is not True and not keys:
                self._take_back(call, ctx)
            for key in keys:
                if isinstance(earned, dict):
                    _keep_notes(key, earned, ctx)
                else:
                    ctx.state.set(key, earned)
        elif tried:
            self._take_back(call, ctx)

    def _earned(self, call: Call, result: Result) -> bool | dict[str, Any]:
        """What to store for a successful call: whether it qualifies, or notes to tell that by."""
        notes = {}
        for at, part in enumerate(self._parts):
            if part.now.covers(call, result) and not part.now.unproved(call):
                if part.later is None:
                    return True
                notes[str(at)] = part.note(call, result)
        return bool(notes) and {"version": _NOTES_VERSION, "notes": notes}

    def _take_back(self, call: Call, ctx: Context) -> None:
        values = [[each for each in some if each is not None] for some in self._values(call)]
        if math.prod(map(len, values)) > _MOST_COMBINATIONS:
            ctx.remember(_ROUND, uuid.uuid4().hex)
            return
        for key in _digests(values, ctx):
            ctx.remember(key, False)

    def _keys(self, call: Call, ctx: Context) -> list[str]:
        """A state key for each combination of the call's values. Empty if a value is missing."""
        values = self._values(call)
        if math.prod(map(len, values)) > _MOST_COMBINATIONS or any(None in each for each in values):
            return []
        return _digests(values, ctx)

    def _values(self, call: Call) -> list[list[str | None]]:
        return [[_spell(each, path, call) for each in path.pieces(call.args)] for path in self.same]


def _keep_notes(key: str, notes: dict[str, Any], ctx: Context) -> None:
    """Store notes as a secret, since they may quote the user or a result before its redaction."""
    earlier = ctx.state.get(key)
    # The digest is not encrypted. The salt is, so a guess at the notes cannot be checked.
    salt = earlier.get("salt") if isinstance(earlier, dict) else None
    salted = notes | {"salt": salt or uuid.uuid4().hex}
    ctx.state.set(key, salted, secret=True)
    ctx.remember(f"{key} latest", _digest_of(salted))  # This stays if the result is withheld.


def _standing(state: State, key: str) -> Any:
    """What is stored under a key. Notes do not qualify once a withheld result has differed."""
    stored = state.get(key)
    is_outdated = isinstance(stored, dict) and state.get(f"{key} latest") != _digest_of(stored)
    return False if is_outdated else stored


def _digest_of(notes: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(notes, sort_keys=True).encode()).hexdigest()


def _misreading(path: str) -> tuple[str, str]:
    """What `value_from = "args.…"` means in `first`, and what its author probably wanted."""
    return (
        f'In `first`, value_from = "{path}" reads the earlier call.',
        f'For the call that the rule judges, write "this_call.{path}".',
    )


def _may_fail(selectors: Sequence[Selector]) -> tuple[Selector, ...]:
    """The calls of those selectors that test a result or a command's status."""
    parts = (selector.split() for selector in selectors)
    return tuple(e for e, late in parts if late.matcher or late.unless or e.reads_status)


def _tools_of(selectors: Sequence[Selector]) -> Scope:
    """The tools that any of these selectors has in its scope."""
    return Scope([pattern for each in selectors for pattern in each.scope.patterns])


def _hint_for(why: str | None, awaited: Sequence[Selector]) -> str:
    """What a denial adds: why the last run did not count, or why a run may have gone unseen."""
    if why:
        return f"The last run did not count: {why}."
    return _UNSEEN if any(each.reads_status for each in awaited) else ""


def _digests(values: Sequence[Sequence[str | None]], ctx: Context) -> list[str]:
    suffix = ctx.state.get(_ROUND, "")
    texts = (f"{json.dumps(each)}{suffix}" for each in itertools.product(*values))
    return [hashlib.sha256(text.encode()).hexdigest() for text in texts]


def _spell(value: Any, path: ValuePath, call: Call) -> str | None:
    """A value as text. A `path` includes the call's folder, which decides what file it means."""
    text = as_text(value)
    if text and path.text == "path" and ".." not in text:
        return str(PurePath(call.cwd or "", text))
    return text and json.dumps([call.cwd, text]) if path.text == "path" else text


@toolveto.kind("stop-gate", stage="record", needs_scope=False)
@attrs.frozen
class StopGate:
    """A rule that vetoes a stop until a call in `needs` has succeeded after the last in `since`.

    Its state holds whether the need is met, a mark of the last change, and the runs under way.
    """

    needs: tuple[Selector, ...] = attrs.field(validator=attrs.validators.min_len(1))
    since: tuple[Selector, ...] = ()
    _parts: list[tuple[Selector, Selector]] = attrs.field(init=False, repr=False)

    adjustable: ClassVar = ("reason",)

    @_parts.default
    def _split_needs(self) -> list[tuple[Selector, Selector]]:
        return [selector.split() for selector in self.needs]

    @property
    def watches(self) -> tuple[Selector, ...]:
        return (*self.needs, *self.since)

    @property
    def must_record(self) -> tuple[Selector, ...]:
        """The calls that can take back an earlier pass: a change, or a command that may fail."""
        return (*self.since, *_may_fail(self.needs))

    @property
    def profile(self) -> Profile:
        awaits = (("needs", _tools_of(self.needs), "it is never satisfied"),)
        return Profile(
            verdicts=(), results="keeps", reads=(), memory="session", counts=False, awaits=awaits
        )

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> None:
        if self.since and call.session and self._tried(call):
            starts = ctx.state.get(_run_key(call), ())
            ctx.state.set(_run_key(call), [*starts, ctx.state.get(_LAST_CHANGE)])

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if not call.session:
            return
        changes = [each for each in self.since if each.selects(call, result)]
        passed = self._judge_run(call, result, ctx)
        # A call that also changes things, as in `pytest && sed -i …`, may have done so last.
        # But a `since` with only a scope is not meant to take the needed call for a change.
        if passed and not any(each.matcher for each in changes):
            ctx.state.set(_SATISFIED, True)
        elif changes:
            ctx.remember(_SATISFIED, False)
            ctx.remember(_LAST_CHANGE, uuid.uuid4().hex)
            if passed:
                ctx.state.set(_HINT, _ALSO_CHANGED)

    @toolveto.hookimpl
    def stop(self, ctx: Context) -> Deny | None:
        if ctx.state.get(_SATISFIED, bool(self.since)):
            return None
        reason = f"Before stopping, make a successful call to {' or '.join(map(str, self.needs))}"
        if self.since:
            reason += f", after the last call to {' or '.join(map(str, self.since))}"
        return Deny(f"{reason}.", hint=_hint_for(ctx.state.get(_HINT), self.needs))

    def _tried(self, call: Call) -> list[tuple[Selector, Selector]]:
        """The needs that a call attempts. One command is enough, as in `cd app && pytest`."""
        return [(early, late) for early, late in self._parts if early.selects(call, surely=True)]

    def _judge_run(self, call: Call, result: Result, ctx: Context) -> bool:
        """Whether the call meets the need. One that fails it takes back an earlier pass."""
        tried = self._tried(call)
        if not tried:
            return False
        doubts = [early.unproved(call) for early, _ in tried]
        counted = [pair for pair, doubt in zip(tried, doubts, strict=True) if not doubt]
        why = _BEGAN_EARLY if self.since and _began_early(call, ctx) else None
        if not counted:
            why = doubts[0]
        elif result.unconfirmed and not result.error:
            why = _NO_STATUS
            ctx.remember(_SATISFIED, False)
        elif result.error or not any(late.covers(call, result) for _, late in counted):
            why = _FAILED
            if not result.error or any(early.reads_status for early, _ in counted):
                ctx.remember(_SATISFIED, False)
        ctx.state.set(_HINT, why)
        return why is None


def _run_key(call: Call) -> str:
    identity = json.dumps([call.id, call.tool, repr(call.args)])
    return f"run {hashlib.sha256(identity.encode()).hexdigest()}"


def _began_early(call: Call, ctx: Context) -> bool:
    """Whether something changed while the call ran. Calls that look alike end in their order."""
    last_change = ctx.state.get(_LAST_CHANGE)
    start, *others = ctx.state.get(_run_key(call)) or [last_change]
    # A call that was admitted but never ran must not spoil one run after every later change.
    was_abandoned = start != last_change and others == [last_change]
    if others and not was_abandoned:
        ctx.state.set(_run_key(call), others)
    else:
        ctx.state.delete(_run_key(call))
    return bool(start != last_change)
