"""SUMO's network as a graph of links, where its loops watch more than one road."""

from typing import Any

import networkx
import pandas as pd

import vsrx
from vsrx_sumo.layout import connections


def graph_of(net: Any, watched: pd.Series) -> vsrx.Graph | None:
    """The edges that cars can drive, and that connections join to those with loops. None if those are not all joined.

    A node is a set of connections, so that two carriageways which share a junction do not mix.
    """
    edges = [edge for edge in net.getEdges(withInternal=False) if edge.allows("passenger")]
    names, ends = {edge.getID() for edge in edges}, networkx.utils.UnionFind()
    roads = networkx.Graph()
    roads.add_nodes_from(names)
    for link in (link for edge in edges for link in connections(edge.getOutgoing().values())):
        if (after := link.getTo().getID()) in names:
            ends.union((link.getFrom().getID(), "end"), (after, "start"))
            roads.add_edge(link.getFrom().getID(), after)
    if not set(watched) <= names or not set(watched) <= (
        joined := networkx.node_connected_component(roads, watched.iloc[0])
    ):
        return None

    def as_link(edge: Any) -> vsrx.Link:
        start, end = (" ".join(ends[edge.getID(), side]) for side in ("start", "end"))
        lanes = sum(lane.allows("passenger") for lane in edge.getLanes())
        return vsrx.Link(edge.getID(), start, end, edge.getLength(), float(lanes))

    return vsrx.Graph(tuple(as_link(edge) for edge in edges if edge.getID() in joined))
