"""Linear interpolation, the plainest baseline. Of the law it uses only the usual speed of its waves."""

from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from vsrx.problem.estimator import Estimator

if TYPE_CHECKING:
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem


class Linear(Estimator):
    """Linear interpolation: along each fixed sensor in time and then between them, or else on triangles."""

    in_planes: ClassVar = True

    def fit(self, problem: Problem) -> Estimate:
        from vsrx.problem.estimate import Pointwise

        observations, domain = problem.observations, problem.domain
        slow, fast = problem.flux.speeds(problem.seen_states, problem.seen_at)
        speed = max(float(fast.maximum(-slow).median()), 0.01 * problem.speed)  # makes distance and time comparable
        fixed = _between_gauges if domain.region else _between_sensors
        between = fixed if (observations["sensor"] != "").all() else _on_triangles

        def plane(points: np.ndarray) -> np.ndarray:
            return np.asarray((points - np.array(domain.spans)[:, 0]) / [*[speed] * len(domain.joined), 1])

        read = {name: observations.where(np.isfinite(observations[name])) for name in problem.quantities}

        def field(points: np.ndarray) -> dict[str, np.ndarray]:
            return {name: between(plane(own.points), own[name], plane(points)) for name, own in read.items()}

        return Pointwise(problem.flux, domain, field, observations.resolution(speed))


def _between_sensors(known: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places, total = np.unique(known[:, 0]), np.zeros(len(wanted))
    position = np.interp(wanted[:, 0], places, np.arange(len(places)))
    for i, place in enumerate(places):
        near, own = abs(position - i) < 1, known[:, 0] == place
        total[near] += (1 - abs(position[near] - i)) * np.interp(wanted[near, 1], known[own, 1], values[own])
    return total


def _between_gauges(known: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """On triangles of gauges, and beyond those as at the nearest."""
    import pandas as pd
    from scipy.spatial import Delaunay, KDTree, QhullError

    places, gauge = np.unique(known[:, :2], axis=0, return_inverse=True)
    corners, weights = KDTree(places).query(wanted[:, :2])[1][:, None].repeat(3, 1), np.full((len(wanted), 3), 1 / 3)
    with suppress(QhullError):  # all on one line
        mesh = Delaunay(places)
        inside = (triangle := mesh.find_simplex(wanted[:, :2])) >= 0
        maps = mesh.transform[triangle[inside]]
        shares = np.einsum("nij,nj->ni", maps[:, :2], wanted[inside, :2] - maps[:, 2])
        corners[inside], weights[inside] = (
            mesh.simplices[triangle[inside]],
            np.column_stack([shares, 1 - shares.sum(1)]),
        )
    # Each gauge's readings lie on a stretch of one axis of their own, so that one call interpolates them all.
    first, last = (pd.Series(known[:, 2]).groupby(gauge).agg(end).to_numpy() for end in ("min", "max"))
    apart = 2 * np.ptp(known[:, 2]) or 1
    order = (along := known[:, 2] + apart * gauge).argsort()
    at = wanted[:, 2:].clip(first[corners], last[corners]) + apart * corners
    return np.asarray((np.interp(at, along[order], values[order]) * weights).sum(1))


def _on_triangles(known: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    from scipy.interpolate import griddata
    from scipy.spatial import QhullError

    nearest = np.asarray(griddata(known, values, wanted, "nearest"))
    try:
        inside = griddata(known, values, wanted)
    except QhullError:  # all on one line
        return nearest
    return np.where(np.isnan(inside), nearest, inside)
