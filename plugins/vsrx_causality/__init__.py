"""Temporal and stack-wise causality (the paper's section 3.2)."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

import vsrx

if TYPE_CHECKING:
    from torch import Tensor

Share = Annotated[float, Field(ge=0, le=1)]


class Causality(vsrx.Curriculum):
    """Weigh late times down until early ones are met, and unlock each stack when those before it have settled.

    The relative form measures a bin's loss against the sum over all bins, and a gradient norm against the largest
    that its stack has had, so that its constants don't depend on the loss's scale.
    """

    relative: bool = True
    """False is the paper's rule."""
    kappa: NonNegativeFloat = 1.0
    """Strength of the temporal weights."""
    bins: Annotated[int, Field(ge=1, le=10_000)] = 32
    """Equal stretches of time that share a weight."""
    unlock: bool = True
    """Whether stacks start locked."""
    epsilon: PositiveFloat = 0.5
    """Strength of the gate on gradient norms."""
    annealing: PositiveFloat = 1.0
    """Multiplies epsilon at each unlock."""
    threshold: Share = 0.9
    """The gate is open at or above this."""
    patience: PositiveInt = 30
    """Steps for which it must stay open."""
    every: PositiveInt = 10
    """Steps between measurements of the gradient norms, each of which costs a pass of its own."""
    shortest: Share = 0.02
    """The least share of the budget between unlocks: a fresh network passes the gate at once."""
    longest: Share = 0.05
    """The most: a busy one may never pass it."""
    stop: bool = False
    """Whether training ends when the last stack passes the gate."""

    def on_start(self, fit: vsrx.Fit) -> None:
        if self.unlock:
            fit.active = 1
        like = fit.multipliers
        self.state.update(weights=like.new_ones(fit.stacks, self.bins), peaks=like.new_zeros(fit.stacks))
        self.state.update(epsilon=self.epsilon, open_for=0, since=0.0)

    def weigh_residuals(self, batch: vsrx.Batch) -> Tensor:
        weights: Tensor = self.state["weights"]
        return weights[: len(batch.residuals), self._bin(batch.anchors)]

    def on_epoch(self, fit: vsrx.Fit) -> None:
        batch = fit.last.batch
        weights = self.temporal_weights(self._bin(batch.anchors), batch.residuals.square().mean(-1))
        self.state["weights"][: len(weights)] = weights
        if fit.step % self.every == 0 and (fit.active < fit.stacks or self.stop):
            self._watch_gate(fit)

    def on_unlock(self, fit: vsrx.Fit) -> None:
        self.state.update(epsilon=self.state["epsilon"] * self.annealing, open_for=0, since=fit.progress)

    def temporal_weights(self, bins: Tensor, squares: Tensor) -> Tensor:
        """W (stacks, bins) = exp(-kappa x the mean loss of earlier bins), from squared residuals (stacks, N)."""
        counts = squares.new_zeros(self.bins).index_add_(0, bins, squares.new_ones(len(bins)))
        losses = squares.new_zeros(len(squares), self.bins).index_add_(1, bins, squares) / counts.clamp(min=1)
        earlier, filled = losses.cumsum(1) - losses, (counts > 0).to(losses)
        if self.relative:
            weights = (-self.kappa * earlier / (losses.sum(1, keepdim=True) + 1e-30)).exp()
            return weights / weights.mean(1, keepdim=True)
        return (-self.kappa * earlier / (filled.cumsum(0) - filled).clamp(min=1)).exp()

    def gate(self, norms: Tensor, stacks: int) -> float:
        """The last active stack's omega = exp(-epsilon / (n + 1) x the sum of the gradient norms)."""
        if self.relative:
            peaks = self.state["peaks"][: len(norms)]
            norms = norms / (peaks.copy_(peaks.maximum(norms)) + 1e-30)
        return float((-self.state["epsilon"] * norms.sum() / stacks).exp())

    def _watch_gate(self, fit: vsrx.Fit) -> None:
        omega = self.gate(fit.gradient_norms(), fit.stacks)
        fit.log("causality/omega", omega)
        # It counts no further than matters, since a GPU records its step again when a number in the state changes.
        open_for = min(self.state["open_for"] + self.every, self.patience)
        self.state["open_for"] = open_for if omega >= self.threshold else 0
        stay = fit.progress - self.state["since"]
        passed = self.state["open_for"] >= self.patience and stay >= self.shortest
        if fit.active == fit.stacks:
            if passed:
                fit.stop("the last stack passed the causal gate")
        elif passed or stay >= self.longest:
            fit.unlock("gate" if passed else "longest stay")

    def _bin(self, anchors: Tensor) -> Tensor:
        return (anchors[:, -1] * self.bins).long().clamp(0, self.bins - 1)


def register(add: vsrx.Add) -> None:
    add("causality", Causality)
