"""The blocks of a stacked network: the tanh perceptron, with fast derivatives, and any other module."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from vsrx.estimators.pinn.jets import Jet, Layer, grouped, perceptron, pushed, ungrouped

# Ridges sharpen into shocks by growing the weights, the first layer's most. A gain on a layer multiplies its learning
# rate, and a small one on the output damps the optimiser's noise.
RIDGE_GAIN, HIDDEN_GAIN, BASE_GAIN = 3.0, 2.0, 0.3


class Block(nn.Module):
    """Called as a module, it maps rows (N, features) to its stack's change, with the gain |alpha| applied."""

    def __init__(self, alpha: float | None) -> None:
        super().__init__()
        self.alpha = None if alpha is None else nn.Parameter(torch.tensor(alpha))
        self.shared = nn.ModuleDict()  # what all stacks use belongs to the first, so that it trains from the start

    def jet(self, inputs: Jet, count: int) -> Jet:
        """The output's from the input's, both in groups that hold `count` points."""
        raise NotImplementedError


class AnyBlock(Block):
    def __init__(self, module: nn.Module, alpha: float | None) -> None:
        super().__init__(alpha)
        self.module = module

    def forward(self, rows: Tensor) -> Tensor:
        return self.module(rows) if self.alpha is None else self.alpha.abs() * self.module(rows)

    def jet(self, inputs: Jet, count: int) -> Jet:
        return [grouped(part) for part in pushed(self, [ungrouped(part, count) for part in inputs])]


class TanhBlock(Block):
    """Each layer is one matrix, with the bias as its last column."""

    def __init__(self, widths: list[int], alpha: float | None, ridged: bool) -> None:
        super().__init__(alpha)
        self.layers = nn.ParameterList(torch.zeros(out, inputs + 1) for inputs, out in pairwise(widths))
        first, hidden, last = (RIDGE_GAIN, HIDDEN_GAIN, BASE_GAIN) if ridged else (1.0, 1.0, 1.0)
        self.gains = [first, *[hidden] * (len(self.layers) - 2), last if alpha is None else 1.0]

    @torch.no_grad()
    def draw(self, generator: torch.Generator) -> None:
        """Glorot's start."""
        for layer in self.layers:
            layer[:, :-1].normal_(0, math.sqrt(2 / (sum(layer.shape) - 1)), generator=generator)

    @torch.no_grad()
    def draw_ridges(self, through: Tensor, slopes: Tensor, generator: torch.Generator) -> None:
        """Make each first unit a front through one of the points (units, coordinates), about as steep as `slopes`."""
        first, *_, last = self.layers
        first[:, :-1].normal_(generator=generator)
        first[:, : len(slopes)] *= slopes
        first[:, -1] = -(first[:, : len(slopes)] * through).sum(-1)
        first /= RIDGE_GAIN
        last *= 0.2

    def gained(self) -> list[Layer]:
        """The layers with every gain folded in."""
        gains: Sequence[float | Tensor] = self.gains if self.alpha is None else [*self.gains[:-1], self.alpha.abs()]
        matrices = [gain * layer for gain, layer in zip(gains, self.layers.parameters(), strict=True)]
        return [matrix.split([matrix.shape[1] - 1, 1], 1) for matrix in matrices]

    def forward(self, rows: Tensor) -> Tensor:
        for depth, (weight, bias) in enumerate(self.gained()):
            rows = torch.addmm(bias.T, rows.tanh() if depth else rows, weight.T)
        return rows

    def jet(self, inputs: Jet, count: int) -> Jet:
        return perceptron(inputs, self.gained())

    def fused(self, jet: Tensor) -> Tensor:
        """The output's jet from the input's, both (length, N, features), through the GPU's kernels."""
        from vsrx.estimators.pinn.kernels import Perceptron

        out: Tensor = Perceptron.apply(jet, self.gains, *self.layers.parameters())
        return out if self.alpha is None else self.alpha.abs() * out
