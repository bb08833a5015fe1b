"""Queues, and the bottlenecks that hold them. Everything is in SI units."""

import numpy as np
import pandas as pd
from scipy import ndimage

from vsrx_traffic.days import Day

SETTLED = 300.0  # seconds: queues are found in the speed averaged over this long, and must last as long
ACTIVE, PAUSE = 900.0, 600.0  # seconds for which a bottleneck must hold a queue, and for which it may let go
RELEASE = 32 / 3.6  # a gain in speed to the next station that marks a bottleneck, even within a longer queue
HOVERING = 4 / 3  # times the speed of a queue: stretches below this join the queues on both sides of them
PROBE_GAP = 400.0  # metres to which probes alone place one
SIZES = dict.fromkeys(["queue", "delay"], float) | {"extrapolated": bool}
QUEUES = dict.fromkeys(["head", "start", "end"], float) | SIZES | {"note": str}
ACTIVATIONS = {"day": int, "gap": int} | dict.fromkeys(["from", "to", "start", "end", "active"], float) | SIZES


def settled(t: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """The speed over a few minutes, and unbounded where it is unknown."""
    width = max(1, round(min(SETTLED, np.ptp(t) / 5) / (t[1] - t[0])))
    return (
        pd.DataFrame(speed)
        .rolling(width, min_periods=1, center=True)
        .mean()
        .where(np.isfinite(speed), np.inf)
        .to_numpy()
    )


def queues(day: Day, slow: float, delay: np.ndarray) -> pd.DataFrame:
    """Each connected queue's usual head, its start and end, its greatest length and its delay."""
    labels, found = ndimage.label(settled(day.t, day["speed"]) < slow)[0], []
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        (rows, columns), queue = box, labels[box] == number
        if len(queue) * day.dt >= min(SETTLED, np.ptp(day.t) / 5) and queue.shape[1] > 2:
            head = int(np.quantile(columns.stop - 1 - queue[:, ::-1].argmax(1), 0.5, method="higher"))
            notes = ["head beyond the road's end"] * (head == len(day.x) - 1)
            notes += ["tail beyond its start"] * (columns.start == 0)
            when = day.t[rows.start] - day.dt / 2, day.t[rows.stop - 1] + day.dt / 2
            sizes = queue.sum(1).max() * day.dx, delay[box][queue].sum(), day["extrapolated"][box][queue].any()
            found.append((day.x[head] + day.dx / 2, *when, *sizes, "; ".join(notes)))
    return pd.DataFrame(found, columns=[*QUEUES]).astype(QUEUES)


def marks(stations: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    """The places between which bottlenecks are told apart: the stations, or else even steps."""
    places = np.unique(stations)
    return places if len(places) > 1 else np.linspace(*span, max(2, round(np.ptp(span) / PROBE_GAP) + 1))


def activations(day: Day, places: np.ndarray, slow: float, delay: np.ndarray, asked: np.ndarray) -> pd.DataFrame:
    """Each time that a queue's head stays in one gap between places. The last gap is what lies beyond them.

    A queue's delay goes to the nearest head downstream, so none is counted twice.
    """
    speed, gaps = settled(day.t, day["speed"]), np.arange(len(places))
    read = day.run.observations.between(day.start, day.end).rows
    read = read[read.get("speed", read["t"]).notna()]
    working = gaps[np.isin(places, day.course.distances(read["x"].to_numpy()))]
    working = working if len(working) and (read["sensor"] != "").all() else gaps
    at = settled(day.t, day.run.grid(day.t, day.course.places(places[working]))["speed"])
    ahead = np.pad(at, [(0, 0), (0, 2)], constant_values=np.inf)
    ended = np.minimum(ahead[:, 1:-1], ahead[:, 2:]) >= slow  # one station that hovers about the limit ends no queue
    heads = (at < slow) & (ended | (ahead[:, 1:-1] >= at + RELEASE)) & asked[:, None]

    queued, cells = (
        speed < HOVERING * slow,
        np.searchsorted(day.x + day.dx / 2, places[working]).clip(0, len(day.x) - 1),
    )
    queued[:, cells] |= heads
    runs = ndimage.label(queued, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])[0]
    unclaimed, found = queued.copy(), []
    pause, least = round(PAUSE / day.dt), min(ACTIVE, np.ptp(day.t) / 5)
    for k in np.flatnonzero(heads.any(0)):
        times, beyond = np.flatnonzero(heads[:, k]), k + 1 == len(working)
        for own in np.split(times, np.flatnonzero(np.diff(times) > pause + 1) + 1):
            if len(own) * day.dt >= max(least, (np.ptp(own) + 1) * day.dt / 2):
                end = day.course.span[1] if beyond else places[working[k + 1]]
                held = (runs[own] == runs[own, cells[k], None]) & (day.x <= end)
                lost = delay[own][held & unclaimed[own]].sum()
                unclaimed[own] &= ~held
                when = day.t[own[0]] - day.dt / 2, day.t[own[-1]] + day.dt / 2, len(own) * day.dt
                sizes = (
                    max(1, (held & (speed[own] < slow)).sum(1).max()) * day.dx,
                    lost,
                    day["extrapolated"][own][held].any(),
                )
                found.append((day.number, working[k], places[working[k]], np.nan if beyond else end, *when, *sizes))
    return pd.DataFrame(found, columns=[*ACTIVATIONS]).astype(ACTIVATIONS)


def recurring(found: pd.DataFrame, places: np.ndarray) -> pd.DataFrame:
    """A row for each gap.

    Where a station was out, a head lies in one of several gaps, and counts for the one that is most often active.
    """
    ends = np.searchsorted(places, found["to"].fillna(np.inf))
    usual = np.bincount(found["gap"][ends == found["gap"] + 1], minlength=len(places))
    found = found.assign(gap=[gap + usual[gap:end].argmax() for gap, end in zip(found["gap"], ends, strict=True)])
    daily = found.groupby(["gap", "day"]).agg(
        {
            "start": "min",
            "end": "max",
            "active": "sum",
            "queue": "max",
            "delay": lambda v: v.sum(min_count=1),
            "extrapolated": "any",
        }
    )
    gaps, bounds = (
        daily.groupby("gap"),
        found.assign(width=found["to"] - found["from"]).sort_values("width").groupby("gap"),
    )
    table = bounds[["from", "to"]].first(skipna=False).assign(days=gaps.size(), active=gaps["active"].median())
    table = table.assign(
        queue=gaps["queue"].median(), longest=gaps["queue"].max(), delay=gaps["delay"].sum(min_count=1)
    )
    table = table.assign(
        starts=gaps["start"].agg(list), ends=gaps["end"].agg(list), extrapolated=gaps["extrapolated"].any()
    )
    return table.reset_index(drop=True)
