"""Held-out sensors: they choose among candidates and depths, score the baselines, and calibrate the band."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vsrx.base.files import write
from vsrx.data.observations import Observations
from vsrx.geometry.domain import Domain
from vsrx.problem.estimate import NORMAL_90
from vsrx.problem.measurement import readings_of
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Workspace
from vsrx.recipe.case import Case, calibrated, pose
from vsrx.recipe.loading import candidates
from vsrx.recipe.settings import Recipe
from vsrx.runs import plan
from vsrx.runs.folder import Band
from vsrx.runs.jobs import Job

HELD_OUT = "held-out.parquet"
COVERAGE = 0.9
MARGIN = 0.01  # a later candidate or a deeper stack must gain this much: a few sensors can't tell less from luck


def jobs(run: Path, case: Case, windows: Sequence[tuple[float, float]]) -> list[Job]:
    """One for each fold of each of a few windows, spread over the record."""
    settings, found = case.recipe.validation, []
    picked = np.unique(((np.arange(settings.windows) + 0.5) / settings.windows * len(windows)).astype(int))
    for index in picked if settings.folds else []:
        part, box = case.observations.between(*windows[index]), replace(case.domain, t=windows[index])
        for number, held in enumerate(plan.folds(part, box, settings.folds)):
            arguments = case.recipe, part.where(~held), part.where(held), box
            found.append(Job(hold_out, arguments, run / "folds" / f"window-{index}-fold-{number}"))
    return found


def hold_out(workspace: Workspace, recipe: Recipe, kept: Observations, held: Observations, domain: Domain) -> None:
    """Write what the held sensors would have read of each method's estimate from the kept ones alone."""
    tried = [(str(n), changed, changed.estimator) for n, (_, changed) in enumerate(candidates(recipe))]
    fits = tried + [(name, recipe, {"name": name}) for name in recipe.validation.baselines]
    problems, methods = dict[str, Problem](), {}

    def watch(number: int, row: Mapping[str, Any]) -> None:
        workspace.watch({**row, "progress": (number + row["progress"]) / len(fits)})

    for number, (name, own, table) in enumerate(fits):
        if (flux := repr(own.flux)) not in problems:
            problems[flux] = pose(calibrated(own, kept), kept, domain)
        scratch = Workspace(workspace.folder / f"candidate-{number}", partial(watch, number))
        estimate = own.build_estimator(table).fit_in(scratch, problems[flux])
        if number >= len(tried):
            methods[name] = readings_of(estimate, estimate.flux, held)
            continue
        for stack in range(estimate.stacks):
            methods[f"{name}/{stack}"] = readings_of(partial(estimate, stack=stack), estimate.flux, held)
        for label in estimate.basis.keys() - methods.keys():
            methods[label] = readings_of(estimate.basis[label], estimate.flux, held)

    inner = (kept["x"].min() <= held["x"]) & (held["x"] <= kept["x"].max())
    rows = [
        pd.DataFrame({"method": method, "quantity": name, "observed": held[name], "predicted": values[name]})
        .assign(inner=inner, spread=values.get(f"{name} spread", 1.0))
        .dropna(subset="observed")
        for method, values in methods.items()
        for name in held.quantities
    ]
    write(workspace.folder / HELD_OUT, pd.concat(rows).to_parquet(index=False))


@dataclass(frozen=True)
class Selection:
    candidate: int
    depth: int
    bands: dict[str, Band]
    errors: pd.DataFrame  # RMSE in SI units, by method and quantity
    relative: pd.DataFrame  # the same over the readings' root mean square
    tried: list[str]  # the methods that were chosen among, as "candidate/stack"; the rest are baselines


def select(run: Path) -> Selection | None:
    """The best candidate and depth. The folds' fits go, since their predictions hold all that counts."""
    files = sorted(run.glob(f"folds/*/{HELD_OUT}"))
    if not files:
        return None
    for fit in run.glob("folds/*/candidate-*"):
        shutil.rmtree(fit)
    rows = pd.concat([pd.read_parquet(file) for file in files], ignore_index=True)
    rows["error"] = rows["predicted"] - rows["observed"]
    squares = (rows[["error", "observed"]] ** 2).groupby([rows["method"], rows["quantity"]], sort=False).mean() ** 0.5
    errors, relative = (v.unstack(sort=False) for v in (squares["error"], squares["error"] / squares["observed"]))
    tried = errors[errors.index.str.fullmatch(r"\d+/\d+")]
    scores = (tried / (tried.min() + 1e-300)).mean(axis=1)
    best = str(scores.index[scores <= scores.min() + MARGIN][0])
    bands = {str(name): _band(part) for name, part in rows[rows["method"] == best].groupby("quantity")}
    number, depth = map(int, best.split("/"))
    return Selection(number, depth, bands, errors, relative, list(tried.index))


def _band(rows: pd.DataFrame) -> Band:
    """Split conformal calibration, separately for low and high predictions: their errors are seldom alike."""
    rows = rows.assign(ratio=rows["error"].abs() / (rows["spread"] + 1e-30)).sort_values("predicted", kind="stable")
    widening = 1.0
    if rows["inner"].any() and not rows["inner"].all():
        # Leaving out an end sensor asks for an extrapolation far longer than any that the final fit makes. The one
        # or two sensors that remain may widen an estimate's own band, but are too few to narrow it.
        rows = rows[rows["inner"]]
        if (rows["spread"] != 1).any():
            widening = max(1, NORMAL_90 / (rows["ratio"].quantile(COVERAGE) + 1e-30))
    parts = [rows.iloc[i] for i in np.array_split(np.arange(len(rows)), np.clip(len(rows) // 200, 1, 5))]
    return Band(
        levels=[part["predicted"].median() for part in parts],
        factors=[widening * part["ratio"].quantile(COVERAGE) for part in parts],
    )
