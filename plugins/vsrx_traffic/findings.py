"""What a run's days show, gathered in one pass over them. Everything is in SI units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

import vsrx
from vsrx_traffic import bottlenecks, trips
from vsrx_traffic.application import Traffic
from vsrx_traffic.days import Day, asked, days_of, time_of_day
from vsrx_traffic.lwr import Diagram

PIXELS = 400  # times, and places, that a map keeps


@dataclass(frozen=True)
class Map:
    """A day's speeds (times, places) between two times."""

    day: int
    start: float
    end: float
    speed: np.ndarray


class Findings:
    """`totals`, `queues` and `trips` are of the whole record, and the rest of the days and hours that are asked for."""

    def __init__(self, options: Traffic, run: vsrx.Run) -> None:
        self.options, self.run, self.frame = options, run, run.frame
        self.length = run.frame.local("km")
        self.reference = options.reference_speed or run.frame.si("60 mph" if self.length == "mi" else "100 km/h")
        self.slow = options.congested_below or self.reference / 2
        self.places = bottlenecks.marks(run.observations.stations.to_numpy(), run.domain.x)
        self.step = max(300.0, run.observations.period)  # of a typical day
        self.maps: list[Map] = []
        parts = [self._of_day(day) for day in days_of(run)]
        tables = {name: pd.concat([part[name] for part in parts], ignore_index=name != "speeds") for name in parts[0]}
        self.totals, self.queues, self.trips = (
            tables.get(name, pd.DataFrame()) for name in ("totals", "queues", "trips")
        )
        self.activations, self.speeds = (tables.get(name, pd.DataFrame()) for name in ("activations", "speeds"))

    @cached_property
    def asked_trips(self) -> pd.DataFrame:
        return (
            self.trips[asked(self.options, self.frame, self.trips["t"].to_numpy())] if len(self.trips) else self.trips
        )

    @cached_property
    def reliability(self) -> pd.DataFrame:
        table = self.asked_trips
        return trips.reliability(self.options, self.frame, table, self.free_trip) if len(table) else table

    @cached_property
    def ranked(self) -> pd.DataFrame:
        return bottlenecks.recurring(self.activations, self.places)

    def spelt_speed(self, value: float) -> str:
        return f"{self.frame.show('speed', value):.3g} {self.frame.units['speed']}"

    @property
    def days(self) -> int:
        return self.totals["day"].nunique()

    @property
    def free_trip(self) -> float:
        """Seconds, at the road's own free speeds where the readings show them, and else at the reference speed."""
        run, x = self.run, np.linspace(*self.run.domain.x, 1000)
        if self.options.reference_speed or not (
            isinstance(run.flux, Diagram) and "free_speed" in run.manifest.reported
        ):
            return run.domain.length / self.reference
        paces = np.asarray(run.flux.scales(torch.tensor(x))[1])
        return float(run.domain.length / run.flux.free_speed * np.mean(1 / paces))

    def _of_day(self, day: Day) -> dict[str, pd.DataFrame]:
        delay, seen, cell = (
            day.delay(self.reference),
            np.isfinite(day[next(iter(self.run.quantities))]),
            day.dt * day.dx,
        )
        totals = {"day": day.number, "observed": day.end - day.start, "covered": seen.mean(), "delay": _sum(delay)}
        totals |= {"distance": _sum(day["flow"]) * cell, "time": _sum(day["density"]) * cell}
        found = {"totals": pd.DataFrame([totals | {"extrapolated": day["extrapolated"].mean()}])}
        if "speed" in self.run.quantities:
            speed, chosen = day["speed"], asked(self.options, self.frame, day.t)
            thinned = speed[:, :: len(day.x) // PIXELS + 1]
            self.maps.append(Map(day.number, day.start, day.end, thinned[:: len(day.t) // PIXELS + 1]))
            active = bottlenecks.activations(day, self.places, self.slow, delay, chosen)
            steps = time_of_day(self.frame, day.t[chosen]) // self.step * self.step
            found |= {"queues": bottlenecks.queues(day, self.slow, delay), "trips": trips.trips(day, self.reference)}
            found |= {"activations": active, "speeds": pd.DataFrame(thinned[chosen]).groupby(steps).mean()}
        return found


def _sum(values: np.ndarray) -> float:
    return float(np.nansum(values, dtype=float)) if np.isfinite(values).any() else np.nan
