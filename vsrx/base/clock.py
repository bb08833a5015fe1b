"""Time zones, and wall-clock times as moments. A moment is seconds since 1970 in UTC."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone, tzinfo
from typing import NoReturn
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd

from vsrx.base.errors import InputError

Refusal = Callable[[pd.Series, str], NoReturn]  # takes the rows at fault, and why
OFFSET = re.compile(r"(?:UTC|GMT)?\s*([-+])(0?\d|1[0-4])(?::?([0-5]\d))?|UTC|GMT|Z", re.IGNORECASE)
UNCLEAR = "in an hour that a clock change skips or repeats"
DAY = 86400


def offset_of(text: str) -> float | None:
    """The seconds east of Greenwich in text such as `UTC`, `+01:00` or `GMT-5`."""
    if not (match := OFFSET.fullmatch(text.strip())):
        return None
    sign, hours, minutes = match.groups("0")
    return (-60.0 if sign == "-" else 60.0) * (60 * int(hours) + int(minutes))


def zone(name: str | None) -> tzinfo:
    if (offset := offset_of(name or "UTC")) is not None:
        return timezone(timedelta(seconds=offset))
    try:
        return ZoneInfo(str(name))
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(
            f"data.timezone: unknown time zone {name!r}. Write it like 'America/Chicago' or 'UTC-06:00'."
        ) from None


def zone_of(moments: pd.Series, offsets: pd.Series) -> str:
    """The name of a clock that shows these moments with these offsets, or UTC if there is none."""
    if offsets.nunique() == 1:
        return str(timezone(timedelta(seconds=offsets.max())))
    by_day = moments.groupby([moments // DAY, offsets])
    samples = [*by_day.min().items(), *by_day.max().items()]
    for name in sorted(available_timezones(), key=lambda name: (len(name), name)):  # CET before Africa/Ceuta
        clock = ZoneInfo(name)
        if all(datetime.fromtimestamp(t, clock).utcoffset() == timedelta(seconds=east) for (_, east), t in samples):
            return name
    return "UTC"


def seconds(times: pd.Series) -> pd.Series:
    """Since 1970, on the times' own clock if they have no zone."""
    return (times - pd.Timestamp(0, tz=times.dt.tz and "UTC")).dt.total_seconds()


def localise(wall: pd.Series, name: str | None, sensors: pd.Series, refuse: Refusal, lenient: bool) -> pd.Series:
    """Moments from seconds on a wall clock. The order of the rows tells the two passes of a repeated hour apart.

    A time that the clocks skip, or repeat while the rows do not, is refused, or NaN if `lenient`.
    """
    if offset_of(name or "UTC") is not None:
        return wall - offset_of(name or "UTC")
    times = pd.to_datetime(wall // 60, unit="m").dt
    early, late = (
        seconds(times.tz_localize(zone(name), ambiguous=np.full(len(wall), first), nonexistent="NaT")) + wall % 60
        for first in (True, False)
    )
    if not lenient and (skipped := early.isna() & wall.notna()).any():
        refuse(skipped, f"does not exist in {name}: the clocks went forward")
    rows = pd.DataFrame({"wall": wall, "early": early, "late": late, "sensor": sensors})
    for day in (wall[late > early] // DAY).unique():
        early.loc[wall // DAY == day] = _day_of_change(rows[wall // DAY == day], f"happened twice in {name}", refuse)
    if not lenient and (once := early.isna() & wall.notna()).any():
        refuse(once, f"happened twice in {name}, and the rows don't tell which is meant")
    return early


def _day_of_change(rows: pd.DataFrame, twice: str, refuse: Refusal) -> pd.Series:
    steps = rows["wall"][rows["early"] == rows["late"]].groupby(rows["sensor"]).diff()
    rows = rows[::-1] if (steps < 0).sum() > (steps > 0).sum() else rows  # the newest may come first
    repeated = rows[rows["early"] < rows["late"]]

    def passes(went_back: pd.Series) -> pd.Series:
        return rows["early"].mask(went_back.reindex(rows.index, fill_value=False), rows["late"])

    if (back := repeated["wall"].diff() < 0).any() and (moments := passes(back.cummax())).is_monotonic_increasing:
        return moments
    back = (repeated.groupby("sensor")["wall"].diff() <= 0).groupby(repeated["sensor"])
    moments, once = passes(back.cummax()), (back.transform("sum") == 0).reindex(rows.index, fill_value=False)
    known = moments.mask(once).dropna()
    in_order = known.is_monotonic_increasing or (
        not rows["wall"].is_monotonic_increasing and not (known.groupby(rows["sensor"]).diff() < 0).any()
    )
    if back.sum().any() and (back.sum().max() > 1 or not in_order):
        refuse(rows["early"] < rows["late"], f"{twice}, and the rows are not in an order that tells which is meant")
    return moments.mask(once)
