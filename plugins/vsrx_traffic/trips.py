"""Travel times, and their reliability as the US Federal Highway Administration measures it."""

import numpy as np
import pandas as pd
from scipy import ndimage

import vsrx
from vsrx_traffic.application import WEEK, Traffic
from vsrx_traffic.days import Day, clock, in_hours, on_calendar, on_days, time_of_day

PERCENTILES = (10, 50, 80, 95)
FREE = 0.9  # of the reference speed
CELLS_A_STEP = 15.0  # m/s at which a step of a trip crosses one cell


def trips(day: Day, reference: float) -> pd.DataFrame:
    """A departure each minute, or more often in a short record, with its `seconds` if the trip is observed whole."""
    step = 60 if day.end - day.start > 600 else day.dt
    departures = np.arange(np.ceil(day.start / step) * step, day.end, step)
    speed, density = day.onward["speed"], day.onward.get("density")
    if density is not None:  # where a queue may or may not be, the mean pace is slower than the mean speed
        speed = np.where((speed < FREE * reference) & (density > 0), day.onward["flow"] / (density + 1e-12), speed)
    seconds = travel_times(day.t[0] + day.dt * np.arange(len(speed)), day.x, speed, departures)
    guessed = np.any(day["extrapolated"], 1)[((departures - day.start) // day.dt).astype(int).clip(0, len(day.t) - 1)]
    return pd.DataFrame({"t": departures, "seconds": seconds, "extrapolated": guessed}).dropna()


def travel_times(t: np.ndarray, x: np.ndarray, speed: np.ndarray, departures: np.ndarray) -> np.ndarray:
    """Seconds to cross equal cells with these centres, by the midpoint rule on dx/dt = v. NaN where the field ends
    first."""
    dt, dx = t[1] - t[0], x[1] - x[0]
    step, last, goal = min(dt, dx / CELLS_A_STEP), t[-1] + dt / 2, x[-1] + dx / 2

    def at(when: np.ndarray, where: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(speed, [(when - t[0]) / dt, (where - x[0]) / dx], order=1, mode="nearest")

    times, driving = np.full(len(departures), np.nan), np.arange(len(departures))
    place, elapsed = np.full(len(departures), x[0] - dx / 2), 0.0
    while len(driving):
        now = departures[driving] + elapsed
        v = at(now + step / 2, place + step / 2 * np.nan_to_num(at(now, place)))
        arrived = place + step * v >= goal
        times[driving[arrived]] = elapsed + (goal - place[arrived]) / v[arrived]
        going = ~arrived & (now + step < last) & np.isfinite(v)
        driving, place, elapsed = driving[going], (place + step * v)[going], elapsed + step
    return np.where(departures + times <= last, times, np.nan)


def by_time_of_day(frame: vsrx.Frame, table: pd.DataFrame, step: float) -> pd.DataFrame:
    """Indexed by the seconds of the day at which each step begins."""
    since = time_of_day(frame, table["t"].to_numpy())
    groups = table.assign(minutes=table["seconds"] / 60, day=(table["t"] - since).round(-4)).groupby(
        since // step * step
    )
    found = pd.DataFrame({"days": groups["day"].nunique(), "mean [min]": groups["minutes"].mean()})
    for percent in PERCENTILES:
        found[f"{percent}th percentile [min]"] = groups["minutes"].quantile(percent / 100)
    found.insert(0, "departure", [clock(seconds) for seconds in found.index])
    return found.round(2).assign(extrapolated=groups["extrapolated"].any())


def reliability(options: Traffic, frame: vsrx.Frame, table: pd.DataFrame, free: float) -> pd.DataFrame:
    """A row for each period that has trips. `free` is the trip's seconds in free flow."""
    t, periods = table["t"].to_numpy(), {"all": np.ones(len(table), bool)}
    if on_calendar(frame):
        periods |= {"weekdays": on_days(frame, t, WEEK[:5]), "weekends": on_days(frame, t, WEEK[5:])}
    for name, hours in options.peaks.items() if frame.dated else ():
        label = f"{'weekday ' * on_calendar(frame)}{name}, {hours[0]:%H:%M} to {hours[1]:%H:%M}"
        periods[label] = periods.get("weekdays", True) & in_hours(frame, t, hours)
    rows = []
    for name, own in ((name, table[chosen]) for name, chosen in periods.items() if chosen.any()):
        mean, planned = own["seconds"].mean(), own["seconds"].quantile(0.95)
        minutes = {"free flow [min]": free / 60, "mean [min]": mean / 60, "95th percentile [min]": planned / 60}
        indices = {"travel-time index": mean / free, "planning-time index": planned / free}
        buffer = {"buffer index [%]": 100 * (planned - mean) / mean}
        rows.append({"period": name} | minutes | indices | buffer | {"extrapolated": own["extrapolated"].any()})
    return pd.DataFrame(rows).round(2)
