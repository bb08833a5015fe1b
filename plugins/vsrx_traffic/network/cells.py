"""The cell-transmission model on a network: each link's diagram, and merges and diverges by demand and supply."""

from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

import vsrx
from vsrx_traffic.lwr import UNITS


class Links(vsrx.Flux):
    """Speed falls in a straight line with density until capacity, and flow then falls in one to a jam.

    It is of first order only. `of` gives it its numbers, each for a mesh's faces, (..., faces, 1).
    """

    components: ClassVar = ("density",)
    units: ClassVar = UNITS

    @classmethod
    def of(cls, free: Tensor, bend: Tensor, critical: Tensor, jam: Tensor, softness: Tensor | None = None) -> Self:
        """At capacity the speed is `bend` below free. Demand and supply blend within a flow of `softness`."""
        wave = critical * (free - bend) / (jam - critical)
        numbers = {"free": free, "slope": -bend / critical, "critical": critical, "wave": wave, "most": wave * jam}
        return cls().with_values(numbers | {"softness": softness, "sent": None, "room": None})

    def sending(self, share: Tensor, room: Tensor | None = None) -> Self:
        """With only a share of each face's demand, as an incident leaves, and of its supply, as weaving does.

        Unlike the second, the first has a gradient before it binds.
        """
        return self.with_values({"sent": share, "room": room})

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        own = vars(self)
        light = left.minimum(own["critical"])
        demand = light * own["free"].addcmul(own["slope"], light)
        demand = demand if own["sent"] is None else demand * own["sent"]
        supply = own["most"].addcmul(own["wave"], right.maximum(own["critical"]), value=-1)
        supply = supply if own["room"] is None else supply * own["room"]
        if own["softness"] is None:
            return demand.minimum(supply)
        return (demand + supply - (demand - supply).hypot(own["softness"])).relu() / 2


class DemandAndSupply(vsrx.Junction):
    """What arrives at a node leaves it in fixed shares, first in, first out. If a link cannot take its share, all that
    arrives is held back by one factor, so that a merge gives each link room in proportion to its demand.

    Ghosts must be jammed before a link and empty after it. `given` is (..., 2 links, 1): each link's share of what
    leaves its first node, and the demand that enters at its start from outside.
    """

    def __init__(self, mesh: vsrx.Mesh) -> None:
        self.mesh, starts = mesh, mesh.graph.nodes[0]
        order = starts.argsort(kind="stable")
        slot = np.arange(len(starts)) - np.searchsorted(starts[order], starts[order])
        leaving = np.full((slot.max() + 1, mesh.node_count), len(starts))  # padded with a link that takes anything
        leaving[slot, starts[order]] = order
        self.leaving = torch.as_tensor(leaving, device=mesh.ends.device)

    def through(self, alone: Tensor, given: Tensor) -> Tensor:
        mesh, (supply, demand), (shares, outside) = self.mesh, alone[..., 0].chunk(2, -1), given[..., 0].chunk(2, -1)
        arriving = demand.new_zeros(*demand.shape[:-1], mesh.node_count).index_add(-1, mesh.end_node, demand)
        asked = outside.addcmul(shares, arriving.index_select(-1, mesh.start_node))
        room = torch.nn.functional.pad(supply / (asked + 1e-9), (0, 1), value=1.0).clamp(max=1)
        passed = room.index_select(-1, self.leaving.flatten()).unflatten(-1, self.leaving.shape).amin(-2)
        factors = passed.index_select(-1, torch.cat([mesh.start_node, mesh.end_node]))
        return (torch.cat([asked, demand], -1) * factors)[..., None]
