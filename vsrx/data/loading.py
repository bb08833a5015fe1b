"""From files to clean observations and a domain."""

from collections.abc import Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from vsrx.base import limits
from vsrx.base.errors import InputError, nearest, reading
from vsrx.base.units import Frame, zone
from vsrx.data.columns import Columns
from vsrx.data.observations import PLACE, Observations, Table
from vsrx.data.readers import Reader, Screening
from vsrx.data.settings import Data, Extent, Moment
from vsrx.data.sheets import read_sheets
from vsrx.geometry.domain import Domain

Source: TypeAlias = str | Path | pd.DataFrame


def read_observations(
    sources: Sequence[Source],
    own: dict[str, str],
    data: Data,
    extent: Extent,
    readers: list[Reader],
    screening: Screening,
) -> Observations:
    """Read, screen and crop sensor files or DataFrames, for a flux's `own` quantities."""
    zone(data.timezone)
    columns = Columns({**own, **screening.quantities}, data, screening.labels)
    table = screening.select(_gather(_read(sources, readers, columns)))
    if data.falling is not None:
        table.frame.falling = data.falling
    _name_sensors(table)
    _exclude(table, data)
    _merge_repeats(table, columns)
    _crop(table, extent)
    table = screening.screen(table)

    measured = [name for name in own if name in table.rows]
    rows = table.rows.dropna(subset=measured, how="all")[[*PLACE, *measured]]
    if rows.empty or not measured:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in table.masked.items())
        raise InputError(f"no usable readings are left{f' (set aside: {reasons})' if reasons else ''}")
    rows = rows.assign(x=-rows["x"] if table.frame.falling else rows["x"]).sort_values([*PLACE, *measured])
    return Observations(rows.reset_index(drop=True), table.frame.including(own), table.masked)


def domain_of(extent: Extent, observations: Observations) -> Domain:
    """The recipe's extent, or else the data's."""
    frame, t, x, half = observations.frame, observations["t"], observations["x"], observations["duration"] / 2
    times, places = _spans(extent, frame, float(t.min()))
    times = times or (float((t - half).min()), float((t + half).max()))
    ends = np.array(places) * (-1 if frame.falling else 1) if places else x
    places = float(ends.min()), float(ends.max())
    if places[0] == places[1]:
        raise InputError(
            f"all readings are at one place ({frame.spell('x', places[0])}), which gives no field. Add other sensors; "
            "`vsrx inspect` shows what this one holds."
        )
    if times[0] == times[1]:
        raise InputError("all readings are from one moment. Set domain.t to the span that you want.")
    return Domain(places, times, extent.periodic)


def _read(sources: Sequence[Source], readers: list[Reader], columns: Columns) -> list[Table]:
    tables, paths = [], []
    for source in (Path(s) for s in sources if not isinstance(s, pd.DataFrame)):
        inside = sorted(p for p in source.iterdir() if p.is_file() and p.name[0] not in ".~") if source.is_dir() else []
        paths += inside or [source]
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        limits.refuse_above(path.stat().st_size, limits.FILE_BYTES, f"bytes in {path}", "Export a shorter span.")
    for reader in readers:
        mine = []
        for path in paths:
            with reading(path):
                mine += [path] if reader.recognises(path) else []
        if mine:
            tables.append(reader.read(mine, columns.data))
            paths = [path for path in paths if path not in mine]
    for table in [*paths, *(s for s in sources if isinstance(s, pd.DataFrame))]:
        for sheet in read_sheets(table, columns.score, columns.data, limits.ROWS + 1):
            limits.refuse_above(len(sheet.cells), limits.ROWS, f"rows in {sheet.source}", "Export a shorter span.")
            tables.append(columns.table(sheet))
    return tables


def _gather(tables: Sequence[Table]) -> Table:
    """One table, in the first one's units."""
    first = tables[0]
    limits.refuse_above(sum(len(t.rows) for t in tables), limits.ROWS, "readings", "Export a shorter span.")
    for table in tables[1:]:
        names = " and ".join(str(t.rows["source"].iloc[0]) for t in (first, table))
        if bool(table.frame.units) != bool(first.frame.units) or table.frame.dated != first.frame.dated:
            raise InputError(f"{names} cannot be lined up: only one has units, or only one has dates")
        first.frame.units = table.frame.units | first.frame.units
        first.frame.factors = table.frame.factors | first.frame.factors
        for reason, number in table.masked.items():
            first.count(reason, number)
    first.rows = pd.concat([table.rows for table in tables], ignore_index=True)
    return first


def _name_sensors(table: Table) -> None:
    """Name a fixed sensor by its position, where the file names none. Probes and snapshots stay nameless."""
    rows = table.rows
    sensor = rows["sensor"] if "sensor" in rows else pd.Series(np.nan, rows.index, "str")
    moving = rows.groupby(sensor)["x"].transform("nunique") > 1
    times = rows.groupby("source")["t"].transform("nunique")
    visits = rows.groupby(["source", "x"])["t"].transform("nunique")
    # A place is a station if it is read about as often as the file's best one, and that one at most of its moments.
    best = visits.groupby(rows["source"]).transform("max")
    few = rows.groupby("source")["x"].transform("nunique") <= best.clip(lower=30) * 0.5
    fixed = (visits > 1) & ((best >= 0.5 * times) | few) & (visits >= 0.02 * best)
    places = rows["x"][fixed].drop_duplicates()
    names = rows["x"].map(pd.Series([f"{x / table.frame.factors.get('x', 1):.8g}" for x in places], places, "str"))
    rows["sensor"] = sensor.where(sensor.notna(), names.where(fixed)).mask(moving).fillna("").astype("str")


def _exclude(table: Table, data: Data) -> None:
    for sensor in data.exclude:
        rows, name = table.rows, sensor if isinstance(sensor, str) else f"{sensor:.12g}"
        named = rows["sensor"] == name
        if not named.any():
            named = np.isclose(rows["x"] / table.frame.factors.get("x", 1), pd.to_numeric(name, errors="coerce"), 1e-9)
        if not named.any():
            raise InputError(f"data.exclude: no sensor {name!r}. {nearest(name, set(rows['sensor']) - {''})}")
        table.count("excluded by the recipe", named.sum())
        table.rows = rows[~named]


def _merge_repeats(table: Table, columns: Columns) -> None:
    """Drop repeated rows, and join a sensor's quantities from several files. Readings that disagree are an error."""
    rows = table.rows
    key = [*PLACE, *(name for name in columns.labels if name in rows)]
    measured = [name for name in columns.quantities if name in rows]
    repeats = rows.duplicated([*key, *measured])
    table.count("repeated", repeats.sum())
    rows = table.rows = rows[~repeats]
    shared = rows.duplicated(key, keep=False) & (rows["sensor"] != "")
    if not shared.any():
        return
    groups = rows[shared].groupby(key, dropna=False, sort=False)
    for name in measured:
        if (clash := groups[name].transform("nunique") > 1).any():
            number = groups.ngroup()
            a, b, *_ = rows[shared][number == number[clash.idxmax()]].dropna(subset=name).itertuples()
            hint = (
                " If the clocks went back, set data.timezone." if table.frame.dated and not table.frame.timezone else ""
            )
            raise InputError(
                f"{a.source}, row {a.row} and {b.source}, row {b.row} give different values of {name!r} for sensor "
                f"{a.sensor} at {table.frame.spell('t', a.t)}.{hint}"
            )
    table.rows = pd.concat([rows[~shared], groups.first().reset_index()], ignore_index=True)


def _crop(table: Table, extent: Extent) -> None:
    for name, span in zip("tx", _spans(extent, table.frame, table.rows["t"].min()), strict=True):
        if span:
            values, slack = table.rows[name], 1e-9 * (span[1] - span[0])
            inside = values.between(span[0] - slack, span[1] + slack)
            if not inside.any():
                ends = (values.min(), values.max())
                low, high = (table.frame.model_copy(update={"falling": False}).spell(name, end) for end in ends)
                raise InputError(f"domain.{name} holds no readings: they run from {low} to {high}")
            table.count("outside the domain", (~inside).sum())
            table.rows = table.rows[inside]


def _spans(extent: Extent, frame: Frame, first: float) -> tuple[tuple[float, float] | None, tuple[float, float] | None]:
    """The recipe's spans of t and x in SI units, with x as the user counts it."""
    times = places = None
    if extent.t:
        start, end = (_moment(moment, frame, first) for moment in extent.t)
        if start >= end:
            raise InputError("domain.t must end after it starts")
        times = start, end
    if extent.x:
        low, high = sorted(x * frame.factors.get("x", 1) for x in extent.x)
        if low == high:
            raise InputError("domain.x must have two different ends")
        places = low, high
    return times, places


def _moment(moment: Moment, frame: Frame, first: float) -> float:
    """A number in the data's unit of time, a date, or a time on the data's first day."""
    if isinstance(moment, float):
        return moment * frame.factors.get("t", 1)
    if not frame.dated:
        raise InputError(f"domain.t has {str(moment)!r}, but the data's times are plain numbers")
    text = moment.isoformat() if isinstance(moment, datetime | date | time) else moment
    try:
        stamp = pd.Timestamp(f"{frame.moments(first)[0]:%Y-%m-%d} {text}" if ":" in text[:3] else text)
        return float((stamp if stamp.tz else stamp.tz_localize(zone(frame.timezone))).timestamp())
    except ValueError as error:
        raise InputError(f"domain.t: {text!r} is not a clear date or time ({error})") from None
