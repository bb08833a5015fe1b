"""Gradient-norm balancing, after Wang, Teng and Perdikaris: the physics pulls on the weights as hard as the data do."""

from typing import Annotated

from pydantic import Field, PositiveInt

import vsrx


class GradientNorms(vsrx.Curriculum):
    """Move each stack's multiplier towards the ratio of its data loss's gradient norm to its physics loss's."""

    every: PositiveInt = 100
    """Steps between measurements, each of which costs a backward pass for every term."""
    memory: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The share of a multiplier that a measurement leaves as it was."""
    limit: Annotated[float, Field(ge=1)] = 100.0
    """The largest ratio either way, since a term that is met exactly has no gradient."""

    def on_epoch(self, fit: vsrx.Fit) -> None:
        if fit.step % self.every == 0:
            norms = {name: gradient.norm() for name, gradient in fit.gradients().items()}
            for stack in range(len(fit.last.physics)):
                ratio = fit.recipe.train.data_weight * norms[f"data/{stack}"] / (norms[f"physics/{stack}"] + 1e-30)
                fit.multipliers[stack].lerp_(ratio.clamp(1 / self.limit, self.limit), 1 - self.memory)


def register(add: vsrx.Add) -> None:
    add("gradient-norms", GradientNorms)
