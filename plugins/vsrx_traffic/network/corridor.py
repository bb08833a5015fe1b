"""One road with ramps, as a network. It is cut at each ramp, and midway between stations whose lanes differ."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

import vsrx

RAMP, BESIDE = (
    400.0,
    50.0,
)  # metres: a ramp's length, and from its count to the road, or from a station to the road's end


class Corridor:
    def __init__(self, road: vsrx.Problem) -> None:
        observations, (low, high) = road.observations, road.domain.x
        assert observations.widths is not None and observations.sources is not None
        self.road, self.widths, self.start = road, observations.widths, low - BESIDE
        sources = observations.sources[observations.sources["x"].between(low, high)]
        ramps = sources.groupby(["sensor", "sign"])["x"].first().round()
        places, changing = self.widths.index.to_numpy(), np.diff(self.widths) != 0
        changes = ((places[:-1] + places[1:]) / 2)[changing].round()
        nodes = np.unique([self.start, *ramps, *changes, high + BESIDE])
        lanes = np.append(self.widths.iloc[0], self.widths.iloc[1:][changing])
        links = [
            vsrx.Link(f"{a}", f"{a}", f"{b}", b - a, float(lanes[np.searchsorted(changes, a, "right")]))
            for a, b in pairwise(nodes)
        ]
        for (name, sign), x in ramps.items():
            ends = (f"{name} {sign}", f"{x}")
            links.append(vsrx.Link(ends[0], *(ends if sign > 0 else ends[::-1]), RAMP))
        graph = vsrx.Graph(tuple(links))
        self.main = vsrx.Route(graph, tuple(range(len(nodes) - 1)))

        counts = sources.merge(
            ramps.reset_index().assign(offset=graph.offsets[len(nodes) - 1 :]), on=["sensor", "sign"]
        )
        counts = counts.assign(x=counts["offset"] + np.where(counts["sign"] > 0, RAMP - BESIDE, BESIDE))
        counts = counts.assign(flow=counts["rate"], duration=observations.rows["duration"].median())
        counts = counts[counts.groupby("x")["flow"].transform("max") > 0].dropna(subset="flow")
        own = observations.rows.assign(x=self.on_network(observations["x"]))
        rows = pd.concat([own, counts[["t", "x", "duration", "sensor", "flow"]]]).sort_values("t", ignore_index=True)
        read = replace(observations, rows=rows, graph=graph, sources=None, widths=None)
        self.problem = vsrx.Problem(road.flux, vsrx.Domain(graph.span, road.domain.t, graph=graph), read)

    def on_network(self, x: np.ndarray) -> np.ndarray:
        return self.main.places(x - self.start)

    def on_road(self, places: np.ndarray) -> np.ndarray:
        """NaN on a ramp."""
        return self.main.distances(places) + self.start

    def from_road(self, estimate: vsrx.Estimate) -> vsrx.Estimate:
        """Of the network, with its ramps given any values."""

        def field(points: np.ndarray) -> dict[str, np.ndarray]:
            x = np.nan_to_num(self.on_road(points[:, 0])).clip(*self.road.domain.x)
            return estimate.estimated(np.column_stack([x, points[:, 1]]))

        return vsrx.Pointwise(self.road.flux, self.problem.domain, field)

    def to_road(self, estimate: vsrx.Estimate) -> vsrx.Estimate:
        """A queue in a gap where the lanes change is no incident, since the change may lie anywhere in it."""

        def field(points: np.ndarray) -> dict[str, np.ndarray]:
            return estimate.estimated(np.column_stack([self.on_network(points[:, 0]), points[:, 1]]))

        found = vsrx.Pointwise(self.road.flux, self.road.domain, field, estimate.resolution)
        found.banded = estimate.banded
        for event in estimate.events:
            places = self.on_road(np.array([event[key] for key in ("x", "from", "to")]))
            if np.ptp(np.interp(places[1:], self.widths.index, self.widths)) < 0.5:
                found.events.append(event | dict(zip(("x", "from", "to"), places.tolist(), strict=True)))
        return found
