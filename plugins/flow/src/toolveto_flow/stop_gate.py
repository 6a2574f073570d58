"""Kind `stop-gate`: a run may not stop until something has succeeded."""

import attrs

import toolveto
from toolveto import Call, Context, Deny, Result, Selector

_SATISFIED = "satisfied"


@toolveto.kind("stop-gate", stage="record", needs_scope=False)
@attrs.frozen
class StopGate:
    needs: tuple[Selector, ...] = attrs.field(validator=attrs.validators.min_len(1))
    since: tuple[Selector, ...] = ()
    _parts: list[tuple[Selector, Selector]] = attrs.field(init=False, repr=False)

    @_parts.default
    def _split_needs(self) -> list[tuple[Selector, Selector]]:
        return [selector.split() for selector in self.needs]

    @property
    def watches(self) -> tuple[Selector, ...]:
        return (*self.needs, *self.since)

    @property
    def must_record(self) -> tuple[Selector, ...]:
        return self.since

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if not call.session:
            return
        changes = [each for each in self.since if each.selects(call, result)]
        # One command of a line is enough, as in `cd app && pytest`. The result must qualify whole.
        tried = [late for early, late in self._parts if early.selects(call, surely=True)]
        passed = not result.error and any(late.covers(call, result) for late in tried)
        # In `pytest && sed -i …` the order is not known. A bare scope does not mean `needs` too.
        if passed and not any(each.matcher for each in changes):
            ctx.state.set(_SATISFIED, True)
        elif changes:
            ctx.remember(_SATISFIED, False)

    @toolveto.hookimpl
    def stop(self, ctx: Context) -> Deny | None:
        if ctx.state.get(_SATISFIED, bool(self.since)):
            return None
        reason = f"Before stopping, make a successful call to {' or '.join(map(str, self.needs))}"
        if self.since:
            reason += f", after the last call to {' or '.join(map(str, self.since))}"
        return Deny(f"{reason}.")
