"""Held-out sensors: they choose among candidates and depths, score the baselines, and calibrate the band."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vsrx.base.files import write
from vsrx.base.registry import choice_of
from vsrx.data.coverage import Span
from vsrx.data.observations import Observations
from vsrx.geometry.domain import Domain
from vsrx.problem.measurement import readings_of
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Workspace
from vsrx.recipe.case import Case, calibrated, pose
from vsrx.recipe.loading import candidates, load_recipe
from vsrx.recipe.settings import Recipe
from vsrx.runs import plan
from vsrx.runs.folder import Band
from vsrx.runs.jobs import Job

HELD_OUT = "held-out.parquet"
GUIDE = "guide"
HEAT = 2  # folds on which every candidate is tried
COVERAGE = 0.9
# One or two sensors cannot calibrate a spread, since each may be off by about the second of these factors. Unless they
# show more than that, the band has the first, which is what held-out sensors give on records that have enough.
USUAL_FACTOR, ONE_SENSOR = 1.75, 1.5
MARGIN = 0.01  # a later candidate or a deeper stack must gain this much: a few sensors can't tell less from luck


def contenders(recipe: Recipe) -> dict[str, tuple[dict[str, Any], Recipe]]:
    """The candidates by name, from the most cautious on. That is the guide alone, where the estimator takes one."""
    found = {str(number): candidate for number, candidate in enumerate(candidates(recipe))}
    if not choice_of(recipe.build_estimator()).get("guide"):
        return found
    alone = {"estimator": recipe.guide, "guide": False}
    return {GUIDE: (alone, load_recipe(recipe, {"validation.candidates": []} | alone))} | found


def race(run: Path, case: Case, windows: Sequence[Span], finish: Callable[[Sequence[Job]], None]) -> None:
    """Hold sensors out of a few windows. Only candidates that show promise on the first folds go on."""
    settings, folds = case.recipe.validation, []
    picked = np.unique(((np.arange(settings.windows) + 0.5) / settings.windows * len(windows)).astype(int))
    for index in picked if settings.folds else []:
        part, box = case.observations.between(*windows[index]), replace(case.domain, t=windows[index])
        for number, held in enumerate(plan.folds(part, box, settings.folds)):
            folder = run / "folds" / f"window-{index}-fold-{number}"
            folds.append((number, folder, (case.recipe, part.where(~held), part.where(held), box)))
    folds.sort(key=lambda fold: fold[0])

    def hold(some: Sequence[tuple[int, Path, tuple[Any, ...]]], names: Sequence[str]) -> None:
        finish(
            [Job(hold_out, (*given, names), folder) for _, folder, given in some if not (folder / HELD_OUT).exists()]
        )

    hold(folds[:HEAT], list(contenders(case.recipe)))
    if folds[HEAT:]:
        best = _by_candidate(_rows([folder / HELD_OUT for _, folder, _ in folds[:HEAT]]))
        hold(folds[HEAT:], [best.index[0], *best.index[best < best.iloc[0] - MARGIN]])


def hold_out(
    workspace: Workspace, recipe: Recipe, kept: Observations, held: Observations, domain: Domain, names: Sequence[str]
) -> None:
    """Write what the held sensors would have read of some candidates' estimates, and the baselines', from the rest."""
    tried = [(name, changed, changed.estimator) for name, (_, changed) in contenders(recipe).items() if name in names]
    fits = tried + [(name, recipe, {"name": name}) for name in recipe.validation.baselines]
    problems, methods = dict[str, Problem](), {}

    def watch(number: int, row: Mapping[str, Any]) -> None:
        workspace.watch({**row, "progress": (number + row["progress"]) / len(fits)})

    for number, (name, own, table) in enumerate(fits):
        if (flux := repr(own.flux)) not in problems:
            problems[flux] = pose(calibrated(own, kept), kept, domain)
        scratch = Workspace(workspace.folder / f"candidate-{name}", partial(watch, number))
        estimate = own.build_estimator(table).fit_in(scratch, problems[flux])
        if name == GUIDE:  # the others start from it
            problems[flux].fitted[repr(choice_of(own.build_estimator()))] = estimate
        if number >= len(tried):
            methods[name] = readings_of(estimate, estimate.flux, held)
            continue
        for stack in range(estimate.stacks):
            methods[f"{name}/{stack}"] = readings_of(partial(estimate, stack=stack), estimate.flux, held)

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
    candidate: str
    depth: int
    bands: dict[str, Band]
    errors: pd.DataFrame  # RMSE in SI units, by method and quantity, of the methods that every fold tried
    relative: pd.DataFrame  # the same over the readings' root mean square
    tried: list[str]  # the methods that were chosen among, as "candidate/stack"; the rest are baselines
    dropped: dict[str, float]  # the other candidates, with what each gained on the first in the folds that tried it


def select(run: Path) -> Selection | None:
    """The best candidate and depth. The folds' fits go, since their predictions hold all that counts."""
    if not (files := sorted(run.glob(f"folds/*/{HELD_OUT}"))):
        return None
    for fit in run.glob("folds/*/candidate-*"):
        shutil.rmtree(fit)
    rows = _rows(files)
    folds = rows.groupby("method")["fold"].transform("nunique")
    errors, relative = _errors(rows[folds == len(files)])
    scores = _scores(errors)
    best = str(scores.index[scores <= scores.min() + MARGIN][0])
    bands = {str(name): _band(part) for name, part in rows[rows["method"] == best].groupby("quantity")}
    name, _, depth = best.partition("/")
    heat = _by_candidate(rows[rows["fold"].isin(rows["fold"][folds == folds.min()])])
    dropped = {str(name): 1 - score / heat.iloc[0] for name, score in heat.items() if f"{name}/0" not in scores}
    return Selection(name, int(depth), bands, errors, relative, list(scores.index), dropped)


def _rows(files: Sequence[Path]) -> pd.DataFrame:
    rows = pd.concat(
        [pd.read_parquet(file).assign(fold=number) for number, file in enumerate(files)], ignore_index=True
    )
    return rows.assign(error=rows["predicted"] - rows["observed"])


def _errors(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Absolute and relative, by method and quantity."""
    squares = (rows[["error", "observed"]] ** 2).groupby([rows["method"], rows["quantity"]], sort=False).mean() ** 0.5
    return [v.unstack(sort=False) for v in (squares["error"], squares["error"] / squares["observed"])]


def _scores(errors: pd.DataFrame) -> pd.Series:
    """Of each candidate's stacks in order: their errors over the least, in the mean over the quantities."""
    tried = errors[errors.index.str.fullmatch(rf"(\d+|{GUIDE})/\d+")]
    return (tried / (tried.min() + 1e-300)).mean(axis=1)


def _by_candidate(rows: pd.DataFrame) -> pd.Series:
    """The score of each one's best stack."""
    return _scores(_errors(rows)[0]).groupby(lambda method: method.partition("/")[0], sort=False).min()


def _band(rows: pd.DataFrame) -> Band:
    """Split conformal calibration, separately for low and high predictions: their errors are seldom alike."""
    rows = rows.assign(ratio=rows["error"].abs() / (rows["spread"] + 1e-30)).sort_values("predicted", kind="stable")
    if rows["inner"].any() and not rows["inner"].all():  # so few sensors that those at the ends were held out too
        if (rows["spread"] != 1).any():
            return Band(levels=[0], factors=[max(USUAL_FACTOR, rows["ratio"].quantile(COVERAGE) / ONE_SENSOR)])
        rows = rows[rows["inner"]]  # an end sensor asks for an extrapolation far longer than any in the final fit
    parts = [rows.iloc[i] for i in np.array_split(np.arange(len(rows)), np.clip(len(rows) // 200, 1, 5))]
    return Band(
        levels=[part["predicted"].median() for part in parts],
        factors=[part["ratio"].quantile(COVERAGE) for part in parts],
    )
