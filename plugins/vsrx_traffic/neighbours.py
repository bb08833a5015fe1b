"""The readings near a point, when distance and time are made comparable by the waves in a queue."""

from collections.abc import Iterator, Sequence

import numpy as np

WAVE = 5.0  # m/s: about the speed of waves in a queue
MOST_POINTS = 3000  # in a tile


def neighbourhoods(
    known: Sequence[np.ndarray], wanted: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Tiles of the wanted points (N, 2), as (t, x). Each has the `count` points nearest its middle in each known set,
    which reach well past it."""
    from scipy.spatial import KDTree

    trees, wanted = [KDTree(points / [1, WAVE]) for points in known], wanted / [1, WAVE]
    tiles = [np.arange(len(wanted))] * bool(len(wanted))
    while tiles:
        tile = tiles.pop()
        low, high = wanted[tile].min(0), wanted[tile].max(0)
        found = [tree.query((low + high) / 2, range(1, min(count, tree.n) + 1)) for tree in trees]
        reach = min(
            distances[-1] if tree.n > count else np.inf for tree, (distances, _) in zip(trees, found, strict=True)
        )
        if len(tile) <= MOST_POINTS and np.hypot(*(high - low)) <= reach:
            yield tile, [np.sort(near) for _, near in found]
        else:
            tiles += np.array_split(tile[wanted[tile, (high - low).argmax()].argsort(kind="stable")], 2)
