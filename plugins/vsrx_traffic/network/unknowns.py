"""What 4D-Var on a network is free to choose, and what it believes of each beforehand. Starts are the first axis."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from vsrx_traffic.network.cells import Links
from vsrx_traffic.network.setting import Setting

# A lane's usual diagram: the share of the free speed that is lost at capacity, veh/s there, and veh/m in a jam.
BEND, CAPACITY, JAM = 0.2, 0.55, 0.125
SPANS = (2, 8, 32)  # frames between the knots of the grids whose sum is a series in time
# What a unit of each series is: veh/s in a lane, the logarithm of a share, and a hold. A step in a coarse grid of the
# first two moves many vehicles, so each has half the unit of the one before.
STRIDES = {"demand": (0.1, 0.5), "turn": (1.0, 0.5), "hold": (2.0, 1.0)}
REACH = 2.0, 0.6  # of a site, in faces, at first and at last
SEEDED = 0.3  # of the hold that would explain a queue, with which an incident's site starts. A lane drop's has it all
# Prior costs of holding traffic up for half a minute, and of a change in that: at a lane drop, beside one, elsewhere.
HOLDING, CHANGING = (0.12, 1.4, 0.7), (1.0, 4.0, 4.0)
PRECISIONS = {"diagram": 30, "free": 20000, "capacity": 400, "turn": 20, "demand": 5, "start": 1}


class Unknowns:
    """A hold is minus the logarithm of the share of its demand that a site lets through.

    The counts hardly say where in a gap an incident is. So each start begins with its sites at places of its own,
    spread evenly over the gaps.
    """

    def __init__(self, setting: Setting, starts: int, generator: torch.Generator) -> None:
        self.setting, graph, sites = setting, setting.graph, setting.sites()
        self.frames, links = setting.slabs * setting.in_slab, len(graph.links)
        self.link = torch.tensor(np.append(setting.mesh.link, links - 1))  # of each face
        self.lanes, self.free, self.usual = torch.tensor(np.stack([setting.lanes, setting.free, setting.usual])).float()
        self.demands, self.entries = setting.demands(), torch.tensor(graph.entries)

        drops = sites["link"][sites["usual"]].tolist()
        around = sites["link"].isin([*drops, *(after for link in drops for after in graph.onward[link])])
        self.kind = torch.tensor(np.select([sites["usual"], around], [0, 1], 2))
        self.first, self.last = torch.tensor(sites[["first", "last"]].to_numpy(float)).float().T

        self.values = {name: torch.zeros(starts, links) for name in ("free", "capacity", "start")}
        strata = torch.rand(starts, len(sites), generator=generator).argsort(0)
        self.values["place"] = ((strata + torch.rand(strata.shape, generator=generator)) / starts).logit(0.02)
        self.values["diagram"] = torch.zeros(starts, 3)
        widths = {"demand": len(self.entries), "turn": links, "hold": len(sites)}
        self.series = {
            name: [torch.zeros(starts, width, self.frames // span + 2) for span in SPANS]
            for name, width in widths.items()
        }
        self.series["turn"].append(torch.zeros(starts, links, 1))
        seeds = torch.tensor([1, 0, SEEDED])[self.kind, None] * torch.tensor(setting.queued(sites, CAPACITY)).float()
        self.series["hold"][0] += _stretched(seeds[None], self.frames // SPANS[0] + 2) / STRIDES["hold"][0]
        for tensor in self.tensors():
            tensor.requires_grad_()

    def tensors(self) -> list[Tensor]:
        return [*self.values.values(), *(grid for grids in self.series.values() for grid in grids)]

    def project(self, drops_first: bool) -> None:
        """Holds are never negative. With `drops_first`, a lane drop alone may explain the queues around it."""
        for grid in self.series["hold"]:
            grid.detach().clamp_(min=0)[:, (self.kind == 1) & drops_first] = 0

    def in_time(self, name: str) -> Tensor:
        """(starts, frames, width)."""
        unit, coarser = STRIDES[name]
        return (
            unit
            * torch.stack([coarser**k * _stretched(grid, self.frames) for k, grid in enumerate(self.series[name])])
            .sum(0)
            .mT
        )

    def flux(self, softness: float) -> Links:
        """With numbers (starts, 1, faces, 1)."""
        bend, capacity, jam = (torch.tensor([BEND, CAPACITY, JAM]) * self.values["diagram"].exp()).T[..., None]
        fastest = self.setting.mesh.size * self.setting.steps / self.setting.frame
        free = (1.04 * self.free * self.values["free"].exp()).clamp(max=fastest)
        bend, jam = bend.clamp(max=0.5) * free, jam * self.lanes
        critical = (capacity * self.values["capacity"].exp() * self.lanes / (free - bend)).minimum(0.4 * jam)
        numbers = (v[..., self.link, None].unsqueeze(-3) for v in (free, bend, critical, jam, softness * self.lanes))
        return Links.of(*numbers)

    def initial(self) -> Tensor:
        """(starts, cells, 1)."""
        mesh, now = self.setting.mesh, self.demands[:2].sum() / (2 * self.usual[self.entries].sum() + 1e-9)
        density = now * self.usual / self.free * (2 * self.values["start"]).exp()
        return mesh.with_ghosts(density.minimum(JAM / 2 * self.lanes)[:, self.link[:-1], None], 1e3, 0.0)

    def given(self) -> Tensor:
        """(starts, frames, 2 links, 1), for the junctions."""
        node, weights = self.setting.mesh.start_node, self.usual * self.in_time("turn").exp()
        shares = (
            weights
            / weights.new_zeros(*weights.shape[:-1], self.setting.mesh.node_count).index_add(-1, node, weights)[
                ..., node
            ]
        )
        demands = (self.demands + self.lanes[self.entries] * self.in_time("demand")).relu()
        return torch.cat([shares, torch.zeros_like(shares).index_copy(-1, self.entries, demands)], -1)[..., None]

    def held(self, progress: float, drops: bool = True) -> Tensor:
        """(starts, frames, faces): the holds, spread about their sites. A wide one is found more easily."""
        reach = np.interp(progress, [0, 2 / 3], REACH)
        places = self.first.lerp(self.last, self.values["place"].sigmoid())[..., None]
        faces = places.detach().round() + torch.arange(-2 * REACH[0], 2 * REACH[0] + 1)
        weights = (
            (-(((faces - places) / reach) ** 2) / 2).exp()
            * (faces >= self.first[:, None])
            * (faces <= self.last[:, None])
        )
        spread = (self.in_time("hold") * ((self.kind > 0) | drops))[..., None] * (weights / weights.amax(-1, True))[
            :, None
        ]
        index = faces.long().clamp(0, len(self.link) - 1)[:, None].expand_as(spread)
        return spread.new_zeros(*spread.shape[:2], len(self.link)).scatter_add(-1, index.flatten(2), spread.flatten(2))

    def cost(self) -> Tensor:
        """(starts,). Holds are few, and each is steady: the root favours one strong one over many weak ones."""
        holds, (holding, changing) = self.in_time("hold"), torch.tensor([HOLDING, CHANGING])[:, self.kind]
        sparse = holding * ((holds + 0.04).sqrt() - 0.2) * self.setting.frame / 30
        steady = changing * (holds.diff(dim=1).hypot(torch.tensor(0.02)) - 0.02)
        near = self.values | {name: grids[0] for name, grids in self.series.items()}
        terms = [sparse, steady, *(weight * near[name].square() for name, weight in PRECISIONS.items())]
        return torch.stack([term.flatten(1).sum(1) for term in terms]).sum(0)


def _stretched(grid: Tensor, count: int) -> Tensor:
    return (
        interpolate(grid, count, mode="linear", align_corners=True)
        if grid.numel()
        else grid.new_zeros(*grid.shape[:2], count)
    )
