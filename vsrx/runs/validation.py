"""Held-out sensors: they choose among candidates and depths, score the baselines, and calibrate the band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vsrx.components import Component
from vsrx.problem.domain import Domain
from vsrx.problem.observations import Observations
from vsrx.recipe.loading import build, load_recipe
from vsrx.recipe.settings import Recipe
from vsrx.runs import fitting, plan
from vsrx.runs.folder import Band, replacing
from vsrx.runs.jobs import Job, Watcher
from vsrx.training.loop import blaming

HELD_OUT = "held-out.parquet"
COVERAGE, NORMAL_90 = 0.9, 1.645
MARGIN = 0.01  # a later candidate or a deeper stack must gain this much: a few sensors can't tell less from luck


def candidate(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    return load_recipe(recipe, [("validation.candidates", []), *changes.items()])


def jobs(
    run: Path,
    recipe: Recipe,
    observations: Observations,
    domain: Domain,
    windows: Sequence[tuple[float, float]],
    instances: Sequence[Component],
) -> list[Job]:
    """One for each fold of each of a few windows, spread over the record."""
    picked = np.unique(
        ((np.arange(recipe.validation.windows) + 0.5) / recipe.validation.windows * len(windows)).astype(int)
    )
    found = []
    for index in picked if recipe.validation.folds else []:
        part, box = observations.between(*windows[index]), replace(domain, t=windows[index])
        for number, held in enumerate(plan.folds(part, box, recipe.validation.folds)):
            arguments = {"recipe": recipe, "kept": part.where(~held), "held": part.where(held), "domain": box}
            found.append(
                Job(hold_out, arguments | {"instances": instances}, run / "folds" / f"window-{index}-fold-{number}")
            )
    return found


def hold_out(
    folder: Path,
    watch: Watcher | None,
    recipe: Recipe,
    kept: Observations,
    held: Observations,
    domain: Domain,
    instances: Sequence[Component],
) -> None:
    """Write every method's predictions of the held readings, made from the kept ones alone."""
    t, x = held["t"], held["x"]
    inner = (kept["x"].min() <= x) & (x <= kept["x"].max())
    common, methods = fitting.calibrated(recipe, kept), {}
    with blaming():
        for name in recipe.validation.baselines:
            methods[name] = build("estimator", {"name": name}).fit(kept)(t, x)
    for number, changes in enumerate(recipe.validation.candidates or [{}]):
        shared = not any(key.startswith(("guide", "flux")) for key in changes)
        changed = candidate(common, changes) if shared else fitting.calibrated(candidate(recipe, changes), kept)
        with blaming():
            guide = fitting.guide_in(folder, changed, kept, domain) if shared else None
        model = fitting.fit(folder / f"candidate-{number}", watch, changed, kept, domain, instances, guide)
        for stack in range(model.network.active):
            methods[f"{number}/{stack}"] = model.predict(t, x, stack)
        if shared and recipe.guide:
            methods["guide"] = model.estimate(t, x)

    rows = [
        pd.DataFrame(
            {
                "method": method,
                "quantity": name,
                "observed": held[name],
                "predicted": values[name],
                "inner": inner,
                "spread": values.get(f"{name} spread", 1.0),
            }
        ).dropna()
        for method, values in methods.items()
        for name in held.quantities
        if name in values
    ]
    with replacing(folder / HELD_OUT) as draft:
        pd.concat(rows).to_parquet(draft, index=False)


@dataclass(frozen=True)
class Verdict:
    candidate: int
    depth: int
    bands: dict[str, Band]
    errors: pd.DataFrame  # RMSE in SI units, by method and quantity
    relative: pd.DataFrame  # the same over the readings' root mean square


def judge(run: Path) -> Verdict | None:
    files = sorted(run.glob(f"folds/*/{HELD_OUT}"))
    if not files:
        return None
    rows = pd.concat([pd.read_parquet(file) for file in files], ignore_index=True)
    rows["error"] = rows["predicted"] - rows["observed"]
    squares = (rows[["error", "observed"]] ** 2).groupby([rows["method"], rows["quantity"]], sort=False).mean() ** 0.5
    errors = squares["error"].unstack(sort=False)
    networks = errors[errors.index.str.fullmatch(r"\d+/\d+")]
    scores = (networks / (networks.min() + 1e-300)).mean(axis=1)
    best = str(scores.index[scores <= scores.min() + MARGIN][0])
    bands = {str(name): _band(part) for name, part in rows[rows["method"] == best].groupby("quantity")}
    number, depth = map(int, best.split("/"))
    return Verdict(number, depth, bands, errors, (squares["error"] / squares["observed"]).unstack(sort=False))


def _band(rows: pd.DataFrame) -> Band:
    """Split conformal calibration, separately for low and high predictions: their errors are seldom alike."""
    rows = rows.assign(ratio=rows["error"].abs() / (rows["spread"] + 1e-30)).sort_values("predicted", kind="stable")
    widening = 1.0
    if rows["inner"].any() and not rows["inner"].all():
        # Leaving out an end sensor asks for an extrapolation far longer than any that the final fit makes. The one
        # or two sensors that remain may widen a guide's own band, but are too few to narrow it.
        rows = rows[rows["inner"]]
        if (rows["spread"] != 1).any():
            widening = max(1, NORMAL_90 / (rows["ratio"].quantile(COVERAGE) + 1e-30))
    parts = [rows.iloc[i] for i in np.array_split(np.arange(len(rows)), np.clip(len(rows) // 200, 1, 5))]
    return Band(
        levels=[part["predicted"].median() for part in parts],
        factors=[widening * part["ratio"].quantile(COVERAGE) for part in parts],
    )
