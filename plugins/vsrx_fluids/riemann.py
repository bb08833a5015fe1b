"""What exact solutions of a single jump have in common."""

from collections.abc import Callable, Sequence

import numpy as np

import vsrx


def rays(initial: vsrx.Steps, ends: Sequence[vsrx.Steps | None], t: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    """(x - x0) / t on the grid, if the scenario is one jump between open ends."""
    if len(initial.states) != 2 or any(ends):
        return None
    return np.asarray((x[None] - initial.edges[1]) / np.maximum(t[:, None], 1e-100))


def root(function: Callable[[float], float], high: float) -> float | None:
    """Where a rising function of a positive number crosses zero, or None if it starts above (a vacuum)."""
    from scipy.optimize import brentq

    if function(1e-12 * high) >= 0:
        return None
    while function(high) < 0:
        high *= 2
    return float(brentq(function, 1e-12 * high, high, xtol=1e-15 * high))
