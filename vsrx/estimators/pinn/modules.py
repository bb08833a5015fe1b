"""The modules of the architectures that come with vsrx. Each maps rows (N, inputs) to (N, outputs)."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sin": torch.sin,
    "gelu": nn.functional.gelu,
    "silu": nn.functional.silu,
}


def _glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Module):
    def __init__(self, widths: list[int], activation: str) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(_glorot(*pair) for pair in pairwise(widths[:-1]))
        self.last, self.activation = _glorot(*widths[-2:]), ACTIVATIONS[activation]

    def forward(self, h: Tensor) -> Tensor:
        for layer in self.hidden:
            h = self.activation(layer(h))
        return self.last(h)


class Gated(Dense):
    """h = (1 - z) U + z V, where z is a layer's activation, and U and V are encodings of the input."""

    def __init__(self, widths: list[int], activation: str) -> None:
        super().__init__(widths, activation)
        self.encodings = nn.ModuleList(_glorot(*widths[:2]) for _ in range(2))

    def forward(self, h: Tensor) -> Tensor:
        u, v = (self.activation(encoding(h)) for encoding in self.encodings)
        span = v - u
        for layer in self.hidden:
            h = u + self.activation(layer(h)) * span
        return self.last(h)


class FourierFeatures(nn.Module):
    frequencies: Tensor

    def __init__(self, inputs: int, count: int, waves: float) -> None:
        super().__init__()
        self.register_buffer("frequencies", math.pi * waves * torch.randn(inputs, count))  # the domain is two across

    def forward(self, coordinates: Tensor) -> Tensor:
        phases = coordinates @ self.frequencies
        return torch.cat([coordinates, phases.sin(), phases.cos()], -1)
