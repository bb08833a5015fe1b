"""The keys of a recipe that say what to read."""

from datetime import date, datetime, time
from typing import Literal

from pydantic import NonNegativeFloat

from vsrx.base.components import Settings

Moment = float | datetime | date | time | str


class Extent(Settings):
    """The space and time to reconstruct, in the data's units and clock."""

    t: tuple[Moment, Moment] | None = None
    """From and to; by default the data's extent. Readings outside are left out."""
    x: tuple[float, float] | None = None
    """The same in space."""
    periodic: bool = False
    """Whether the two ends are joined."""


class Data(Settings):
    """Sensor files, and how to read tables."""

    files: list[str] = []
    """Paths, relative to the recipe."""
    columns: dict[str, str | list[str]] = {}
    """The file's header for `t`, `x`, a quantity or a label. `t` may list a date and a time. See the data guide."""
    units: dict[str, str] = {}
    """Units by the same names, where headers have none. `t` may be `unix`."""
    interval: NonNegativeFloat = 0.0
    """Each reading is a mean over this long, in seconds if the data have units."""
    stamp: Literal["start", "middle", "end"] = "middle"
    """The moment of its interval that a reading is stamped with."""
    offset: float = 0.0
    """Added to every stamp, in the units of `interval`."""
    timezone: str | None = None
    """Of dates without one, and of the output, such as `America/Chicago`."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is the first of February. Needed only where the dates leave it open."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where the numbers leave it open."""
    position: float | None = None
    """x of a file that has no such column."""
    falling: bool | None = None
    """Whether positions fall in the direction of flow."""
    exclude: list[str | float] = []
    """Sensors to leave out, by name or position."""
