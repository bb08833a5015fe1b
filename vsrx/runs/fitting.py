"""The job of one fit: a function of a recipe, observations and a domain."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from vsrx import limits
from vsrx.components import Component, Curriculum, Estimator
from vsrx.errors import InputError
from vsrx.network.guide import Guide
from vsrx.physics.flux import Flux
from vsrx.problem.domain import Domain
from vsrx.problem.observations import Observations
from vsrx.problem.problem import Problem
from vsrx.recipe.loading import build
from vsrx.recipe.settings import Recipe, Train
from vsrx.registry import registry
from vsrx.runs.jobs import Watcher
from vsrx.training import store
from vsrx.training.fit import Fit
from vsrx.training.loop import Loop, blaming
from vsrx.training.model import CHECKPOINT, GUIDE, Model, load_guide, save_guide

GUIDE_NODES = 1_000_000


def is_finished(folder: Path) -> bool:
    return (folder / CHECKPOINT).exists() and store.load(folder / CHECKPOINT)["finished"]


def calibrated(recipe: Recipe, observations: Observations) -> Recipe:
    """The recipe with its flux's learned parameters starting from what these readings suggest."""
    with blaming():
        flux = build("flux", recipe.flux).calibrate(observations)
    return recipe.model_copy(update={"flux": {"name": recipe.flux["name"]} | flux.options()})


def prepare(
    recipe: Recipe,
    observations: Observations,
    domain: Domain,
    folder: Path,
    instances: Sequence[Component] = (),
    guide: Guide | None = None,
) -> Fit:
    like = _like(recipe.train)
    given = {registry().adopt(instance): instance for instance in instances if isinstance(instance, Curriculum)}
    curricula = {
        name: given.get(name) or build("curriculum", o | {"name": name}) for name, o in recipe.curricula.items()
    }
    flux = build("flux", recipe.flux)
    return Fit(
        recipe,
        Problem(flux, domain, observations, like, recipe.train.scaled, guide and guide.to(like)),
        curricula,
        folder,
    )


def fit(
    folder: Path,
    watch: Watcher | None,
    recipe: Recipe,
    observations: Observations,
    domain: Domain,
    instances: Sequence[Component] = (),
    guide: Guide | None = None,
) -> Model:
    """Train, or go on training, in a folder."""
    for instance in instances:
        registry().adopt(instance)
    with blaming():
        guide = guide or guide_in(folder, recipe, observations, domain)
        if is_finished(folder):
            return Model.restore(store.load(folder / CHECKPOINT)["model"], guide)
        training = prepare(recipe, observations, domain, folder, instances, guide)
        Loop(training, watch).run()
        return training.model()


def guide_in(folder: Path, recipe: Recipe, observations: Observations, domain: Domain) -> Guide | None:
    """The recipe's guide on a grid, computed once and kept in the folder."""
    if recipe.guide is None:
        return None
    if not (folder / GUIDE).exists():
        estimator: Estimator = build("estimator", recipe.guide)
        times, places = grid_shape(estimator, observations, domain, GUIDE_NODES)
        t, x = np.linspace(*domain.t, times), np.linspace(*domain.x, places)
        estimate = estimator.fit(observations)(t.repeat(len(x)), np.tile(x, len(t)))
        values = {name: torch.tensor(v).view(len(t), len(x)) for name, v in estimate.items()}
        flux: Flux = build("flux", recipe.flux).on(torch.zeros((), dtype=torch.float64))
        state = flux.admit(flux.infer({name: v for name, v in values.items() if name in flux.quantities()}))
        save_guide(
            folder, Guide(tuple(values), torch.stack(list(values.values())).float(), state.movedim(-1, 0).float())
        )
    return load_guide(folder)


def grid_shape(estimator: Estimator, observations: Observations, domain: Domain, most: int) -> tuple[int, int]:
    """Times and places that hold an estimator's detail, or as much of it as `most` nodes can."""
    dt, dx = estimator.resolution(observations)
    times, places = domain.duration / dt, min(domain.length / dx, limits.CELLS)
    thinning = max(1, math.sqrt(times * places / most))
    return max(8, round(times / thinning)) + 1, max(8, round(places / thinning)) + 1


def _like(train: Train) -> torch.Tensor:
    """An empty tensor of the dtype and device to train in."""
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if train.device == "auto" else train.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"train.device is {train.device!r}, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.empty(0, dtype=getattr(torch, train.dtype), device=device)
