"""Curricula: plugins that steer the training of a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from vsrx.base.components import Component

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """The anchors of one chunk of a step."""

    anchors: Tensor  # (N, axes): (x, t) on the unit square, or (x, y, t) on the unit cube
    index: Tensor  # (N,): their rows in `fit.anchors`
    residuals: Tensor  # (stacks, N, components)


class Curriculum(Component):
    """Steers training through the hooks of `vsrx.base.hookspecs`, and through the tensor functions below.

    Hooks run between steps. The tensor functions run inside the step, which may be compiled: they must not change
    anything, and should read changing values from tensors in `state`, not from Python numbers.
    """

    kind: ClassVar[str] = "curriculum"
    needs: ClassVar[tuple[str, ...]] = ()  # what the residual must give; see `Residual.gives`

    if TYPE_CHECKING:  # set afresh for each fit, before `on_start`; checkpoints save the first three
        rng: np.random.Generator = field(init=False)
        state: dict[str, Any] = field(init=False)  # tensors and JSON values
        parameters: dict[str, Tensor] = field(init=False)  # trained by the fit's optimiser
        network: Any = field(init=False)  # `fit.network`, for the tensor functions

    def weigh_residuals(self, batch: Batch) -> Tensor | None:
        """Factors on the physics loss that broadcast to (stacks, N)."""
        return None

    def weigh_data(self, points: Tensor, misfits: Tensor) -> Tensor | None:
        """Factors on the data loss that broadcast to (stacks, M), from points (M, axes) and misfits (stacks, M, Q)."""
        return None

    def viscosity(self, schedule: Tensor) -> Tensor:
        """Each stack's viscosity, given the schedule (all stacks,) so far."""
        return schedule

    def losses(self, batch: Batch) -> Mapping[str, Tensor]:
        """Extra scalar loss terms by name, averaged over a step's chunks. They may evaluate `self.network`."""
        return {}
