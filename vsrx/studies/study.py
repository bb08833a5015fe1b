"""Run a study's trials as independent jobs, skipping those that are done."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vsrx.base.errors import InputError, TrainingError, VsrxError, nearest
from vsrx.base.files import write
from vsrx.base.process import own_torch
from vsrx.base.registry import registry
from vsrx.data.grids import Truth
from vsrx.problem.workspace import Watcher, Workspace
from vsrx.recipe.case import Case, determined, load_case, resolve
from vsrx.reports.outputs import write_metrics
from vsrx.runs.executor import Executor
from vsrx.runs.folder import locked
from vsrx.runs.jobs import Job
from vsrx.runs.run import StoredRun
from vsrx.runs.train import fitted
from vsrx.studies.comparison import Comparison
from vsrx.studies.design import read_design, trials

SCORE = "score.json"


@own_torch()
def study(
    design: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    watch: Watcher | None = None,
) -> Comparison:
    """Run a study, from its TOML file or a dictionary, and write its tables and plots to `out`."""
    settings, home = read_design(design)
    folder = Path(out or Path("runs", "study" if isinstance(design, Mapping) else Path(design).stem))
    planned, loaded, scored = [], dict[str, Case](), dict[tuple[str, ...], str]()
    for trial in trials(settings, home):
        recipe, sources = resolve(trial.recipe, trial.data, trial.changes)
        key = recipe.model_dump_json(include={"flux", "application", "readers", "data", "domain", "scenario", "truth"})
        loaded[key] = loaded.get(key) or load_case(recipe, sources)
        case = replace(loaded[key], recipe=recipe)
        if case.truth is None:
            raise InputError(f"cases.{trial.case} has no truth to score against. Give it one under `truth`.")
        first = max(case.truth.values, key=determined(recipe, case.observations).__contains__)
        quantity = settings.quantity or scored.setdefault((trial.case, *case.truth.values), first)
        if quantity not in case.truth.values:
            raise InputError(f"quantity: the truth has no {quantity!r}. {nearest(quantity, case.truth.values)}")
        place = folder / _safe(trial.variant) / _safe(trial.case) / f"seed-{trial.seed}-{_fingerprint(case, quantity)}"
        planned.append((trial, Job(_run, (case, quantity), place)))

    waiting = list({job.folder: job for _, job in planned if not (job.folder / SCORE).exists()}.values())
    on_gpu = any(job.arguments[0].recipe.build_estimator().on_gpu() for job in waiting)
    with locked(folder):
        with Executor(workers, scheduler, on_gpu, watch) as executor:
            errors = {waiting[number].folder: error for number, error in executor.run(waiting, "runs")}
        rows = []
        for trial, job in planned:
            error = errors.get(job.folder)
            result = {"error": str(error)} if error else json.loads((job.folder / SCORE).read_bytes())
            where = {"variant": trial.variant, "case": trial.case, "seed": trial.seed, "folder": str(job.folder)}
            rows.append(where | result)
        comparison = Comparison(pd.DataFrame(rows), folder)
        comparison.write()
    return comparison


def _run(workspace: Workspace, case: Case, quantity: str) -> None:
    if quantity not in determined(case.recipe, case.observations):
        raise InputError(f"its data do not determine {quantity}. Set `quantity` to one that they do.")
    try:
        with fitted(workspace.folder, case, True, 1, None, workspace.watch) as (chosen, selection):
            write_metrics(run := StoredRun(workspace.folder), chosen, case.truth, selection)
        _score(run, case.truth, quantity)
    except VsrxError:
        raise
    except Exception as error:  # one run's fault must not lose the others
        raise TrainingError(f"{type(error).__name__}: {error}") from error


def _score(run: StoredRun, truth: Truth | None, quantity: str) -> None:
    assert truth is not None
    squares = run.frame.show(quantity, run.grid(truth.t, truth.x)[quantity] - truth.values[quantity]) ** 2
    score = run.metrics["truth"][quantity] | {"steps": run.metrics["steps"], "seconds": run.metrics["training_seconds"]}
    write(run.folder / SCORE, json.dumps(score | {"squares": np.nanpercentile(squares, np.arange(0.5, 100)).tolist()}))


def _fingerprint(case: Case, quantity: str) -> str:
    """Changes with the recipe, the data or any plugin's source, so that a stale run is never taken for a fresh one."""
    assert case.truth is not None
    sources = [registry().find(*choice).source_digest() for choice in case.recipe.chosen()]
    recipe = case.recipe.model_dump_json(exclude={"truth": True, "data": {"files"}})
    truth = case.truth.values[quantity].tobytes()
    described = json.dumps([recipe, case.observations.digest(), sources, quantity])
    return hashlib.sha256(described.encode() + truth).hexdigest()[:10]


def _safe(name: str) -> str:
    return re.sub(r"[^\w=+-]+", "_", name)[:80] or "_"
