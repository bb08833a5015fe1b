"""The vanishing stacked residual network (eq. 4)."""

import math
from functools import cache
from itertools import pairwise
from subprocess import CalledProcessError

import torch
from torch import Tensor, nn

from vsrx.base.process import own_torch
from vsrx.estimators.pinn.guide import Guide
from vsrx.estimators.pinn.jets import Jet, Layer, grouped, perceptron, ungrouped
from vsrx.estimators.pinn.settings import Network
from vsrx.geometry.cells import interpolate
from vsrx.geometry.domain import Domain

# Ridges sharpen into shocks by growing the weights, the first layer's most. A gain on a layer multiplies its learning
# rate, and a small one on the output damps the optimiser's noise.
RIDGE_GAIN, HIDDEN_GAIN, BASE_GAIN = 3.0, 2.0, 0.3
FEEDBACK_GAIN = 2.0  # brings a state of unit range to the range of the coordinates
WIDEST_FUSED = 64  # a wider layer's gradient does not fit a kernel's registers


@cache
def _kernels_run(device: torch.device) -> bool:
    """They need Triton, a C compiler, and tensor cores that take float32."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except ImportError, RuntimeError, CalledProcessError:
        return False
    return True


class Block(nn.Module):
    """A tanh perceptron with a gain. Each layer is one matrix, with the bias as its last column."""

    def __init__(self, widths: list[int], alpha: float | None, ridged: bool) -> None:
        super().__init__()
        self.layers = nn.ParameterList(torch.zeros(out, inputs + 1) for inputs, out in pairwise(widths))
        self.alpha = None if alpha is None else nn.Parameter(torch.tensor(alpha))
        self.gains = (RIDGE_GAIN, HIDDEN_GAIN, BASE_GAIN) if ridged else (1.0, 1.0, 1.0)

    def gained(self) -> list[Layer]:
        """The layers with every gain folded in."""
        first, hidden, last = self.gains
        gains = [first, *[hidden] * (len(self.layers) - 2), last if self.alpha is None else self.alpha.abs()]
        matrices = [gain * layer for gain, layer in zip(gains, self.layers.parameters(), strict=True)]
        return [matrix.split([matrix.shape[1] - 1, 1], 1) for matrix in matrices]

    def fused(self, jet: Tensor) -> Tensor:
        """The output's jet from the input's, both (length, N, features), through the GPU's kernels."""
        from vsrx.estimators.pinn.kernels import Perceptron

        first, hidden, last = self.gains
        gains = [first, *[hidden] * (len(self.layers) - 2), last if self.alpha is None else 1.0]
        out: Tensor = Perceptron.apply(jet, gains, *self.layers.parameters())
        return out if self.alpha is None else self.alpha.abs() * out


class StackedNetwork(nn.Module):
    """u_0 = N_0(x, t) and u_i = u_(i-1) + |alpha_i| N_i(x, t, u_(i-1)).

    Called as a module, it maps points (N, axes) of the domain, as (x, t) or (x, y, t), to the last active stack's state
    (N, components), which is all that `deepxde.Model` asks. `jets` works on the unit square, with scaled states.
    """

    regularizer = None
    fused = False  # whether `jets` and `stacks` use the GPU's kernels, which can be differentiated only once
    centre: Tensor
    scale: Tensor
    guide_grid: Tensor | None

    def __init__(
        self,
        domain: Domain,
        components: int = 1,
        settings: Network | None = None,
        seed: int = 0,
        guide: Guide | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings = settings or Network()
        self.domain, self.components, self.guide, self.active = domain, components, guide, settings.blocks + 1
        self.register_buffer("centre", torch.zeros(components))
        self.register_buffer("scale", torch.ones(components))
        self.register_buffer("guide_grid", None if guide is None else guide.jet_grid(), persistent=False)

        coordinates, ridged = len(domain.spans) + sum(domain.joined), settings.steepness > 0
        self.feedback = FEEDBACK_GAIN if ridged else 1.0
        base = Block([coordinates + (0 if guide is None else components), *settings.base, components], None, ridged)
        widths = [coordinates + components, *settings.block, components]
        self.blocks = nn.ModuleList([base, *(Block(widths, settings.alpha, ridged) for _ in range(settings.blocks))])
        self._initialise(settings.steepness, torch.Generator().manual_seed(seed))

    def block(self, index: int) -> Block:
        block = self.blocks[index]
        assert isinstance(block, Block)
        return block

    def forward(self, points: Tensor) -> Tensor:
        return self.state(self._plain_jets(self.domain.to_unit(points), [1] * self.active)[-1][0])

    def fuse(self) -> None:
        """Use the GPU's kernels from now on, if they serve this network on its device."""
        narrow = all(len(layer) <= WIDEST_FUSED for layer in self.parameters() if layer.ndim)
        self.fused = narrow and self.scale.dtype == torch.float32 and _kernels_run(self.scale.device)

    def state(self, scaled: Tensor) -> Tensor:
        return self.centre + self.scale * scaled

    def stacks(self, points: Tensor) -> Tensor:
        """Every active stack's scaled state, (stacks, N, components)."""
        return torch.stack([jet[0] for jet in self.jets(points, [1] * self.active)])

    def guided(self, points: Tensor, length: int = 1, axis: int = 0) -> Jet:
        """The guide's scaled state, with `length - 1` derivatives."""
        assert self.guide_grid is not None
        channels = self.guide_grid[axis, : length * self.components]
        value, *derivatives = interpolate(channels, points).split(self.components, -1)
        return ((value - self.centre) / self.scale, *(d / self.scale for d in derivatives))

    def jets(self, points: Tensor, lengths: list[int], axis: int = 0) -> list[Jet]:
        """For each of the first stacks, the first `lengths[i]` of (u, u_x, u_t, u_xx). Lengths may not rise.

        With `axis` 1, y takes the place of x.
        """
        return (self._fused_jets if self.fused else self._plain_jets)(points, lengths, axis)

    def _fused_jets(self, points: Tensor, lengths: list[int], axis: int) -> list[Jet]:
        features = torch.stack([*self._features(points, lengths[0], axis)])
        u = None if self.guide_grid is None else torch.stack([*self.guided(points, lengths[0], axis)])
        jets: list[Jet] = []
        for index, length in enumerate(lengths):
            if u is None:
                u = self.block(index).fused(features)
            else:
                u = u[:length] if length < len(u) else u
                u = u + self.block(index).fused(torch.cat([features[:length], self.feedback * u], -1))
            jets.append(u.unbind())
        return jets

    def _plain_jets(self, points: Tensor, lengths: list[int], axis: int = 0) -> list[Jet]:
        features = [grouped(f) for f in self._features(points, lengths[0], axis)]
        u = None if self.guide_grid is None else [grouped(g) for g in self.guided(points, lengths[0], axis)]
        jets: list[Jet] = []
        for index, length in enumerate(lengths):
            inputs = features[:length]
            if u is not None:
                inputs = [torch.cat([f, self.feedback * v], 1) for f, v in zip(inputs, u, strict=False)]
            out = perceptron(inputs, self.block(index).gained())
            u = list(out) if u is None else [v + o for v, o in zip(u, out, strict=False)]
            jets.append([ungrouped(v, len(points)) for v in u])
        return jets

    def _features(self, points: Tensor, length: int, axis: int = 0) -> Jet:
        """The coordinates on [-1, 1], with each that is periodic on a circle."""
        if not any(self.domain.joined):
            if length == 1:
                return (2 * points - 1,)
            along = 2 * torch.eye(points.shape[1], dtype=points.dtype, device=points.device)[:, None].expand(
                -1, *points.shape
            )
            return (2 * points - 1, along[axis], along[-1], torch.zeros_like(points))[:length]
        k, zero, columns = 2 * math.pi, torch.zeros_like(points[:, 0]), []
        for own, (x, joined) in enumerate(zip(points.unbind(-1), self.domain.joined, strict=False)):
            cos, sin = (k * x).cos(), (k * x).sin()
            jets = (
                [(cos, -k * sin, zero, -k * k * cos), (sin, k * cos, zero, -k * k * sin)]
                if joined
                else [(2 * x - 1, zero + 2, zero, zero)]
            )
            columns += [jet if own == axis else (jet[0], zero, zero, zero) for jet in jets]
        columns.append((2 * points[:, -1] - 1, zero, zero + 2, zero))
        return tuple(torch.stack([column[part] for column in columns], -1) for part in range(length))

    @torch.no_grad()
    @own_torch()
    def _initialise(self, steepness: float, generator: torch.Generator) -> None:
        """Drawn on the CPU, so that a seed gives the same weights on every device."""
        for index in range(len(self.blocks)):
            first, *_, last = layers = [torch.zeros(layer.shape) for layer in self.block(index).layers]
            for layer in layers:
                weight = layer[:, :-1]
                weight.normal_(0, math.sqrt(2 / sum(weight.shape)), generator=generator)
            if steepness:
                # Each unit is a front through a random point of the domain, leaning as a wave would.
                through = self._features(
                    torch.rand(len(first), len(self.domain.spans), generator=generator) * 1.05 - 0.025, 1
                )[0]
                lean = torch.tensor(
                    [*(v for joined in self.domain.joined for v in ([0.35, 0.35] if joined else [1.0])), 0.4]
                )
                first[:, :-1].normal_(generator=generator)
                first[:, : len(lean)] *= steepness * lean
                first[:, -1] = -(first[:, : len(lean)] * through).sum(-1)
                first /= RIDGE_GAIN
                last *= 0.2
            if self.guide_grid is not None:
                last.zero_()  # an untrained network is exactly its guide
            for own, drawn in zip(self.block(index).layers, layers, strict=True):
                own.copy_(drawn)
