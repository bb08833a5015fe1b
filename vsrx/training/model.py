"""What a fit learns, and all that is needed to predict with it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vsrx.network.guide import Guide
from vsrx.network.stacked import StackedNetwork
from vsrx.physics.flux import Flux
from vsrx.physics.operator import admitted
from vsrx.problem.domain import Domain
from vsrx.recipe.loading import build
from vsrx.recipe.settings import Network
from vsrx.training import store

CHECKPOINT, GUIDE = "checkpoint.safetensors", "guide.safetensors"
PACE = 4.0  # so that a parameter can cross its whole interval in a few hundred steps
CHUNK = 4096  # points in a pass, so that a layer stays in the cache


class Learned:
    """A flux's learned parameters, each a sigmoid between its bounds."""

    def __init__(self, flux: Flux, like: Tensor) -> None:
        self.start, self.intervals = flux.on(like), {name: flux.interval(name) for name in flux.learn}
        self.raw = {
            name: ((torch.as_tensor(getattr(flux, name), dtype=like.dtype, device=like.device) - low) / (high - low))
            .logit(1e-4)
            .div(PACE)
            .requires_grad_()
            for name, (low, high) in self.intervals.items()
        }

    def values(self) -> dict[str, Tensor]:
        return {
            name: low + (high - low) * (PACE * self.raw[name]).sigmoid() for name, (low, high) in self.intervals.items()
        }

    def flux(self) -> Flux:
        return self.start.with_values(self.values()) if self.raw else self.start


def observe(network: StackedNetwork, flux: Flux, guide: Guide | None, z: Tensor, points: Tensor) -> dict[str, Tensor]:
    """Every quantity (..., N) of scaled states (..., N, components) at points (N, 2) of the unit square.

    Real readings scatter about any flux. With a guide, a quantity is therefore the guide's own estimate of it, plus
    the change that the network's correction of the state makes to it.
    """
    u, where = network.state(z), network.domain.from_unit(points)
    values = dict(zip(flux.components, u.unbind(-1), strict=True)) | flux.observe(admitted(flux, u), where)
    if guide is None:
        return values
    before = flux.read(flux.admit(network.state(network.guided(points)[0])), where)
    return values | {
        name: own + values[name] - before[name] for name, own in guide.read(points).items() if name in values
    }


@dataclass
class Model:
    network: StackedNetwork
    flux: Flux
    guide: Guide | None

    @torch.no_grad()
    def predict(self, t: np.ndarray, x: np.ndarray, stack: int = -1) -> dict[str, np.ndarray]:
        """Every quantity at points in SI units, kept physical, with the guide's spreads if it has any."""
        network, parts = self.network, []
        depth = range(1, network.active + 1)[stack]
        for points in torch.from_numpy(network.domain.unit(t, x)).to(network.scale).split(CHUNK):
            u = self.flux.admit(network.state(network.jets(points, [1] * depth)[-1][0]))
            if self.guide is None:
                parts.append(self.flux.read(u, network.domain.from_unit(points)))
            else:
                values = observe(network, self.flux, self.guide, (u - network.centre) / network.scale, points)
                parts.append(self.guide.read(points) | self.flux.reconcile(values))
        return {name: torch.cat([part[name] for part in parts]).cpu().double().numpy() for name in parts[0]}

    def estimate(self, t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        """The guide alone, as `predict` would give it before any training."""
        assert self.guide is not None
        values = self.guide.read(torch.from_numpy(self.network.domain.unit(t, x)).to(self.network.scale))
        return {name: v.cpu().double().numpy() for name, v in (values | self.flux.reconcile(values)).items()}

    def describe(self, flux_name: str, settings: Network) -> dict[str, Any]:
        """The part of a checkpoint that `restore` reads."""
        values = {name: getattr(self.flux, name) for name in self.flux.parameters()}
        plain = {name: tuple(v.tolist()) if v.ndim else v.item() for name, v in values.items() if isinstance(v, Tensor)}
        return {
            "flux": {"name": flux_name} | self.flux.with_values(plain | {"bounds": {}}).options(),
            "domain": asdict(self.network.domain),
            "network": settings.model_dump(),
            "weights": self.network.state_dict(),
            "active": self.network.active,
            "guided": self.guide is not None,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], guide: Guide | None) -> Self:
        like, box = saved["weights"]["scale"], saved["domain"]
        guide = guide and guide.to(like)
        domain = Domain(tuple(box["x"]), tuple(box["t"]), box["periodic"])
        network = StackedNetwork(domain, len(like), Network(**saved["network"]), guide=guide).to(like)
        network.load_state_dict(saved["weights"])
        network.active = saved["active"]
        return cls(network, build("flux", saved["flux"]).on(like), guide)


def save_guide(folder: Path, guide: Guide) -> None:
    store.save(folder / GUIDE, vars(guide))


def load_guide(folder: Path) -> Guide:
    saved = store.load(folder / GUIDE)
    return Guide(tuple(saved["names"]), saved["values"], saved["state"])
