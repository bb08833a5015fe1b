"""A network's problem on cells and frames of time, with what its readings say before any fit. All is in SI units."""

import math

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
STRETCH = 0.3  # of a step in a frame, to save which a longer cell grows further
SLAB = 300.0  # seconds that are solved in a row. Slabs are solved side by side
HEADROOM = 1.15  # of the fastest link's usual speed, for which the time step allows
UNBIASED, STORABLE = 0.03, 150  # a share of a station's count, and vehicles in a queue, that explain an imbalance
QUEUE, CRAWL = 0.6, 0.2  # of the free speed. If none passes after a vehicle that crawled, traffic is standing
WAITING = 0.15  # veh/s in a lane by which demand is first taken to exceed the count in a queue


class Setting:
    def __init__(self, problem: vsrx.Problem) -> None:
        observations, domain, graph = problem.observations, problem.domain, problem.domain.graph
        assert graph
        self.graph, self.lanes, self.start = graph, graph.widths, domain.t[0]
        self.routes = vsrx.routes_of(graph)
        frame = float(np.clip(observations.period / 2, *FRAMES))
        size = max(float(np.interp(frame, FRAMES, CELLS)), min(graph.lengths.sum() / MANY_CELLS, CELLS[1]))
        self.frames = max(2, round(domain.duration / frame))
        self.frame = domain.duration / self.frames
        self.in_slab = max(1, round(SLAB / self.frame))
        self.slabs = math.ceil(self.frames / self.in_slab)
        self.times = self.start + self.frame * (np.arange(self.slabs * self.in_slab) + 0.5)  # the frames' middles

        rows = observations.rows.reindex(columns=["t", "x", "duration", "sensor", "speed", "flow"])
        rows = rows.assign(link=graph.link_of(rows["x"].to_numpy()))
        rows["duration"] = rows["duration"].where(
            rows["duration"] > 0, np.where(rows["sensor"] != "", observations.period, frame)
        )
        self.rows = rows
        self.free = self._free_speeds()
        last = rows.groupby("sensor")["speed"].ffill()
        rows["speed"] = rows["speed"].mask((rows["flow"] == 0) & (last < CRAWL * self.free[rows["link"]]), 0)
        reach = self.frame * HEADROOM * self.free.max()
        self.steps = math.ceil(reach / size - STRETCH * (size > CELLS[0]))  # in a frame
        self.mesh = vsrx.Mesh(graph, max(size, reach / self.steps), torch.empty(0, dtype=torch.float32, device="cpu"))
        rows["cell"] = self.mesh.cell_of(rows["x"].to_numpy())
        self.levels = station_levels(observations)
        self.usual = self._usual_flows()
        self.trend = self._trend()
        self.biases = self._biases()
        rows["flow"] /= rows["x"].map(self.biases)
        self.stations = dict(iter(rows.query("sensor != ''").sort_values("t").groupby("cell")))  # readings by cell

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

    def _trend(self) -> np.ndarray:
        """(frames,): all stations' flow over their usual flow."""
        counted = self.rows.dropna(subset="flow")
        usual = pd.Series(self.usual[counted["link"]], counted.index)
        relative = counted["flow"].groupby(counted["t"]).sum() / usual.groupby(counted["t"]).sum()
        return np.interp(self.times, relative.index, relative.rolling(9, 1, center=True).mean())

    def _biases(self) -> pd.Series:
        """By station's x: the factor on the true flow that it counts. It is one unless the balance is well out."""
        off = np.log(self.levels / self.usual[self.graph.link_of(self.levels.index.to_numpy())])
        # While demand rises or falls, the far end of a long route lags behind the near one.
        lag = max(route.length for route in self.routes) / self.free.max() / 2 * np.ptp(self.trend)
        allowed = UNBIASED + (STORABLE / self.levels + lag) / (self.frames * self.frame)
        return np.exp(off * (2 * off.abs() / allowed - 2).clip(0, 1))

    def slow(self, cell: int) -> np.ndarray:
        """(frames,): how far a station is in a queue, from 0 to 1."""
        own = self.stations[cell]
        queued = own["speed"] < QUEUE * self.free[self.mesh.link[cell]]
        return np.interp(self.times, own["t"], queued.rolling(3, 1, center=True).mean())

    def demands(self) -> Tensor:
        """(frames, entries): each entry's first station, or else its usual flow as the others rise and fall.

        A station in a queue counts what gets through, and more than that is waiting.
        """
        counted, found = self.rows.dropna(subset="flow"), []
        for link in self.graph.entries:
            own = counted[(counted["link"] == link) & (counted["sensor"] != "")]
            if len(own := own[own["x"] == own["x"].min()]):
                lead = (own["x"].iloc[0] - self.graph.offsets[link]) / self.free[link]
                waiting = WAITING * self.lanes[link] * self.slow(own["cell"].iloc[0])
                found.append(np.interp(self.times + lead, own["t"], own["flow"]) + waiting)
            else:
                found.append(self.usual[link] * self.trend)
        return torch.tensor(np.reshape(found, (-1, len(self.times))).T).float()
