"""What holds at an end. A condition gives the ghost, the state just beyond it.

The numerical flux between that and the state within takes from the ghost only the waves that come in. So a condition
on part of the state gets the rest from the waves that go out, and has no effect where none come in.
"""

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

    def beyond(self, flux: Flux, inner: Tensor, point: Tensor, normal: Tensor) -> Tensor:
        """The ghost in a plane, where each place is a right end along its own outward normal (..., 2)."""
        ghost = self.ghost(flux, flux.turned(inner, normal), self.given(point[..., -1]), point, 1)
        return flux.turned(ghost, normal, back=True)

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

    def beyond(self, flux: Flux, inner: Tensor, point: Tensor, normal: Tensor) -> Tensor:
        return inner


class Periodic(Open):
    """Two opposite ends or sides are joined. It holds at both."""


class Unknown(Boundary):
    """As if none were stated, though `rest` is: it is estimated."""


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
    """A profile in t for each quantity, in SI units. In a plane a vector is given whole, or by its plain name as what
    comes straight in."""

    @property
    def names(self) -> Sequence[str]:
        return list(self.values)

    def given(self, t: Tensor) -> Tensor:
        return join(*(evaluate(profile, t) for profile in self.values.values()))

    def ghost(self, flux: Flux, inner: Tensor, given: Tensor, point: Tensor, outward: int) -> Tensor:
        values = dict(zip(self.names, given.expand(*inner.shape[:-1], -1).unbind(-1), strict=True))
        return self._imposed(flux, inner, values, point, outward)

    def beyond(self, flux: Flux, inner: Tensor, point: Tensor, normal: Tensor) -> Tensor:
        values = flux.turn(
            dict(zip(self.names, self.at(point).expand(*inner.shape[:-1], -1).unbind(-1), strict=True)), normal
        )
        for name in set(values) & set(flux.vectors):
            inward = values.pop(name)
            values |= {f"{name}_x": -inward} | ({} if self.mirrors(flux) else {f"{name}_y": 0 * inward})
        return flux.turned(self._imposed(flux, flux.turned(inner, normal), values, point, 1), normal, back=True)

    def at(self, point: Tensor) -> Tensor:
        """`given`, at points in a plane."""
        return self.given(point[..., -1])

    def _imposed(self, flux: Flux, inner: Tensor, values: dict[str, Tensor], point: Tensor, outward: int) -> Tensor:
        if self.mirrors(flux):
            within = flux.read(inner, point)
            values = {name: 2 * value - within[name] for name, value in values.items()}
        return flux.admit(flux.impose(inner, values, point, outward))

    def mirrors(self, flux: Flux) -> bool:
        return self._count(flux) < len(flux.components)

    def _count(self, flux: Flux) -> int:
        return len(self.names) + bool(flux.plane) * len(set(self.names) & set(flux.vectors))

    def check(self, flux: Flux, where: str) -> None:
        known = [*(flux.imposable() if self.mirrors(flux) else flux.quantities()), *flux.vectors]
        for name in set(self.names) - set(known):
            raise InputError(f"{where}: {name!r} cannot be given at an end. {nearest(name, known)}")
        for name in flux.vectors:
            if (f"{name}_x" in self.names) != (f"{name}_y" in self.names):
                raise InputError(f"{where} needs both {name}_x and {name}_y, or {name} for what comes straight in")
        if not 0 < self._count(flux) <= len(flux.components):
            raise InputError(f"{where} needs some or all of {' and '.join(flux.primitives or flux.components)}")


class Varying(Given):
    """The same where it varies along a part of a plane's boundary. Each point takes the nearest place's."""

    places: list[tuple[float, float]]
    """On the boundary."""
    values: dict[str, list[Profile]]  # type: ignore[assignment]
    """For each quantity, a profile in t at each place."""

    def at(self, point: Tensor) -> Tensor:
        offsets = point[..., None, :2] - point.new_tensor(self.places)
        place, times = offsets.square().sum(-1).argmin(-1), point[..., -1].unique(return_inverse=True)
        tables = (join(*(evaluate(profile, times[0]) for profile in own)) for own in self.values.values())
        return join(*(table[times[1], place] for table in tables))

    def check(self, flux: Flux, where: str) -> None:
        if not flux.plane or {len(own) for own in self.values.values()} != {len(self.places)}:
            raise InputError(f"{where} needs a plane, and for each quantity as many profiles as places")
        super().check(flux, where)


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


def crossing(flux: Flux, inner: Tensor, ghost: Tensor, point: Tensor, normal: Tensor) -> Tensor:
    """The numerical flux out through a plane's boundary, between a state and its ghost."""
    through = flux.facing(normal).numerical_flux(flux.turned(inner, normal), flux.turned(ghost, normal), point)
    return flux.turned(through, normal, back=True)


class Junction:
    """What holds where the links of a graph meet, and where it begins and ends. It sets the fluxes at their ends."""

    def through(self, alone: Tensor, given: Tensor) -> Tensor:
        """The fluxes (..., 2 links, components) into each link's start, and then out of each link's end.

        `alone` are those that the numerical flux gives between each end and its ghost.
        """
        raise NotImplementedError
