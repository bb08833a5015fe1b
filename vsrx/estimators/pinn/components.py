"""The parts of the PINN that a recipe chooses: its residual and its optimiser."""

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from vsrx.base import limits
from vsrx.base.components import Component

if TYPE_CHECKING:
    import torch

    from vsrx.estimators.pinn.operator import Operator
    from vsrx.problem.problem import Problem

Beta = Annotated[float, Field(ge=0, lt=1)]


class Residual(Component):
    """A way to measure how far the network is from obeying the conservation law."""

    kind: ClassVar[str] = "residual"
    gives: ClassVar[tuple[str, ...]] = ()

    def bind(self, problem: Problem) -> Operator:
        raise NotImplementedError


class Optimiser(Component):
    """Builds one torch optimiser for each group of parameters, when that group starts to train.

    One whose `step` requires a closure gets one, and is built anew for all the parameters when more of them start.
    """

    kind: ClassVar[str] = "optimiser"
    # Whether it needs the same loss from step to step. It then gets every anchor and reading and a constant rate, and
    # is built anew at each resampling.
    steady: ClassVar[bool] = False
    rate: PositiveFloat = 1e-3
    """Peak learning rate."""

    def build(self, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        raise NotImplementedError


class Strong(Residual):
    """The paper's residual: the viscous conservation law itself, at points."""

    gives: ClassVar = ("viscosity gradient",)

    steep: NonNegativeFloat = 10.0
    """In a viscous law's front that is steeper than this, in ranges of the state per length of the domain, the
    residual is divided by the slope, so that it does not drown the rest. 0 is the paper's residual."""

    def bind(self, problem: Problem) -> Operator:
        from vsrx.estimators.pinn.strong import StrongResidual

        return StrongResidual(problem, self.steep)


class Scheme(Residual):
    """The mismatch with the network's own earlier state, carried forward by a finite-volume scheme."""

    cells: Annotated[int, Field(ge=16, le=limits.CELLS)] = 2000
    """Cells at the end of training. A horizon that waves cross many times gets fewer. In a plane, by default 400
    along the longer side."""
    slices: Annotated[int, Field(ge=1, le=64)] = 2
    """The fewest time slices. Unless the start and both ends are known, there are at least 12. In a plane, by
    default 1."""
    blur: NonNegativeFloat = 0.004
    """Half-width of the last stack's window at the start, as a share of the domain. It shrinks to nothing, since a
    shock that is sharp too early has no gradient left to move by."""
    balance: NonNegativeFloat = 25.0
    """Weight of the window means, which carry information back in time and to learned parameters."""

    def bind(self, problem: Problem) -> Operator:
        from vsrx.estimators.pinn.plane_scheme import PlaneSchemeResidual
        from vsrx.estimators.pinn.scheme import SchemeResidual

        return (PlaneSchemeResidual if problem.domain.region else SchemeResidual)(problem, **self.options())


class Adam(Optimiser):
    """Kingma and Ba's Adam."""

    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """Decay of the first and second moments."""

    def build(self, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        import torch

        return torch.optim.Adam(parameters, self.rate, self.betas, fused=True)


class Soap(Optimiser):
    """SOAP: Adam in the eigenbasis of Shampoo's preconditioner."""

    rate: PositiveFloat = 5e-3
    """Peak learning rate."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    """Decay of the first moment, and of the second moment and the preconditioner."""
    refresh_every: PositiveInt = 10
    """Steps between updates of the eigenbasis."""

    def build(self, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        from vsrx.estimators.pinn.soap import BatchedSoap

        return BatchedSoap(parameters, self.rate, self.betas, self.refresh_every)


class Lbfgs(Optimiser):
    """L-BFGS with a strong Wolfe line search, on every anchor and reading at once. It suits a last stage."""

    steady: ClassVar = True
    rate: PositiveFloat = 1.0
    """The line search's first trial."""
    iterations: PositiveInt = 5
    """In each step."""
    memory: PositiveInt = 50
    """Past iterations that shape the direction."""

    def build(self, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        import torch

        # torch's own limit on evaluations would cut the line search short, and its tolerances suit a loss of order one.
        return torch.optim.LBFGS(
            parameters, self.rate, self.iterations, 25 * self.iterations, 0, 1e-12, self.memory, "strong_wolfe"
        )
