"""Fit a diagram's learned parameters to the readings, within physical bounds, and say which they determine."""

from typing import TypeVar

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.spatial import KDTree

import vsrx
from vsrx_traffic.lwr import Diagram

D = TypeVar("D", bound=Diagram)
KMH = 1 / 3.6
BOUNDS = {"free_speed": (20 * KMH, 170 * KMH), "wave_speed": (8 * KMH, 32 * KMH)}
FREE, QUEUED = 70 * KMH, 50 * KMH  # speeds that are surely on one branch of a motorway's diagram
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
        speed = observations.rows["speed"].dropna() if "speed" in read else np.array([np.nan])
        if not (speed > FREE).mean() > ENOUGH:
            known -= {"free_speed", "shape"}
        if not (speed < QUEUED).mean() > ENOUGH:
            known -= {"wave_speed", "jam_density", "shape"}
    return quantities | known


def calibrate(diagram: D, observations: vsrx.Observations) -> D:
    diagram = _inflow(diagram, observations) if "inflow" in diagram.learn and not diagram.inflow else diagram
    if not observations.frame.units:
        return diagram
    rows, bounds = observations.rows, dict(BOUNDS)
    start = {name: getattr(diagram, name) for name in diagram.learn if name != "inflow"}
    if "speed" in observations.quantities and (rows["speed"] > FREE).mean() > ENOUGH:
        start["free_speed"] = float(rows["speed"][rows["speed"] > FREE].quantile(0.7))
    if "density" in observations.quantities:
        densest = float(rows["density"].quantile(0.98))  # not the largest: at a crawl, flow over speed is mostly noise
        bounds["jam_density"] = (max(0.8 * densest, 0.05), max(10 * densest, 2.0))
        start["jam_density"] = max(1.5 * densest, 0.12)
    names = [name for name in start if name in diagram.learn]
    bounds = {name: diagram.bounds.get(name) or bounds.get(name) or diagram.interval(name) for name in names}
    if not names:
        return diagram

    sizes = [np.size(start[name]) for name in names]
    low, high = (np.log(np.repeat([bounds[name][side] for name in names], sizes)) for side in (0, 1))
    first = np.log(np.hstack([start[name] for name in names])).clip(low + 0.02, high - 0.02)

    def values(logs: np.ndarray) -> dict[str, float | tuple[float, ...]]:
        parts = np.split(np.exp(logs), np.cumsum(sizes)[:-1])
        return {n: tuple(p.tolist()) if len(p) > 1 else float(p[0]) for n, p in zip(names, parts, strict=True)}

    read = rows.reindex(columns=["flow", "speed", "density"])
    pairs = np.stack([read["flow"].fillna(read["density"] * read["speed"]), read["speed"]], -1)
    pairs = pairs[np.isfinite(pairs).all(-1)]
    if len(pairs):
        # Between the two branches lie intervals that a front has crossed, and near capacity free flow overshoots
        # what a queue discharges. Neither says where a branch lies.
        flow, speed = (pairs / (np.quantile(pairs, 0.99, axis=0) + 1e-12)).T
        pairs = pairs[(speed < 0.45) | ((speed > 0.75) & (flow < 0.7))]
    if len(pairs) > 20:
        pairs = pairs[:: len(pairs) // 4000 + 1]
        unit = np.quantile(pairs, 0.99, axis=0) + 1e-12

        def distances(logs: np.ndarray) -> np.ndarray:
            """From each reading to the curve of speed against flow: both are measured with error."""
            trial = diagram.with_values(values(logs))
            density = torch.linspace(0, trial.jam_density, 1500, dtype=torch.float64)
            speed = trial.speed(density)
            curve = torch.stack([density * speed, speed], -1).numpy() / unit
            nearest = KDTree(curve).query(pairs / unit)[1].clip(1, len(curve) - 2)
            along = curve[nearest + 1] - curve[nearest - 1]
            offset = pairs / unit - curve[nearest]
            across = (offset[:, 0] * along[:, 1] - offset[:, 1] * along[:, 0]) / np.hypot(*along.T)
            # A faint pull keeps what is not seen where it started. Wave speeds are much alike on all roads, so theirs
            # is firm enough to outweigh a shapeless cloud of readings, though not a clear branch.
            drift = logs - first
            return np.hstack(
                [across, 0.03 * drift, 0.02 * drift[np.repeat(names, sizes) == "wave_speed"].repeat(len(pairs) // 16)]
            )

        first = least_squares(
            distances, first, bounds=(low + 0.01, high - 0.01), loss="cauchy", f_scale=0.01, max_nfev=40
        ).x
    # Training would trade these against real traffic's departures from LWR, so where the scatter has fixed them, or
    # speeds alone never can, they stay. Elsewhere, it goes on learning them.
    settled = len(pairs) > 20 or (observations.quantities == ["speed"] and "jam_density" in names)
    learn = tuple(name for name in diagram.learn if not (settled and name in names))
    return diagram.with_values(values(first) | {"bounds": diagram.bounds | bounds, "learn": learn})


def _inflow(diagram: D, observations: vsrx.Observations) -> D:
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
