"""The traffic application: its options, and the modules that act on them."""

from dataclasses import field
from datetime import time
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

from pydantic import PositiveInt

import vsrx

if TYPE_CHECKING:
    import pandas as pd

TOP_SPEED = 250 / 3.6
CORNERS = ["start_longitude", "start_latitude", "end_longitude", "end_latitude"]  # of a segment
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEK = get_args(Weekday)
PEAKS = {"morning peak": (time(6), time(9)), "evening peak": (time(16), time(19))}


class Traffic(vsrx.Application):
    """Select a carriageway, screen and combine its detectors, and report bottlenecks, travel times and delay."""

    quantities: ClassVar = {"occupancy": ""}
    labels: ClassVar = ("road", "direction", "type", "lane", "lanes", "imputed")
    attributes: ClassVar = {"length": "km", "order": ""} | dict.fromkeys(CORNERS, "")
    highest: ClassVar = {"speed": TOP_SPEED, "occupancy": 1}
    synonyms: ClassVar = {
        "x": ["milepost [mi]", "postmile [mi]", "abs pm [mi]", "mile marker [mi]", "kilometre post [km]"],
        "sensor": ["loop", "vds", "tmc", "segment"],
        "speed": ["velocity", "mph [mph]", "kph [km/h]", "kmh [km/h]"],
        "flow": ["volume", "flow rate", "count [veh]", "vehicle count [veh]", "vph [veh/h]"],
        "road": ["highway", "freeway", "fwy"],
        "direction": ["dir"],
        "type": ["lane type"],
        "lanes": ["number of lanes", "number lanes", "num lanes", "lane count"],
        "width": ["lanes", "number of lanes", "number lanes", "num lanes", "lane count"],
        "length": ["miles [mi]"],
        "order": ["road order", "sequence"],
    }
    layouts: ClassVar = [
        {  # NPMRDS, which gives speeds in mph for intervals that start at their stamps
            "columns": {"sensor": "tmc_code", "t": "measurement_tstamp", "speed": "speed"},
            "units": {"speed": "mph"},
            "stamp": "start",
            "clock_change": "skip",
        }
    ]

    road: str | int | None = None
    """The road to keep, where a file has several."""
    direction: str | int | None = None
    """The direction to keep."""
    lane: str | int | None = None
    """One lane to keep, instead of combining them."""
    lanes: PositiveInt | None = None
    """How many lanes there are, where the file does not say."""
    shared_places: Literal["lanes", "roads"] | None = None
    """Whether sensors at one position each count a lane or the whole road. Needed only where no column says."""
    vehicle_length: Annotated[float, vsrx.Parameter(0, unit="m")] | None = None
    """A vehicle's length plus a loop's, to turn occupancy into density; by default from readings that have both."""
    reference_speed: Annotated[float, vsrx.Parameter(0, unit="km/h")] | None = None
    """Delay is time spent beyond what this speed needs. By default 60 mph on a road in miles, else 100 km/h."""
    congested_below: Annotated[float, vsrx.Parameter(0, unit="km/h")] | None = None
    """A queue is slower than this; by default half the reference speed."""
    check_direction: bool = True
    """Whether to take the direction of travel from the readings, and refuse a stated one that they contradict."""
    check_health: bool = True
    """Whether to mask stations on the days when they are dead, stuck or far from their neighbours."""
    days: Literal["all", "weekdays", "weekends"] | tuple[Weekday, ...] = "all"
    """Those that the typical day, the ranking and reliability count, or a list such as `["tue", "wed", "thu"]`."""
    hours: tuple[time, time] | None = None
    """The same for times of day, such as `["15:00", "19:00"]`."""
    peaks: dict[str, tuple[time, time]] = field(default_factory=PEAKS.copy)
    """Weekday periods by name, each with its own row of reliability. By default 06:00 to 09:00 and 16:00 to 19:00."""

    routes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """On a network, routes by name, each as its links in order, to report before the main ones."""
    example: Literal["interchange"] | None = None
    """A network to simulate, if the recipe has no data."""

    def examples(self) -> dict[str, pd.DataFrame]:
        if self.example is None:
            return {}
        from vsrx_traffic.network.example import interchange

        return interchange()

    def weekdays(self) -> tuple[str, ...]:
        named = {"all": WEEK, "weekdays": WEEK[:5], "weekends": WEEK[5:]}
        return named[self.days] if isinstance(self.days, str) else self.days

    def locate(self, sensors: vsrx.Table) -> vsrx.Table:
        from vsrx_traffic.segments import locate

        return locate(sensors)

    def select(self, table: vsrx.Table) -> vsrx.Table:
        from vsrx_traffic.screening import select

        return select(self, table)

    def screen(self, table: vsrx.Table) -> vsrx.Table:
        from vsrx_traffic.screening import screen

        return screen(self, table)

    def inspect(self, observations: vsrx.Observations) -> list[vsrx.Section]:
        from vsrx_traffic.inspection import inspect

        return inspect(observations)

    def answers(self, run: vsrx.Run) -> list[vsrx.Section]:
        from vsrx_traffic.answers import answers

        return answers(self, run)
