"""A flux, a domain and observations, as tensors scaled to order one."""

import torch
from torch import Tensor

from vsrx.errors import InputError
from vsrx.network.guide import Guide
from vsrx.physics.flux import Flux
from vsrx.physics.scheme import fastest_between
from vsrx.problem.domain import Domain
from vsrx.problem.observations import Observations

NODES = 3  # in the mean over a reading's interval


class Problem:
    """Everything that training knows. It holds no truth.

    A state is `centre + scale * z`, with z of unit range. `tick` is the time in which z is expected to
    change; it makes the strong residual a pure number.
    """

    def __init__(
        self,
        flux: Flux,
        domain: Domain,
        observations: Observations,
        like: Tensor,
        scaled: bool = True,
        guide: Guide | None = None,
    ) -> None:
        self.domain, self.observations, self.like, self.guide = domain, observations, like, guide
        self.flux, self.quantities = flux.on(like), observations.quantities

        points = torch.tensor(domain.unit(observations["t"], observations["x"]))
        values = torch.stack([torch.tensor(observations[name]) for name in self.quantities], -1)
        self.points, self.known, self.values = points.to(like), values.isfinite().to(like), values.nan_to_num().to(like)
        self.spans = torch.tensor(observations["duration"] / domain.duration).to(like)
        self.averaged = bool(self.spans.any())

        exact, where = flux.on(points), domain.from_unit(points)
        filled = values.where(values.isfinite(), values.nanmean(0))
        inferred = exact.infer(dict(zip(self.quantities, filled.unbind(-1), strict=True)))
        states = exact.admit(inferred)
        if ((states - inferred).abs() > 0.25 * states.abs().amax(0)).any(-1).float().mean() > 0.2:
            raise InputError(
                f"many readings of {', '.join(self.quantities)} are far outside what the flux allows. "
                "Check their units, and the flux's parameters."
            )
        self.speed = max(fastest_between(exact, states, where), 1e-3 * domain.length / domain.duration)
        thinned = slice(None, None, len(states) // 2000 + 1)
        self.seen = states[thinned].to(like), where[thinned].to(like)

        # Momentum may be seen only as zero; its flux then says how large it will grow.
        scale = _range(states).maximum(_range(exact.flux(states, where)) / self.speed)
        centre = (states.amax(0) + states.amin(0)) / 2
        scale = _or_else(scale, centre)
        nudged = exact.admit(centre + torch.cat([scale.diag(), -scale.diag()]) / 4)
        responses = exact.read(nudged, where[:1].expand(len(nudged), 2))
        sizes = torch.stack([2 * _range(responses[name]) for name in self.quantities])
        sizes = _or_else(_range(filled) if guide else _range(filled).maximum(sizes), filled[0])

        self.tick = min(domain.duration, domain.length / self.speed)
        self.viscosity_unit = self.speed * domain.length
        if guide is not None:
            rate = (guide.state.diff(dim=1).cpu() / scale[:, None, None]).square().mean().sqrt()
            self.tick = min(
                0.05 * domain.duration / (guide.state.shape[1] - 1) / (float(rate) + 1e-12), domain.duration
            )
        if not scaled:
            centre, scale, sizes = 0 * centre, 0 * scale + 1, 0 * sizes + 1
            self.tick = self.viscosity_unit = 1.0
        self.centre, self.scale, self.sizes = centre.to(like), scale.to(like), sizes.to(like)

    def nodes(self, index: Tensor) -> Tensor:
        """Where to evaluate some readings: (nodes, M, 2), to be averaged over the first axis."""
        points = self.points[index][None]
        if not self.averaged:
            return points
        offsets = (torch.arange(NODES, dtype=points.dtype, device=points.device) + 0.5) / NODES - 0.5
        t = points[..., 1] + offsets[:, None] * self.spans[index]
        return torch.stack([points[..., 0].expand_as(t), t], -1)


def _range(values: Tensor) -> Tensor:
    return values.amax(0) - values.amin(0)


def _or_else(size: Tensor, level: Tensor) -> Tensor:
    """A size for what was seen never to change: its level, or else one."""
    return size.where(size > 1e-9 * level.abs(), level.abs().where(level != 0, 1))
