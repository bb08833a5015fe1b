"""An estimator of an interval on a graph: it takes each route for an interval."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vsrx.geometry.domain import Domain
from vsrx.geometry.routes import Route, routes_of
from vsrx.problem.estimate import Estimate, Pointwise
from vsrx.problem.problem import Problem


def along_routes(fit: Callable[[Problem], Estimate], problem: Problem) -> Estimate:
    """A branch that has sensors rests on those alone, and one that has none on the rest of its route."""
    graph, flux, rows = problem.domain.graph, problem.flux, problem.observations.rows
    assert graph
    widths, link = graph.widths, graph.link_of(problem.observations["x"])
    extensive = [name for name in flux.extensive if name in rows]
    rows = rows.assign(**{name: rows[name] / widths[link] * widths.max() for name in extensive})

    def fitted(route: Route, links: tuple[int, ...]) -> Estimate | None:
        own = rows[np.isin(link, links)].reset_index(drop=True)
        if own[problem.quantities].isna().all().any():
            return None
        read = replace(problem.observations, rows=own.assign(x=route.distances(own["x"].to_numpy())), graph=None)
        return fit(Problem(flux, Domain((0, route.length), problem.domain.t), read))

    routes = routes_of(graph)
    estimates = [fitted(route, route.own) or fitted(route, route.links) for route in routes]
    anywhere = next(filter(None, estimates), None) or fitted(Route(graph, every := tuple(range(len(widths)))), every)
    assert anywhere

    def field(points: np.ndarray) -> dict[str, np.ndarray]:
        links, found = graph.link_of(points[:, 0]), dict[str, np.ndarray]()
        for route, estimate in zip(routes, estimates, strict=True):
            if (chosen := np.isin(links, route.own)).any():
                at = np.column_stack([route.distances(points[chosen, 0]), points[chosen, 1]])
                for name, values in (estimate or anywhere).estimated(at).items():
                    share = widths[links[chosen]] / widths.max() if name.removesuffix(" spread") in extensive else 1
                    found.setdefault(name, np.zeros(len(points)))[chosen] = values * share
        return found

    dt, dx = anywhere.resolution
    return Pointwise(flux, problem.domain, field, (dt, max(dx, problem.domain.length / 2000)))
