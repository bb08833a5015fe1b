"""Make a recipe's geometry, flux and conditions agree with each other."""

from vsrx.base.errors import InputError, nearest
from vsrx.base.registry import build, choice_of
from vsrx.geometry.region import REST, SIDES
from vsrx.recipe.settings import Recipe

# The defaults that differ in a plane, where cells are counted along the longer side.
SCENARIO, SENSORS, SCHEME = (
    {"grid": (11, 200), "cells": 400},
    {"initial": 64, "times": 101},
    {"cells": 400, "slices": 1},
)


def settle_geometry(recipe: Recipe) -> None:
    """Before any component is built."""
    extent, stated = recipe.domain, recipe.boundaries.stated()
    joined = [side for side, choice in stated.items() if choice.get("name") == "periodic"]
    recipe.flux.pop("plane", None)
    if not (extent.geometry and extent.region):
        if isinstance(extent.periodic, tuple):
            raise InputError("domain.periodic is true or false, unless domain.geometry is in a plane")
        extent.periodic |= bool(joined)
        if extent.periodic and len(stated) > len(joined):
            raise InputError("a periodic domain has no ends, so its other boundaries must go")
        if extent.geometry:
            low, high = extent.geometry.span()
            extent.x = f"{low} m", f"{high} m"
        return

    unfit = {
        "domain.x": extent.x,
        "domain.gap": extent.gap,
        "data.falling": recipe.data.falling,
        "application": recipe.application,
    }
    for key in (key for key, value in unfit.items() if value):
        raise InputError(f"{key} has no meaning in a plane, which domain.geometry fixes and which is filled whole")
    for side in set(joined) - {*SIDES, REST}:
        raise InputError(f"boundaries.{side}: only {', '.join(SIDES)} can be periodic")
    along_x, along_y = (
        before or any(stated.get(side, stated.get(REST, {})).get("name") == "periodic" for side in pair)
        for before, pair in zip(extent.region.joined, (SIDES[:2], SIDES[2:]), strict=True)
    )
    extent.periodic, recipe.flux["plane"] = (along_x, along_y), True
    if recipe.residual["name"] == "scheme":
        recipe.residual = SCHEME | recipe.residual
    for table, defaults in ((recipe.scenario, SCENARIO), (recipe.scenario.sensors, SENSORS)) if recipe.scenario else ():
        for key in set(defaults) - table.model_fields_set:
            setattr(table, key, defaults[key])


def settle_conditions(recipe: Recipe) -> None:
    flux, region = build("flux", recipe.flux), recipe.domain.region
    for side, choice in recipe.boundaries.stated().items():
        parts = [*(region.parts if region else SIDES[:2]), REST]
        if side not in parts and choice.get("name") != "periodic":
            raise InputError(f"boundaries.{side}: the boundary has no such part. {nearest(side, parts)}")
        end = build("boundary", choice, f"boundaries.{side}")
        end.check(flux, f"boundaries.{side}")
        setattr(recipe.boundaries, side, choice_of(end))
    for table in filter(None, [recipe.estimator, recipe.guide, *({"name": n} for n in recipe.validation.baselines)]):
        if region and not build("estimator", table).in_planes:
            raise InputError(f"a plane cannot have the estimator {table['name']!r}")
    for name in set(recipe.initial) - set(flux.imposable()):
        raise InputError(f"initial: {name!r} cannot be given. {nearest(name, flux.imposable())}")
    if len(recipe.initial) > len(flux.components) or (0 < len(recipe.initial) < len(flux.components) and not region):
        raise InputError(f"initial needs {' and '.join(flux.primitives or flux.components)}")
    if recipe.initial and (recipe.windows.readings or recipe.domain.gap):
        raise InputError("initial holds at one moment, so the record cannot be cut by `windows` or domain.gap")
