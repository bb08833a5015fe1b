"""The keys of a recipe that say what to read."""

from datetime import date, datetime, time
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import NonNegativeFloat

from vsrx.base.components import Settings
from vsrx.geometry.region import Region
from vsrx.geometry.shapes import Geometry
from vsrx.laws.parameters import Parameter

Moment = float | datetime | date | time | str


class Extent(Settings):
    """The space and time to reconstruct, in the data's units and clock."""

    t: tuple[Moment, Moment] | None = None
    """From and to; by default the data's extent. Readings outside are left out."""
    x: tuple[float | str, float | str] | None = None
    """The same in space. Text such as `"2.5 km"` has its own unit."""
    geometry: Geometry | None = None
    """An interval, or a region of the plane, in place of `x`."""
    periodic: bool | tuple[bool, bool] = False
    """Whether the two ends are joined. In a plane, that may be said of x and of y in turn."""
    gap: Annotated[float, Parameter(0, unit="s")] | None = None
    """A longer time with no reading is left empty. By default the law fills it."""
    reach: Annotated[float, Parameter(0, unit="m")] | None = None
    """With `gap`: further beyond the last working sensor, the field is empty, or extrapolated if `x` is set."""

    @property
    def region(self) -> Region | None:
        if not self.geometry or self.geometry.box.shape[1] == 1:
            return None
        joined = self.periodic if isinstance(self.periodic, tuple) else (self.periodic, self.periodic)
        return _region(self.geometry.model_dump_json(), joined)


@lru_cache(4)
def _region(geometry: str, joined: tuple[bool, bool]) -> Region:
    """The same one each time, so that its outline is found once."""
    return Region(Geometry.model_validate_json(geometry), joined)


class Layout(Settings):
    """How to read one kind of table."""

    columns: dict[str, str | list[str]] = {}
    """The file's header for `t`, `x`, a quantity or a label. `t` may list a date and a time. See the data guide."""
    units: dict[str, str] = {}
    """Units by the same names, where headers have none. `t` may be `unix` or `excel`."""
    interval: NonNegativeFloat | None = None
    """Each reading is a mean over this long, in seconds if the data have units."""
    stamp: Literal["start", "middle", "end", "within"] | None = None
    """The moment of its interval that a reading is stamped with; by default the middle. `within` is any moment of an
    interval that starts on the round clock. Given this, `interval` is by default the usual step between stamps."""
    offset: float | None = None
    """Added to every stamp, in the units of `interval`."""
    timezone: str | None = None
    """Of dates without one, and of the output, such as `America/Chicago` or `UTC-06:00`."""
    clock_change: Literal["refuse", "skip"] | None = None
    """For rows in an hour that the clocks skip, or repeat while the rows do not; by default `refuse`."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is the first of February. Needed only where the dates leave it open."""
    yearfirst: bool | None = None
    """Whether 24-03-14 is in 2024."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where the numbers leave it open."""
    missing: list[float] | None = None
    """The numbers that stand for no reading. By default the usual codes, where they cannot be readings."""
    position: float | None = None
    """x of a file that has no such column."""

    def under(self, other: Layout) -> Layout:
        """With whatever `other` sets in the place of its own."""
        changes = other.model_dump(include=set(Layout.model_fields), exclude_defaults=True)
        tables = {"columns": self.columns | other.columns, "units": self.units | other.units}
        return Layout.model_validate(self.model_dump(include=set(Layout.model_fields)) | changes | tables)


class Data(Layout):
    """Sensor files, and how to read tables."""

    interval: NonNegativeFloat = 0.0
    stamp: Literal["start", "middle", "end", "within"] = "middle"
    offset: float = 0.0
    files: list[str] = []
    """Paths, relative to the recipe."""
    layouts: dict[str, Layout] = {}
    """By any name, the keys above for tables of another kind: those that have all of its `columns`."""
    falling: bool | None = None
    """Whether positions fall in the direction of flow."""
    exclude: list[str | float] = []
    """Sensors to leave out, by name or position."""
