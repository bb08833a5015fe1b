"""A run's field a day at a time, and the choice of days and hours that an engineer asks about."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import time
from functools import cached_property

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.application import WEEK, Traffic
from vsrx_traffic.course import Course
from vsrx_traffic.panel import DAY, day_of, wall_clock

LONGEST_TRIP = 3 * 3600.0  # seconds of the next day, in which a late trip may end
QUARTER = 900  # seconds. Every clock's midnight falls on one
MOST_TIMES, MOST_PLACES = 1440, 1500


@dataclass(frozen=True)
class Day:
    """An unbroken part of one day, on equal cells, in SI units. Arrays are (times, places), NaN if unobserved."""

    course: Course
    start: float
    end: float
    horizon: float  # up to which the record goes on unbroken

    @property
    def run(self) -> vsrx.Run:
        return self.course.run

    @cached_property
    def number(self) -> int:
        return int(day_of(self.run.frame, np.array([(self.start + self.end) / 2]))[0])

    @cached_property
    def dt(self) -> float:
        step = max(self.run.estimate(0, 0).resolution[0], self.run.observations.period, DAY / MOST_TIMES / 12)
        return (self.end - self.start) / np.clip(round((self.end - self.start) / step), 2, MOST_TIMES)

    @cached_property
    def t(self) -> np.ndarray:
        return np.arange(self.start + self.dt / 2, self.end, self.dt)

    @cached_property
    def dx(self) -> float:
        length = self.course.length
        return length / np.clip(round(length / self.run.estimate(0, 0).resolution[1]), 20, MOST_PLACES)

    @cached_property
    def x(self) -> np.ndarray:
        return np.arange(self.course.span[0] + self.dx / 2, self.course.span[1], self.dx)

    @cached_property
    def onward(self) -> dict[str, np.ndarray]:
        """The field, with the first hours of the next day after it."""
        t = np.arange(self.t[0], min(self.horizon, self.end + LONGEST_TRIP), self.dt)
        return self.run.grid(t, self.course.places(self.x))

    def __getitem__(self, name: str) -> np.ndarray:
        """`extrapolated` is there whether or not anything is."""
        return self.onward.get(name, np.zeros((len(self.t), len(self.x))))[: len(self.t)]

    def delay(self, reference: float) -> np.ndarray:
        """Vehicle-seconds in each cell, beyond what a reference speed needs."""
        if "flow" not in self.onward:
            return np.full((len(self.t), len(self.x)), np.nan)
        return np.asarray(np.maximum(self["density"] - self["flow"] / reference, 0) * (self.dt * self.dx))


def days_of(course: Course) -> Iterator[Day]:
    """Less than a quarter of an hour beside a midnight joins the day that it touches."""
    run = course.run
    for start, end in run.manifest.spans:
        marks = np.arange(start // QUARTER + 2, end // QUARTER - 1) * QUARTER
        midnights = marks[day_of(run.frame, marks) != day_of(run.frame, marks - 1)].tolist() if len(marks) else []
        for first, last in zip([start, *midnights], [*midnights, end], strict=True):
            yield Day(course, first, last, end)


def day_names(frame: vsrx.Frame, numbers: np.ndarray) -> pd.Index:
    if on_calendar(frame):
        return pd.to_datetime(numbers, unit="D").strftime("%Y-%m-%d %a")
    return pd.Index([f"day {number + 1}" for number in numbers])


def on_calendar(frame: vsrx.Frame) -> bool:
    return frame.dated and not frame.typical


def time_of_day(frame: vsrx.Frame, t: np.ndarray) -> np.ndarray:
    return np.asarray(wall_clock(frame, t) % DAY)


def clock(seconds: float) -> str:
    return f"{round(seconds / 60) // 60:02}:{round(seconds / 60) % 60:02}"


def on_days(frame: vsrx.Frame, t: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Whether each time is on one of these days of the week."""
    return np.isin((day_of(frame, t) + 3) % 7, [WEEK.index(name) for name in names])  # 1970 began on a Thursday


def in_hours(frame: vsrx.Frame, t: np.ndarray, hours: tuple[time, time]) -> np.ndarray:
    """They may run past midnight."""
    start, end = (3600 * moment.hour + 60 * moment.minute for moment in hours)
    return np.asarray((time_of_day(frame, t) - start) % DAY < ((end - start) % DAY or DAY))


def asked(options: Traffic, frame: vsrx.Frame, t: np.ndarray) -> np.ndarray:
    """Whether each time is among the days and hours that the options choose."""
    chosen = on_days(frame, t, options.weekdays())
    return chosen & in_hours(frame, t, options.hours) if options.hours else chosen
