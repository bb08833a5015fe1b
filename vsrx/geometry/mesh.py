"""A graph's cells, in one row. Each link has a ghost cell before it and one after, whose states never change."""

import numpy as np
import torch
from torch import Tensor

from vsrx.geometry.graph import Graph


class Mesh:
    """No cell is shorter than `size`, so that none shortens the time step. A shorter link holds as much as one cell."""

    def __init__(self, graph: Graph, size: float, like: Tensor) -> None:
        self.graph, self.size, self.counts = graph, size, (graph.lengths / size + 1e-6).astype(int).clip(1)
        self.link = np.repeat(np.arange(len(graph.links)), self.counts + 2)  # of each cell
        first = np.append(0, np.cumsum(self.counts + 2)[:-1])
        self.rank = np.arange(len(self.link)) - first[self.link] - 1  # along its link, and -1 for the ghost before
        self.inner = (self.rank >= 0) & (self.rank < self.counts[self.link])
        widths = (graph.lengths / self.counts)[self.link]
        self.centres = graph.offsets[self.link] + (self.rank + 0.5) * widths  # on the graph's axis
        self.widths = like.new_tensor(np.where(self.inner, np.maximum(widths, size), np.inf))[:, None]
        # Face k lies before cell k. These are the faces at the links' starts, and then those at their ends.
        self.ends = torch.as_tensor(np.append(first + 1, first + 1 + self.counts), device=like.device)
        self.within = like.new_tensor(np.pad(self.inner[:-1] & self.inner[1:], 1))[:, None]  # faces inside a link
        self.start_node, self.end_node = torch.as_tensor(graph.nodes, device=like.device)
        self.node_count = int(graph.nodes.max()) + 1

    def cell_of(self, x: np.ndarray) -> np.ndarray:
        """Of places on the graph's axis."""
        link = self.graph.link_of(x)
        rank = ((x - self.graph.offsets[link]) / self.graph.lengths[link] * self.counts[link]).astype(int)
        return np.asarray(np.flatnonzero(self.rank == 0)[link] + rank.clip(0, self.counts[link] - 1))

    def with_ghosts(self, u: Tensor, before: Tensor | float, after: Tensor | float) -> Tensor:
        """States (..., cells, components), with these in the ghosts."""
        ghosts = (torch.as_tensor(which, device=u.device)[:, None] for which in (self.rank < 0, self.inner))
        return torch.where(next(ghosts), before, torch.where(next(ghosts), u, after))
