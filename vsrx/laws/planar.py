"""A law in a plane: u_t + f(u)_x + g(u)_y = s. It is written along x, and turned to face any other way."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, ClassVar, Self

from vsrx.laws.observable import Observable, join
from vsrx.laws.waves import Waves

if TYPE_CHECKING:
    from torch import Tensor


class Planar(Observable, Waves):
    # In a plane, each of these quantities becomes two, NAME_x and NAME_y. A law that has any is the same every way.
    vectors: ClassVar[tuple[str, ...]] = ()

    def flux_y(self, u: Tensor, point: Tensor) -> Tensor:
        """g. By default it is f, with the two parts of each vector exchanged."""
        return self.swapped(self.flux(self.swapped(u), point))

    def crosswise(self) -> Self:
        """The law along y, as one along x, for `swapped` states."""
        if type(self).flux_y is Planar.flux_y:
            return self
        other = copy.copy(self)
        other.__class__ = _along_y(self.__class__)  # type: ignore[arg-type]
        return other

    def swapped(self, u: Tensor) -> Tensor:
        """In a mirror that exchanges x and y."""
        if not self.directed:
            return u
        parts = list(u.unbind(-1))
        for k in map(self.components.index, self.directed):
            parts[k], parts[k + 1] = parts[k + 1], parts[k]
        return join(*parts)

    def turned(self, u: Tensor, normal: Tensor, back: bool = False) -> Tensor:
        """With its vectors along a unit normal (..., 2) and across it."""
        parts = dict(zip(self.components, u.unbind(-1), strict=True))
        return join(*self.turn(parts, normal, back).values()) if self.directed else u

    def turn(self, values: Mapping[str, Tensor], normal: Tensor, back: bool = False) -> dict[str, Tensor]:
        """The same of quantities by name."""
        found, cos, sin = dict(values), normal[..., 0], -normal[..., 1] if back else normal[..., 1]
        for x, y in ((f"{name}_x", f"{name}_y") for name in self.vectors if f"{name}_y" in values):
            found[x], found[y] = cos * values[x] + sin * values[y], cos * values[y] - sin * values[x]
        return found

    def facing(self, normal: Tensor) -> Waves:
        """The law along a unit normal (..., 2), for `turned` states."""
        return self if self.vectors else Oblique(self, self.crosswise(), normal)

    def each_way(self, u: Tensor, point: Tensor) -> Iterator[tuple[Self, Tensor]]:
        """The law and some states along each axis of space."""
        yield self, u
        if point.shape[-1] > 2:
            yield self.crosswise(), self.swapped(u)

    def enter_plane(self) -> None:
        if not self.vectors and type(self).flux_y is Planar.flux_y and len(self.components) > 1:
            raise ValueError("this system is written for one dimension. In a plane it needs `vectors` or `flux_y`.")

        def doubled(names: Iterable[str]) -> list[tuple[str, str]]:
            return [(name + end, name) for name in names for end in (("_x", "_y") if name in self.vectors else ("",))]

        own = type(self)
        vars(self).update(
            components=tuple(dict(doubled(own.components))),
            primitives=tuple(dict(doubled(own.primitives))),
            units={name: own.units[plain] for name, plain in doubled(own.units)},
            directed=tuple(f"{name}_x" for name in own.directed if name in self.vectors),
        )


@cache
def _along_y(cls: type[Planar]) -> type:
    """What the class knows of its waves holds along x only."""
    defaults = {name: method for name, method in vars(Waves).items() if not name.startswith("__")}
    return type(cls.__name__, (cls,), defaults | {"flux": cls.flux_y, "__annotations__": {}})


class Oblique(Waves):
    """A law with no vectors, along any direction."""

    def __init__(self, along_x: Waves, along_y: Waves, normal: Tensor) -> None:
        self.laws = [(along_x, normal[..., :1]), (along_y, normal[..., 1:])]

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        x, y = (share * law.flux(u, point) for law, share in self.laws)
        return x + y

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        (a, b), (c, d) = ([share * speed for speed in law.speeds(u, point)] for law, share in self.laws)
        return a.minimum(b) + c.minimum(d), a.maximum(b) + c.maximum(d)
