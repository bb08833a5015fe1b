"""Stack-wise primal-dual weights (Algorithm 2)."""

from pydantic import NonNegativeFloat, PositiveFloat

import vsrx


class PrimalDual(vsrx.Curriculum):
    """Raise each stack's multiplier by ascent on its physics loss.

    The paper's step is `rate` times the loss, so it depends on the loss's scale. The relative step is `rate` times
    the physics loss's share of that stack's physics and data losses, which does not.
    """

    start: NonNegativeFloat = 0.5
    """Every multiplier's first value."""
    rate: PositiveFloat = 0.005
    """The dual step size."""
    relative: bool = True
    """False is the paper's rule."""

    def on_start(self, fit: vsrx.Fit) -> None:
        fit.multipliers.fill_(self.start)

    def on_dual_step(self, fit: vsrx.Fit) -> None:
        ascent = fit.last.physics
        if self.relative:
            ascent = ascent / (ascent + fit.last.data + 1e-30)
        fit.multipliers[: len(ascent)].add_(ascent, alpha=self.rate).clamp_(min=0)


def register(add: vsrx.Add) -> None:
    add("primal-dual", PrimalDual)
