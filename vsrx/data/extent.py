"""The span of space and time to reconstruct."""

from datetime import date, datetime, time

import numpy as np
import pandas as pd

from vsrx.base.clock import DAY, zone
from vsrx.base.errors import InputError
from vsrx.base.frame import Frame
from vsrx.base.units import amount
from vsrx.data.coverage import read_times
from vsrx.data.observations import Observations, Table
from vsrx.data.settings import Extent, Moment
from vsrx.geometry.domain import Domain


def domain_of(extent: Extent, observations: Observations) -> Domain:
    """The recipe's extent, or else the data's."""
    frame, t, x, half = observations.frame, observations["t"], observations["x"], observations["duration"] / 2
    times, span = _spans(extent, frame, float(t.min()))
    read = read_times(observations, np.inf)[0] if extent.gap else (float((t - half).min()), float((t + half).max()))
    times = times or read
    if times[0] == times[1]:
        raise InputError("all readings are from one moment. Set domain.t to the span that you want.")
    if extent.region:
        return Domain.over(extent.region, times)
    if graph := observations.graph:
        span = graph.span
    ends = np.array(span) * (-1 if frame.falling else 1) if span else np.array(observations.ends or x)
    span = float(ends.min()), float(ends.max())
    if span[0] == span[1]:
        raise InputError(
            f"all readings are at one place ({frame.spell('x', span[0])}), which gives no field. Add other sensors; "
            "`vsrx inspect` shows what this one holds."
        )
    return Domain(span, times, bool(extent.periodic), graph)


def crop(table: Table, extent: Extent) -> None:
    if table.graph and (extent.x or extent.periodic or extent.geometry):
        raise InputError("a network is filled whole, so domain.x, domain.geometry and domain.periodic must go")
    for name, span in zip("tx", _spans(extent, table.frame, table.rows["t"].min()), strict=True):
        if span:
            values, slack = table.rows[name], 1e-9 * (span[1] - span[0])
            inside = values.between(span[0] - slack, span[1] + slack)
            if not inside.any():
                ends = (values.min(), values.max())
                low, high = (table.frame.model_copy(update={"falling": False}).spell(name, end) for end in ends)
                raise InputError(f"domain.{name} holds no readings: they run from {low} to {high}")
            table.drop("outside the domain", ~inside)
    if extent.region and len(outside := table.rows[~extent.region.holds(table.rows[["x", "y"]].to_numpy())]):
        first, others = outside.iloc[0], outside["sensor"].replace("", None).nunique() - 1
        which = f"the gauge {first['sensor']!r}" if first["sensor"] else "the reading"
        raise InputError(
            f"{first['source']}, row {first['row']}: {which} at x = {table.frame.spell('x', first['x'])}, y = "
            f"{table.frame.spell('y', first['y'])} is outside the geometry{f', as are {others} more' * (others > 0)}. "
            "Check its place and units, or list it under data.exclude."
        )


def _spans(extent: Extent, frame: Frame, first: float) -> tuple[tuple[float, float] | None, tuple[float, float] | None]:
    """The recipe's spans of t and x in SI units, with x as the user counts it."""
    times = None
    if extent.t:
        start, end = (_moment(moment, frame, first) for moment in extent.t)
        if start >= end:
            raise InputError("domain.t must end after it starts")
        times = start, end
    if extent.x:
        low, high = sorted(places(extent, frame.factors.get("x", 1)))
        if low == high:
            raise InputError("domain.x must have two different ends")
    return times, (low, high) if extent.x else None


def places(extent: Extent, unit: float) -> list[float]:
    """`domain.x` in SI, from numbers in a unit or from text that has its own."""
    try:
        return [amount(x, "m") if isinstance(x, str) else x * unit for x in extent.x or ()]
    except ValueError as error:
        raise InputError(f"domain.x: {error}") from None


def _moment(moment: Moment, frame: Frame, first: float) -> float:
    """A number in the data's unit of time, a date, or a time on the data's first day."""
    if isinstance(moment, float):
        return moment * frame.factors.get("t", 1)
    if not frame.dated:
        raise InputError(f"domain.t has {str(moment)!r}, but the data's times are plain numbers")
    text = moment.isoformat() if isinstance(moment, datetime | date | time) else moment
    try:
        if text.startswith("24:00"):
            return _moment("00:00", frame, first + DAY)
        stamp = pd.Timestamp(f"{frame.moments(first)[0]:%Y-%m-%d} {text}" if ":" in text[:3] else text)
        return float((stamp if stamp.tz else stamp.tz_localize(zone(frame.timezone))).timestamp())
    except ValueError as error:
        raise InputError(f"domain.t: {text!r} is not a clear date or time ({error})") from None
