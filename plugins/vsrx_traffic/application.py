"""The traffic application: its options, and the modules that act on them."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import PositiveInt

import vsrx


class Traffic(vsrx.Application):
    """Select a carriageway, screen and combine its detectors, and report bottlenecks, travel times and delay."""

    quantities: ClassVar = {"occupancy": ""}
    labels: ClassVar = ("road", "direction", "lane", "lanes", "imputed")

    road: str | int | None = None
    """The road to keep, where a file has several."""
    direction: str | None = None
    """The direction to keep."""
    lane: str | int | None = None
    """One lane to keep, instead of combining them."""
    lanes: PositiveInt | None = None
    """How many lanes there are, where the file does not say."""
    vehicle_length: Annotated[float, vsrx.Parameter(0, unit="m")] | None = None
    """A vehicle's length plus a loop's, to turn occupancy into density; by default from readings that have both."""
    reference_speed: Annotated[float, vsrx.Parameter(0, unit="km/h")] | None = None
    """Delay is time spent beyond what this speed needs. By default 60 mph on a road in miles, else 100 km/h."""
    congested_below: Annotated[float, vsrx.Parameter(0, unit="km/h")] | None = None
    """A queue is slower than this; by default half the reference speed."""
    check_direction: bool = True
    """Whether to refuse data whose congestion waves clearly run downstream."""

    def select(self, table: vsrx.Table) -> vsrx.Table:
        from vsrx_traffic.screening import select

        return select(self, table)

    def screen(self, table: vsrx.Table) -> vsrx.Table:
        from vsrx_traffic.screening import screen

        return screen(self, table)

    def inspect(self, observations: vsrx.Observations) -> list[vsrx.Section]:
        from vsrx_traffic.health import inspect

        return inspect(observations)

    def answers(self, run: vsrx.Run) -> list[vsrx.Section]:
        from vsrx_traffic.answers import answers

        return answers(self, run)
