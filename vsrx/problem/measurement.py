"""The observation operator, from a field to what sensors read of it. Losses, validation and reports all use it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from vsrx.data.observations import Observations
from vsrx.laws.flux import Flux

NODES = 3  # in the mean over a reading's interval
Values = dict[str, Tensor]
Field = Callable[[np.ndarray], dict[str, np.ndarray]]  # quantities (N,) at points (N, 2), as (x, t), in SI units


def measure(field: Callable[[Tensor], Values], flux: Flux, points: Tensor, spans: Tensor | None) -> Values:
    """Readings (..., M) at points (M, axes), each over its span of time, of a field from (N, axes) to (..., N)."""
    if spans is None:
        return field(points)
    offsets = (torch.arange(NODES, dtype=points.dtype, device=points.device) + 0.5) / NODES - 0.5
    t = points[:, -1] + offsets[:, None] * spans
    values = field(torch.cat([points[:, :-1].expand(NODES, -1, -1), t[..., None]], -1).flatten(0, 1))
    return flux.average({name: v.unflatten(-1, t.shape) for name, v in values.items()}, -2)


def readings_of(field: Field, flux: Flux, observations: Observations) -> dict[str, np.ndarray]:
    """What the sensors behind these observations would have read of a field."""
    points, spans = torch.tensor(observations.points), torch.tensor(observations["duration"])

    def on_tensors(at: Tensor) -> Values:
        return {name: torch.tensor(v) for name, v in field(at.numpy()).items()}

    return {name: v.numpy() for name, v in measure(on_tensors, flux, points, spans if spans.any() else None).items()}
