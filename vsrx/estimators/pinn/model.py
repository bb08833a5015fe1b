"""What a fit learns, and all that is needed to predict with it."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vsrx.base.registry import build, choice_of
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
        self.start, self.intervals = flux.on(like), {name: flux.interval(name) for name in flux.learn}
        self.raw = {name: like.new_tensor(getattr(flux.plain(), name), requires_grad=True) for name in flux.learn}
        self.take(flux)

    @torch.no_grad()
    def take(self, flux: Flux) -> None:
        """The values that it has."""
        for name, (low, high) in self.intervals.items():
            share = (self.raw[name].new_tensor(getattr(flux.plain(), name)) - low) / (high - low)
            self.raw[name].copy_(share.logit(1e-4) / PACE)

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
        network, depth = self.network, range(1, self.stacks + 1)[stack]
        chunks = torch.from_numpy(self.domain.unit(points)).to(network.scale).split(CHUNK)
        parts = [_read(network, self.flux, network.jets(unit, [1] * depth)[-1][0], unit) for unit in chunks]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def module(self, stack: int) -> nn.Module:
        return NetworkField(copy.deepcopy(self.network), self.flux, range(1, self.stacks + 1)[stack])

    def describe(self) -> dict[str, Any]:
        network = self.network
        built = {"network": network.settings.model_dump(), "architecture": choice_of(network.architecture)}
        return built | {"weights": network.state_dict(), "active": self.stacks, "guided": network.guide is not None}

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, saved: dict[str, Any], folder: Path) -> Self:
        like = saved["weights"]["scale"]
        guide = Guide.load(folder).to(like) if saved["guided"] else None
        architecture = build("architecture", saved.get("architecture", {"name": "perceptron"}))  # format 1 had none
        network = StackedNetwork(domain, len(like), Network(**saved["network"]), 0, guide, architecture).to(like)
        network.load_state_dict(saved["weights"])
        network.active = saved["active"]
        return cls(network, flux.on(like))


class NetworkField(nn.Module):
    def __init__(self, network: StackedNetwork, flux: Flux, depth: int) -> None:
        super().__init__()
        self.network, self.flux, self.depth = network, flux, depth

    def forward(self, unit: Tensor) -> dict[str, Tensor]:
        return _read(self.network, self.flux.on(unit), self.network.last(unit, self.depth), unit)


def _read(network: StackedNetwork, flux: Flux, z: Tensor, unit: Tensor) -> dict[str, Tensor]:
    """What a model answers, from scaled states at points of the unit box."""
    u = flux.admit(network.state(z))
    if network.guide is None:
        return flux.read(u, network.domain.from_unit(unit))
    values = observe(network, flux, (u - network.centre) / network.scale, unit)
    guided = {name: v for name, v in values.items() if name in network.guide.names}
    return network.guide.read(unit) | physical(flux, values) | physical(flux, guided)
