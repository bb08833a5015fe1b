"""The vanishing stacked residual network (eq. 4)."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from subprocess import CalledProcessError

import torch
from torch import Tensor, nn

from vsrx.base.errors import InputError
from vsrx.base.process import own_torch
from vsrx.estimators.pinn.architectures import Architecture, Perceptron
from vsrx.estimators.pinn.blocks import AnyBlock, Block, TanhBlock
from vsrx.estimators.pinn.guide import Guide
from vsrx.estimators.pinn.jets import Jet, PlainLayerNorm, grouped, pushed, ungrouped
from vsrx.estimators.pinn.settings import Network
from vsrx.estimators.pinn.vetting import derivative_fault, outputs_of
from vsrx.geometry.cells import interpolate
from vsrx.geometry.domain import Domain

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


class StackedNetwork(nn.Module):
    """u_0 = N_0(x, t) and u_i = u_(i-1) + |alpha_i| N_i(x, t, u_(i-1)).

    Called as a module, it maps points (N, axes) of the domain, as (x, t) or (x, y, t), to the last active stack's state
    (N, components), which is all that `deepxde.Model` asks. `jets` works on the unit square, with scaled states.
    """

    regularizer = None
    fused = False  # whether `jets` and `stacks` use the GPU's kernels, which can be differentiated only once
    plain: bool  # whether it is all tanh perceptrons, and so has no nested autograd, which cannot be compiled
    fault = ""  # why its modules cannot give derivatives, if they cannot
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
        architecture: Architecture | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.architecture = settings or Network(), architecture or Perceptron()
        self.domain, self.components, self.guide, self.active = domain, components, guide, self.settings.blocks + 1
        self.constrained = type(self.architecture).constrain is not Architecture.constrain
        self.register_buffer("guide_grid", None if guide is None else guide.jet_grid(), persistent=False)
        with own_torch(), torch.random.fork_rng([]):  # on the CPU, so that a seed gives the same weights everywhere
            self.register_buffer("centre", torch.zeros(components))
            self.register_buffer("scale", torch.ones(components))
            torch.default_generator.manual_seed(seed)
            self._build(torch.Generator().manual_seed(seed))
        self.to(torch.get_default_device())

    def block(self, index: int) -> Block:
        block = self.blocks[index]
        assert isinstance(block, Block)
        return block

    def forward(self, points: Tensor) -> Tensor:
        return self.state(self.last(self.domain.to_unit(points), self.active))

    def last(self, points: Tensor, depth: int) -> Tensor:
        """The scaled state after `depth` stacks, in plain operations: for any count of points once it is traced, and
        for derivatives of any order."""
        with PlainLayerNorm():
            *_, u = self._stacked(*self._inputs(points, 1, 0), [1] * depth, lambda block, jet: [block(jet[0])])
        return self._constrained(u, points, 0)[0]

    def fuse(self) -> None:
        """Use the GPU's kernels from now on, if they serve this network on its device."""
        narrow = all(len(layer) <= WIDEST_FUSED for layer in self.parameters() if layer.ndim)
        self.fused = self.plain and narrow and self.scale.dtype == torch.float32 and _kernels_run(self.scale.device)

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
        if self.fault and lengths[0] > 1:
            raise InputError(f"architecture: it has no derivatives to train on ({self.fault}). Set residual=scheme.")
        inputs = self._inputs(points, lengths[0], axis)
        jets = (self._fused_jets if self.fused else self._grouped_jets)(*inputs, lengths)
        return [self._constrained(jet, points, axis) for jet in jets]

    def _stacked(
        self, features: Jet, u: Jet | None, lengths: list[int], through: Callable[[Block, Jet], Jet]
    ) -> Iterator[Jet]:
        """Eq. 4, on tensors whose second axis is that of the features."""
        for index, length in enumerate(lengths):
            inputs = features[:length]
            if u is not None:
                inputs = [torch.cat([f, self.feedback * v], 1) for f, v in zip(inputs, u, strict=False)]
            out = through(self.block(index), inputs)
            yield (u := out if u is None else [v + o for v, o in zip(u, out, strict=False)])

    def _grouped_jets(self, features: Jet, guide: Jet | None, lengths: list[int]) -> list[Jet]:
        count, guide = len(features[0]), guide and [grouped(part) for part in guide]
        jets = self._stacked([grouped(part) for part in features], guide, lengths, lambda b, jet: b.jet(jet, count))
        return [[ungrouped(part, count) for part in jet] for jet in jets]

    def _fused_jets(self, features: Jet, guide: Jet | None, lengths: list[int]) -> list[Jet]:
        """Each jet is one tensor, since every operation is a kernel to start."""
        stacked, u = torch.stack([*features]), torch.stack([*guide]) if guide else None
        jets: list[Jet] = []
        for block, length in zip(self.blocks, lengths, strict=False):
            assert isinstance(block, TanhBlock)
            if u is None:
                u = block.fused(stacked)
            else:
                u = u[:length] if length < len(u) else u
                u = u + block.fused(torch.cat([stacked[:length], self.feedback * u], -1))
            jets.append(u.unbind())
        return jets

    def _inputs(self, points: Tensor, length: int, axis: int) -> tuple[Jet, Jet | None]:
        """The features' jet, and any guide's."""
        jet, shared = self._coordinates(points, length, axis), self.block(0).shared
        features = pushed(shared["features"], jet) if "features" in shared else jet
        return features, None if self.guide_grid is None else self.guided(points, length, axis)

    def _constrained(self, jet: Jet, points: Tensor, axis: int) -> Jet:
        if not self.constrained:
            return jet

        def constrain(rows: Tensor) -> Tensor:
            scaled, at = rows.split([self.components, points.shape[1]], -1)
            return (self.architecture.constrain(self.state(scaled), at, self.domain) - self.centre) / self.scale

        own = _identity(points, len(jet), axis)
        return pushed(constrain, [torch.cat(both, -1) for both in zip(jet, own, strict=True)])

    def _coordinates(self, points: Tensor, length: int, axis: int = 0) -> Jet:
        """On [-1, 1], with each that is periodic on a circle."""
        if not any(self.domain.joined):
            return (2 * points - 1, *(2 * part for part in _identity(points, length, axis)[1:]))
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

    def _build(self, generator: torch.Generator) -> None:
        settings, architecture, guided = self.settings, self.architecture, self.guide_grid is not None
        coordinates = width = len(self.domain.spans) + sum(self.domain.joined)
        if (features := architecture.features(coordinates)) is not None:
            width = outputs_of(features, coordinates, "features")
            self.fault = derivative_fault(features, coordinates)
        ridged = settings.steepness > 0 and features is None
        self.feedback, self.blocks = FEEDBACK_GAIN if ridged else 1.0, nn.ModuleList()
        # Each ridge is a front through a random point of the domain, leaning as a wave would.
        lean = torch.tensor([*(v for joined in self.domain.joined for v in ([0.35, 0.35] if joined else [1.0])), 0.4])
        for index in range(self.active):
            inputs = width + self.components * (guided or index > 0)
            part, hidden, alpha = ("block", settings.block, settings.alpha) if index else ("base", settings.base, None)
            if (module := getattr(architecture, part)(inputs, list(hidden), self.components)) is not None:
                outputs_of(module, inputs, part, self.components)
                self.fault = self.fault or (derivative_fault(module, inputs) if index < 2 else "")  # the rest are alike
                self.blocks.append(AnyBlock(module, alpha))
                continue
            self.blocks.append(block := TanhBlock([inputs, *hidden, self.components], alpha, ridged))
            block.draw(generator)
            if ridged:
                places = torch.rand(hidden[0], len(self.domain.spans), generator=generator) * 1.05 - 0.025
                block.draw_ridges(self._coordinates(places, 1)[0], settings.steepness * lean, generator)
            if guided:
                block.layers[-1].data.zero_()  # an untrained network is exactly its guide
        if features is not None:
            self.block(0).shared["features"] = features
        self.plain = features is None and not self.constrained and all(isinstance(b, TanhBlock) for b in self.blocks)


def _identity(points: Tensor, length: int, axis: int) -> Jet:
    """The jet of the points themselves."""
    if length == 1:
        return (points,)
    along = torch.eye(points.shape[1], dtype=points.dtype, device=points.device)[:, None].expand(-1, *points.shape)
    return (points, along[axis], along[-1], torch.zeros_like(points))[:length]
