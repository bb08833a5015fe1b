"""What 4D-Var on a network is free to choose, and what it believes of each beforehand. Starts are the first axis."""

import numpy as np
import torch
from torch import Tensor

from vsrx_traffic.network.cells import Links
from vsrx_traffic.network.setting import Setting

# A lane's usual diagram: the share of the free speed that is lost at capacity, veh/s there, and veh/m in a jam.
BEND, CAPACITY, JAM = 0.2, 0.55, 0.125
SPANS = (2, 8, 32)  # frames between the knots of the grids whose sum is a series in time
STRIDE, SEEDED = 2.0, 0.3
FINER, DEMAND, TURN = 0.5, 0.1, 1.0
BUMP = 2.0, 0.6  # a site's reach in faces, at first and at last
# Prior costs, for each half minute: of holding traffic up at an incident and at a usual site, and of a change in that.
HOLDING, CHANGING = (0.8, 0.1), (4.0, 1.0)
PRECISIONS = {"diagram": 30, "free": 20000, "capacity": 400, "turn": 20, "demand": 5, "start": 1}


class Unknowns:
    def __init__(self, setting: Setting, starts: int, generator: torch.Generator) -> None:
        self.setting, self.sites, mesh = setting, setting.sites(), setting.mesh
        self.frames, links, entries = setting.slabs * setting.in_slab, len(setting.lanes), len(setting.graph.entries)
        self.link = torch.tensor(np.append(mesh.link, links - 1))  # of each face
        self.lanes, self.free, self.usual = (
            torch.tensor(v).float() for v in (setting.lanes, setting.free, setting.usual)
        )
        self.demands, self.entries = setting.demands(), torch.tensor(setting.graph.entries)
        self.first, self.last, self.is_usual = (
            torch.tensor(self.sites[name].to_numpy(float)).float() for name in ("first", "last", "usual")
        )
        drops = self.sites["link"][self.sites["usual"]].tolist()
        around = self.sites["link"].isin([*drops, *(after for link in drops for after in setting.graph.onward[link])])
        self.waiting = torch.tensor((around & ~self.sites["usual"]).to_numpy())

        shapes = {"diagram": (3,), "free": (links,), "capacity": (links,), "start": (links,)}
        self.values = {name: torch.zeros(starts, *shape) for name, shape in shapes.items()}
        strata = torch.rand(starts, len(self.sites), generator=generator).argsort(0)
        self.values["place"] = ((strata + torch.rand(strata.shape, generator=generator)) / starts).logit(0.02)
        widths = {"demand": entries, "turn": links, "hold": len(self.sites)}
        self.series = {
            name: [torch.zeros(starts, width, self.frames // span + 2) for span in SPANS]
            for name, width in widths.items()
        }
        self.series["turn"].append(torch.zeros(starts, links, 1))
        held = np.where(self.sites["usual"], 1, SEEDED * ~around)[:, None] * setting.queued(self.sites, CAPACITY)
        self.series["hold"][0] += torch.nn.functional.interpolate(
            torch.tensor(held).float()[None] / STRIDE, self.frames // SPANS[0] + 2, mode="linear", align_corners=True
        )
        for tensor in self.tensors():
            tensor.requires_grad_()

    def tensors(self) -> list[Tensor]:
        return [*self.values.values(), *(grid for grids in self.series.values() for grid in grids)]

    def project(self) -> None:
        for grid in self.series["hold"]:
            grid.detach().clamp_(min=0)

    def in_time(self, name: str) -> Tensor:
        """(starts, frames, width)."""
        grids = (
            torch.nn.functional.interpolate(grid, self.frames, mode="linear", align_corners=True)
            for grid in self.series[name]
        )
        return torch.stack([grid * (1 if name == "hold" else FINER**k) for k, grid in enumerate(grids)]).sum(0).mT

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
        node, weights = self.setting.mesh.start_node, self.usual * (TURN * self.in_time("turn")).exp()
        shares = (
            weights
            / weights.new_zeros(*weights.shape[:-1], self.setting.mesh.node_count).index_add(-1, node, weights)[
                ..., node
            ]
        )
        demands = (self.demands + DEMAND * self.lanes[self.entries] * self.in_time("demand")).relu()
        return torch.cat([shares, torch.zeros_like(shares).index_copy(-1, self.entries, demands)], -1)[..., None]

    def holds(self) -> Tensor:
        """(starts, frames, sites): minus the logarithm of the share of its demand that each lets through."""
        return STRIDE * self.in_time("hold")

    def places(self) -> Tensor:
        """(starts, sites), in faces."""
        return self.first.lerp(self.last, self.values["place"].sigmoid())

    def held(self, progress: float) -> Tensor:
        """(starts, frames, faces): `holds`, spread over the faces about each site."""
        reach, places = BUMP[0] + (BUMP[1] - BUMP[0]) * min(1.5 * progress, 1), self.places()[..., None]
        faces = places.detach().round() + torch.arange(-4, 5)
        weights = (
            (-(((faces - places) / reach) ** 2) / 2).exp()
            * (faces >= self.first[:, None])
            * (faces <= self.last[:, None])
        )
        spread = self.holds()[..., None] * (weights / weights.amax(-1, True))[:, None]
        index = faces.long().clamp(0, len(self.link) - 1)[:, None].expand_as(spread)
        return spread.new_zeros(*spread.shape[:2], len(self.link)).scatter_add(-1, index.flatten(2), spread.flatten(2))

    def cost(self) -> Tensor:
        """(starts,). Holds are few, and each is steady: the root favours one strong one over many weak ones."""
        holds, (holding, changing) = self.holds(), (a + (b - a) * self.is_usual for a, b in (HOLDING, CHANGING))
        sparse = holding * (holds + 0.04).sqrt() * self.setting.frame / 30
        cost = sparse.sum((1, 2)) + (changing * holds.diff(dim=1).hypot(torch.tensor(0.02))).sum((1, 2))
        near = self.values | {name: grids[0] for name, grids in self.series.items()}
        return cost + torch.stack(
            [weight * near[name].square().flatten(1).sum(1) for name, weight in PRECISIONS.items()]
        ).sum(0)
