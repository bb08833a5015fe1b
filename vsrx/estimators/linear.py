"""Linear interpolation, the plainest baseline. Of the law it uses only the usual speed of its waves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vsrx.problem.estimator import Estimator

if TYPE_CHECKING:
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem


class Linear(Estimator):
    """Linear interpolation: along each fixed sensor in time and then between them, or else on triangles."""

    def fit(self, problem: Problem) -> Estimate:
        from vsrx.problem.estimate import Pointwise

        observations, domain = problem.observations, problem.domain
        slow, fast = problem.flux.speeds(problem.seen_states, problem.seen_at)
        speed = max(float(fast.maximum(-slow).median()), 0.01 * problem.speed)  # makes distance and time comparable
        between = _between_sensors if (observations["sensor"] != "").all() else _on_triangles

        def plane(points: np.ndarray) -> np.ndarray:
            return np.asarray((points - [domain.x[0], domain.t[0]]) / [speed, 1])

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


def _on_triangles(known: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    from scipy.interpolate import griddata
    from scipy.spatial import QhullError

    nearest = np.asarray(griddata(known, values, wanted, "nearest"))
    try:
        inside = griddata(known, values, wanted)
    except QhullError:  # all on one line
        return nearest
    return np.where(np.isnan(inside), nearest, inside)
