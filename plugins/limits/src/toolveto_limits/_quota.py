"""Kind `quota`: at most so many calls, or so much of an amount."""

import difflib
import functools
import hashlib
import json
import math
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Literal

import attrs
from attrs.validators import and_, deep_mapping, ge, gt, instance_of, lt, optional

import toolveto
from toolveto import (
    Ask,
    Call,
    CallPath,
    Context,
    Deny,
    Opaque,
    Profile,
    ValuePath,
    as_number,
    as_text,
)
from toolveto_limits._account import Account

# Totals are whole numbers of billionths, so that adding and refunding are exact.
_UNIT = 10**9
_LARGEST = Decimal(10) ** 18

_OF_THE_CALL = ("session", "user", "agent", "global")
_IS_A_LIMIT = and_(ge(Decimal(0)), lt(_LARGEST))
_MOST_DAYS = {"day": 1, "week": 7, "month": 31}


@toolveto.kind("quota")
@attrs.frozen
class Quota:
    """A rule that caps the number of an owner's calls, or the total of one argument."""

    max: Decimal | None = attrs.field(default=None, validator=optional(_IS_A_LIMIT))
    max_from: CallPath | None = attrs.field(default=None)
    #: The limit for each name that `max_from` may give.
    limits: dict[str, Decimal] = attrs.field(
        factory=dict, validator=deep_mapping(instance_of(str), _IS_A_LIMIT)
    )
    sum_param: ValuePath | None = None
    per: tuple[str, ...] = ("session",)
    window_seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    period: Literal["day", "week", "month"] | None = None
    timezone: str = "UTC"
    action: Literal["deny", "ask"] = "deny"
    #: Where in the call to find whose quota it is, apart from its session.
    _owners: list[ValuePath] = attrs.field(init=False, repr=False)
    #: Gives the start and the end of the period that holds a moment.
    _period: Callable[[float], tuple[float, float]] | None = attrs.field(
        init=False, repr=False, eq=False
    )

    adjustable: ClassVar = (
        *("max", "max_from", "limits", "window_seconds", "period", "timezone", "action"),
    )

    @_owners.default
    def _find_owners(self) -> list[ValuePath]:
        if not self.per or ("global" in self.per and len(self.per) > 1):
            raise ValueError("per must name whose count it is, or be 'global' alone.")
        paths = {_owner_path(each) for each in self.per if each not in ("session", "global")}
        return sorted(paths, key=str)

    @_period.default
    def _find_period(self) -> Callable[[float], tuple[float, float]] | None:
        if self.period is None:
            if self.timezone != "UTC":
                raise ValueError('timezone has no effect without a period. Add period = "day".')
            return None
        if self.window_seconds:
            raise ValueError("has both period and window_seconds. Keep one, or write two rules.")
        from toolveto_limits._calendar import period_around, zone_named

        return functools.partial(period_around, period=self.period, zone=zone_named(self.timezone))

    @max_from.validator
    def _is_the_hosts_to_give(self, _field: object, source: CallPath | None) -> None:
        if source is None:
            if self.limits:
                raise ValueError('limits needs a max_from, such as "context.plan", to pick one.')
            if self.max is None:
                raise ValueError("max: is missing. Give it, or max_from.")
        elif source.path.steps[0] not in ("context", "user"):
            raise ValueError(
                f"max_from is {source.path.text!r}, which would let the model pick its own limit. "
                "Have the host put it in the call's context, and write it as in 'context.plan'."
            )

    @property
    def store_url(self) -> str | None:
        """The default store for a count that spans sessions, and so workers and restarts."""
        return None if "session" in self.per else "sqlite:///.toolveto/state.db"

    @property
    def profile(self) -> Profile:
        paths = map(str, filter(None, (*self._owners, self.max_from)))
        amount = [f"args.{path}" for path in self.sum_param.meanings] if self.sum_param else []
        # A change of daylight saving time can add an hour.
        window = _MOST_DAYS[self.period] * 86_400 + 3600 if self.period else self.window_seconds
        return Profile(
            verdicts=(self.action, "deny"),
            reads=(
                *(p for p in paths if p not in _OF_THE_CALL),
                *amount,
                *["clock"] * bool(window),
            ),
            memory="session" if "session" in self.per else "global",
            window_seconds=window,
        )

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        account = self._account(call, ctx)
        if isinstance(account, Deny):
            return account
        if (limit := self._limit(call) if self.max_from else self.max) is None:
            return self._no_limit(ctx)
        cost, unreadable = self._cost(call)
        if excess := self._excess(account, cost, limit):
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
        if isinstance(account, Deny):
            return account
        if (limit := self._limit(call) if self.max_from else self.max) is None:
            return self._no_limit(ctx)
        cost, _ = self._cost(call)
        # Another call may have taken the last of it since pre_tool.
        excess = self._excess(account, cost, limit)
        if excess and not (ctx.approved and self.action == "ask"):
            return Deny(excess)
        account.spend(cost)
        return None

    def _account(self, call: Call, ctx: Context) -> Account | Deny:
        key = "used"
        if self._owners:
            fields = vars(call)
            names: list[str] = []
            for path in self._owners:
                owners = {_name(value) for value in path.pieces(fields)}
                if len(owners) != 1 or not all(owners):
                    return self._no_owner(path, ctx)
                names += owners
            name = names[0] if len(names) == 1 else json.dumps(names)
            key = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
        state = ctx.state if "session" in self.per else ctx.global_state
        return Account(state, key, self.window_seconds, self._period, call, ctx)

    def _limit(self, call: Call) -> Decimal | None:
        """The limit that `max_from` gives, or `max` if it gives nothing. None if it is unusable."""
        assert self.max_from
        found = [each for each in self.max_from.pieces(call) if each is not None]
        if len(found) != 1:
            return None if found else self.max
        limit = self.limits.get(as_text(found[0]) or "") if self.limits else as_number(found[0])
        return None if limit is None or limit < 0 else min(limit, _LARGEST)

    def _no_limit(self, ctx: Context) -> Deny:
        names = ", ".join(map(repr, self.limits))
        wanted = f"one of {names}" if names else "one number, 0 or more"
        return Deny(
            f"Rule {ctx.rule_id} takes its limit from {self.max_from}, which must be {wanted}. "
            "The host gives that, on the call or in `guard.session()`."
        )

    def _no_owner(self, path: ValuePath, ctx: Context) -> Deny:
        """The denial of a call that does not say whose quota it spends."""
        if path.steps[0] == "args":
            fix = f"Give one value for {path.text.removeprefix('args.')}."
        else:
            field = path.steps[0]
            fix = (
                f"Give it one, with `{field}` on the call or in `guard.session()`. A thread pool "
                "does not carry that along, so there use `asyncio.to_thread` or "
                "`contextvars.copy_context().run`."
            )
            if field in ("context", "user"):
                fix += f" Behind `toolveto mcp`, use its option --{field} or --{field}-claim."
        cause = f"Rule {ctx.rule_id} keeps a quota per {path.text.removeprefix('args.')}"
        return Deny(f"{cause}, and this call does not have exactly one. {fix}")

    def _cost(self, call: Call) -> tuple[int, object]:
        """What the call would use, and the first amount that is not a number."""
        if self.sum_param is None:
            return _UNIT, None
        cost, unreadable = 0, None
        for value in (each for path in self.sum_param.meanings for each in path.pieces(call.args)):
            if (amount := as_number(value)) is not None:
                cost += math.ceil(min(amount, _LARGEST) * _UNIT) if amount > 0 else 0
            elif unreadable is None or (isinstance(value, Opaque) and value.past_limit):
                unreadable = value
        return cost, unreadable

    def _excess(self, account: Account, cost: int, limit: Decimal) -> str | None:
        used = account.used()
        if used + cost <= limit * _UNIT:
            return None
        what = f"a total {self.sum_param} of {limit}" if self.sum_param else f"{limit} calls"
        whose = "" if "global" in self.per else f" per {' and '.join(self.per)}"
        when = f" in {self.window_seconds:g} seconds" if self.window_seconds else ""
        ends = ""
        if self.period:
            from zoneinfo import ZoneInfo

            end = datetime.fromtimestamp(account.ends, ZoneInfo(self.timezone))
            when = f" each {self.period}"
            ends = f" The {self.period} ends at {end:%Y-%m-%d %H:%M} {self.timezone}."
        spent = f"{(Decimal(used) / _UNIT).normalize():f}"
        return f"This would pass the quota of {what}{whose}{when}, of which {spent} is used.{ends}"


def _owner_path(per: str) -> ValuePath:
    if per in _OF_THE_CALL or per.startswith(("args.", "context.")):
        return ValuePath(per)
    if near := difflib.get_close_matches(per.lower(), _OF_THE_CALL, n=1, cutoff=0.85):
        raise ValueError(
            f"per is {per!r}. Did you mean {near[0]!r}? "
            f"For an argument of that name, write 'args.{per}'."
        )
    return ValuePath(f"args.{per}")


def _name(value: Any) -> str:
    """One name for the spellings that a tool might take for the same owner."""
    number = as_number(value)
    if number is not None and number.copy_abs() < _LARGEST:
        return str(number.normalize())
    return (as_text(value) or "").strip().casefold()
