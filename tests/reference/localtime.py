"""The clock, and local time in 2030, from the zones' published rules and with no zone database."""

from datetime import datetime, timedelta

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
#: Each zone's hours ahead of UTC in winter, and when its summer time starts and ends, in UTC.
ZONES = {
    "UTC": (0, None, None),
    "Asia/Kolkata": (5.5, None, None),
    "Europe/Paris": (1, datetime(2030, 3, 31, 1), datetime(2030, 10, 27, 1)),
    "America/New_York": (-5, datetime(2030, 3, 10, 7), datetime(2030, 11, 3, 6)),
}


class Now:
    """The time, in seconds since the epoch."""

    seconds = 0.0


def on_the_wall(seconds, table):
    """What a clock shows in the `timezone` of a test or a rule."""
    hours, summer, winter = ZONES[table.get("timezone", "UTC")]
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return moment + timedelta(hours=hours + bool(summer and summer <= moment < winter))


def period_of(seconds, quota):
    """A name that two moments share if they are in the same period."""
    if "period" not in quota:
        return None
    wall = on_the_wall(seconds, quota)
    names = {"day": wall.date(), "week": wall.isocalendar()[:2], "month": (wall.year, wall.month)}
    return names[quota["period"]]


def is_during(text, wall):
    days, hours = DAYS, "00:00-24:00"
    for part in text.split():
        if ":" in part:
            hours = part
        else:
            days = [day for each in part.split(",") for day in _days_in(each)]
    start, end = hours.split("-")
    time, today, yesterday = f"{wall:%H:%M}", DAYS[wall.weekday()], DAYS[wall.weekday() - 1]
    if start < end:
        return today in days and start <= time < end
    return (today in days and time >= start) or (yesterday in days and time < end)


def _days_in(text):
    fortnight = (DAYS * 2)[DAYS.index(text[:3]) :]
    return fortnight[: fortnight.index(text[-3:]) + 1]
