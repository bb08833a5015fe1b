"""A sheet's time: a number with a unit, Unix time, a spreadsheet's serial, a stamp, or a date and a time apart."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial

import numpy as np
import pandas as pd

from vsrx.base.clock import DAY, OFFSET, Refusal, localise, offset_of, seconds, zone, zone_of
from vsrx.base.errors import InputError
from vsrx.base.frame import Frame
from vsrx.base.units import factor, measures
from vsrx.data import dates
from vsrx.data.headers import Column
from vsrx.data.numbers import is_numeric, numbers
from vsrx.data.sheets import Sheet, each_distinct

UNIX = (631152000, 4102444800)  # 1990 to 2100, where a number with no unit can be nothing else
SERIAL_1970 = 25569  # spreadsheets count days from 30 December 1899
ABBREVIATION = r"\b([a-z]{1,2}[sd]t|[cew]es?t|[ecmp]t|mes?z|msk)\b"


def read_times(sheet: Sheet, columns: Sequence[Column], sensors: pd.Series, frame: Frame) -> pd.DataFrame | None:
    """`t` and `length`, a range's, in seconds, with the clock noted in the frame. None for plain numbers.

    `t` is NaN in an empty cell, and infinite where the layout lets a clock change leave it unknown.
    """
    *day, time = columns
    if not day and is_numeric(sheet, time.header):
        values = numbers(sheet, time.header)
        if scale := _unix(values, time.unit, bool(frame.units)):
            frame.units["t"], frame.factors["t"], frame.timezone = "unix", scale, sheet.layout.timezone or "UTC"
            return pd.DataFrame({"t": values * scale, "length": np.nan})
        if not _is_serial(values, time, bool(frame.units)):
            return None
    parts = _parts(sheet, [time], bool(day))
    refuse = partial(sheet.refuse, time.header)
    if day and not (parts["day"] > 0).all():  # a spreadsheet may put a time of day on its own day zero
        date = _parts(sheet, day, False)
        parts["day"] = date["day"].mask(parts["clock"].isna())
        if (undated := date["day"].isna() & parts["clock"].notna()).any():
            sheet.refuse(day[0].header, undated, "is not a date")

    frame.units["t"] = "date" if parts["day"].notna().any() else "time of day"
    if frame.typical:
        if parts["zone"].notna().any() or parts["offset"].nunique() > 1:
            refuse(parts["zone"].notna() | parts["offset"].notna(), "is not a date or a time of day")
        return parts.assign(t=parts["clock"])
    if (undated := parts["day"].isna() & parts["clock"].notna()).any():
        refuse(undated, "has no date, though other rows do")
    return parts.assign(t=_moments(sheet, columns, parts, sensors, frame, refuse))


def _unix(values: pd.Series, unit: str | None, guess: bool) -> float | None:
    """The seconds in one count of Unix time. Its size tells seconds from their thousandths."""
    stated = bool(re.search("unix|epoch", unit or "", re.IGNORECASE))
    for scale in (1, 1e-3, 1e-6, 1e-9):
        low, high = values.min() * scale, values.max() * scale
        if (stated and not high > UNIX[1]) or (guess and not _unit_of_time(unit) and UNIX[0] < low <= high < UNIX[1]):
            return scale
    return None


def _is_serial(values: pd.Series, column: Column, guess: bool) -> bool:
    """Seconds of a day can be as large as a serial, but have neither its decimals nor a date's header."""
    if (column.unit or "").lower() == "excel":
        return True
    if not guess or _unit_of_time(column.unit):
        return False
    known = values.dropna()
    dated = re.search("date|stamp", column.header, re.IGNORECASE) or (known != known.round(3)).any()
    compact = known.astype("int64").astype("str").str.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?").all()
    return bool(compact or (dated and ((known - SERIAL_1970) * DAY).between(*UNIX).all()))


def _unit_of_time(unit: str | None) -> bool:
    return bool(unit) and measures(str(unit), "s")


def _parts(sheet: Sheet, columns: Sequence[Column], beside_date: bool) -> pd.DataFrame:
    header, unit = columns[0].header, columns[0].unit
    cells, refuse = sheet.cells[header], partial(sheet.refuse, header)
    blank = pd.DataFrame(np.nan, cells.index, dates.PARTS)
    if len(columns) == 1 and cells.dtype.kind == "m":
        return blank.assign(clock=cells.dt.total_seconds())
    if len(columns) == 1 and cells.dtype.kind == "M":
        wall = seconds(cells.dt.tz_localize(None))
        offset = (wall - seconds(cells)).round() if cells.dt.tz else np.nan
        return blank.assign(day=wall // DAY * DAY, clock=wall % DAY, offset=offset)
    text = sheet.text(header)
    if len(columns) == 1 and is_numeric(sheet, header):
        values = numbers(sheet, header)
        if beside_date and _unit_of_time(unit):
            return blank.assign(clock=values * factor(str(unit), "s"))
        if beside_date and (scale := _unix(values, unit, True)):
            wall = values * scale
            return blank.assign(day=wall // DAY * DAY, clock=wall % DAY, offset=0.0)
        if beside_date and values.max() > 1 and (values.dropna() % 1 == 0).all():
            return blank.assign(clock=_digits(values, refuse))
        if beside_date and 1 < values.max() < SERIAL_1970:
            refuse(values > 1, "is not a time of day. If it counts hours or minutes, set data.units.t")
        if values.max() < 1e6:
            wall = ((values - SERIAL_1970) * DAY).round()  # spreadsheets keep too few decimals for less than a second
            return blank.assign(
                day=wall // DAY * DAY, clock=wall % DAY if values.max() > 1 else wall + SERIAL_1970 * DAY
            )
        text = values.astype("Int64").astype("str")
    for column in columns[1:]:
        text = text + " " + sheet.text(column.header)
    if sheet.layout.dayfirst is None and (order := re.match(r"(dd?|mm?)\W(mm?|dd?)\Wy", (unit or "").lower())):
        sheet.layout.dayfirst = order[1][0] == "d"
    return each_distinct(text, lambda distinct: dates.parse(distinct, sheet.layout, refuse))


def _digits(values: pd.Series, refuse: Refusal) -> pd.Series:
    """0700 or 070000, with or without their first zeros."""
    if values.max() <= 24:
        refuse(values > 0, "could count hours or minutes. Set data.units.t")
    padded = values if values.max() > 2400 else 100 * values
    hours, minutes, rest = padded // 10000, padded // 100 % 100, padded % 100
    if (bad := (padded > 240000) | (padded < 0) | (minutes >= 60) | (rest >= 60)).any():
        refuse(bad, "is not a time of day. If it counts seconds or minutes, set data.units.t")
    return 3600 * hours + 60 * minutes + rest


def _moments(
    sheet: Sheet, columns: Sequence[Column], parts: pd.DataFrame, sensors: pd.Series, frame: Frame, refuse: Refusal
) -> pd.Series:
    wall, offset, own = parts["day"] + parts["clock"].fillna(0), parts["offset"], sheet.layout.timezone
    clock = _header_zone(sheet, columns) or own
    for name in parts["zone"].dropna().unique():
        named = parts["zone"] == name
        offset = offset.mask(named & offset.isna(), _abbreviated(name, clock, wall[named].min(), named, refuse))
    moments, bare = wall - offset, offset.isna() & wall.notna()
    if offset.notna().any() and bare.any() and not clock:
        refuse(bare, "has no offset from UTC, though other rows do. Set data.timezone")
    if bare.any():
        lenient = sheet.layout.clock_change == "skip"
        moments[bare] = localise(wall[bare], clock, sensors[bare], refuse, lenient).fillna(np.inf)
    elif not clock:
        stored = getattr(getattr(sheet.cells[columns[-1].header].dtype, "tz", None), "key", None)
        clock = stored or zone_of(moments.dropna(), offset.dropna())
    frame.timezone, frame.zoneless = own or clock, not (own or clock)
    return moments


def _header_zone(sheet: Sheet, columns: Sequence[Column]) -> str | None:
    for column in reversed(columns):
        said = column.header.replace("_", " ") if "/" not in column.header else column.header
        if place := re.search(r"\b(Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)/[\w/-]+", said):
            return str(zone(place[0]))
        if offset := re.search(rf"\b(?=UTC|GMT)(?:{OFFSET.pattern})\b", said, re.IGNORECASE):
            return str(zone(offset[0]))
        if (short := re.search(ABBREVIATION, column.unit or "", re.IGNORECASE)) and not sheet.layout.timezone:
            raise InputError(
                f"{sheet.source}, column {column.header!r}: {short[0]} can mean several clocks. Set data.timezone, "
                "such as 'America/New_York', or 'UTC-05:00' if the clock never changes."
            )
    return None


def _abbreviated(name: str, clock: str | None, wall: float, rows: pd.Series, refuse: Refusal) -> float:
    """The offset that a zone means by an abbreviation such as CEST."""
    if (offset := offset_of(name)) is not None:
        return offset
    for month in range(-6, 7) if clock else ():
        if ((then := datetime.fromtimestamp(wall + 30 * DAY * month, zone(clock))).tzname() or "").lower() == name:
            return then.utcoffset().total_seconds()  # type: ignore[union-attr]
    refuse(
        rows, f"has {name.upper()!r}, which is no part of a date. If it names a zone, set data.timezone to that zone"
    )
