"""Residual-based adaptive refinement (Algorithm 3)."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

import vsrx

if TYPE_CHECKING:
    from torch import Tensor

Count = Annotated[int, Field(ge=1, le=5_000_000)]


class Rar(vsrx.Curriculum):
    """Add anchors where the residual is large.

    Each active stack picks its share of the new anchors by its own residual. Only ranks or ratios of residuals
    count, so nothing here depends on their scale.
    """

    candidates: Count = 12_000
    """Uniform points scored at each resampling."""
    add: Count = 1000
    """How many of them join the anchors."""
    keep: Annotated[int, Field(ge=0)] = 6000
    """The most added anchors to hold, the oldest going first; 0 keeps all, as the paper does."""
    greedy: bool = False
    """Take the largest residuals, as the paper does, instead of drawing in proportion to them."""
    every_stack: bool = False
    """Share the picks among the active stacks, as the paper does, instead of leaving them to the last."""

    def on_resample(self, fit: vsrx.Fit) -> None:
        scored = fit.residuals(fit.sample(self.candidates, self.rng))
        sizes = scored.residuals.norm(dim=-1)[0 if self.every_stack else -1 :]
        if not self.greedy:  # the largest of size / Exp(1) are a draw without replacement, in proportion to size
            sizes = sizes / sizes.new_tensor(self.rng.exponential(size=sizes.shape))
        for picked in pick(sizes, min(self.add, self.candidates)):
            fit.add_anchors(scored.anchors[picked], self.keep or None)


def pick(sizes: Tensor, count: int) -> list[Tensor]:
    """For each stack of `sizes` (stacks, N), its share of `count` largest that no earlier stack has taken."""
    share, extra = divmod(count, len(sizes))
    sizes, picks = sizes.clone(), []
    for stack in range(len(sizes)):
        picks.append(sizes[stack].topk(share + (stack < extra)).indices)
        sizes[:, picks[-1]] = -1
    return picks


def register(add: vsrx.Add) -> None:
    add("rar", Rar)
