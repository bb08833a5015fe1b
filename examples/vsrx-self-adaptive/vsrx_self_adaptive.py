"""Self-adaptive point weights, after McClenny and Braga-Neto: the network descends on the loss, and they ascend."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

import vsrx

if TYPE_CHECKING:
    from torch import Tensor


class SelfAdaptive(vsrx.Curriculum):
    """Give each of the domain's anchors a weight that grows where its residual stays large."""

    rate: PositiveFloat = 0.05
    """The ascent step, for an anchor whose squared residual is the batch's mean."""
    ceiling: PositiveFloat = 10.0
    """The largest weight."""

    def on_start(self, fit: vsrx.Fit) -> None:
        if fit.recipe.train.redraw:
            raise vsrx.InputError("self-adaptive weights belong to anchors that stay: set train.redraw=false")
        # The last weight is for anchors that other curricula add; it stays one.
        self.state["weights"] = fit.anchors.new_ones(fit.recipe.train.points + 1)

    def weigh_residuals(self, batch: vsrx.Batch) -> Tensor:
        weights: Tensor = self.state["weights"]
        return weights[batch.index.clamp(max=len(weights) - 1)]

    def on_epoch(self, fit: vsrx.Fit) -> None:
        weights, batch = self.state["weights"], fit.last.batch
        squares = batch.residuals[-1].square().mean(-1)  # the loss's gradient in the weights
        weights.index_add_(0, batch.index.clamp(max=len(weights) - 1), self.rate * squares / (squares.mean() + 1e-30))
        weights.div_(weights[:-1].mean()).clamp_(max=self.ceiling)[-1:].fill_(1)
        fit.log("self-adaptive/largest", weights.max())


def register(add: vsrx.Add) -> None:
    add("self-adaptive", SelfAdaptive)
