"""Links that meet at nodes. They lie end to end on one axis, a little apart, so that a point is still (x, t)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from vsrx.base import limits
from vsrx.base.errors import InputError, nearest

APART = 1.0  # between two links on the axis


@dataclass(frozen=True)
class Link:
    name: str
    start: str  # the nodes that it runs from and to
    end: str
    length: float
    width: float = 1.0  # how much it carries abreast


@dataclass(frozen=True)
class Graph:
    links: tuple[Link, ...]

    def __post_init__(self) -> None:
        import networkx

        limits.refuse_above(len(self.links), limits.LINKS, "links", "Cut the network down.")
        for number, link in enumerate(self.links):
            if self.numbers[link.name] != number:
                raise InputError(f"two links are called {link.name!r}")
            if not 0 < link.length < np.inf:
                raise InputError(f"the link {link.name!r} has no length")
        parts = networkx.connected_components(networkx.Graph((link.start, link.end) for link in self.links))
        largest = max(parts, key=len)
        if others := [repr(link.name) for link in self.links if link.start not in largest]:
            raise InputError(f"no node joins the link {' or '.join(others[:8])} to the rest. Check its from and to.")

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {link.name: number for number, link in enumerate(self.links)}

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([link.length for link in self.links])

    @cached_property
    def widths(self) -> np.ndarray:
        return np.array([link.width for link in self.links])

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each link starts on the axis."""
        return np.append(0, np.cumsum(self.lengths + APART)[:-1])

    @property
    def span(self) -> tuple[float, float]:
        return 0.0, float(self.offsets[-1] + self.lengths[-1])

    @cached_property
    def nodes(self) -> np.ndarray:
        """(2, links): the number of the node at each link's start, and at its end."""
        names = [[link.start for link in self.links], [link.end for link in self.links]]
        return np.unique(names, return_inverse=True)[1].reshape(2, -1)

    @cached_property
    def onward(self) -> list[list[int]]:
        """The links that leave each link's end."""
        leaving = defaultdict(list)
        for number, node in enumerate(self.nodes[0]):
            leaving[node].append(number)
        return [leaving[node] for node in self.nodes[1]]

    @property
    def entries(self) -> np.ndarray:
        """The links that no other leads to."""
        return np.flatnonzero(~np.isin(*self.nodes))

    def link_of(self, x: np.ndarray) -> np.ndarray:
        """The number of the link at each place on the axis."""
        return (np.searchsorted(self.offsets - APART / 2, x) - 1).clip(0)

    def path(self, names: Sequence[str]) -> list[int]:
        """The numbers of links that follow one another."""
        for name in names:
            if name not in self.numbers:
                raise InputError(f"the network has no link {name!r}. {nearest(name, self.numbers)}")
        for before, after in pairwise(names):
            if self.numbers[after] not in self.onward[self.numbers[before]]:
                raise InputError(f"the link {before!r} does not lead to {after!r}")
        return [self.numbers[name] for name in names]

    def places(self, step: float) -> np.ndarray:
        """On the axis: both ends of each link, and even places between that are about a step apart."""
        counts = (self.lengths / step).round().clip(1).astype(int) + 1
        return np.concatenate(
            [np.linspace(a, a + b, n) for a, b, n in zip(self.offsets, self.lengths, counts, strict=True)]
        )
