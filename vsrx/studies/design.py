"""A study's file: variants x cases x seeds, with sweeps and a budget."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from vsrx.base import limits
from vsrx.base.components import Settings
from vsrx.base.errors import InputError, nearest
from vsrx.base.validation import explained
from vsrx.recipe.loading import locate, read_toml


class Budget(Settings):
    """What each run may spend; by default, what its recipe says."""

    steps: PositiveInt | None = None
    """Steps."""
    seconds: PositiveFloat | None = None
    """Wall time in training, with no limit on steps unless `steps` is given too."""


class Variant(Settings):
    """One method."""

    recipe: str | None = None
    """Instead of the study's."""
    set: dict[str, Any] = {}
    """Changes to it, by dotted key."""


class StudyCase(Settings):
    """One problem."""

    data: list[str] = []
    """Sensor files; with none, the recipe's scenario."""
    truth: str | None = None
    """What the runs on those files are scored against."""
    set: dict[str, Any] = {}
    """Changes to the recipe, by dotted key."""


class Design(Settings):
    """A study. Paths are relative to its file."""

    recipe: str = "lwr"
    """The recipe that variants start from."""
    set: dict[str, Any] = {}
    """Changes for every run, by dotted key. A case's, a variant's and a sweep's follow, in that order."""
    seeds: list[int] = Field(default=[0, 1, 2], min_length=1)
    """Variants share first weights and points for each."""
    budget: Budget = Field(default_factory=Budget)
    variants: dict[str, Variant] = Field(default={"default": Variant()}, min_length=1)
    """By name."""
    cases: dict[str, StudyCase] = Field(default={"scenario": StudyCase()}, min_length=1)
    """By name."""
    sweep: dict[str, list[Any]] = {}
    """Values by dotted key; every combination is run for every variant."""
    baseline: str | None = None
    """The variant that the others are compared with; by default the first."""
    quantity: str | None = None
    """The quantity that is scored; by default the truth's first that the baseline's data determine."""


@dataclass(frozen=True)
class Trial:
    """One run of a study."""

    variant: str
    case: str
    seed: int
    recipe: Path
    data: list[Path]
    changes: list[tuple[str, Any]]


def read_design(source: str | Path | Mapping[str, Any]) -> tuple[Design, Path]:
    raw, folder = (source, Path()) if isinstance(source, Mapping) else (read_toml(Path(source)), Path(source).parent)
    with explained(Design):
        design = Design(**raw)
    if design.baseline is not None and design.baseline not in design.variants:
        raise InputError(f"baseline: no variant {design.baseline!r}. {nearest(design.baseline, design.variants)}")
    count = len(design.variants) * len(design.cases) * len(design.seeds) * math.prod(map(len, design.sweep.values()))
    limits.refuse_above(count, limits.FITS, "runs in the study", "Split it.")
    if not count:
        raise InputError("a sweep has no values")
    return design, folder


def trials(design: Design, folder: Path) -> Iterator[Trial]:
    """The baseline's come first."""
    budget: list[tuple[str, Any]] = []
    if design.budget.seconds:
        budget += [("train.seconds", design.budget.seconds), ("train.steps", limits.STEPS)]
    if design.budget.steps:
        budget.append(("train.steps", design.budget.steps))
    for name in sorted(design.variants, key=lambda name: name != design.baseline):
        variant = design.variants[name]
        recipe = locate(variant.recipe or design.recipe, folder)
        for values in itertools.product(*design.sweep.values()):
            swept = list(zip(design.sweep, values, strict=True))
            label = " ".join([name, *(f"{key}={value}" for key, value in swept)])
            for (case_name, case), seed in itertools.product(design.cases.items(), dict.fromkeys(design.seeds)):
                truth = [("truth", str(folder / case.truth))] if case.truth else []
                changes = [*budget, *design.set.items(), *case.set.items(), *variant.set.items(), *swept, *truth]
                data = [folder / file for file in case.data]
                yield Trial(label, case_name, seed, recipe, data, [*changes, ("train.seed", seed)])
