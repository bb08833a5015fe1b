"""One gradient of the whole loss: draw a batch, cut it into chunks, and run each compiled or as it is."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vsrx.base.compiling import Compiled
from vsrx.base.curricula import Batch
from vsrx.estimators.pinn.loss import Loss, Terms
from vsrx.estimators.pinn.settings import Train

CPU_CHUNK = 2048  # anchors whose activations stay in the cache
GPU_CHUNK = 65_536
LEAST_CORNER = 3e-4
# Compiling takes about half a minute. These are the multiply-adds on a CPU, and the steps on a GPU, that repay it.
CPU_WORTH_COMPILING, GPU_WORTH_COMPILING = 1e12, 1000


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
        by_stack = {f"{name}/{i}": v for name in ("data", "physics") for i, v in enumerate(getattr(self, name))}
        return by_stack | self.extras | {"loss": self.loss}


class Step:
    def __init__(self, loss: Loss, settings: Train) -> None:
        self.loss, self.settings, like = loss, settings, loss.problem.like
        self.on_gpu = like.is_cuda
        self.placed: tuple[Tensor, int, Tensor] | None = None
        self.generator = torch.Generator(like.device)
        size = settings.batch or settings.points
        self.chunk = math.ceil(size / math.ceil(size / (GPU_CHUNK if self.on_gpu else CPU_CHUNK)))

        weights = loss.operator.reading_weights
        self.chances = weights.clone()  # of drawing each reading
        self.reading_weight = float(weights.mean())
        self.readings = math.ceil(settings.data_batch * min(max(self.reading_weight, 0.125), 1))

        work = settings.budget * size * loss.operator.cost * sum(p.numel() for p in loss.network.parameters())
        worth = settings.budget >= GPU_WORTH_COMPILING if self.on_gpu else work >= CPU_WORTH_COMPILING
        self.compiled = worth and not settings.seconds if settings.compile == "auto" else bool(settings.compile)
        self._physics: Callable[..., Any] = loss.physics
        self._data: Callable[..., Any] = loss.data
        if self.compiled:
            mode = "reduce-overhead" if self.on_gpu else None  # that is, as CUDA graphs
            self._physics, self._data = (Compiled(f, dynamic=False, mode=mode) for f in (loss.physics, loss.data))
            loss.operator.compiled = True

    def rows(self, anchors: Tensor) -> Tensor:
        """The anchors as the residual places them, worked out again only when they have changed."""
        if not self.placed or self.placed[0] is not anchors or self.placed[1] != anchors._version:
            with torch.no_grad():
                self.placed = anchors, anchors._version, self.loss.operator.place(anchors, self.loss.law())
        return self.placed[2]

    def __call__(self, anchors: Tensor, multipliers: Tensor, seed: int) -> Outcome:
        """Add the gradient to each parameter's."""
        with self.loss.operator.stepping(self.loss.network, self.generator.manual_seed(seed)):
            return self._gradient(anchors, multipliers)

    def _gradient(self, anchors: Tensor, multipliers: Tensor) -> Outcome:
        rows, law = self.rows(anchors), self.loss.law  # afresh for each chunk, since a backward pass frees its graph
        generator, device = self.generator, rows.device
        if self.settings.batch:
            index = torch.randint(len(rows), (self.settings.batch,), generator=generator, device=device)
        else:
            index = torch.arange(len(rows), device=device)

        total, data = self._backward(self._data, law().flux, *self._draw_readings())
        physics, residuals, extras = torch.zeros_like(data), [], dict[str, Tensor]()
        for part, share in self.chunks(index):
            loss, losses, values, terms = self._backward(self._physics, law(), rows[part], part, share, multipliers)
            total, physics = total + loss, physics + losses
            residuals.append(values)
            extras = {name: extras.get(name, 0) + term for name, term in terms.items()}

        network = self.loss.network
        if terms := self.loss.operator.losses(network, law(), generator):
            loss = multipliers[network.active - 1] * sum(terms.values())
            loss.backward()
            total, extras = total + loss.detach(), extras | {name: term.detach() for name, term in terms.items()}
        batch = Batch(rows[index, :2], index, torch.cat(residuals, 1)[:, : len(index)])
        return Outcome(total, data, physics, extras, batch)

    def chunks(self, index: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows of the anchors, and each one's share of the mean. The last chunk is padded with shares of zero."""
        size = self.chunk if self.loss.operator.cost else len(index)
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

    def _draw_readings(self) -> tuple[Tensor, Tensor]:
        weights = self.loss.operator.reading_weights
        if not 0 < self.readings < len(weights):
            return torch.arange(len(weights), device=weights.device), weights / len(weights)
        # Evenly along the cumulative chances: a stratified sample has far less noise than an independent one.
        cumulative = self.chances.double().cumsum(0)
        strata = torch.rand(self.readings, generator=self.generator, dtype=cumulative.dtype, device=cumulative.device)
        strata = (strata + torch.arange(self.readings, device=cumulative.device)) * (cumulative[-1] / self.readings)
        index = torch.searchsorted(cumulative, strata).clamp(max=len(cumulative) - 1)
        return index, weights.new_full((self.readings,), self.reading_weight / self.readings)

    def _backward(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> tuple[Any, ...]:
        """Call a part of the loss, and add its gradient."""
        graphed = self.compiled and self.on_gpu
        if graphed:
            torch.compiler.cudagraph_mark_step_begin()
        loss, *rest = function(*arguments)
        results = (loss.detach(), *rest)
        if graphed:  # the graph's next replay writes over its outputs
            results = torch.utils._pytree.tree_map(torch.clone, results)
        loss.backward()
        return results
