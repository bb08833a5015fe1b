"""Units live at the edges: everything inside vsrx is SI, and counts are plain numbers."""

import re
from collections.abc import Callable
from datetime import UTC
from functools import cache
from typing import Any, NoReturn
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from pydantic import BaseModel

from vsrx.base.errors import InputError
from vsrx.base.registry import registry

Refusal = Callable[[pd.Series, str], NoReturn]  # takes the rows at fault, and why
CLOCKS = ("date", "unix")  # units of t that name a moment on the calendar
SPELLINGS = {"mps": "m/s", "fraction": "1", "-": "1"}


@cache
def _pint() -> Any:
    import pint

    return pint.UnitRegistry()


def spelt(unit: str) -> str:
    """A unit in the words that pint knows."""
    # Lower case, since "KM/H" means a speed far more often than megakelvins per henry.
    text = unit.strip() if "Pa" in unit or "J" in unit else unit.strip().lower()
    words = SPELLINGS | registry().spellings
    return re.sub(r"[a-z]+|^-$", lambda word: words.get(word[0], word[0]), text)


def _parse(unit: str) -> Any:
    text = re.sub(r"/\s*(\d[\d.]*)\s*([a-z]+)", r"/(\1*\2)", spelt(unit))  # count/5min
    if not re.fullmatch(r"([A-Za-z_%/*(). \dµ²³]|\^-?\d(?![\d^*]))*", text) or "**" in text:
        raise InputError(f"unknown unit {unit!r}")
    try:
        return _pint().Quantity(text or "1").to_base_units()
    except Exception:  # pint raises many kinds
        raise InputError(f"unknown unit {unit!r}") from None


@cache
def factor(unit: str, like: str) -> float:
    """What turns a number in `unit` into SI. It must measure the same thing as `like`."""
    parsed = _parse(unit)
    if parsed.dimensionality != _parse(like).dimensionality:
        raise InputError(f"the unit {unit!r} does not measure what {like or 'a plain number'!r} does")
    return float(parsed.magnitude)


def amount(text: str, like: str) -> float:
    """Text such as "100 km/h", in SI. For validators, so it raises ValueError."""
    number, _, unit = text.strip().partition(" ")
    try:
        return float(number) * (factor(unit, like) if unit else 1)
    except InputError as error:
        raise ValueError(str(error)) from None


def zone(name: str | None) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"data.timezone: unknown time zone {name!r}. Write it like 'America/Chicago'.") from None


class Frame(BaseModel):
    """How the user writes things: their units, clock and direction of positions.

    Inside, t is in seconds (since 1970 on a calendar) and x rises in the direction of flow.
    """

    units: dict[str, str] = {}  # by "t", "x" and quantity; empty if the data have no units
    factors: dict[str, float] = {}  # from those to SI
    falling: bool = False
    timezone: str | None = None

    @property
    def dated(self) -> bool:
        return self.units.get("t") in CLOCKS

    def header(self, name: str, like: str | None = None) -> str:
        """`name [unit]`, with the unit of `like` if given."""
        unit = self.units.get(like or name, "")
        return f"{name} [{unit}]" if unit and unit != "date" else name

    def factor(self, name: str) -> float:
        return self.factors.get(name, 1.0) * (-1 if name == "x" and self.falling else 1)

    @staticmethod
    def si(unit: str) -> float:
        """One of any unit, in SI."""
        return factor(unit, unit)

    def show(self, name: str, values: Any) -> Any:
        """SI values in the user's units. Times on a calendar become dates on the user's wall clock."""
        if name == "t" and self.dated:
            return self.moments(values).tz_localize(None)
        return values / self.factor(name)

    def moments(self, t: Any) -> pd.DatetimeIndex:
        return pd.to_datetime(np.round(np.atleast_1d(t) * 1000), unit="ms", utc=True).tz_convert(self.timezone or UTC)

    def localise(self, wall: pd.Series, groups: pd.Series | None, refuse: Refusal) -> pd.Series:
        """Wall-clock times as moments. In an hour that a clock change repeats, a group's first row is the earlier."""
        moments = wall.dt.tz_localize(clock := zone(self.timezone), ambiguous="NaT", nonexistent="NaT")
        if not (unclear := moments.isna() & wall.notna()).any():
            return moments
        same = wall.groupby([wall, wall if groups is None else groups], dropna=False)
        moments = wall.dt.tz_localize(clock, ambiguous=(same.cumcount() == 0).to_numpy(), nonexistent="NaT")
        if (skipped := moments.isna() & wall.notna()).any():
            refuse(skipped, f"does not exist in {self.timezone}: the clocks went forward")
        ordered = wall[unclear].groupby(0 * wall.index[unclear] if groups is None else groups[unclear])
        if (same.transform("size")[unclear] != 2).any() or (ordered.diff() < pd.Timedelta(0)).sum() > ordered.ngroups:
            refuse(unclear, f"happened twice in {clock}, and the rows don't tell which is meant. Add UTC offsets")
        return moments

    def spell(self, name: str, value: float) -> str:
        """One SI value as text, for a message."""
        if name == "t" and self.dated:
            return f"{self.moments(value)[0]:%Y-%m-%d %H:%M:%S}"
        return f"{value / self.factor(name):.10g} {self.units.get(name, '')}".strip()

    def local(self, unit: str) -> str:
        """A default unit as is customary with this user's unit of length, and none if their data have none."""
        for default, own in registry().customary.get(self.units.get("x", ""), {}).items():
            unit = unit.replace(default, own)
        return unit if self.units else ""

    def including(self, defaults: dict[str, str]) -> "Frame":
        """With default units for quantities that the user's files do not hold."""
        if not self.units:
            return self
        missing = {name: self.local(unit) for name, unit in defaults.items() if name not in self.units}
        factors = {name: self.si(unit) for name, unit in missing.items()}
        return self.model_copy(update={"units": self.units | missing, "factors": self.factors | factors})
