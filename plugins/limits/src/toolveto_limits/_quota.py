"""Kind `quota`: at most so many calls, or so much of an amount."""

import difflib
import hashlib
import math
from decimal import Decimal
from typing import Any, ClassVar, Literal

import attrs
from attrs.validators import and_, ge, gt, lt, optional

import toolveto
from toolveto import Ask, Call, Context, Deny, Opaque, Profile, ValuePath, as_number, as_text
from toolveto_limits._account import Account

# Totals are whole numbers of billionths, so that adding and refunding are exact.
_UNIT = 10**9
_LARGEST = Decimal(10) ** 18

_OF_THE_CALL = ("session", "user", "agent", "global")


@toolveto.kind("quota")
@attrs.frozen
class Quota:
    """A rule that caps the number of an owner's calls, or the total of one argument."""

    max: Decimal = attrs.field(validator=and_(ge(Decimal(0)), lt(_LARGEST)))
    sum_param: ValuePath | None = None
    per: str = "session"
    window_seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    action: Literal["deny", "ask"] = "deny"
    #: Where in the call to find whose quota it is.
    _owner: ValuePath = attrs.field(init=False, repr=False)

    adjustable: ClassVar = ("max", "window_seconds", "action")

    @_owner.default
    def _find_owner(self) -> ValuePath:
        if self.per in _OF_THE_CALL or self.per.startswith(("args.", "context.")):
            return ValuePath(self.per)
        if near := difflib.get_close_matches(self.per.lower(), _OF_THE_CALL, n=1, cutoff=0.85):
            raise ValueError(
                f"per is {self.per!r}. Did you mean {near[0]!r}? "
                f"For an argument of that name, write 'args.{self.per}'."
            )
        return ValuePath(f"args.{self.per}")

    @property
    def store_url(self) -> str | None:
        """The default store for a count that spans sessions, and so workers and restarts."""
        return None if self.per == "session" else "sqlite:///.toolveto/state.db"

    @property
    def profile(self) -> Profile:
        owner = [] if self.per in _OF_THE_CALL else [self._owner.text]
        amount = [f"args.{self.sum_param}"] if self.sum_param else []
        return Profile(
            verdicts=(self.action, "deny"),
            reads=(*owner, *amount, *(["clock"] if self.window_seconds else [])),
            memory="session" if self.per == "session" else "global",
            window_seconds=self.window_seconds,
        )

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        account = self._account(call, ctx)
        if account is None:
            return self._no_owner(ctx)
        cost, unreadable = self._cost(call)
        if excess := self._excess(account, cost):
            return Ask(excess) if self.action == "ask" else Deny(excess)
        if isinstance(unreadable, Opaque) and unreadable.past_limit:
            return Deny(f"The quota cannot count {self.sum_param}, because {unreadable.why}.")
        if unreadable is None or ctx.on_opaque == "ignore":
            return None
        reason = f"The quota cannot count {self.sum_param}, which is not a number. Send a number."
        piece = str(self.sum_param), as_text(unreadable) or f"a {type(unreadable).__name__}"
        return (Ask if ctx.on_opaque == "ask" else Deny)(reason, piece=piece)

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> Deny | None:
        account = self._account(call, ctx)
        if account is None:
            return self._no_owner(ctx)
        cost, _ = self._cost(call)
        # Another call may have taken the last of it since pre_tool.
        if (excess := self._excess(account, cost)) and not (ctx.approved and self.action == "ask"):
            return Deny(excess)
        account.spend(cost)
        return None

    def _account(self, call: Call, ctx: Context) -> Account | None:
        if self.per in ("session", "global"):
            state = ctx.state if self.per == "session" else ctx.global_state
            return Account(state, "used", self.window_seconds, call, ctx)
        fields = {
            "user": call.user,
            "agent": call.agent,
            "args": call.args,
            "context": call.context,
        }
        owners = {_name(value) for value in self._owner.pieces(fields)}
        if len(owners) != 1 or not all(owners):
            return None
        key = hashlib.sha256(owners.pop().encode(errors="surrogatepass")).hexdigest()
        return Account(ctx.global_state, key, self.window_seconds, call, ctx)

    def _no_owner(self, ctx: Context) -> Deny:
        """The denial of a call that does not say whose quota it spends."""
        if self._owner.steps[0] == "args":
            fix = f"Give one value for {self._owner.text.removeprefix('args.')}."
        else:
            field = self._owner.steps[0]
            fix = (
                f"Give it one, with `{field}` on the call or in `guard.session()`. A thread pool "
                "does not carry that along, so there use `asyncio.to_thread` or "
                "`contextvars.copy_context().run`."
            )
        cause = f"Rule {ctx.rule_id} keeps a quota per {self.per}"
        return Deny(f"{cause}, and this call does not have exactly one. {fix}")

    def _cost(self, call: Call) -> tuple[int, object]:
        """What the call would use, and the first amount that is not a number."""
        if self.sum_param is None:
            return _UNIT, None
        cost, unreadable = 0, None
        for value in self.sum_param.pieces(call.args):
            if (amount := as_number(value)) is not None:
                cost += math.ceil(min(amount, _LARGEST) * _UNIT) if amount > 0 else 0
            elif unreadable is None or (isinstance(value, Opaque) and value.past_limit):
                unreadable = value
        return cost, unreadable

    def _excess(self, account: Account, cost: int) -> str | None:
        used = account.used()
        if used + cost <= self.max * _UNIT:
            return None
        what = f"a total {self.sum_param} of {self.max}" if self.sum_param else f"{self.max} calls"
        whose = "" if self.per == "global" else f" per {self.per}"
        when = f" in {self.window_seconds:g} seconds" if self.window_seconds else ""
        spent = (Decimal(used) / _UNIT).normalize()
        return f"This would pass the quota of {what}{whose}{when}, of which {spent:f} is used."


def _name(value: Any) -> str:
    """One name for the spellings that a tool might take for the same owner."""
    number = as_number(value)
    if number is not None and number.copy_abs() < _LARGEST:
        return str(number.normalize())
    return (as_text(value) or "").strip().casefold()
