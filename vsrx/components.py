"""The kinds of thing that a plugin can add, apart from fluxes (see `vsrx.physics.flux`).

A component is a dataclass whose annotated attributes are its options: a recipe's table is validated against them.
Nothing here imports torch, so that listing plugins and checking a recipe stay quick.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, dataclass_transform

import pydantic

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import pandas as pd
    import torch
    from matplotlib.figure import Figure
    from torch import Tensor

    from vsrx.physics.operator import Operator
    from vsrx.problem.observations import Observations, Table
    from vsrx.problem.problem import Problem
    from vsrx.recipe.settings import Data
    from vsrx.runs.run import Run

STRICT = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


@dataclass_transform(kw_only_default=True)
class Component:
    """Subclasses become validated, keyword-only dataclasses."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        pydantic.dataclasses.dataclass(cls, config=STRICT, kw_only=True, eq=False)

    def options(self) -> dict[str, Any]:
        """The options as plain data, as a recipe would give them."""
        return dict(pydantic.TypeAdapter(type(self)).dump_python(self, mode="json", exclude_none=True))


@dataclass(frozen=True)
class Batch:
    """The anchors of one chunk of a step."""

    anchors: Tensor  # (N, 2): (x, t) on the unit square
    index: Tensor  # (N,): their rows in `fit.anchors`
    residuals: Tensor  # (stacks, N, components)


class Curriculum(Component):
    """Steers training through the hooks of `vsrx.hookspecs`, and through the tensor functions below.

    Hooks run between steps. The tensor functions run inside the step, which may be compiled: they must not change
    anything, and should read changing values from tensors in `state`, not from Python numbers.
    """

    kind: ClassVar[str] = "curriculum"
    needs: ClassVar[tuple[str, ...]] = ()  # what the residual must give; see `Residual.gives`

    if TYPE_CHECKING:  # set afresh for each fit, before `on_start`; checkpoints save all three
        rng: np.random.Generator = field(init=False)
        state: dict[str, Any] = field(init=False)  # tensors and JSON values
        parameters: dict[str, Tensor] = field(init=False)  # trained by the fit's optimiser

    def weigh_residuals(self, batch: Batch) -> Tensor | None:
        """Factors on the physics loss that broadcast to (stacks, N)."""
        return None

    def weigh_data(self, points: Tensor, misfits: Tensor) -> Tensor | None:
        """Factors on the data loss that broadcast to (stacks, M), from points (M, 2) and misfits (stacks, M, Q)."""
        return None

    def viscosity(self, schedule: Tensor) -> Tensor:
        """Each stack's viscosity, given the schedule (all stacks,) so far."""
        return schedule

    def losses(self, batch: Batch) -> Mapping[str, Tensor]:
        """Extra scalar loss terms by name, averaged over a step's chunks."""
        return {}


class Residual(Component):
    """A way to measure how far the network is from obeying the conservation law."""

    kind: ClassVar[str] = "residual"
    gives: ClassVar[tuple[str, ...]] = ()

    def bind(self, problem: Problem) -> Operator:
        raise NotImplementedError


class Optimiser(Component):
    """Builds one torch optimiser for each group of parameters, when that group starts to train."""

    kind: ClassVar[str] = "optimiser"
    rate: pydantic.PositiveFloat = 1e-3
    """Peak learning rate."""

    def build(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        raise NotImplementedError


class Reader(Component):
    """Turns one family of files into readings."""

    kind: ClassVar[str] = "reader"

    def recognises(self, path: Path) -> bool:
        raise NotImplementedError

    def read(self, paths: Sequence[Path], data: Data) -> Table:
        """Read together all the files that this reader recognised."""
        raise NotImplementedError


class Estimate(Protocol):
    def __call__(self, t: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        """Each quantity at the points (t[i], x[i]), in SI units, and optionally "<quantity> spread"."""


class Estimator(Component):
    """A classical method: a baseline, a guide for the first stack, or a run's whole answer."""

    kind: ClassVar[str] = "estimator"

    def fit(self, observations: Observations) -> Estimate:
        raise NotImplementedError

    def resolution(self, observations: Observations) -> tuple[float, float]:
        """Steps in t and x of a grid that holds all the detail of the estimate."""
        raise NotImplementedError


@dataclass
class Section:
    """A part of a report or of `vsrx inspect`. In a run folder, each table is also written as `<name>.csv`."""

    title: str
    text: str = ""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: list[Callable[[], Figure]] = field(default_factory=list)


class Application(Component):
    """What a field of use knows about its sensors, and what its users want from a field."""

    kind: ClassVar[str] = "application"
    quantities: ClassVar[Mapping[str, str]] = {}  # readable besides the flux's own, with their default units
    labels: ClassVar[tuple[str, ...]] = ()  # text columns that tell apart readings of one place and time

    def select(self, table: Table) -> Table:
        """Keep the rows that belong to one domain."""
        return table

    def screen(self, table: Table) -> Table:
        """Mask and combine readings, once sensors have names and repeats are gone."""
        return table

    def inspect(self, observations: Observations) -> list[Section]:
        return []

    def answers(self, run: Run) -> list[Section]:
        return []
