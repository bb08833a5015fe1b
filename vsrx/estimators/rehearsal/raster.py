"""From the readings of one stretch to a rehearsed network's input."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from vsrx.estimators.rehearsal.design import TAPS, TILE, Design, nearest

GAIN = 3.5  # brings values that are even over their swing to a deviation of one
STALE = 4  # rows, over which a reading's freshness fades
LAGS = 3, 12, 48  # in rows


class Raster:
    """Readings as series in time at the taps. Between readings they are linear in time, and then in space."""

    def __init__(self, design: Design, points: Tensor, known: Tensor) -> None:
        """`points` (M, 2) are on the stretch's unit square, and `known` (M, quantities) says what each has read."""
        self.design, taps = design, design.taps
        self.tap, row = nearest(taps, points[:, 0]), points[:, 1].numpy() * (design.rows - 1)
        # Every strip has the same inputs: those at which any strip has a sensor.
        own = torch.arange(len(taps)).unfold(0, TAPS + 1, TAPS)
        self.taps, self.of_strip = own[:, design.sensed[own].any(0)].unique(return_inverse=True)
        self.maps, freshness = zip(
            *(self._map(self.tap.numpy(), row, read, taps.numpy()) for read in known.numpy().T), strict=True
        )
        self.freshness = torch.tensor(np.stack(freshness, -1)).float()

    def series(self, readings: Tensor) -> Tensor:
        """Scaled values (records, rows, taps, quantities) of readings (records, M, quantities)."""
        design = self.design
        scaled = ((readings - design.reading_level[self.tap]) / design.reading_swing).float().permute(2, 1, 0).numpy()
        values = torch.tensor(np.stack([matrix @ own for matrix, own in zip(self.maps, scaled, strict=True)]))
        return GAIN * values.unflatten(1, (-1, design.rows)).permute(3, 2, 1, 0)

    def __call__(self, readings: Tensor) -> Tensor:
        """(records, tiles in time, strips, channels): each tile's series, their freshness, and where it lies."""
        (times, strips), series = self.design.tiles, self.series(readings)
        both = torch.cat([series, self.freshness.transpose(0, 1).expand_as(series)], -1)
        tiles = both[:, :, self.of_strip].unflatten(1, (times, TILE[0])).transpose(2, 3).flatten(3)
        t, shape = torch.linspace(0, 1, times)[:, None, None], (len(tiles), times, strips, -1)
        where = 2 * t - 1, 2 * (-6 * t).exp(), strips * self.design.edges.diff().float()[:, None], torch.eye(strips)
        return torch.cat([tiles, *(part.expand(shape) for part in where)], -1)

    def statistics(self, readings: Tensor) -> Tensor:
        """(records, n): the level, spread and roughness of each quantity where it is read."""
        z = self.series(readings)[:, :, self.design.sensed[self.taps]]
        mean = z.mean((1, 2), keepdim=True)
        z, changes = z - mean, [z[:, lag:] - z[:, :-lag] for lag in LAGS]
        parts = z, z[:, : LAGS[1]], z[:, :, [0, -1]], z - z.roll(1, 2), *changes
        sizes = [part.abs().mean((1, 2)) for part in parts]
        sizes += [part.square().mean((1, 2)).sqrt() for part in (z, *changes[:2])]
        return torch.cat([mean[:, 0, 0], z.amax((1, 2)), z.amin((1, 2)), (torch.cat(sizes, -1) + 1e-3).log()], -1)

    def _map(
        self, tap: np.ndarray, row: np.ndarray, read: np.ndarray, places: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """For one quantity, the matrix from readings to (taps x rows), and the freshness (taps, rows)."""
        count, wanted, which = self.design.rows, self.taps.numpy(), read.nonzero()[0]
        rows, freshness = np.arange(count), np.zeros((len(places), count))
        if not len(which):
            return sparse.csr_array((len(wanted) * count, len(tap)), dtype="f4"), freshness[wanted]
        slot = tap[which] * count + row[which].round().clip(0, count - 1).astype(int)
        slots, member, sizes = np.unique(slot, return_inverse=True, return_counts=True)
        means = sparse.csr_array((1 / sizes[member], (member, which)), shape=(len(slots), len(tap)))
        (held, first), moments = np.unique(slots // count, return_index=True), means @ row
        positions = []
        for place, own in zip(held, np.split(np.arange(len(slots)), first[1:]), strict=True):
            positions.append(np.interp(rows, moments[own], own))
            freshness[place] = np.exp(-abs(rows - moments[positions[-1].round().astype(int)]) / STALE)
        across = _between(np.interp(places[wanted], places[held], np.arange(len(held))), len(held))
        matrix = sparse.kron(across, sparse.eye_array(count)) @ _between(np.concatenate(positions), len(slots)) @ means
        return matrix.astype("f4"), freshness[wanted]


def _between(positions: np.ndarray, count: int) -> sparse.csr_array:
    """The matrix that interpolates `count` values at fractional indices."""
    below, share, rows = positions.astype(int), positions % 1, np.tile(np.arange(len(positions)), 2)
    columns = np.concatenate([below, np.minimum(below + 1, count - 1)])
    return sparse.csr_array((np.concatenate([1 - share, share]), (rows, columns)), shape=(len(positions), count))
