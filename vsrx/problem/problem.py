"""A flux, a domain and observations, with the scales that bring them to order one."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vsrx.base.errors import InputError
from vsrx.base.process import own_torch
from vsrx.data.observations import Observations
from vsrx.geometry.domain import Domain
from vsrx.laws.boundaries import Boundary
from vsrx.laws.flux import Flux
from vsrx.laws.optional import floor_of
from vsrx.laws.profiles import Shape
from vsrx.solver.solver import fastest_between

STILL = 0.05  # of a state's range, the swing that is assumed where nothing was seen to move


class Problem:
    """Everything that an estimator knows, in SI units. It holds no truth."""

    scattered = False  # whether the readings scatter about any solution of the law, so that none is taken as exact

    @own_torch()
    def __init__(
        self,
        flux: Flux,
        domain: Domain,
        observations: Observations,
        ends: Sequence[Boundary | None] = (None, None),
        initial: Mapping[str, Shape] | None = None,
    ) -> None:
        self.domain, self.observations, self.quantities = domain, observations, observations.quantities
        self.ends = ends  # the conditions that are stated, left and right or on each of a region's `parts`
        self.initial = initial or {}  # and the profiles that are stated of the start
        if unknown := set(self.quantities) - set(flux.quantities()):
            raise InputError(f"the readings have {min(unknown)}, which the flux {type(flux).__name__} does not")
        self.fitted: dict[str, Any] = {}  # estimates that others have started from, kept for the next

        self.points = torch.tensor(domain.unit(observations.points))  # (M, axes), on the unit box
        self.spans = torch.tensor(observations["duration"] / domain.duration)  # (M,), the same
        values = torch.stack([torch.tensor(observations[name]) for name in self.quantities], -1)
        self.known, self.values = values.isfinite().double(), values.nan_to_num()  # (M, quantities)
        self.averaged, self.like = bool(self.spans.any()), self.points.new_empty(0)

        filled, where = values.where(values.isfinite(), values.nanmean(0)), domain.from_unit(self.points)
        read = dict(zip(self.quantities, filled.unbind(-1), strict=True))
        self.flux = flux = _admitting(flux, read, where).on(self.like)
        states = flux.admit(flux.state(read, where))
        if _share_outside(flux, read, where, 0.25) > 0.2:
            raise InputError(
                f"many readings of {', '.join(self.quantities)} are far outside what the flux allows. "
                "Check their units, and the flux's parameters."
            )
        self.speed = max(fastest_between(flux, states, where), 1e-3 * domain.length / domain.duration)
        thinned = slice(None, None, len(states) // 2000 + 1)
        self.seen_states, self.seen_at = states[thinned], where[thinned]  # a sample of those that were read

        # A state is centre + scale z, with z of unit range. Momentum may be seen only as zero; its flux then says how
        # large it will grow.
        self.centre = (states.amax(0) + states.amin(0)) / 2
        self.scale = _or_else(
            _each_way(flux, _range(states).maximum(_range(flux.flux(states, where)) / self.speed)), self.centre
        )
        self.ranges = _or_else(_range(filled), filled[0])  # of each quantity, as read
        self.sizes = _or_else(
            _range(filled).maximum(self._responses(self.scale)), filled[0]
        )  # and as the state's range could make it
        # Over a floor, most of that range is the floor's. The swing is what waves change.
        changes = (
            _range(states)
            if (floor := floor_of(flux, where)) is None
            else _range(states).minimum(_range(states + floor))
        )
        carried = (
            flux.derivatives(self.seen_states, self.seen_at)[0].nan_to_num().abs().median(0).values
            @ changes
            / self.speed
        )
        self.swing = (swing := _each_way(flux, changes.maximum(carried))).where(
            swing > 1e-6 * self.scale, STILL * self.scale
        )
        self.reading_swing = _or_else(self._responses(self.swing), self.sizes)
        self.time_scale = min(domain.duration, domain.length / self.speed)  # in which z is expected to change
        self.viscosity_unit = self.speed * domain.length

    @property
    def shock_width(self) -> float:
        """Half the width of a viscous shock, as a share of the domain, per unit of a recipe's viscosity."""
        return 0.5 * self.viscosity_unit / (self.speed * self.domain.length)

    def _responses(self, size: Tensor) -> Tensor:
        """The range of each quantity that is read, over a range of the state of this size about its centre."""
        nudged = self.flux.admit(self.centre + torch.cat([size.diag(), -size.diag()]) / 4)
        read = self.flux.read(nudged, self.seen_at[:1].expand(len(nudged), -1))
        return torch.stack([2 * _range(read[name]) for name in self.quantities])

    def levelled(self) -> Self:
        """A copy whose readings of a depth give its level too, which is the smoother between sensors."""
        flux, rows = self.flux, self.observations.rows
        if not flux.levels or flux.components[0] not in self.quantities:
            return self
        points, other = torch.tensor(self.observations.points), copy.copy(self)
        read = flux.read(
            flux.state({flux.components[0]: torch.tensor(self.observations[flux.components[0]])}, points), points
        )
        levels = {name: pd.Series(read[name].numpy()).fillna(rows.get(name, np.nan)) for name in flux.levels}
        other.observations = replace(self.observations, rows=rows.assign(**levels).drop(columns=flux.components[0]))
        other.quantities = other.observations.quantities
        return other

    def under(self, flux: Flux) -> Problem:
        """The same readings under a flux whose parameters are now fixed."""
        return Problem(flux.with_values({"learn": ()}), self.domain, self.observations, self.ends, self.initial)

    def to(self, like: Tensor) -> Self:
        """A copy whose tensors have this dtype and device."""
        other = copy.copy(self)
        vars(other).update({name: v.to(like) for name, v in vars(self).items() if isinstance(v, Tensor)})
        other.flux = self.flux.on(like)
        return other


def _share_outside(flux: Flux, read: dict[str, Tensor], where: Tensor, margin: float) -> float:
    """Of the readings whose state is unphysical by more than a share of the largest."""
    states = (flux := flux.on(where)).admit(inferred := flux.state(read, where))
    return float(((states - inferred).abs() > margin * states.abs().amax(0)).any(-1).double().mean())


def _admitting(flux: Flux, read: dict[str, Tensor], where: Tensor) -> Flux:
    """The flux, with a learned parameter moved if its start rules out the readings, as too low a jam density does."""
    tries, plain = [flux], flux.plain()
    for name, factor in product(flux.learn, (1.5, 1 / 1.5, 2.5, 0.4, 3.9, 1 / 3.9)):
        low, high = flux.interval(name)
        if isinstance(value := getattr(plain, name), float) and low < factor * value < high:
            tries.append(flux.with_values({name: factor * value}))
    return min(tries, key=lambda one: max(_share_outside(one, read, where, 0.05), 0.02)) if flux.learn else flux


def _each_way(flux: Flux, sizes: Tensor) -> Tensor:
    """In a plane, a vector is as large along y as along x."""
    return sizes.maximum(flux.swapped(sizes)) if flux.plane else sizes


def _range(values: Tensor) -> Tensor:
    return values.amax(0) - values.amin(0)


def _or_else(size: Tensor, level: Tensor) -> Tensor:
    """A size for what was seen never to change: its level, or else one."""
    return size.where(size > 1e-9 * level.abs(), level.abs().where(level != 0, 1))
