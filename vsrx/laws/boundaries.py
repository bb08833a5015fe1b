"""What holds at an end. A condition gives the ghost, the state just beyond it.

The numerical flux between that and the state within takes from the ghost only the waves that come in. So a condition
on part of the state gets the rest from the waves that go out, and has no effect where none come in.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from vsrx.base.components import Component
from vsrx.base.errors import InputError, nearest
from vsrx.laws.observable import join
from vsrx.laws.profiles import Profile, evaluate

if TYPE_CHECKING:
    from torch import Tensor

    from vsrx.laws.flux import Flux


class Boundary(Component):
    """Only `ghost` must be written."""

    kind: ClassVar[str] = "boundary"

    def given(self, t: Tensor) -> Tensor:
        """Numbers (..., k) that `ghost` needs at times (...). They are worked out once for many steps."""
        return t.new_empty(*t.shape, 0)

    def ghost(self, flux: Flux, inner: Tensor, given: Tensor, point: Tensor, outward: int) -> Tensor:
        """From the state (..., components) within. `outward` is -1 at the left end and 1 at the right."""
        raise NotImplementedError

    def mirrors(self, flux: Flux) -> bool:
        """Whether the end's own state lies midway between the ghost and the state within, rather than at the ghost."""
        return True

    def closed(self, flux: Flux) -> bool:
        """Whether nothing at all passes, whatever the ghost."""
        return False

    def check(self, flux: Flux, where: str) -> None:
        """Raise an `InputError` if it makes no sense for this law."""


class Open(Boundary):
    """Waves leave, and none come in."""

    def ghost(self, flux: Flux, inner: Tensor, given: Tensor, point: Tensor, outward: int) -> Tensor:
        return inner


class Periodic(Open):
    """The two ends are joined. It holds at both."""


class Wall(Boundary):
    """Nothing flows through, and waves are reflected."""

    def ghost(self, flux: Flux, inner: Tensor, given: Tensor, point: Tensor, outward: int) -> Tensor:
        parts = zip(flux.components, inner.unbind(-1), strict=True)
        return join(*(-part if name in flux.directed else part for name, part in parts))

    def closed(self, flux: Flux) -> bool:
        return not flux.directed

    def check(self, flux: Flux, where: str) -> None:
        if len(flux.components) > 1 and not flux.directed:
            raise InputError(f"{where}: this flux has no wall, since it lists no components under `directed`")


class Given(Boundary):
    """The state, or some of its quantities. In a recipe, `left = { discharge = 2.5 }` is short for this."""

    values: dict[str, Profile]
    """A profile in t for each quantity, in SI units."""

    @property
    def names(self) -> Sequence[str]:
        return list(self.values)

    def given(self, t: Tensor) -> Tensor:
        return join(*(evaluate(profile, t) for profile in self.values.values()))

    def ghost(self, flux: Flux, inner: Tensor, given: Tensor, point: Tensor, outward: int) -> Tensor:
        values = dict(zip(self.names, given.expand(*inner.shape[:-1], -1).unbind(-1), strict=True))
        if self.mirrors(flux):
            within = flux.read(inner, point)
            values = {name: 2 * value - within[name] for name, value in values.items()}
        return flux.admit(flux.impose(inner, values, point, outward))

    def mirrors(self, flux: Flux) -> bool:
        return len(self.names) < len(flux.components)

    def check(self, flux: Flux, where: str) -> None:
        known = flux.imposable() if self.mirrors(flux) else flux.quantities()
        for name in set(self.names) - set(known):
            raise InputError(f"{where}: {name!r} cannot be given at an end. {nearest(name, known)}")
        if not 0 < len(self.names) <= len(flux.components):
            raise InputError(f"{where} needs some or all of {' and '.join(flux.primitives or flux.components)}")


class Supplied(Boundary):
    """The ghost is what the solver's caller gives for each step."""

    def ghost(self, flux: Flux, inner: Tensor, given: Tensor, point: Tensor, outward: int) -> Tensor:
        return given.expand_as(inner)

    def mirrors(self, flux: Flux) -> bool:
        return False


def passing(flux: Flux, end: Boundary, inner: Tensor, point: Tensor, outward: int) -> Tensor:
    """The flux that a condition lets through its end, given the states (..., components) just within."""
    ghost = end.ghost(flux, inner, end.given(point[..., 1]), point, outward)
    through = flux.numerical_flux(*((inner, ghost) if outward > 0 else (ghost, inner)), point)
    return 0 * through if end.closed(flux) else through


class Junction:
    """What holds where the links of a graph meet, and where it begins and ends. It sets the fluxes at their ends."""

    def through(self, alone: Tensor, given: Tensor) -> Tensor:
        """The fluxes (..., 2 links, components) into each link's start, and then out of each link's end.

        `alone` are those that the numerical flux gives between each end and its ghost.
        """
        raise NotImplementedError
