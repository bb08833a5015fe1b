"""What a run's days show. Everything is in SI units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

import vsrx
from vsrx_traffic import bottlenecks, trips
from vsrx_traffic.application import Traffic
from vsrx_traffic.course import Course, courses, everywhere
from vsrx_traffic.days import Day, asked, days_of, time_of_day
from vsrx_traffic.lwr import Diagram
from vsrx_traffic.network.incidents import incidents_of

PIXELS = 400  # times, and places, that a map keeps


@dataclass(frozen=True)
class Map:
    """A day's speeds (times, places) between two times."""

    day: int
    start: float
    end: float
    speed: np.ndarray


class Findings:
    """Totals, queues and trips are of the whole record, and the rest of the days and hours that are asked for."""

    def __init__(self, options: Traffic, run: vsrx.Run) -> None:
        self.options, self.run, self.frame = options, run, run.frame
        self.length = run.frame.local("km")
        self.reference = options.reference_speed or run.frame.si("60 mph" if self.length == "mi" else "100 km/h")
        self.slow = options.congested_below or self.reference / 2
        self.step = max(300.0, run.observations.period)  # of a typical day
        self.everywhere = everywhere(run)
        self.totals = pd.DataFrame(map(self._totals, days_of(self.everywhere)))
        self.drives = [Drive(self, course) for course in courses(options, run) if "speed" in run.quantities]
        self.incidents = incidents_of(run)

    @property
    def days(self) -> int:
        return self.totals["day"].nunique()

    @cached_property
    def queues(self) -> pd.DataFrame:
        return self._once([drive.queues for drive in self.drives], ["head"], ["start"])

    @cached_property
    def activations(self) -> pd.DataFrame:
        return self._once([drive.activations for drive in self.drives], ["from", "to"], ["start"])

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """By days active, then by delay and by duration."""
        tables = [bottlenecks.recurring(drive.activations, drive.marks) for drive in self.drives]
        return self._once(tables, ["from", "to"], []).sort_values(
            ["days", "delay", "active"], ascending=False, ignore_index=True
        )

    def spelt_speed(self, value: float) -> str:
        return f"{self.frame.show('speed', value):.3g} {self.frame.units['speed']}"

    def _once(self, tables: list[pd.DataFrame], distances: list[str], others: list[str]) -> pd.DataFrame:
        """Each drive's rows, with places for distances. What several routes share is given once, at its longest."""
        placed = [
            table.assign(**{name: drive.course.places(table[name].to_numpy(float)) for name in distances})
            for drive, table in zip(self.drives, tables, strict=True)
        ]
        rows = pd.concat(placed, ignore_index=True)
        keys = rows[others].assign(place=rows[distances[0]].round(-2 if "head" in rows else 0))
        repeated = keys.loc[rows.sort_values("queue", ascending=False).index].duplicated() & (len(tables) > 1)
        return rows[~repeated.sort_index()].reset_index(drop=True)

    def _totals(self, day: Day) -> dict[str, float]:
        seen, cell = np.isfinite(day[next(iter(self.run.quantities))]), day.dt * day.dx
        shares = {"covered": seen.mean(), "extrapolated": day["extrapolated"].mean()}
        sums = {"distance": _sum(day["flow"]) * cell, "time": _sum(day["density"]) * cell}
        return (
            {"day": day.number, "observed": day.end - day.start, "delay": _sum(day.delay(self.reference))}
            | sums
            | shares
        )


class Drive:
    """What is found along one course, by distance along it."""

    def __init__(self, found: Findings, course: Course) -> None:
        self.found, self.course, self.maps = found, course, list[Map]()
        self.marks = bottlenecks.marks(course.stations, course.span)
        queues, activations, driven, speeds = zip(*map(self._of_day, days_of(course)), strict=True)
        self.queues, self.activations, self.trips = (
            pd.concat(days, ignore_index=True) for days in (queues, activations, driven)
        )
        self.speeds = pd.concat(speeds)  # by step of the day
        self.asked_trips = self.trips[asked(found.options, found.frame, self.trips["t"].to_numpy())]
        self.reliability = trips.reliability(found.options, found.frame, self.asked_trips, self.free_trip)

    @property
    def free_trip(self) -> float:
        """Seconds, at the road's own free speeds where the readings show them, and else at the reference speed."""
        run, course = self.found.run, self.course
        if self.found.options.reference_speed or not (
            isinstance(run.flux, Diagram) and "free_speed" in run.manifest.reported
        ):
            return course.length / self.found.reference
        paces = np.asarray(run.flux.scales(torch.tensor(course.places(np.linspace(*course.span, 1000))))[1])
        return float(course.length / run.flux.free_speed * np.mean(1 / paces))

    def _of_day(self, day: Day) -> tuple[pd.DataFrame, ...]:
        found = self.found
        delay, chosen = day.delay(found.reference), asked(found.options, found.frame, day.t)
        thinned = day["speed"][:, :: len(day.x) // PIXELS + 1]
        self.maps.append(Map(day.number, day.start, day.end, thinned[:: len(day.t) // PIXELS + 1]))
        return (
            bottlenecks.queues(day, found.slow, delay),
            bottlenecks.activations(day, self.marks, found.slow, delay, chosen),
            trips.trips(day, found.reference),
            pd.DataFrame(thinned[chosen])
            .groupby(time_of_day(found.frame, day.t[chosen]) // found.step * found.step)
            .mean(),
        )


def _sum(values: np.ndarray) -> float:
    return float(np.nansum(values, dtype=float)) if np.isfinite(values).any() else np.nan
