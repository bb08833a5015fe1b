"""Where traffic on a network may be held up: by an incident in a gap between stations, or at the end of a link."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vsrx_traffic.network.setting import Setting

WEAVING = 0.4  # the most that changing lanes takes of a junction's capacity, as a logarithm. More is an incident
STOPPED = 6.0  # the same where traffic can come to a stand


class Gap(NamedTuple):
    cells: np.ndarray  # whose demand an incident may cut, in order along a route
    before: int | None  # the cells of the stations on either side
    after: int | None


class Neck(NamedTuple):
    """A face whose capacity may fall. Losses are minus the logarithm of the share of it that is left."""

    face: int
    least: float  # the loss that a lane drop always causes
    most: float  # beyond that
    before: int | None  # the cell of the link's last station


def gaps_of(setting: Setting) -> list[Gap]:
    """Before an entry's first station and after an exit's last, no count could show an incident."""
    mesh, graph, found = setting.mesh, setting.graph, []
    for route in setting.routes:
        cells = np.concatenate([np.flatnonzero(mesh.inner & (mesh.link == link)) for link in route.own])
        cuts = np.flatnonzero(np.isin(cells, [*setting.stations])).tolist()
        joined = route.own[0] not in graph.entries, bool(graph.onward[route.own[-1]])
        for a, b in pairwise([-1] * joined[0] + cuts + [len(cells)] * joined[1]):
            if b > a + 2:
                found.append(Gap(cells[a + 1 : b - 1], *(int(cells[k]) if k in cuts else None for k in (a, b))))
    return found


def necks_of(setting: Setting) -> list[Neck]:
    """Before each lane drop, diverge and merge that narrows. A ramp that gives way, or an exit, can be stopped by what
    lies beyond it, and has one if its last station sees a queue."""
    mesh, graph, found = setting.mesh, setting.graph, []
    arriving, leaving = (np.bincount(nodes, setting.lanes, mesh.node_count) for nodes in graph.nodes[::-1])
    for link, (first, last) in enumerate(mesh.ends.view(2, -1).T.tolist()):
        before = max((cell for cell in setting.stations if first <= cell < last), default=None)
        node, lanes = graph.nodes[1, link], setting.lanes[link]
        face = max(last - 1, (before or first) + 1)  # vehicles are gathering speed by the end
        if 2 * lanes < arriving[node] or not leaving[node]:
            found += [Neck(last, 0, STOPPED, before)] if before and setting.slow(before).any() else []
        elif leaving[node] < arriving[node] or len(graph.onward[link]) > 1:
            found.append(Neck(face, max(np.log(lanes / leaving[node]), 0), WEAVING, before))
    return found


def shortfall(setting: Setting, before: int | None, after: int | None, capacity: float) -> np.ndarray:
    """(frames,): the loss that would explain a queue at one station, unless the next is in the queue too.

    No gradient shows that until the queue has got there.
    """
    if before is None:
        return 0 * setting.times
    own = setting.stations[before]
    flow = np.interp(setting.times, own["t"], own["flow"].fillna(0).rolling(5, 1, center=True).mean())
    loss = np.log(capacity * setting.lanes[setting.mesh.link[before]] / (flow + 0.05)).clip(0)
    return np.asarray(loss * setting.slow(before) * (1 - setting.slow(after) if after else 1))
