"""A learned viscosity schedule: each stack keeps as little viscosity as its residual can bear."""

from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat

import vsrx

if TYPE_CHECKING:
    from torch import Tensor


class LearnedViscosity(vsrx.Curriculum):
    """Scale the schedule by learned factors, with a price on keeping them large."""

    needs: ClassVar = ("viscosity gradient",)
    price: NonNegativeFloat = 1e-4
    """Weight of the factors' mean in the loss."""

    def on_start(self, fit: vsrx.Fit) -> None:
        self.parameters["logs"] = fit.multipliers.new_zeros(fit.stacks)

    def viscosity(self, schedule: Tensor) -> Tensor:
        return (schedule * self.parameters["logs"].exp()).cummin(0).values  # it may only fall from stack to stack

    def losses(self, batch: vsrx.Batch) -> dict[str, Tensor]:
        return {"learned-viscosity/price": self.price * self.parameters["logs"].exp().mean()}

    def on_epoch(self, fit: vsrx.Fit) -> None:
        fit.log("learned-viscosity/first", self.parameters["logs"][0].exp())


def register(add: vsrx.Add) -> None:
    add("learned-viscosity", LearnedViscosity)
