"""Kind `requires`: a call needs an earlier successful one."""

import hashlib
import itertools
import json
from pathlib import PurePath
from typing import Any, Literal

import attrs

import toolveto
from toolveto import Ask, Call, Context, Deny, Result, Selector, ValuePath, as_text

_MOST_COMBINATIONS = 1000


@toolveto.kind("requires", stage="record")
@attrs.frozen
class Requires:
    """State holds, for each value of `same`, whether the latest `first` call was good enough."""

    first: tuple[Selector, ...] = attrs.field(validator=attrs.validators.min_len(1))
    same: tuple[ValuePath, ...] = ()
    action: Literal["deny", "ask"] = "deny"
    #: `first` without its tests of the result, since a call that fails those counts too.
    watches: tuple[Selector, ...] = attrs.field(init=False, repr=False)

    @watches.default
    def _calls_that_count(self) -> tuple[Selector, ...]:
        return tuple(selector.split()[0] for selector in self.first)

    @property
    def must_record(self) -> tuple[Selector, ...]:
        """Where `first` tests the result, a later call can take back what an earlier one gave."""
        parts = (selector.split() for selector in self.first)
        return tuple(early for early, late in parts if late.matcher or late.unless)

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        state = ctx.state
        found = [state.get(key) for key in self._keys(call)]
        if found and all(found):
            return None
        reason = f"This needs an earlier successful call to {' or '.join(map(str, self.first))}"
        if self.same:
            reason += f", with the same {' and '.join(map(str, self.same))}"
        if not found:
            reason += ". This call must give that as text or a number, and not too many of them."
        else:
            reason += (
                ". The latest one does not qualify." if False in found else ". Make that first."
            )
        return Ask(reason) if self.action == "ask" else Deny(reason)

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> Deny | None:
        # While a person was deciding about something else, a later `first` call may have come.
        objection = None if ctx.approved and self.action == "ask" else self.pre_tool(call, ctx)
        return Deny(objection.reason) if objection else None

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if result.error or not call.session or not any(each.covers(call) for each in self.watches):
            return
        qualifies = any(each.covers(call, result) for each in self.first)
        for key in self._keys(call):
            if qualifies:
                ctx.state.set(key, True)
            else:
                ctx.remember(key, False)

    def _keys(self, call: Call) -> list[str]:
        """One for each combination of the call's values. None at all if one is missing."""
        values = [
            [_spell(each, path, call) for each in path.pieces(call.args)] for path in self.same
        ]
        combinations = list(itertools.islice(itertools.product(*values), _MOST_COMBINATIONS + 1))
        if len(combinations) > _MOST_COMBINATIONS or any(None in each for each in values):
            return []
        return [hashlib.sha256(json.dumps(each).encode()).hexdigest() for each in combinations]


def _spell(value: Any, path: ValuePath, call: Call) -> str | None:
    """The file tools' `path` means the same file only from the same folder."""
    text = as_text(value)
    if text and path.text == "path" and ".." not in text:
        return str(PurePath(call.cwd or "", text))
    return text and json.dumps([call.cwd, text]) if path.text == "path" else text
