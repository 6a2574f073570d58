"""Local time: the op `during`, and the days, weeks and months of a quota."""

import re
import zoneinfo
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from difflib import get_close_matches
from typing import Any, Literal, NewType

import attrs

import toolveto
from toolveto import Call, Opaque

Period = Literal["day", "week", "month"]
#: Days and hours. The loader would split a plain `str` from the environment at its commas.
Times = NewType("Times", str)

_DAY, _WEEK = 24 * 60, 7 * 24 * 60  # In minutes.
_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {name[:length]: at for at, name in enumerate(_NAMES) for length in (3, None)}
_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)-(?:([01]?\d|2[0-3]):([0-5]\d)|24:00)", re.ASCII)
_LONGEST_DATE = len("2027-01-04")


def zone_named(name: str) -> zoneinfo.ZoneInfo:
    """A time zone by its IANA name. Raises ValueError, with the nearest name."""
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {each.lower(): each for each in sorted(zoneinfo.available_timezones())}
        known = {key.rpartition("/")[2]: each for key, each in known.items()} | known
        near = get_close_matches(name.lower(), known, n=1, cutoff=0.8)
        fix = f"Did you mean {known[near[0]]!r}?" if near else "Name one such as 'Europe/Paris'."
        raise ValueError(f"timezone is {name!r}, which is not a known time zone. {fix}") from None


def period_around(now: float, period: Period, zone: zoneinfo.ZoneInfo) -> tuple[float, float]:
    """When the period that holds a moment starts and ends, in seconds since the epoch."""
    first = datetime.fromtimestamp(now, zone).date()
    following: date
    if period == "month":
        first = first.replace(day=1)
        following = (first + timedelta(31)).replace(day=1)
    else:
        first -= timedelta(first.weekday() if period == "week" else 0)
        following = first + timedelta(7 if period == "week" else 1)
    start, end = (datetime.combine(day, time(), zone).timestamp() for day in (first, following))
    return start, end


@toolveto.op("during")
@attrs.frozen
class During:
    """An op that matches an ISO time which falls on certain days, or within certain hours."""

    verb = "is during"
    explains_misses = True

    value: tuple[Times, ...]
    timezone: str = "UTC"
    _zone: zoneinfo.ZoneInfo = attrs.field(init=False, repr=False)
    #: The start of each span, in minutes since Monday began, and its length.
    _spans: tuple[tuple[int, int], ...] = attrs.field(init=False, repr=False)

    @_zone.default
    def _find_zone(self) -> zoneinfo.ZoneInfo:
        return zone_named(self.timezone)

    @_spans.default
    def _parse(self) -> tuple[tuple[int, int], ...]:
        return tuple(span for text in self.value for span in _spans_in(text))

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        try:
            moment = self._local(piece)
        except (TypeError, ValueError, OverflowError):
            fix = "Write it as in 2027-01-04T09:00:00+01:00."
            return piece is not None and Opaque("it is not an ISO date and time", fix=fix)
        minute = moment.weekday() * _DAY + moment.hour * 60 + moment.minute
        if len(piece) > _LONGEST_DATE:
            return self._holds(minute)
        answers = set(map(self._holds, range(minute, minute + _DAY)))
        return answers.pop() if len(answers) == 1 else Opaque("it has no hour", fix="Add the time.")

    def culprit(self, piece: str, call: Call) -> tuple[str, str]:
        """The local time and the hours, since the piece is usually in UTC."""
        moment = self._local(piece)
        hour = f" {moment:%H:%M}" if len(piece) > _LONGEST_DATE else ""
        place = "within" if self.matches(piece, call, False) is True else "outside"
        day = _NAMES[moment.weekday()][:3].title()
        return f"in {self.timezone}", f"{day}{hour}, {place} {' or '.join(self.value)}"

    def _local(self, piece: str) -> datetime:
        moment = datetime.fromisoformat(piece)
        return moment.astimezone(self._zone) if moment.tzinfo else moment

    def _holds(self, minute: int) -> bool:
        return any((minute - start) % _WEEK < length for start, length in self._spans)


def _spans_in(text: str) -> Iterator[tuple[int, int]]:
    words = re.sub(r"\s*-\s*", "-", text).replace(",", " ").split()
    days: list[int] = []
    hours: list[tuple[int, int]] = []
    for word in words or [text]:
        ends = [_DAYS.get(name, -1) for name in word.lower().split("-", 1)]
        if found := _HOURS.fullmatch(word):
            hour, minute, last_hour, last_minute = map(int, found.groups("0"))
            start, end = hour * 60 + minute, last_hour * 60 + last_minute
            if start == end and found[3]:
                raise ValueError(f"{word!r} ends when it starts. For all day, write 00:00-24:00.")
            hours.append((start, (end - start) % _DAY or _DAY))
        elif -1 in ends:
            raise ValueError(
                f"{word!r} is neither days nor hours. Write them as in 'Mon-Fri 09:00-17:00', "
                "'Sat,Sun' or '22:00-06:00', and give a time zone as `timezone`."
            )
        elif hours:
            raise ValueError(f"{text!r} has days after hours. Give a list, each with days first.")
        else:
            days += [(ends[0] + later) % 7 for later in range((ends[-1] - ends[0]) % 7 + 1)]
    for day in days or range(7):
        yield from ((day * _DAY + start, length) for start, length in hours or [(0, _DAY)])
