"""One gradient of the whole loss: draw a batch, cut it into chunks, and run each compiled or as it is.

On a CPU, Inductor compiles the loss. On a GPU, the network has kernels of its own and the whole step is a CUDA graph.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from vsrx.base.compiling import Compiled
from vsrx.base.curricula import Batch
from vsrx.estimators.pinn.loss import Loss, Terms, by_stack
from vsrx.estimators.pinn.operator import GPU_CHUNK, Operator
from vsrx.estimators.pinn.replay import Replay, beside
from vsrx.estimators.pinn.settings import Train

CPU_CHUNK = 2048  # anchors whose activations stay in the cache
LEAST_CORNER = 3e-4
WORTH_COMPILING = 1e12  # multiply-adds on a CPU that repay the half minute that it takes


@dataclass(frozen=True)
class Outcome:
    """What a step measured, before its update. All tensors stay on the training device."""

    loss: Tensor  # ()
    data: Tensor  # (active stacks,)
    physics: Tensor  # (active stacks,): weighted by the curricula, but not by the multipliers
    extras: Terms
    batch: Batch

    def terms(self) -> Terms:
        """Every scalar, by its name in the history."""
        return by_stack("data", self.data) | by_stack("physics", self.physics) | self.extras | {"loss": self.loss}


def _even_part(size: int, most: int) -> int:
    return math.ceil(size / math.ceil(size / most))


class Step:
    def __init__(self, loss: Loss, settings: Train) -> None:
        self.loss, self.settings, like = loss, settings, loss.problem.like
        self.on_gpu = like.is_cuda
        self.placed: tuple[Tensor, int, Tensor] | None = None
        self.generator = torch.Generator(like.device)
        size = settings.batch or settings.points
        self.chunk = _even_part(size, CPU_CHUNK)

        weights = loss.operator.reading_weights
        self.chances = weights.clone()  # of drawing each reading
        self.reading_weight = float(weights.mean())
        self.whole = False  # whether a step takes every anchor and every reading, whatever the batches' sizes
        self.readings = math.ceil(settings.data_batch * min(max(self.reading_weight, 0.125), 1))

        work = settings.budget * size * loss.operator.cost * sum(p.numel() for p in loss.network.parameters())
        worth = work >= WORTH_COMPILING and not self.on_gpu  # whose graphs have yet to pass their tests on one
        self.compiled = worth and not settings.seconds if settings.compile == "auto" else bool(settings.compile)
        self._physics: Callable[..., Any] = loss.physics
        self._data: Callable[..., Any] = loss.data
        self.replays: dict[str, Replay] = {}  # by the name of the work
        loss.operator.compiled, self._weights = self.compiled, list(loss.network.parameters())
        if self.compiled and not self.on_gpu and loss.network.plain:
            self._physics, self._data = (Compiled(f, dynamic=False) for f in (loss.physics, loss.data))
        elif self.compiled and self.on_gpu:
            loss.network.fuse()
            if type(loss.operator).stepping is Operator.stepping:  # or else each step reads other tensors
                self.replays = {"gradient": Replay(like.device, self.generator), "norms": Replay(like.device)}

    def rows(self, anchors: Tensor) -> Tensor:
        """The anchors as the residual places them, worked out again only when they have changed."""
        if not self.placed or self.placed[0] is not anchors or self.placed[1] != anchors._version:
            with torch.no_grad():
                self.placed = anchors, anchors._version, self.loss.operator.place(anchors, self.loss.law())
        return self.placed[2]

    def __call__(self, anchors: Tensor, multipliers: Tensor, seed: int) -> Outcome:
        """Add the gradient to each parameter's."""
        with self.loss.operator.stepping(self.loss.network, self.generator.manual_seed(seed)):
            *losses, batch = self._replayed("gradient", self._gradient, [self.rows(anchors), multipliers])
        total, data, physics, extras = losses
        return Outcome(total, data, physics, extras, Batch(*batch))

    def gradient_norms(self, anchors: Tensor, index: Tensor) -> Tensor:
        """For each active stack, that of its physics loss at some of the anchors, in its own block."""
        rows = self.rows(anchors)
        norms: Tensor = self._replayed("norms", self._norms, [rows], index.clamp(max=len(rows) - 1))
        return norms

    def gradients(self, anchors: Tensor, names: Collection[str]) -> Terms:
        """Of these terms, on the latest step's draws: each as one vector over the active weights."""
        weights = self.loss.weights(range(self.loss.network.active))
        found = {name: weights[0].new_zeros(sum(map(Tensor.numel, weights))) for name in names}
        for terms in self._terms(self.rows(anchors), self.generator.manual_seed(self.generator.initial_seed())):
            for name, term in terms.items():
                if name in found and term.requires_grad:
                    parts = torch.autograd.grad(term, weights, retain_graph=True, materialize_grads=True)
                    found[name] += torch.cat([part.flatten() for part in parts])
        return found

    def _terms(self, rows: Tensor, generator: torch.Generator) -> Iterator[Terms]:
        """Parts that add up to the terms of `_gradient`, which draws in the same order."""
        loss, index = self.loss, self._draw_anchors(rows)
        yield by_stack("data", loss.stack_data(loss.law().flux, *self._draw_readings()))
        for part, share in self.chunks(index):
            losses, batch = loss.stack_physics(loss.law(), rows[part], part, share)
            yield by_stack("physics", losses) | loss.extras(batch, share)
        yield loss.operator.losses(loss.network, loss.law(), generator)

    def _replayed(self, name: str, function: Callable[..., Any], lasting: list[Tensor], *passing: Tensor) -> Any:
        """Call it with tensors that last many steps, and then with those that don't."""
        if not self.replays:
            return function(*lasting, *passing)
        loss = self.loss
        states = [loss.operator.state, *([own.state, own.parameters] for own in loss.curricula.values())]
        held = [lasting, states, self.whole, self._weights, loss.network.active, self.chances, loss.data_corner]
        return self.replays[name](partial(function, *lasting), held, *passing)

    def _norms(self, rows: Tensor, index: Tensor) -> Tensor:
        loss = self.loss
        blocks = [loss.weights(range(i, i + 1)) for i in range(loss.network.active)]
        sums = [[torch.zeros_like(p) for p in block] for block in blocks]
        for part, share in self.chunks(index):
            losses, _ = loss.stack_physics(loss.law(), rows[part], part, share)
            for own, block, total in zip(losses, blocks, sums, strict=True):
                torch._foreach_add_(total, torch.autograd.grad(own, block, retain_graph=True, materialize_grads=True))
        return torch.stack([torch.nn.utils.get_total_norm(total) for total in sums])

    def _gradient(self, rows: Tensor, multipliers: Tensor) -> tuple[Any, ...]:
        """The fields of an `Outcome`."""
        law = self.loss.law  # afresh for each chunk, since a backward pass frees its graph
        generator, device, index = self.generator, rows.device, self._draw_anchors(rows)
        chunks = (self._physics(law(), rows[part], part, share, multipliers) for part, share in self.chunks(index))
        with beside(self._data_gradient, device) as (total, data):
            first = next(chunks)  # its backward pass must wait, since both add to the same gradients
        physics, residuals, extras = torch.zeros_like(data), [], dict[str, Tensor]()
        for loss, losses, values, terms in chain([first], chunks):
            loss.backward()
            total, physics = total + loss.detach(), physics + losses
            residuals.append(values)
            extras = {name: extras.get(name, 0) + term for name, term in terms.items()}

        network = self.loss.network
        if terms := self.loss.operator.losses(network, law(), generator):
            loss = multipliers[network.active - 1] * sum(terms.values())
            loss.backward()
            total, extras = total + loss.detach(), extras | {name: term.detach() for name, term in terms.items()}
        anchors = rows[index, : self.loss.problem.points.shape[1]]
        return total, data, physics, extras, (anchors, index, torch.cat(residuals, 1)[:, : len(index)])

    def _data_gradient(self) -> tuple[Tensor, Tensor]:
        total, losses = self._data(self.loss.law().flux, *self._draw_readings())
        total.backward()
        return total.detach(), losses

    def chunks(self, index: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows of the anchors, and each one's share of the mean. The last chunk is padded with shares of zero."""
        size = _even_part(len(index), GPU_CHUNK) if self.on_gpu else self.chunk  # only Inductor needs one size
        size = size if self.loss.operator.cost else len(index)
        padding = -len(index) % size
        share = torch.nn.functional.pad(self.loss.problem.like.new_full(index.shape, 1 / len(index)), (0, padding))
        padded = torch.nn.functional.pad(index, (0, padding))
        for part, part_share in zip(padded.split(size), share.split(size), strict=True):
            yield part.clone(), part_share.clone()  # views would differ in their offsets, and so recompile

    @torch.no_grad()
    def refocus(self) -> None:
        """Draw readings more often where the last stack misses them, and fit the data cost's corner to their noise."""
        weights, focus, flux = self.loss.operator.reading_weights, self.settings.focus, self.loss.law().flux
        following = self.settings.huber and not self.settings.data_corner
        if not (focus or following):
            return
        index = torch.arange(len(weights), device=weights.device)
        errors = torch.cat([self.loss.misfits(flux, part)[-1].norm(dim=-1) for part in index.split(4096)])
        self.chances = weights * (1 - focus + focus * errors / (errors.mean() + 1e-30))
        if following:
            self.loss.data_corner.copy_(errors.median().clamp(min=LEAST_CORNER))

    def _draw_anchors(self, rows: Tensor) -> Tensor:
        if self.whole or not self.settings.batch:
            return torch.arange(len(rows), device=rows.device)
        return torch.randint(len(rows), (self.settings.batch,), generator=self.generator, device=rows.device)

    def _draw_readings(self) -> tuple[Tensor, Tensor]:
        weights = self.loss.operator.reading_weights
        if self.whole or not 0 < self.readings < len(weights):
            return torch.arange(len(weights), device=weights.device), weights / len(weights)
        # Evenly along the cumulative chances: a stratified sample has far less noise than an independent one.
        cumulative = self.chances.double().cumsum(0)
        strata = torch.rand(self.readings, generator=self.generator, dtype=cumulative.dtype, device=cumulative.device)
        strata = (strata + torch.arange(self.readings, device=cumulative.device)) * (cumulative[-1] / self.readings)
        index = torch.searchsorted(cumulative, strata).clamp(max=len(cumulative) - 1)
        return index, weights.new_full((self.readings,), self.reading_weight / self.readings)
