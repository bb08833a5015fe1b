"""What a fit learns, and all that is needed to predict with it."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vsrx.estimators.pinn.guide import Guide
from vsrx.estimators.pinn.network import StackedNetwork
from vsrx.estimators.pinn.operator import admitted
from vsrx.estimators.pinn.settings import Network
from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import Estimate, physical

PACE = 4.0  # so that a parameter can cross its whole interval in a few hundred steps
CHUNK = 4096  # points in a pass, so that a layer stays in the cache


class Learned:
    """A flux's learned parameters, each a sigmoid between its bounds."""

    def __init__(self, flux: Flux, like: Tensor) -> None:
        self.start, self.intervals, self.raw = flux.on(like), {name: flux.interval(name) for name in flux.learn}, {}
        for name, (low, high) in self.intervals.items():
            share = (like.new_tensor(getattr(flux.plain(), name)) - low) / (high - low)
            self.raw[name] = share.logit(1e-4).div(PACE).requires_grad_()

    def values(self) -> dict[str, Tensor]:
        return {n: low + (high - low) * (PACE * self.raw[n]).sigmoid() for n, (low, high) in self.intervals.items()}

    def flux(self) -> Flux:
        return self.start.with_values(self.values()) if self.raw else self.start


def observe(network: StackedNetwork, flux: Flux, z: Tensor, points: Tensor) -> dict[str, Tensor]:
    """Every quantity (..., N) of scaled states (..., N, components) at points (N, 2) of the unit square.

    Real readings scatter about any flux. With a guide, a quantity is therefore the guide's own estimate of it, plus
    the change that the network's correction of the state makes to it.
    """
    u, where = network.state(z), network.domain.from_unit(points)
    values = dict(zip(flux.components, u.unbind(-1), strict=True)) | flux.observe(admitted(flux, u), where)
    if (guide := network.guide) is None:
        return values
    before = flux.read(flux.admit(network.state(network.guided(points)[0])), where)
    return values | {n: own + values[n] - before[n] for n, own in guide.read(points).items() if n in values}


class Model(Estimate):
    estimator = "pinn"

    def __init__(self, network: StackedNetwork, flux: Flux) -> None:
        super().__init__(flux, domain := network.domain)
        self.network, self.stacks = network, network.active
        if guide := network.guide:
            self.resolution = (
                domain.duration / (guide.values.shape[1] - 1),
                domain.length / (max(guide.values.shape[2:]) - 1),
            )

    def at(self, points: np.ndarray, stack: int) -> dict[str, Tensor]:
        network, flux, parts = self.network, self.flux, []
        depth = range(1, self.stacks + 1)[stack]
        for unit in torch.from_numpy(self.domain.unit(points)).to(network.scale).split(CHUNK):
            u = flux.admit(network.state(network.jets(unit, [1] * depth)[-1][0]))
            if network.guide is None:
                parts.append(flux.read(u, self.domain.from_unit(unit)))
            else:
                values = observe(network, flux, (u - network.centre) / network.scale, unit)
                guided = {name: v for name, v in values.items() if name in network.guide.names}
                parts.append(network.guide.read(unit) | physical(flux, values) | physical(flux, guided))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def describe(self) -> dict[str, Any]:
        network = self.network
        settings, guided = network.settings.model_dump(), network.guide is not None
        return {"network": settings, "weights": network.state_dict(), "active": self.stacks, "guided": guided}

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, saved: dict[str, Any], folder: Path) -> Self:
        like = saved["weights"]["scale"]
        guide = Guide.load(folder).to(like) if saved["guided"] else None
        network = StackedNetwork(domain, len(like), Network(**saved["network"]), guide=guide).to(like)
        network.load_state_dict(saved["weights"])
        network.active = saved["active"]
        return cls(network, flux.on(like))
