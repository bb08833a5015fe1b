"""How noisy readings are, judged from the readings alone."""

import numpy as np
from scipy.spatial import KDTree

from vsrx.data.observations import Observations

HALF_WIDTHS = (1, 2, 4, 8, 16)  # in readings
CONFIDENCE = 1.5  # standard deviations
TRACKED = 0.35  # over the root of N, the most between neighbours on tracks in a unit square. At random it is 0.47
NORMAL_MEDIAN = 0.6745  # of the size of a standard normal number


def noise_along(*series: np.ndarray) -> float:
    """The standard deviation of the noise on some runs of readings, from their third differences.

    The median takes no notice of jumps or of smooth change, nor of rounding, which is therefore counted apart.
    """
    third = np.concatenate([np.diff(values, 3) for values in series])
    if len(third) < 8:
        return 0.0
    levels = np.unique(np.concatenate(series))
    gaps = np.diff(levels)
    rounded = len(levels) > 8 and np.median(gaps) < 1.5 * np.quantile(gaps, 0.2) and (third == 0).mean() > 0.1
    return float(max(np.median(abs(third)) / NORMAL_MEDIAN / np.sqrt(20), rounded and np.median(gaps) / np.sqrt(12)))


def noise_of(observations: Observations, name: str) -> float:
    """Along each fixed sensor in time. With none, along each snapshot in space or each track, if that shows less."""
    rows = observations.rows.dropna(subset=name)
    fixed = rows["sensor"] != ""
    groups = rows[fixed].groupby("sensor")[name] if fixed.any() else rows.groupby("t")[name]
    series = [values.to_numpy() for _, values in groups if len(values) > 3]
    along = noise_along(*series, np.empty(0))
    if fixed.any() or len(rows) < 8:
        return along
    points, values = rows.filter(["x", "y", "t"]).to_numpy(), rows[name].to_numpy()
    points = points / (np.ptp(points, axis=0) + 1e-300)
    distances, neighbours = KDTree(points).query(points, [2])  # which, for a moving sensor, are its own next readings
    if np.median(distances) * np.sqrt(len(points)) > TRACKED:
        return along
    tracked = float(np.median(abs(values - values[neighbours[:, 0]])) / NORMAL_MEDIAN / np.sqrt(2))
    return min(along, tracked) if series else tracked


def denoised(values: np.ndarray, noise: float) -> np.ndarray:
    """The mean over the widest window about each reading that agrees with all narrower ones, so that jumps stay."""
    sums, index = np.concatenate([[0], values.cumsum()]), np.arange(len(values))
    best, low, high = values, values - CONFIDENCE * noise, values + CONFIDENCE * noise
    for half in HALF_WIDTHS if noise else ():
        reach = np.minimum(half, np.minimum(index, index[::-1]))
        mean, error = (sums[index + reach + 1] - sums[index - reach]) / (2 * reach + 1), noise / np.sqrt(2 * reach + 1)
        low, high = np.maximum(low, mean - CONFIDENCE * error), np.minimum(high, mean + CONFIDENCE * error)
        best = np.where(low <= high, mean, best)
    return best
