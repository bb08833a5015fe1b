"""What only some fluxes can do. A flux offers one of these by having its method."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import isroutine
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from vsrx.laws.flux import Flux


@dataclass(frozen=True)
class Steps:
    """A piecewise-constant state: `states[i]` holds from `edges[i]` to `edges[i + 1]`."""

    edges: np.ndarray  # (pieces + 1,)
    states: np.ndarray  # (pieces, components)


@runtime_checkable
class Solvable(Protocol):
    def exact(self, initial: Steps, ends: Sequence[Steps | None], t: np.ndarray, x: np.ndarray) -> np.ndarray | None:
        """The state (len(t), len(x), components) from piecewise-constant data, or None if there is no formula.

        Time starts at zero. `ends` are the ghost states left and right; None is an open end.
        """


def solves_exactly(flux: Flux) -> bool:
    """Whether a flux has a formula of its own. A subclass that adds a method may be another law than its parent's."""
    for cls in type(flux).__mro__:
        if "exact" in vars(cls):
            return True
        if any(isroutine(v) or isinstance(v, property) for name, v in vars(cls).items() if not name.startswith("__")):
            break
    return False


class Decomposing(Protocol):
    """A system that can split a small jump into its waves, which the solver then keeps sharper."""

    def waves(self, u: Tensor, jump: Tensor) -> Tensor:
        """The strength of each wave, (..., components), in a jump at the state u."""

    def jump(self, u: Tensor, waves: Tensor) -> Tensor:
        """The inverse."""


def decomposing(flux: Flux) -> Decomposing | None:
    return cast("Decomposing", flux) if hasattr(flux, "waves") and hasattr(flux, "jump") else None


class Layered(Protocol):
    """A layer of fluid that may run dry, over a floor that slopes and drags. Its first component is its depth."""

    def floor(self, point: Tensor) -> Tensor | None:
        """The floor's height (..., 1), or None if it is level."""

    def push(self, near: Tensor, far: Tensor, rise: Tensor) -> Tensor:
        """The force, shaped like a state, of the floor between two states as it rises by (..., 1)."""

    def drag(self, u: Tensor) -> Tensor | None:
        """Rates k, shaped like u, of a source -k u. However large they are, they do not shorten the time step."""

    def intensive(self, u: Tensor) -> Tensor:
        """The depth, and the other components over it. They are zero where it is dry."""


def layered(flux: Flux) -> Layered | None:
    return cast("Layered", flux) if hasattr(flux, "intensive") else None


def floor_of(flux: Flux, point: Tensor) -> Tensor | None:
    return layer.floor(point) if (layer := layered(flux)) else None


def forcing(flux: Flux, u: Tensor, point: Tensor, width: float) -> Tensor:
    """All that the law adds to states: its source, the floor's drag, and its push over a width around each point."""
    total = 0 * u if (source := flux.source(u, point)) is None else source.expand_as(u)
    if layer := layered(flux):
        for axis, (_, own) in enumerate(flux.each_way(u, point)):
            half = point.new_tensor([width / 2 * (k == axis) for k in range(point.shape[-1])])
            if (ahead := layer.floor(point + half)) is not None:
                push = layer.push(own, own, ahead - layer.floor(point - half)) / width  # type: ignore[operator]
                total = total - (flux.swapped(push) if axis else push)
        if (drag := layer.drag(u)) is not None:
            total = total - drag * u
    return total


@runtime_checkable
class Calibrating(Protocol):
    def calibrate(self, observations: Any) -> Flux:
        """A copy with its learned parameters fitted to `vsrx.Observations`. Training refines those left in `learn`."""


@runtime_checkable
class Determining(Protocol):
    def determined(self, observations: Any) -> set[str]:
        """The quantities and learned parameters that `vsrx.Observations` can determine. No others are reported."""


@runtime_checkable
class Reconciling(Protocol):
    def reconcile(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Make consistent with each other some quantities that were estimated apart."""
