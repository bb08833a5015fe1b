"""From a recipe and its data to a problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from vsrx.base.errors import InputError
from vsrx.base.frame import Frame
from vsrx.base.registry import build, naming_plugins
from vsrx.data.extent import domain_of, places
from vsrx.data.grids import Truth, TruthLike, read_truth
from vsrx.data.loading import read_observations
from vsrx.data.observations import Account, Observations
from vsrx.data.readers import Screening
from vsrx.data.settings import Data
from vsrx.data.sheets import Source
from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux
from vsrx.laws.optional import Calibrating, Determining
from vsrx.problem.problem import Problem
from vsrx.recipe.loading import Changes, RecipeLike, load_recipe, merged, pairs, validated
from vsrx.recipe.settings import Recipe
from vsrx.solver.plane_simulation import PlaneSimulation
from vsrx.solver.simulation import Simulation

type Sources = Source | Sequence[Source] | None


@dataclass(frozen=True)
class Case:
    """A recipe with its data read."""

    recipe: Recipe
    observations: Observations
    domain: Domain
    truth: Truth | None


def resolve(recipe: RecipeLike, data: Sources, changes: Changes = ()) -> tuple[Recipe, list[Source]]:
    """The validated recipe, and what to read: `data` if there is any, else the recipe's own files."""
    given = [] if data is None else [data] if isinstance(data, str | Path | pd.DataFrame) else list(data)
    files = [str(source) for source in given if not isinstance(source, pd.DataFrame)]
    frames = [source for source in given if isinstance(source, pd.DataFrame)]

    def domain(plain: Recipe) -> Domain:
        if sources := [*plain.data.files, *frames]:
            return domain_of(plain.domain, read(plain, sources))
        return _extent(plain)

    changes = [*([("data.files", files)] if files else []), *pairs(changes)]
    loaded = validated(merged(recipe, changes, not given), domain)
    if not (given or loaded.data.files) and (frames := example_of(loaded)):
        loaded = validated(merged(recipe, changes, False), domain)
    return loaded, [*loaded.data.files, *frames]


def _extent(recipe: Recipe) -> Domain:
    """A scenario's, in SI units."""
    scenario, t, x = recipe.scenario, recipe.domain.t, recipe.domain.x
    if scenario is None:
        raise InputError("the recipe has neither a scenario nor data files. Give sensor files with --data.")
    if not (t and (x or recipe.domain.region) and isinstance(t[0], float) and isinstance(t[1], float)):
        raise InputError("a scenario needs domain.t and domain.x, each as two rising numbers")
    a = Frame.si(scenario.units.get("t", ""))
    if recipe.domain.region and t[0] < t[1]:
        return Domain.over(recipe.domain.region, (t[0] * a, t[1] * a))
    low, high = places(recipe.domain, Frame.si(scenario.units.get("x", ""))) or (0, 0)
    if not (t[0] < t[1] and low < high):
        raise InputError("a scenario needs domain.t and domain.x, each as two rising numbers")
    return Domain((low, high), (t[0] * a, t[1] * a), bool(recipe.domain.periodic))


def simulation_of(recipe: Recipe) -> Simulation:
    domain, scenario = _extent(recipe), recipe.scenario
    assert scenario
    true = scenario.flux if "name" in scenario.flux else recipe.flux | {"learn": [], "bounds": {}} | scenario.flux
    flux = build("flux", true | {"plane": recipe.flux.get("plane")}, "scenario.flux")
    return (PlaneSimulation if domain.region else Simulation)(
        scenario, flux, domain, recipe.build_boundaries(), recipe.initial
    )


def example_of(recipe: Recipe) -> list[pd.DataFrame]:
    """The tables that the application makes up, in place of a scenario."""
    return [*build("application", recipe.application).examples().values()] if recipe.application else []


def read(recipe: Recipe, sources: Sequence[Source], simulation: Simulation | None = None) -> Observations:
    data = (
        recipe.data if sources else Data(exclude=recipe.data.exclude, missing=[], falling=False)
    )  # a scenario's table is plain
    tables = sources or [(simulation or simulation_of(recipe)).sensors()]
    readers = [build("reader", options | {"name": name}) for name, options in recipe.readers.items()]
    screening = build("application", recipe.application) if recipe.application else Screening()
    found = read_observations(tables, build("flux", recipe.flux).quantities(), data, recipe.domain, readers, screening)
    return found if sources else replace(found, account=Account(notes=["The readings are the scenario's."]))


def load_case(recipe: Recipe, sources: Sequence[Source], truth: TruthLike | None = None) -> Case:
    simulation = None if sources else simulation_of(recipe)
    observations = read(recipe, sources, simulation)
    if observations.linked and recipe.estimator["name"] == "auto":
        recipe = load_recipe(recipe, recipe.on_graph)
    if observations.graph:
        _check_for_graph(recipe)
    if recipe.initial and observations.frame.falling:
        raise InputError("initial cannot be given where positions fall in the direction of flow")
    domain, known = domain_of(recipe.domain, observations), None
    truth = recipe.truth if truth is None else truth
    if truth is not None:
        known = read_truth(truth, observations.frame, build("flux", recipe.flux).quantities()).within(domain)
    elif simulation:
        known = Truth(*simulation.grid(), simulation.truth())
    return Case(recipe, observations, domain, known)


def _check_for_graph(recipe: Recipe) -> None:
    if not recipe.build_estimator().on_graphs or recipe.boundaries.stated():
        what = "stated boundaries" if recipe.boundaries.stated() else f"the estimator {recipe.estimator['name']!r}"
        raise InputError(f"a network of links cannot have {what}")


def calibrated(recipe: Recipe, observations: Observations) -> Recipe:
    """The recipe with its flux's learned parameters starting from what these readings suggest."""
    if not isinstance(flux := build("flux", recipe.flux), Calibrating):
        return recipe
    with naming_plugins():
        options = flux.calibrate(observations).options()
    return recipe.model_copy(update={"flux": {"name": recipe.flux["name"]} | options})


def determined(recipe: Recipe, observations: Observations) -> list[str]:
    """The quantities and learned parameters that these readings determine."""
    flux = build("flux", recipe.flux)
    names = [*flux.quantities(), *flux.learn]
    return sorted(flux.determined(observations) & {*names}, key=names.index) if isinstance(flux, Determining) else names


def pose(recipe: Recipe, observations: Observations, domain: Domain, flux: Flux | None = None) -> Problem:
    """Under the recipe's flux, or under one that has been fitted."""
    ends, flux = recipe.build_boundaries(), flux or build("flux", recipe.flux)
    return Problem(flux, domain, observations, ends[::-1] if observations.frame.falling else ends, recipe.initial)
