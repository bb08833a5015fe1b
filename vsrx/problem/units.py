"""Units live at the edges: everything inside vsrx is SI, with vehicles counted as plain numbers."""

import re
from datetime import UTC
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from vsrx.errors import InputError

CLOCKS = ("date", "unix")  # units of t that name a moment on the calendar
SPELLINGS = {"kmh": "km/h", "kmph": "km/h", "km/hr": "km/h", "vph": "veh/h", "mps": "m/s", "fraction": "1", "-": "1"}


@cache
def _registry() -> Any:
    import pint

    units: Any = pint.UnitRegistry()
    units.define("vehicle = 1 = veh = vehs")
    return units


def _parse(unit: str) -> Any:
    # Lower case, since "KM/H" means a speed far more often than megakelvins per henry.
    text = unit.strip() if "Pa" in unit or "J" in unit else unit.strip().lower()
    text = re.sub(r"/\s*(\d[\d.]*)\s*([a-z]+)", r"/(\1*\2)", SPELLINGS.get(text, text))  # veh/5min
    if not re.fullmatch(r"([A-Za-z_%/*(). \dµ²³]|\^-?\d(?![\d^*]))*", text) or "**" in text:
        raise InputError(f"unknown unit {unit!r}")
    try:
        return _registry().Quantity(text or "1").to_base_units()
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


class Frame(BaseModel):
    """How the user writes things: their units, clock and direction of mileposts.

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

    def show(self, name: str, values: Any) -> Any:
        """SI values in the user's units. Times on a calendar become dates on the user's wall clock."""
        if name == "t" and self.dated:
            return self.moments(values).tz_localize(None)
        return values / self.factor(name)

    def moments(self, t: Any) -> pd.DatetimeIndex:
        return pd.to_datetime(np.round(np.atleast_1d(t) * 1000), unit="ms", utc=True).tz_convert(self.timezone or UTC)

    def spell(self, name: str, value: float) -> str:
        """One SI value as text, for a message."""
        if name == "t" and self.dated:
            return f"{self.moments(value)[0]:%Y-%m-%d %H:%M:%S}"
        return f"{value / self.factor(name):.10g} {self.units.get(name, '')}".strip()

    def local(self, unit: str) -> str:
        """A default unit as this user would have it: in miles if their road is, and none if their data have none."""
        if self.units.get("x") in ("mi", "mile", "miles"):
            return unit.replace("km/h", "mph").replace("km", "mi")
        return unit if self.units else ""

    def including(self, defaults: dict[str, str]) -> "Frame":
        """With default units for quantities that the user's files do not hold."""
        if not self.units:
            return self
        missing = {name: self.local(unit) for name, unit in defaults.items() if name not in self.units}
        factors = {name: factor(unit, unit) for name, unit in missing.items()}
        return self.model_copy(update={"units": self.units | missing, "factors": self.factors | factors})
