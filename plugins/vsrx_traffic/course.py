"""A stretch that can be driven from end to end: the road, or a route through a network."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import vsrx
from vsrx_traffic.application import Traffic

RAMP = 1000.0  # metres: a branch of one lane that is shorter is a ramp, and no route of its own
MOST_ROUTES = 12


@dataclass(frozen=True)
class Course:
    """A distance is along it, and a place is the run's own x. On one road they are the same."""

    run: vsrx.Run
    route: vsrx.Route | None = None
    name: str = ""

    @property
    def span(self) -> tuple[float, float]:
        return (0.0, self.route.length) if self.route else self.run.domain.x

    @property
    def length(self) -> float:
        return self.span[1] - self.span[0]

    def places(self, distances: np.ndarray) -> np.ndarray:
        return self.route.places(distances) if self.route else distances

    def distances(self, places: np.ndarray) -> np.ndarray:
        return self.route.distances(places) if self.route else places

    @cached_property
    def stations(self) -> np.ndarray:
        """Their distances."""
        found = np.unique(self.distances(self.run.observations.stations.to_numpy()))
        return found[np.isfinite(found)]


def main_routes(graph: vsrx.Graph) -> list[vsrx.Route]:
    first, *others = vsrx.routes_of(graph)
    own = [[graph.links[link] for link in route.own] for route in others]
    wanted = [sum(link.length for link in links) >= RAMP or max(link.width for link in links) > 1 for links in own]
    return [first, *(route for route, main in zip(others, wanted, strict=True) if main)]


def courses(options: Traffic, run: vsrx.Run) -> list[Course]:
    """The road, or else the routes that the options name and then the network's main ones."""
    if not (graph := run.domain.graph):
        return [Course(run)]
    named = [Course(run, vsrx.Route(graph, tuple(graph.path(links))), name) for name, links in options.routes.items()]
    return [*named, *(Course(run, route, route.name) for route in main_routes(graph)[:MOST_ROUTES])]


def everywhere(run: vsrx.Run) -> Course:
    """Every link once, in no order that could be driven."""
    graph = run.domain.graph
    return Course(run, vsrx.Route(graph, tuple(range(len(graph.links)))) if graph else None)
