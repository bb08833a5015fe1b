"""The unknowns of 4D-Var. The first axis of each is that of the starts."""

from collections.abc import Callable

import torch
from torch import Tensor

from vsrx.estimators.stretch import changed
from vsrx.geometry.cells import pooled
from vsrx.laws.flux import Flux
from vsrx.problem.problem import Problem
from vsrx.solver.solver import Solver

LEVELS = 5
CANDIDATES = 256  # sets of parameters from which the starts are chosen
SCATTER = 0.1  # of the random starts, in ranges of the state
PULL = 128  # on the start's mean square about its level, which keeps what no sensor sees moderate
WIDER = 8  # parameters start within a factor of four, and stay within this one
ROUNDED = 0.003  # of the range: the size of jump below which the total variation is smooth


class Pyramid:
    """A change to the state along one side, as a sum of grids from coarse to fine, in units of the state's range.

    A coarse grid moves a whole stretch in one step, so the descent is as quick on broad features as on sharp ones.
    """

    def __init__(self, size: int, like: Tensor, scatter: float, generator: torch.Generator) -> None:
        """`like` is (starts, components). The coarser grids start at random, with the deviation `scatter`."""
        self.size, self.grids = size, []
        for level in range(LEVELS):
            drawn = torch.randn(len(like), like.shape[-1], max(2, size >> level), generator=generator).to(like)
            self.grids.append((drawn * scatter * (level >= 2)).requires_grad_())

    def __call__(self) -> Tensor:
        """(starts, size, components)."""
        return sum(torch.nn.functional.interpolate(grid, self.size, mode="linear") for grid in self.grids).mT  # type: ignore[union-attr]


class Controls:
    """The start and the free ends' states on one stretch, as changes to first guesses, and their cost."""

    def __init__(
        self,
        problem: Problem,
        first: Callable[[int], Tensor],
        free: list[Tensor],
        shape: tuple[int, int],
        variation: float,
        known: bool,
        generator: torch.Generator,
    ) -> None:
        """`first` gives the start's guess on some cells, and the start itself if that is `known`. `free` are the
        guesses (times, components) at the ends that are unknown, and `shape` is (starts, cells)."""
        self.problem, self.first, self.free, self.variation = problem, first, free, variation
        self.starts, self.cells = shape
        like = problem.swing.expand(self.starts, -1)
        self.start = None if known else Pyramid(self.cells, like, SCATTER, generator)
        self.ends = [Pyramid(len(guess), like, 0, generator) for guess in free]
        self.grids = [grid for side in (self.start, *self.ends) if side for grid in side.grids]
        guess = first(self.cells)
        floor = Solver(problem.flux, problem.domain).floor(guess)
        self.level = (
            guess if floor is None else torch.cat([guess[..., :1] + floor, guess[..., 1:]], -1)
        ) / problem.swing

    def __call__(self, cells: int) -> tuple[Tensor, list[Tensor], Tensor]:
        """The start (starts, cells, components), the free ends' states, and the cost of both before any reading."""
        swing, start = self.problem.swing, self.first(cells).expand(self.starts, -1, -1)
        free = [changed(self.problem, guess, change()) for guess, change in zip(self.free, self.ends, strict=True)]
        sides, prior = [states / swing for states in free], start.new_zeros(self.starts)
        if self.start:
            change = self.start()
            sides.append(level := self.level + change)
            prior = PULL * (level - self.level.mean(-2, keepdim=True)).square().mean(1).sum(-1)
            start = changed(self.problem, start, pooled(change, cells))
        jumps = sum((side.diff(dim=1).square() + ROUNDED**2).sqrt().sum((1, 2)) for side in sides)
        return start, free, prior + self.variation * jumps


class Parameters:
    """A flux's learned parameters, each as a share of its interval: in its logarithm, if it is positive."""

    def __init__(self, flux: Flux, starts: int, like: Tensor, generator: torch.Generator) -> None:
        """They spread evenly over the range that is searched, and the first has the given values."""
        self.generator, self.bounds, self.shares = generator, {n: flux.interval(n, WIDER) for n in flux.learn}, {}
        for name in flux.learn:
            given = torch.as_tensor(getattr(flux, name)).to(like)
            ranks = torch.rand(starts, *given.shape, generator=generator).argsort(0).to(like)
            low, high = (self._share(name, like.new_tensor(end)) for end in flux.interval(name))
            shares = low + (high - low) * (ranks + 0.5) / starts
            self.shares[name] = torch.cat([self._share(name, given)[None], shares[1:]])

    def keep(self, chosen: Tensor) -> None:
        self.shares = {name: share[chosen].requires_grad_() for name, share in self.shares.items()}

    def __call__(self) -> dict[str, Tensor]:
        values = {}
        for name, (low, high) in self.bounds.items():
            share = self.shares[name]
            values[name] = low * (high / low) ** share if low > 0 else low + (high - low) * share
        return values

    @torch.no_grad()
    def nudge(self, chosen: Tensor, size: float) -> None:
        for share in self.shares.values():
            share[chosen] += size * torch.randn(share[chosen].shape, generator=self.generator)
        self.confine()

    @torch.no_grad()
    def confine(self) -> None:
        for share in self.shares.values():
            share.clamp_(1e-4, 1 - 1e-4)

    def _share(self, name: str, value: Tensor) -> Tensor:
        low, high = self.bounds[name]
        return (value / low).log() / value.new_tensor(high / low).log() if low > 0 else (value - low) / (high - low)
