"""Draw gallery.png: the solution that each shipped scenario is scored against, on coarse cells."""

from pathlib import Path

from matplotlib.figure import Figure

import vsrx
from vsrx.recipe.loading import shipped

NAMES = ["lwr", "road", *(name for name in shipped() if name.startswith(("fluxes/", "flumes/", "plane/")))]
COLUMNS = 5

figure = Figure(figsize=(12, 2.1 * -(-len(NAMES) // COLUMNS)), layout="constrained")
for number, name in enumerate(NAMES):
    recipe = vsrx.load_recipe(name)
    truth = vsrx.simulate(recipe, set={"scenario.cells": 160} if recipe.domain.region else {})[0]
    field = truth.surface.where(truth.depth > 1e-4) if name.startswith("flumes/") else truth[next(iter(truth))]
    moment = len(field.t) * 2 // 3
    panel = figure.add_subplot(-(-len(NAMES) // COLUMNS), COLUMNS, number + 1, xticks=[], yticks=[])
    panel.imshow(field[moment] if "y" in field.dims else field.T, origin="lower", aspect="auto")
    panel.set_title(f"{name}: {field.name}", fontsize=9)
figure.savefig(Path(__file__).with_name("gallery.png"), dpi=80)
