"""From the fits on a network to one estimate, with its spread and its incidents."""

from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.interpolate import make_interp_spline

import vsrx
from vsrx_traffic.network.descent import Fits
from vsrx_traffic.network.setting import Setting
from vsrx_traffic.network.sites import gaps_of

NEAR = 200.0  # metres over which what the law leaves of a station's speed fades
# What no fit shows, as standard deviations: of a cell's speed, as a share of free flow's, in free flow and in a queue;
# and of a count, over its square root.
SCATTER, IN_QUEUE, POISSON = 0.024, 0.09, 1.0
HELD, QUEUED, BRIEFEST = 0.45, 30.0, 150.0  # an incident's least hold, the vehicles that it stores, and its seconds


def estimate(problem: vsrx.Problem, setting: Setting, fits: Fits, other: vsrx.Estimate | None) -> vsrx.Estimate:
    """The fits' weighted mean. It gives way to another estimate as far as the law fails."""
    mesh, graph, domain = setting.mesh, setting.graph, problem.domain
    x = np.union1d(mesh.centres[mesh.inner], np.append(graph.offsets, graph.offsets + graph.lengths))
    t, cells = np.linspace(*domain.t, 2 * setting.frames + 1), mesh.cell_of(x)
    density, flow = (values.numpy()[..., cells] for values in (fits.density, fits.flow))
    free, weights = setting.free[mesh.link[cells]], fits.weights
    speed = np.minimum((flow + 1e-4 * free) / (density + 1e-4), 1.15 * free)
    middles, found = setting.start + setting.frame * (np.arange(setting.frames) + 0.5), {}
    for name, values in {"density": density, "speed": speed, "flow": flow}.items():
        mean = np.tensordot(weights, values, 1)
        moments = make_interp_spline(middles, np.stack([mean, np.tensordot(weights, (values - mean) ** 2, 1)], 1), 1)
        found[name], found[f"{name} spread"] = moments(t.clip(*middles[[0, -1]])).swapaxes(0, 1)
    _meet_the_stations(found, setting, t, x)
    if other:
        given, law = other(np.stack(np.broadcast_arrays(x, t[:, None]), -1).reshape(-1, 2)), fits.trust
        for name in ("density", "speed", "flow"):
            theirs, spread = (given[key].reshape(len(t), -1) for key in (name, f"{name} spread"))
            apart = law * (found[name] - theirs) ** 2 + spread**2
            found[f"{name} spread"] = law * found[f"{name} spread"] + (1 - law) * apart
            found[name] = law * found[name] + (1 - law) * theirs

    queued = (1 - found["speed"] / free).clip(0)
    vehicles = np.maximum(found["flow"] * setting.frame, 1)
    scatter = free * (SCATTER * (1 + 10 / vehicles) ** 0.5 + 4 * IN_QUEUE * queued * (1 - queued))
    noise = {"speed": scatter, "flow": POISSON * vehicles**0.5 / setting.frame}
    noise["density"] = np.hypot(noise["flow"] / free, found["density"] * scatter / free)
    found |= {f"{name} spread": np.sqrt(found[f"{name} spread"] + own**2) for name, own in noise.items()}
    values = torch.tensor(np.stack([*found.values()]))
    result = vsrx.Gridded(problem.flux, domain, list(found), values, (setting.frame, mesh.size), x.tolist())
    result.banded, result.events = True, incidents(setting, fits) if fits.trust > 0.5 else []
    return result


def _meet_the_stations(found: dict[str, np.ndarray], setting: Setting, t: np.ndarray, x: np.ndarray) -> None:
    """Weaving slows traffic without a queue, which the law cannot. Density changes with the speed, and flow stays."""
    link, change = setting.graph.link_of(x), np.zeros_like(found["speed"])
    for place, own in setting.rows.query("sensor != '' and speed > 0").groupby("x"):
        fitted = np.interp(own["t"], t, found["speed"][:, abs(x - place).argmin()])
        near, read = link == own["link"].iloc[0], abs(t[:, None] - own["t"].to_numpy()).min(1) <= own["duration"].max()
        change[:, near] += np.outer(
            np.interp(t, own["t"], own["speed"] - fitted) * read, np.exp(-abs(x[near] - place) / NEAR)
        )
    speed = np.maximum(found["speed"] + change, found["speed"] / 2)
    found["density"], found["speed"] = found["density"] * np.sqrt((found["speed"] + 1) / (speed + 1)), speed


def incidents(setting: Setting, fits: Fits) -> list[dict[str, Any]]:
    """In each gap between stations, the times at which most fits hold up a queue."""
    mesh, weights, found = setting.mesh, fits.weights, []
    stations = np.unique(setting.rows.query("sensor != ''")["x"])
    lengths = np.where(mesh.inner, mesh.widths[:, 0], 0)
    stored = (fits.density.numpy() - fits.flow.numpy() / setting.free[mesh.link]) * lengths
    for cells, _, next_station in gaps_of(setting):
        held, links = fits.held.numpy()[..., cells], mesh.link[cells]
        before, after = _gap(setting, stations, mesh.centres[cells[0]])
        flowing = (
            setting.slow(next_station)[: setting.frames] < 0.5 if next_station else True
        )  # or the cause lies beyond
        share = weights @ (held.max(-1) > HELD) * flowing
        near = np.isin(mesh.link, links) | np.isin(setting.graph.nodes[1, mesh.link], setting.graph.nodes[0, links])
        queue = weights @ stored[..., near].sum(-1)
        labels = ndimage.label(ndimage.binary_closing(np.pad(share > 1 / 3, 2), np.ones(3))[2:-2])[0]
        for (frames,) in ndimage.find_objects(labels):
            grown = queue[frames].max() - queue[max(frames.start - 3, 0)] * bool(frames.start)
            if (frames.stop - frames.start) * setting.frame >= BRIEFEST and grown >= QUEUED:
                profile = weights @ held[:, frames].mean(1)
                middle = cells[np.searchsorted(profile.cumsum(), profile.sum() / 2)]
                start, end = setting.start + setting.frame * np.array([frames.start, frames.stop])
                sizes = {
                    "passed": weights @ fits.flow.numpy()[:, frames, cells[-1]].mean(1),
                    "vehicles": grown,
                    "share": share[frames].max(),
                }
                where = {"x": mesh.centres[middle], "from": before, "to": after, "start": start, "end": end}
                found.append({"event": "incident"} | {name: float(value) for name, value in (where | sizes).items()})
    return found


def _gap(setting: Setting, stations: np.ndarray, place: float) -> tuple[float, float]:
    """The stations before and after a place, along its route. One is NaN if there is none."""
    link = setting.graph.link_of(np.array([place]))[0]
    route = next(route for route in setting.routes if link in route.own)
    offsets = route.distances(stations) - route.distances(np.array([place]))
    before, after = (stations[side][abs(offsets[side]).argsort()] for side in (offsets < 0, offsets > 0))
    return before[0] if len(before) else np.nan, after[0] if len(after) else np.nan
