"""From cell means to the states on the two sides of each face."""

import torch
from torch import Tensor

from vsrx.laws.flux import Flux
from vsrx.laws.optional import Layered, decomposing


def along_cells(*parts: Tensor) -> Tensor:
    if parts[0].shape[-1] == 1:
        return torch.cat(parts, -2)
    # Joined with the components outermost in memory, where arithmetic on one component is contiguous.
    return torch.cat([part.movedim(-1, 0) for part in parts], -1).movedim(0, -1)


def half_slopes(jumps: Tensor, share: Tensor | float) -> Tensor:
    """The change from each cell's centre to its east face, by van Leer's limiter on the jumps at its two faces."""
    behind, ahead = jumps[..., :-1, :], jumps[..., 1:, :]
    slopes = (behind * ahead).relu() / (behind + ahead + 1e-30)
    return share * slopes if isinstance(share, Tensor) or share != 1 else slopes


def state_slopes(flux: Flux, u: Tensor, jumps: Tensor, share: Tensor | float) -> Tensor:
    """`half_slopes` of the components, or of each wave where the law can tell them apart.

    A single wave bears the sharper monotonised central limiter, under which a mixture of them would ring.
    """
    if (law := decomposing(flux)) is None:
        return half_slopes(jumps, share)
    behind, ahead = law.waves(u, jumps[..., :-1, :]), law.waves(u, jumps[..., 1:, :])
    return law.jump(u, share * _central(behind, ahead))


def _central(behind: Tensor, ahead: Tensor) -> Tensor:
    """`half_slopes` by the monotonised central limiter."""
    return ((behind + ahead) / 4).clamp(behind.maximum(ahead).clamp(max=0), behind.minimum(ahead).clamp(min=0))


def layer_edges(
    layer: Layered, padded: Tensor, floor: Tensor | None, share: Tensor | float, periodic: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each cell's west and east states, and its floor's rise from its centre to its east face.

    The depth, the velocity and the surface are each linear in a cell, and the floor is what lies between. So a level
    surface stays level, and thin water moves no faster than its neighbours.
    """
    plain = layer.intensive(padded)
    jumps = plain[..., 1:, :] - plain[..., :-1, :]
    if floor is None:
        slopes, rise = share * _central(jumps[..., :-1, :], jumps[..., 1:, :]), None
    else:  # the sharper limiter would bring a dry cell's floor right down to the water beside it
        slopes = half_slopes(jumps, share)
        steps, around = floor.diff(dim=-2), floor[..., :1, :] - floor[..., -1:, :]
        steps = torch.cat([around, steps, around] if periodic else [steps[..., :1, :], steps, steps[..., -1:, :]], -2)
        rise = half_slopes(jumps[..., :1] + steps, share) - slopes[..., :1]
    return _extensive(plain[..., 1:-1, :] - slopes), _extensive(plain[..., 1:-1, :] + slopes), rise


def hydrostatic(
    layer: Layered,
    left: Tensor,
    right: Tensor,
    west: Tensor,
    east: Tensor,
    periodic: bool,
    openings: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The states on both sides of each face as they stand on the higher of its two floors, and the force of the floor
    on each cell. `west` and `east` are each cell's floor at its faces.
    """
    step = west[..., :1, :] - east[..., -1:, :]
    step = step if periodic else 0 * step
    steps = torch.cat([step, west[..., 1:, :] - east[..., :-1, :], step], -2)
    (on_left, lost_left), (on_right, lost_right) = (
        _raised(layer, left, steps.relu()),
        _raised(layer, right, (-steps).relu()),
    )
    within = layer.push(right[..., :-1, :], left[..., 1:, :], east - west)
    at_east, at_west = layer.push(left, on_left, lost_left), layer.push(right, on_right, lost_right)
    at_east, at_west = (at_east, at_west) if openings is None else (openings * at_east, openings * at_west)
    return on_left, on_right, within + at_east[..., 1:, :] - at_west[..., :-1, :]


def _raised(layer: Layered, u: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    plain = layer.intensive(u)
    lost = step.minimum(plain[..., :1])
    return _extensive(plain, plain[..., :1] - lost), lost


def _extensive(plain: Tensor, depth: Tensor | None = None) -> Tensor:
    depth = plain[..., :1] if depth is None else depth
    return torch.cat([part.movedim(-1, 0) for part in (depth, depth * plain[..., 1:])]).movedim(0, -1)
