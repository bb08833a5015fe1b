"""Cut a record into overlapping windows of time, and its sensors into folds."""

import math

import numpy as np

from vsrx.base import limits
from vsrx.data.observations import Observations
from vsrx.geometry.domain import Domain
from vsrx.recipe.settings import Windows

BLOCKS = 40  # stretches of time that moving sensors are held out by


def windows(observations: Observations, domain: Domain, settings: Windows) -> list[tuple[float, float]]:
    """Spans of equal length, less those that hold no readings."""
    if not settings.readings:
        return [domain.t]
    t = observations["t"]
    ahead = min(settings.readings, len(t) - 1)
    holds_enough = float(np.median(t[ahead:] - t[: len(t) - ahead])) if len(t) > settings.readings else math.inf
    period = observations.period
    if observations.stations.empty:  # moving sensors' stamps may all differ, so count ten readings as one period
        period = max(period, float(np.median(t[10:] - t[:-10])) if len(t) > 10 else 0)
    length = min(max(holds_enough, 20 * period), settings.stamps * period)
    count = max(1, round(domain.duration / length))
    if count == 1:
        return [domain.t]
    length = domain.duration / count
    used = np.unique(((t - domain.t[0]) // length).clip(0, count - 1))
    limits.refuse_above(len(used), limits.FITS, "windows", "Select a shorter span with domain.t.")
    reach = settings.overlap * length
    starts = (domain.t[0] + used * length).tolist()
    return [(max(start - reach, domain.t[0]), min(start + length + reach, domain.t[1])) for start in starts]


def blend(t: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """A window's weight, which fades smoothly to nothing at its edges. Divided by the sum, it leaves no seam."""
    start, end = window
    s = (np.minimum(t - start, end - t) / (end - start) * 6).clip(0, 1)
    return np.asarray(s * s * (3 - 2 * s) + 1e-12)


def folds(observations: Observations, domain: Domain, count: int) -> list[np.ndarray]:
    """Which readings each fold holds out: whole fixed sensors, and space-time blocks of the rest."""
    places = np.unique(observations.stations)
    # The outermost sensors stay in where there are enough others: a fold without one would be extrapolating.
    inner = places[1:-1] if len(places) > 4 else places if len(places) > 2 else places[:0]
    fixed, x = observations["sensor"] != "", observations["x"]
    unit = domain.unit(observations.points).clip(0, 1 - 1e-9)
    block = (unit[:, 1] * BLOCKS).astype(int) + (unit[:, 0] * 2).astype(int) * (count // 2)
    later = unit[:, 1] > 0  # the initial state stays in too
    held = [np.where(fixed, np.isin(x, inner[k::count]), later & (block % count == k)) for k in range(count)]
    return [mask for mask in held if mask.any() and not mask.all()]
