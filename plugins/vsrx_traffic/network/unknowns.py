"""What 4D-Var on a network is free to choose, and what it believes of each beforehand. Starts are the first axis."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from vsrx_traffic.network.cells import Links
from vsrx_traffic.network.setting import Setting
from vsrx_traffic.network.sites import gaps_of, necks_of, shortfall

# A lane's usual diagram: the share of the free speed that is lost at capacity, veh/s there, and veh/m in a jam.
BEND, CAPACITY, JAM = 0.2, 0.55, 0.125
SPANS = (2, 8, 32)  # frames between the knots of the grids whose sum is a series in time
# What a unit of each series is: veh/s in a lane, the logarithm of a share, a hold and a loss. A step in a coarse
# grid of the first two moves many vehicles, so each has half the unit of the one before.
STRIDES = {"demand": (0.1, 0.5), "turn": (1.0, 0.5), "hold": (2.0, 1.0), "loss": (2.0, 1.0)}
REACH = 2.0, 0.6  # of an incident, in cells, at first and at last
SEEDED = 0.3  # of the hold that would explain a queue, with which a gap starts. A neck has all of its loss
# Prior costs of holding traffic up for half a minute, and of a change in that: at a neck, in a gap, and in one beside a
# lane drop, which is the likelier cause.
AT_NECK, IN_GAP, BESIDE_DROP = (0.12, 1.0), (0.7, 4.0), (1.4, 4.0)
# Loops read too low a density in stop-and-go traffic, so a jam's is hardly learned.
PRECISIONS = {"diagram": 30, "jam": 3000, "free": 20000, "capacity": 400, "turn": 20, "demand": 5, "start": 1}


class Unknowns:
    """A hold is minus the logarithm of the share of its demand that an incident lets through.

    The counts hardly say where in a gap an incident is. So each start begins with a place of its own in each, and
    those are spread evenly.
    """

    def __init__(self, setting: Setting, starts: int, generator: torch.Generator) -> None:
        self.setting, graph, mesh, gaps, necks = (
            setting,
            setting.graph,
            setting.mesh,
            gaps_of(setting),
            necks_of(setting),
        )
        self.frames, links = len(setting.times), len(graph.links)
        self.link = torch.tensor(np.append(mesh.link, links - 1))  # of each face
        self.lanes, self.free, self.usual = torch.tensor(np.stack([setting.lanes, setting.free, setting.usual])).float()
        self.demands, self.entries = setting.demands(), torch.tensor(graph.entries)

        self.necks = torch.tensor([neck.face for neck in necks]).long()
        self.least, self.most = torch.tensor([[neck.least for neck in necks], [neck.most for neck in necks]]).float()
        self.faces = torch.tensor([cell + 1 for gap in gaps for cell in gap.cells]).long()  # of all gaps, in a row
        self.counts = torch.tensor([len(gap.cells) for gap in gaps]).long()
        drops = [int(mesh.link[neck.face]) for neck in necks if neck.least]
        around = [*drops, *(after for link in drops for after in graph.onward[link])]
        self.beside_drop = torch.tensor(
            [bool(np.isin(mesh.link[gap.cells[len(gap.cells) // 2]], around)) for gap in gaps]
        ).bool()

        self.values = {name: torch.zeros(starts, links) for name in ("free", "capacity", "start")}
        strata = torch.rand(starts, len(gaps), generator=generator).argsort(0)
        self.values["place"] = ((strata + torch.rand(strata.shape, generator=generator)) / starts).logit(0.02)
        self.values |= {"diagram": torch.zeros(starts, 2), "jam": torch.zeros(starts, 1)}
        widths = {"demand": len(self.entries), "turn": links, "hold": len(gaps), "loss": len(necks)}
        self.series = {
            name: [torch.zeros(starts, width, self.frames // span + 2) for span in SPANS]
            for name, width in widths.items()
        }
        self.series["turn"].append(torch.zeros(starts, links, 1))
        holds = [SEEDED * shortfall(setting, gap.before, gap.after, CAPACITY) for gap in gaps]
        losses = [(shortfall(setting, neck.before, None, CAPACITY) - neck.least).clip(0, neck.most) for neck in necks]
        for name, seeds in {"hold": holds, "loss": losses}.items():
            finest, wanted = self.series[name][0], torch.tensor(np.reshape(seeds, (1, -1, self.frames))).float()
            finest += _stretched(wanted, finest.shape[-1]) / STRIDES[name][0]
        self.project(drops_first=True)
        for tensor in self.tensors():
            tensor.requires_grad_()

    def tensors(self) -> list[Tensor]:
        return [*self.values.values(), *(grid for grids in self.series.values() for grid in grids)]

    def project(self, drops_first: bool) -> None:
        """Nothing speeds traffic up. With `drops_first`, a lane drop alone may explain the queues around it."""
        for holds, losses in zip(self.series["hold"], self.series["loss"], strict=True):
            holds.detach().clamp_(min=0)[:, self.beside_drop & drops_first] = 0
            losses.detach().clamp_(min=0)

    def even_out(self) -> None:
        """Spread the starts' places evenly between their extremes. Those that slid from where an incident cannot be
        have piled up at the edge of where it can."""
        places = self.values["place"].detach()
        shares, order = places.sigmoid().sort(0)
        places.scatter_(0, order, shares[0].lerp(shares[-1], torch.linspace(0, 1, len(shares))[:, None]).logit(0.02))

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
        changes = torch.cat([self.values["diagram"], self.values["jam"]], 1)
        bend, capacity, jam = (torch.tensor([BEND, CAPACITY, JAM]) * changes.exp()).T[..., None]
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

    def held(self, progress: float) -> Tensor:
        """(starts, frames, faces): the holds, spread about their places. A wide one is found more easily."""
        gap = torch.repeat_interleave(self.counts)  # of each of `faces`
        places = self.counts.cumsum(0) - self.counts + (self.counts - 1) * self.values["place"].sigmoid()
        reach = np.interp(progress, [0, 2 / 3], REACH)
        offsets = torch.arange(len(gap)) - places[:, gap], (places.detach().round() - places)[:, gap]
        weights = ((offsets[1].square() - offsets[0].square()) / (2 * reach**2)).clamp(min=-30).exp()
        return self._on_faces(self.faces, self.in_time("hold")[..., gap] * weights[:, None])

    def lost(self) -> Tensor:
        """(starts, frames, faces): the losses of capacity."""
        return self._on_faces(self.necks, self.least + self.most * (self.in_time("loss") / self.most).tanh())

    def _on_faces(self, faces: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(*values.shape[:2], len(self.link)).index_add(-1, faces, values)

    def cost(self) -> Tensor:
        """(starts,). Holds are few, and each is steady: the root favours one strong one over many weak ones."""
        near = self.values | {name: grids[0] for name, grids in self.series.items()}
        terms = [weight * near[name].square() for name, weight in PRECISIONS.items()]
        in_gaps = torch.tensor([IN_GAP, BESIDE_DROP])[self.beside_drop.long()].T
        for name, (holding, changing) in {"hold": in_gaps, "loss": torch.tensor(AT_NECK)}.items():
            series = self.in_time(name)
            terms.append(holding * ((series + 0.04).sqrt() - 0.2) * self.setting.frame / 30)
            terms.append(changing * (series.diff(dim=1).hypot(torch.tensor(0.02)) - 0.02))
        return torch.stack([term.flatten(1).sum(1) for term in terms]).sum(0)


def _stretched(grid: Tensor, count: int) -> Tensor:
    return (
        interpolate(grid, count, mode="linear", align_corners=True)
        if grid.numel()
        else grid.new_zeros(*grid.shape[:2], count)
    )
