"""The network as a diagram, coloured by speed."""

import networkx
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import vsrx
from vsrx_traffic import figures

MOST_NAMES = 40


def positions(graph: vsrx.Graph) -> np.ndarray:
    """(nodes, 2): the distance along the flow, and a row for each route, since links have no coordinates."""
    found, taken = np.full((graph.nodes.max() + 1, 2), np.nan), list[tuple[int, float, float]]()
    lines = networkx.MultiGraph((*ends, number) for number, ends in enumerate(graph.nodes.T.tolist()))
    found[graph.nodes[0, 0], 0] = 0
    for near, far, link in networkx.edge_bfs(lines, graph.nodes[0, 0]):
        if np.isnan(found[far, 0]):
            found[far, 0] = found[near, 0] + graph.lengths[link] * (1 if near == graph.nodes[0, link] else -1)
    for route in vsrx.routes_of(graph):
        nodes = np.unique(graph.nodes[:, list(route.own)])
        low, high = found[nodes, 0].min(), found[nodes, 0].max()
        used = {row for row, a, b in taken if a < high and low < b}
        row = next(row for k in range(len(used) + 1) for row in (-k, k) if row not in used)
        found[nodes[np.isnan(found[nodes, 1])], 1] = row
        taken.append((row, low, high))
    return found


def drawing(run: vsrx.Run, t: float, top: float, title: str) -> Figure:
    graph, frame = run.domain.graph, run.frame
    assert graph
    figure, ((axes,),) = vsrx.plots.canvas(height=3)
    nodes = positions(graph)

    def drawn(x: np.ndarray) -> np.ndarray:
        link = graph.link_of(x)
        start, end = nodes[graph.nodes[:, link]]
        return np.asarray(start + (end - start) * ((x - graph.offsets[link]) / graph.lengths[link])[:, None])

    x = graph.places(max(50.0, run.domain.length / 2000))
    link, points = graph.link_of(x), drawn(x)
    within = np.diff(link) == 0
    speed = run.grid(np.array([t]), ((x[1:] + x[:-1]) / 2)[within])["speed"][0]
    widths = np.array([2 + 2 * own.width for own in graph.links])[link[1:][within]]
    segments = list(np.stack([points[:-1], points[1:]], 1)[within])
    lines = LineCollection(
        segments, array=frame.show("speed", speed), linewidths=widths, **figures.speed_colours(frame, top)
    )
    axes.add_collection(lines)
    axes.plot(*drawn(run.observations.stations.to_numpy()).T, "k|", markersize=14)
    for own, middle in zip(graph.links, drawn(graph.offsets + graph.lengths / 2), strict=True):
        if len(graph.links) <= MOST_NAMES:
            axes.annotate(own.name[:20], tuple(middle), (0, 9), textcoords="offset points", ha="center", fontsize=8)
    axes.margins(0.02, 0.2)
    axes.set_axis_off()
    axes.set_title(title, fontsize=10)
    figures.speed_bar(axes, lines, frame)
    return figure
