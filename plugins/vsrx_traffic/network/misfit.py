"""How far fields on a network's cells are from its readings. Starts are the first axis."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

import vsrx
from vsrx_traffic.network.setting import Setting

COUNT, STORED = 4.0, 6.0  # vehicles by which a minute's count may be off, and the number between stations
SPEED = 2.0  # m/s by which a speed may be off


class Found(NamedTuple):
    cost: Tensor
    unexplained: Tensor  # the mean error in the vehicles between stations, over what is allowed


class Misfit:
    def __init__(self, setting: Setting) -> None:
        rows = setting.rows.sort_values(["sensor", "t"])
        self.sensor = torch.tensor(pd.factorize(rows["sensor"])[0])
        self.cells, self.column = (torch.tensor(v) for v in np.unique(rows["cell"], return_inverse=True))
        ends = [(rows["t"] + sign * rows["duration"] / 2 - setting.start) / setting.frame for sign in (-1, 1)]
        self.ends = torch.tensor(np.array(ends)).clamp(0, setting.frames).float()
        read = rows[["flow", "speed", "duration"]]
        self.flow, self.speed, self.duration = torch.tensor(read.to_numpy(float).T).float()
        self.free = torch.tensor(setting.free[rows["link"]]).float()
        self.counted = self.flow.isfinite() & torch.tensor((rows["sensor"] != "").to_numpy())
        last = (self.ends[1].round().long() - 1).clamp(0, setting.frames - 1)
        self.frames, self.slot = setting.frames, last * (int(self.sensor[-1]) + 1) + self.sensor
        self.closing, self.minutes = last[self.counted].unique(), (self.duration[self.counted].median() / 60).sqrt()
        counting = rows[self.counted.numpy()].groupby("sensor")["cell"].first().reindex(rows["sensor"].unique())
        self.regions = torch.tensor(_regions(setting.mesh, counting)).float()

    def __call__(self, density: Tensor, flow: Tensor) -> Found:
        """From fields (starts, frames, cells)."""
        k, q = self._read(density), self._read(flow)
        extra = (q - self.flow.nan_to_num()) * self.duration * self.counted

        by_frame = extra.new_zeros(len(q), self.frames * len(self.regions)).index_add(1, self.slot, extra)
        stored = by_frame.unflatten(1, (self.frames, -1)).cumsum(1)[:, self.closing] @ self.regions
        stored = (stored - stored.mean(1, True)) / (STORED * self.minutes)
        too_fast = ((q + 1e-4 * self.free) / (k + 1e-4) - self.speed.nan_to_num()) * self.speed.isfinite() / SPEED
        errors = torch.cat([extra / (COUNT * (self.duration / 60).sqrt()), stored.flatten(1), too_fast], 1)
        cost = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none").sum(1)
        return Found(cost, stored.abs().mean((1, 2)))

    def _read(self, values: Tensor) -> Tensor:
        """Means over the readings' intervals, as differences of sums over the frames."""
        sums = torch.nn.functional.pad(values[..., self.cells].cumsum(1), (0, 0, 1, 0))
        below = self.ends.long().clamp(max=sums.shape[1] - 2)
        at = sums[:, below, self.column].lerp(sums[:, below + 1, self.column], self.ends - below)
        return (at[:, 1] - at[:, 0]) / (self.ends[1] - self.ends[0] + 1e-6)


def _regions(mesh: vsrx.Mesh, cells: pd.Series) -> np.ndarray:
    """(sensors, regions): 1 where a station at one of these cells counts into a part of the network that stations
    bound, and -1 where it counts out. What it stores is then the sum of their counts so far."""
    cut, parts = (
        set(cells.dropna().astype(int)),
        DisjointSet(range(len(mesh.link) + 1 + mesh.node_count)),
    )  # faces, nodes
    for cell in set(np.flatnonzero(mesh.inner).tolist()) - cut:
        parts.merge(cell, cell + 1)
    for face, node in zip(mesh.ends.tolist(), mesh.graph.nodes.ravel().tolist(), strict=True):
        parts.merge(face, len(mesh.link) + 1 + node)
    closed = sorted({parts[cell] for cell in cut})
    found = np.zeros((len(cells), len(closed)))
    for k, cell in enumerate(cells):
        if cell in cut:
            sides = (np.array(closed) == parts[int(cell) + side] for side in (1, 0))
            found[k] = (1.0 * next(sides) - next(sides)) / (cells == cell).sum()
    return found
