"""What only some fluxes can do. A flux offers one of these by having its method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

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
