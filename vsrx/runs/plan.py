"""Cut a record into overlapping windows of time, and its sensors into folds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vsrx.base import limits
from vsrx.base.clock import DAY
from vsrx.data.coverage import Span
from vsrx.data.observations import Observations
from vsrx.geometry.domain import Domain
from vsrx.recipe.settings import Windows

BLOCKS = 40  # stretches of time that moving sensors are held out by


def windows(observations: Observations, spans: Sequence[Span], settings: Windows) -> list[Span]:
    """Those that hold readings. Each span is cut from its start, so a longer record has mostly the same windows."""
    if not settings.readings:
        return list(spans)
    t, length, found = observations["t"], _length(observations, settings), []
    for start, end in spans:
        last, reach = max(1, round((end - start) / length)) - 1, settings.overlap * length
        own = t[t.searchsorted(start) : t.searchsorted(end, "right")]
        for k in np.unique(((own - start) // length).clip(0, last)).tolist():
            found.append(
                (max(start + k * length - reach, start), end if k == last else start + (k + 1) * length + reach)
            )
        limits.refuse_above(len(found), limits.FITS, "windows", "Select a shorter span with domain.t.")
    return found


def _length(observations: Observations, settings: Windows) -> float:
    """A day, halved or doubled a whole number of times, so that a few more readings do not change it."""
    t, period = observations["t"], observations.period
    if observations.stations.empty:  # moving sensors' stamps may all differ, so count ten readings as one period
        period = max(period, float(np.median(t[10:] - t[:-10])) if len(t) > 10 else 0)
    ahead = settings.readings
    holds_enough = float(np.median(t[ahead:] - t[:-ahead])) if len(t) > ahead else math.inf
    length = min(max(holds_enough, 20 * period), settings.stamps * period, max(DAY, 100 * period))
    return float(DAY * 2.0 ** round(math.log2(length / DAY)))


def fading(share: Any) -> Any:
    """A window's weight at shares of its length, as an array or a tensor. It fades smoothly to nothing at the edges,
    and divided by the sum it leaves no seam."""
    s = (3 - 6 * abs(share - 0.5)).clip(0, 1)
    return s * s * (3 - 2 * s) + 1e-12


def folds(observations: Observations, domain: Domain, count: int) -> list[np.ndarray]:
    """Which readings each fold holds out: whole fixed sensors, and space-time blocks of the rest."""
    fixed, place = observations["sensor"] != "", np.unique(observations.points[:, :-1], axis=0, return_inverse=True)[1]
    places = np.unique(place[fixed])
    # The outermost sensors stay in where there are enough others: a fold without one would be extrapolating.
    inner = places[1:-1] if len(places) > 4 else places if len(places) > 2 else places[:0]
    unit = domain.unit(observations.points).clip(0, 1 - 1e-9)
    block = (unit[:, -1] * BLOCKS).astype(int) + (unit[:, 0] * 2).astype(int) * (count // 2)
    later = unit[:, -1] > 0  # the initial state stays in too
    held = [np.where(fixed, np.isin(place, inner[k::count]), later & (block % count == k)) for k in range(count)]
    return [mask for mask in held if mask.any() and not mask.all()]
