"""The user's units, clock and direction of positions."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from vsrx.base.clock import UNCLEAR, Refusal, localise, seconds, zone
from vsrx.base.registry import registry
from vsrx.base.units import factor

CLOCKS = ("date", "unix", "time of day")  # units of t that name a moment. A time of day counts as 1 January 1970


class Frame(BaseModel):
    """How the user writes things.

    Inside, t is in seconds (since 1970 on a calendar) and x rises in the direction of flow.
    """

    units: dict[str, str] = {}  # by "t", "x" and quantity; empty if the data have no units
    factors: dict[str, float] = {}  # from those to SI
    falling: bool = False
    timezone: str | None = None
    zoneless: bool = False  # the dates are those of a wall clock that nobody named
    links: dict[
        str, tuple[float, float]
    ] = {}  # on a graph, where each starts on the axis that x then is, and its length
    route: list[str] = []  # the links along which a point that names none is counted
    axes: str = "x"  # of space

    @property
    def plane(self) -> bool:
        return "y" in self.axes

    @property
    def dated(self) -> bool:
        return self.units.get("t") in CLOCKS

    @property
    def typical(self) -> bool:
        """Whether the times are those of a typical day, with no date."""
        return self.units.get("t") == "time of day"

    def header(self, name: str, like: str | None = None) -> str:
        """`name [unit]`, with the unit of `like` if given."""
        unit = self.units.get(like or name, "")
        return name if unit in ("", "date", "time of day") else f"{name} [{unit}]"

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

    def places(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """As the user writes them: `x`, after any `link`; or `x` and `y` of places (N, 2) in a plane."""
        if x.ndim == 2:
            return {name: values / self.factor(name) for name, values in zip("xy", x.T, strict=True)}
        if not self.links:
            return {"x": x / self.factor("x")}
        offsets, lengths = np.array([*self.links.values()]).T
        link = np.searchsorted((offsets[1:] + (offsets + lengths)[:-1]) / 2, np.nan_to_num(x))
        return {"link": np.array([*self.links], object)[link], "x": (x - offsets[link]) / self.factor("x")}

    def moments(self, t: Any) -> pd.DatetimeIndex:
        milliseconds = np.round(np.atleast_1d(t) * 1000)
        return pd.to_datetime(milliseconds, unit="ms", utc=True).tz_convert(zone(self.timezone))

    def stamps(self, t: Any) -> Any:
        """Times for a table: as `show` gives them, with their offset where the zone is known."""
        if not self.typical:
            return self.moments(t) if self.timezone and self.dated else self.show("t", t)
        parts = pd.to_timedelta(np.round(np.atleast_1d(t) * 1000), unit="ms")
        sign, parts = np.where(parts < pd.Timedelta(0), "-", ""), abs(parts).components
        return pd.Index(
            f"{minus}{24 * days + hours:02}:{minutes:02}:{whole:02}{f'.{part:03}' if part else ''}"
            for minus, (days, hours, minutes, whole, part, *_) in zip(sign, parts.to_numpy(), strict=True)
        )

    def localise(self, wall: pd.Series, sensors: pd.Series, refuse: Refusal) -> tuple[pd.Series, str]:
        """For a reader: wall-clock dates as t, and why it is NaN where a clock change leaves it unknown."""
        return localise(seconds(wall), self.timezone, sensors, refuse, lenient=True), UNCLEAR

    def spell(self, name: str, value: float) -> str:
        """One SI value as text, for a message."""
        if name == "t" and self.dated:
            return str(self.stamps(round(value))[0]) if self.typical else f"{self.moments(value)[0]:%Y-%m-%d %H:%M:%S}"
        if name == "x" and self.links:
            link, x = (own[0] for own in self.places(np.array([value])).values())
            return f"{x:.6g} {self.units.get(name, '')}".strip() + f" on {link}"
        return f"{value / self.factor(name):.10g} {self.units.get(name, '')}".strip()

    def local(self, unit: str) -> str:
        """A default unit as is customary with this user's unit of length, and none if their data have none."""
        for default, own in registry().customary.get(self.units.get("x", ""), {}).items():
            unit = unit.replace(default, own)
        return unit if self.units else ""

    def including(self, defaults: dict[str, str]) -> Frame:
        """With default units for quantities that the user's files do not hold."""
        if not self.units:
            return self
        missing = {name: self.local(unit) for name, unit in defaults.items() if name not in self.units}
        factors = {name: self.si(unit) for name, unit in missing.items()}
        return self.model_copy(update={"units": self.units | missing, "factors": self.factors | factors})
