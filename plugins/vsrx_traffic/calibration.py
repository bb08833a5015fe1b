"""Fit a diagram's learned parameters to the readings, within physical bounds, and say which they determine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import least_squares
from scipy.spatial import KDTree

import vsrx
from vsrx_traffic.kriging import WaveProcess
from vsrx_traffic.lwr import Diagram

KMH = 1 / 3.6
BOUNDS = {"free_speed": (20 * KMH, 170 * KMH), "wave_speed": (8 * KMH, 32 * KMH)}
FREE, QUEUED = 70 * KMH, 50 * KMH  # speeds that are surely on one branch of a motorway's diagram
CLEAR = 0.015  # readings lie on a clear branch within this share of their range
LANE_JAM = 0.2  # veh/m: more than any lane holds
LEAST = 10  # readings that show one station's branch
ENOUGH = 0.02  # the share of readings that shows a branch


def determined(diagram: Diagram, observations: vsrx.Observations) -> set[str]:
    read = set(observations.quantities)
    counted = "density" in read or len(read) > 1
    shaped = {"free_speed", "jam_density", "wave_speed", "shape"} & set(diagram.learn)
    if "jam_density" not in shaped and "speed" in read:
        counted = True  # a known diagram turns speed into density
    if not counted:
        quantities = read
    elif read == {"density"} and shaped and observations.frame.units:
        quantities = read  # a road's speeds would come from the diagram's starting guess alone
    else:
        quantities = set(diagram.quantities())
    known = {*diagram.learn} if counted else {"free_speed"} & {*diagram.learn}
    if observations.frame.units:
        free, queued = _regimes(observations)
        if free is None:
            known -= {"free_speed", "shape"}
        if not queued:
            known -= {"wave_speed", "jam_density", "shape"}
    return quantities | (known & {"free_speed"} if observations.graph else known)


def calibrate[D: Diagram](diagram: D, observations: vsrx.Observations) -> D:
    if observations.graph:
        return _by_link(diagram, observations, observations.graph)
    diagram = _inflow(diagram, observations) if "inflow" in diagram.learn and not diagram.inflow else diagram
    names = [name for name in diagram.learn if name != "inflow"]
    if not (names and observations.frame.units):
        return diagram
    read, start, bounds = observations.rows.reindex(columns=["flow", "speed", "density"]), {}, dict(BOUNDS)
    free, queued = _regimes(observations)
    start["free_speed"] = free or np.fmax(diagram.free_speed, read["speed"].max())
    if "density" in observations.quantities:
        densest = read["density"].quantile(0.98)  # not the largest: at a crawl, flow over speed is mostly noise
        start["jam_density"], bounds["jam_density"] = (
            max(1.5 * densest, 0.12),
            (max(0.8 * densest, 0.05), 10 * densest + 1),
        )
    bounds = {name: diagram.bounds.get(name) or bounds.get(name) or diagram.interval(name) for name in names}
    diagram = diagram.with_values({"bounds": diagram.bounds | bounds})
    diagram = _within(diagram, {name: start.get(name, getattr(diagram, name)) for name in names})

    pairs = _branches(np.stack([read["flow"].fillna(read["density"] * read["speed"]), read["speed"]], -1))
    shown = [name for name in names if free or name != "free_speed"]
    fitted, scatter = _fit(diagram, shown, pairs)
    if "wave_speed" in names and scatter > CLEAR and queued:
        # Real queues scatter too widely to show a slope, but their waves can be timed from sensor to sensor.
        timed = _within(diagram, {"wave_speed": WaveProcess(observations, ["speed"]).covariance.wave_speed})
        fitted, _ = _fit(timed, [name for name in shown if name != "wave_speed"], pairs)

    # Training would trade these against real traffic's departures from LWR, so where the scatter has fixed them, or
    # speeds alone never can, they stay. Elsewhere, it goes on learning them.
    settled = len(pairs) or (observations.quantities == ["speed"] and "jam_density" in names)
    fitted = _along_the_road(fitted, observations) if len(pairs) and diagram.uniform else fitted
    return fitted.with_values({"learn": tuple(name for name in diagram.learn if not (settled and name in names))})


def _by_link[D: Diagram](diagram: D, observations: vsrx.Observations, graph: vsrx.Graph) -> D:
    """On a network the diagram only bounds the field, and gives each link's free speed. Its estimator fits the rest."""
    link = graph.link_of(observations["x"])
    speeds = (
        observations.rows.reindex(columns=["speed"])["speed"]
        .groupby(link)
        .quantile(0.85)
        .reindex(range(len(graph.links)))
    )
    free, lanes = np.nan_to_num(speeds.median(), nan=diagram.free_speed), graph.widths
    at = np.column_stack([graph.offsets, graph.offsets + graph.lengths]).ravel().tolist()
    scales = {"width": lanes / lanes.max(), "pace": (speeds / free).fillna(1).clip(lower=0.2).to_numpy()}
    numbers = {"free_speed": float(free), "jam_density": LANE_JAM * float(lanes.max()), "learn": ()}
    return diagram.with_values(numbers | {n: vsrx.Knots(at=at, values=v.repeat(2).tolist()) for n, v in scales.items()})


def _along_the_road[D: Diagram](diagram: D, observations: vsrx.Observations) -> D:
    """Each station's pace, from its light traffic, and its width, from its queues and the most that it carried."""
    rows = observations.rows.query("sensor != ''").reindex(columns=["x", "speed", "flow", "density"])
    if rows["x"].nunique() < 2:
        return diagram
    read = {name: torch.tensor(rows[name].to_numpy()) for name in ("speed", "density")}
    densities = torch.linspace(0, diagram.jam_density, 1000, dtype=torch.float64)
    capacity, top = float((densities * diagram.speed(densities)).max()), rows.groupby("x")["flow"].quantile(0.99)

    def usual(ratios: pd.Series) -> pd.Series:
        groups = ratios.groupby(rows["x"])
        return groups.median().where(groups.count() >= LEAST).interpolate("index", limit_direction="both").fillna(1)

    light = (rows["speed"] > 0.6 * diagram.free_speed) & (rows["flow"] < 0.7 * rows["x"].map(top))
    paces = usual((rows["speed"] / diagram.speed(read["density"]).numpy()).where(light)).clip(0.5, 2)
    speed = read["speed"] / torch.tensor(rows["x"].map(paces).to_numpy())
    ratios = rows["density"] / diagram.infer({"speed": speed.nan_to_num()})[:, 0].numpy()
    widths = np.fmax(usual(ratios.where((speed < 0.45 * diagram.free_speed).numpy())), top / (capacity * paces))
    scales = {"pace": paces, "width": widths.clip(0.1, 10)}
    return diagram.with_values({n: vsrx.Knots(at=v.index.tolist(), values=v.tolist()) for n, v in scales.items()})


def _regimes(observations: vsrx.Observations) -> tuple[float | None, bool]:
    """The usual speed of free flow, if the readings show any, and whether they show queues."""
    if "speed" not in observations.quantities:
        return None, False
    speed = observations.rows["speed"].dropna()
    top = speed.quantile(0.98)
    fast = speed[speed > min(FREE, 0.9 * top)]
    levels_off = (speed > 0.95 * top).mean() > 0.2  # as it does on a road with a low limit
    free = float(fast.quantile(0.7)) if levels_off or (speed > FREE).mean() > 5 * ENOUGH else None
    return free, bool((speed < min(QUEUED, 0.6 * top)).mean() > ENOUGH)


def _within[D: Diagram](diagram: D, values: Mapping[str, Any]) -> D:
    """The diagram with these values, each moved just inside its bounds if need be."""
    inside = {name: np.clip(v, *np.multiply(diagram.bounds[name], [1.01, 0.99])) for name, v in values.items()}
    return diagram.with_values({name: tuple(v.tolist()) if v.size > 1 else v.item() for name, v in inside.items()})


def _branches(pairs: np.ndarray) -> np.ndarray:
    """The readings (N, 2) of flow and speed that say where a branch lies; none if they are too few.

    Between the branches lie intervals that a front has crossed, and near capacity free flow overshoots what a queue
    discharges.
    """
    pairs = pairs[np.isfinite(pairs).all(-1)]
    if len(pairs):
        flow, speed = (pairs / (np.quantile(pairs, 0.99, axis=0) + 1e-12)).T
        pairs = pairs[(speed < 0.45) | ((speed > 0.75) & (flow < 0.7))]
    return pairs[:: len(pairs) // 4000 + 1] if len(pairs) > 20 else pairs[:0]


def _fit[D: Diagram](diagram: D, names: list[str], pairs: np.ndarray) -> tuple[D, float]:
    """Robust orthogonal regression, since flow and speed both have errors. Also the slow readings' median distance."""
    if not (names and len(pairs)):
        return diagram, np.inf
    start, unit = [np.atleast_1d(getattr(diagram, name)) for name in names], np.quantile(pairs, 0.99, axis=0) + 1e-12
    sizes, first, points = [len(values) for values in start], np.log(np.hstack(start)), pairs / unit

    def trial(logs: np.ndarray) -> D:
        return _within(diagram, dict(zip(names, np.split(np.exp(logs), np.cumsum(sizes)[:-1]), strict=True)))

    def distances(logs: np.ndarray) -> np.ndarray:
        tried = trial(logs)
        density = torch.linspace(0, tried.jam_density, 1500, dtype=torch.float64)
        speed = tried.speed(density)
        curve = torch.stack([density * speed, speed], -1).numpy() / unit
        nearest = KDTree(curve).query(points)[1].clip(1, len(curve) - 2)
        along, offset = curve[nearest + 1] - curve[nearest - 1], points - curve[nearest]
        across = (offset[:, 0] * along[:, 1] - offset[:, 1] * along[:, 0]) / np.hypot(*along.T)
        return np.append(across, 0.03 * (logs - first))  # a faint pull keeps what is not seen where it started

    best = least_squares(distances, first, loss="cauchy", f_scale=0.01, max_nfev=40)
    slow = best.fun[: len(points)][points[:, 1] < 0.6]
    return trial(best.x), float(np.median(abs(slow))) if len(slow) else np.inf


def _inflow[D: Diagram](diagram: D, observations: vsrx.Observations) -> D:
    """A reach between each two counting stations, starting from the difference of their mean flows."""
    rows = observations.rows[observations.rows["sensor"] != ""]
    flows = rows.dropna(subset="flow").groupby("x")["flow"].mean() if "flow" in rows else ()
    if len(flows) < 2:
        return diagram.with_values({"learn": tuple(name for name in diagram.learn if name != "inflow")})
    places, means = flows.index.to_numpy(), flows.to_numpy()  # type: ignore[union-attr]
    inflow = np.diff(means) / np.diff(places)
    reach = 2 * float(np.abs(inflow).max()) + 0.1 * float(means.mean() / np.diff(places).mean()) + 1e-12
    bounds = diagram.bounds | {"inflow": (-reach, reach)}
    return diagram.with_values({"inflow": tuple(inflow.tolist()), "reaches": tuple(places.tolist()), "bounds": bounds})
