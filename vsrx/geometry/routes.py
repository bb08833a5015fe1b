"""Paths through a graph, each of which can be taken for an interval."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vsrx.geometry.graph import Graph


@dataclass(frozen=True)
class Route:
    """Links one after another. A distance is from its start, and a place is on the graph's axis."""

    graph: Graph
    links: tuple[int, ...]
    own: tuple[int, ...] = ()  # of those, the ones that no earlier route has

    @cached_property
    def ends(self) -> np.ndarray:
        """The distance at each link's start, and at the last one's end."""
        return np.append(0, self.graph.lengths[list(self.links)].cumsum())

    @property
    def length(self) -> float:
        return float(self.ends[-1])

    @property
    def name(self) -> str:
        return " to ".join(dict.fromkeys(self.graph.links[self.links[k]].name for k in (0, -1)))

    def places(self, distances: np.ndarray) -> np.ndarray:
        k = (np.searchsorted(self.ends, np.nan_to_num(distances)) - 1).clip(0, len(self.links) - 1)
        return np.asarray(self.graph.offsets[np.array(self.links)[k]] + distances - self.ends[k])

    def distances(self, places: np.ndarray) -> np.ndarray:
        """NaN for a place that is not on it."""
        starts, link = np.full(len(self.graph.links), np.nan), self.graph.link_of(places)
        starts[list(self.links)] = self.ends[:-1]
        return np.asarray(starts[link] + places - self.graph.offsets[link])


def routes_of(graph: Graph) -> list[Route]:
    """Enough to cover it, from the widest on. Each goes both ways by the widest links, and by new ones among equals."""
    earlier: list[list[int]] = [[] for _ in graph.links]
    for link, onward in enumerate(graph.onward):
        for after in onward:
            earlier[after].append(link)
    covered, found = set[int](), []

    def rank(link: int) -> tuple[float, bool, float]:
        return graph.links[link].width, link not in covered, graph.links[link].length

    for seed in sorted(range(len(graph.links)), key=rank, reverse=True):
        if seed not in covered:
            path, nodes = [seed], set(graph.nodes[:, seed])
            for neighbours, far in ((earlier, 0), (graph.onward, 1)):
                while choices := [link for link in neighbours[path[-1]] if graph.nodes[far, link] not in nodes]:
                    path.append(max(choices, key=rank))
                    nodes.add(graph.nodes[far, path[-1]])
                path = path if far else path[::-1]
            found.append(Route(graph, tuple(path), tuple(link for link in path if link not in covered)))
            covered.update(path)
    return found


def unreached(graph: Graph, sensors: np.ndarray, reach: float) -> list[tuple[float, float]]:
    """Spans of the axis that lie between no two sensors, and further than `reach` from any up or down the flow."""
    import networkx

    x = np.union1d(graph.places(reach / 10), sensors)
    link, lines = graph.link_of(x), networkx.DiGraph()
    lines.add_weighted_edges_from((k, k + 1, x[k + 1] - x[k]) for k in np.flatnonzero(np.diff(link) == 0).tolist())
    for number, own in enumerate(graph.links):
        first, last = np.searchsorted(link, [number, number + 1]).tolist()
        lines.add_weighted_edges_from([(own.start, first, 0), (last - 1, own.end, 0)])
    read = set(np.searchsorted(x, sensors).tolist())
    found = (networkx.multi_source_dijkstra_path_length(way, read) for way in (lines, lines.reverse()))
    below, above = (np.array([lengths.get(k, np.inf) for k in range(len(x))]) for lengths in found)
    far = np.pad(np.isinf(below + above) & (np.minimum(below, above) > reach), 1)
    return list(zip(x[far[1:-1] & ~far[:-2]].tolist(), x[far[1:-1] & ~far[2:]].tolist(), strict=True))
