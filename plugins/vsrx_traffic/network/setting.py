"""A network's problem on cells and frames of time, with what its readings say before any fit. All is in SI units."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor

import vsrx
from vsrx_traffic.scaling import station_levels

FRAMES = 30.0, 150.0  # the shortest and the longest, in seconds. Between those, a reading has two
CELLS = 100.0, 250.0  # metres, for those frames
MANY_CELLS = 500  # past which a network has the longer ones whatever its frames
SLAB = 300.0  # seconds that are solved in a row. Slabs are solved side by side
HEADROOM = 1.15  # of the fastest link's usual speed, for which the time step allows
UNBIASED, STORABLE = 0.03, 150  # a share of a station's count, and vehicles in a queue, that explain an imbalance
QUEUE = 0.6  # of the free speed


class Setting:
    def __init__(self, problem: vsrx.Problem) -> None:
        observations, domain, graph = problem.observations, problem.domain, problem.domain.graph
        assert graph
        self.graph, self.lanes, self.start = graph, graph.widths, domain.t[0]
        self.routes = vsrx.routes_of(graph)
        frame = float(np.clip(observations.period / 2, *FRAMES))
        size = max(float(np.interp(frame, FRAMES, CELLS)), min(graph.lengths.sum() / MANY_CELLS, CELLS[1]))
        self.mesh = vsrx.Mesh(graph, size, torch.empty(0, dtype=torch.float32, device="cpu"))
        self.frames = max(2, round(domain.duration / frame))
        self.frame = domain.duration / self.frames
        self.in_slab = max(1, round(SLAB / self.frame))
        self.slabs = math.ceil(self.frames / self.in_slab)

        rows = observations.rows.reindex(columns=["t", "x", "duration", "sensor", "speed", "flow"])
        rows = rows.assign(link=graph.link_of(rows["x"].to_numpy()), cell=self.mesh.cell_of(rows["x"].to_numpy()))
        rows["duration"] = rows["duration"].where(
            rows["duration"] > 0, np.where(rows["sensor"] != "", observations.period, frame)
        )
        self.rows = rows
        self.free = self._free_speeds()
        self.steps = math.ceil(self.frame * HEADROOM * self.free.max() / self.mesh.size)  # in a frame
        self.levels = station_levels(observations)
        self.usual = self._usual_flows()
        self.biases = self._biases()
        rows["flow"] /= rows["x"].map(self.biases)

    @property
    def updates(self) -> int:
        """Of cells, in one solve."""
        return len(self.mesh.link) * self.slabs * self.in_slab * self.steps

    def _free_speeds(self) -> np.ndarray:
        """By link: its high speeds, or else those of links like it, or of any. One that is always slow is
        in a queue."""
        own = self.rows.groupby("link")["speed"].quantile(0.9).reindex(range(len(self.lanes)))
        alike = own.groupby(np.minimum(self.lanes, 2)).transform("median")
        return np.asarray(own.fillna(alike).fillna(own.median()).clip(lower=own.max() / 2))

    def _usual_flows(self) -> np.ndarray:
        """By link: the mean flows that balance at every node, agree with most stations, and else follow the lanes."""
        count, (starts, ends), read = len(self.lanes), self.graph.nodes, self.levels.to_numpy()
        links = self.graph.link_of(self.levels.index.to_numpy())
        balance = sparse.coo_array((np.repeat([1.0, -1.0], count), (np.append(ends, starts), np.tile(range(count), 2))))
        balance, same = balance.tocsr()[np.intersect1d(starts, ends)], sparse.eye_array(count, format="csr")
        by_lane = np.median(read / self.lanes[links]) * self.lanes * np.minimum(self.lanes, 2) / 2
        system = sparse.vstack([same[links], balance, same]).tocsr()
        wanted, flows = np.concatenate([read, np.zeros(balance.shape[0]), by_lane]), by_lane
        for _ in range(20):  # towards the least sum of relative errors, which leaves a biased station's error with it
            own = 1 / (read * np.hypot(read - flows[links], 0.01 * read))
            weights = sparse.diags_array(np.concatenate([own, np.full(balance.shape[0], 1e7), np.full(count, 1e-2)]))
            flows = spsolve((system.T @ weights @ system).tocsc(), system.T @ weights @ wanted)
        return np.asarray(np.maximum(flows, 0.05 * by_lane + 1e-4))

    def _biases(self) -> pd.Series:
        """By station's x: the factor on the true flow that it counts. It is one unless the balance is well out."""
        off = np.log(self.levels / self.usual[self.graph.link_of(self.levels.index.to_numpy())])
        allowed = UNBIASED + STORABLE / (self.levels * self.frames * self.frame)
        return np.exp(off * (2 * off.abs() / allowed - 2).clip(0, 1))

    def demands(self) -> Tensor:
        """(frames, entries): each entry's first station, or else its usual flow as the others rise and fall."""
        t = self.start + self.frame * (np.arange(self.slabs * self.in_slab) + 0.5)
        counted, found = self.rows.dropna(subset="flow"), []
        relative = (
            counted["flow"].groupby(counted["t"]).sum()
            / pd.Series(self.usual[counted["link"]], counted.index).groupby(counted["t"]).sum()
        )
        for link in self.graph.entries:
            own = counted[counted["link"] == link]
            if len(own := own[own["x"] == own["x"].min()]):
                lead = (own["x"].iloc[0] - self.graph.offsets[link]) / self.free[link]
                found.append(np.interp(t + lead, own["t"], own["flow"]))
            else:
                found.append(
                    self.usual[link] * np.interp(t, relative.index, relative.rolling(9, 1, center=True).mean())
                )
        return torch.tensor(np.reshape(found, (-1, len(t))).T).float()

    def sites(self) -> pd.DataFrame:
        """Where traffic may be held up, each as the `first` and `last` face that it may be at.

        There is one in each gap between stations and nodes, for an incident, and one at the end of an exit or an
        on-ramp whose last station sees a queue. A `usual` one lies before each lane drop.
        """
        mesh, graph, found = self.mesh, self.graph, []
        starts, ends = mesh.ends.view(2, -1).tolist()
        stations = np.unique(self.rows.query("sensor != ''")["cell"])
        arriving, leaving = (np.bincount(nodes, self.lanes, mesh.node_count) for nodes in graph.nodes[::-1])
        for link, (first, last) in enumerate(zip(starts, ends, strict=True)):
            cuts = [first, *stations[(stations >= first) & (stations < last)], last]
            found += [(link, a + 2, b - 1, False) for a, b in pairwise(cuts) if b > a + 2]
            node = graph.nodes[1, link]
            yields = 2 * self.lanes[link] < arriving[node]
            if 0 < leaving[node] < self.lanes[link] == arriving[node]:
                found.append((link, max(last - 1, min(cuts[-2] + 1, last)), last, True))
            elif (yields or not leaving[node]) and (
                self.rows["speed"][self.rows["cell"] == cuts[-2]] < QUEUE * self.free[link]
            ).any():
                found.append((link, last, last, False))
        return pd.DataFrame(found, columns=["link", "first", "last", "usual"])

    def queued(self, sites: pd.DataFrame, capacity: float) -> np.ndarray:
        """(sites, frames): how far each must hold traffic up to explain a queue at the station before it, unless the
        station after it is in the queue too. No gradient shows that until the queue has got there."""
        t = self.start + self.frame * (np.arange(self.slabs * self.in_slab) + 0.5)
        stations, found = (
            dict(iter(self.rows.query("sensor != ''").dropna().groupby("cell"))),
            np.zeros((len(sites), len(t))),
        )

        def slow(cell: int) -> np.ndarray:
            own = stations[cell]
            return np.interp(
                t, own["t"], (own["speed"] < QUEUE * self.free[own["link"]]).rolling(3, 1, center=True).mean()
            )

        for k, site in enumerate(sites.itertuples()):
            own = [cell for cell in stations if self.mesh.link[cell] == site.link]
            if before := [cell for cell in own if cell < site.first]:
                flow = np.interp(
                    t, stations[before[-1]]["t"], stations[before[-1]]["flow"].rolling(5, 1, center=True).mean()
                )
                found[k] = slow(before[-1]) * np.log(capacity * self.lanes[site.link] / (flow + 0.05)).clip(0)
                found[k] *= 1 - slow(own[len(before)]) if own[len(before) :] else 1
        return found
