"""A whole run: observations, validation, fits, and the files that present them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import tomli_w

from vsrx import limits
from vsrx.components import Component
from vsrx.errors import InputError
from vsrx.physics.simulation import Simulation
from vsrx.problem.domain import Domain
from vsrx.problem.loading import Source, domain_of, observe
from vsrx.problem.observations import Observations
from vsrx.recipe.loading import Changes, RecipeLike, as_change, build, load_recipe, pairs
from vsrx.recipe.settings import Data, Recipe
from vsrx.registry import registry
from vsrx.results import outputs
from vsrx.results.truth import Truth, TruthLike, read_truth
from vsrx.runs import fitting, plan, validation
from vsrx.runs.folder import (
    MANIFEST,
    Manifest,
    differences,
    fit_folder,
    fresh_folder,
    is_unused,
    locked,
    read_manifest,
    replacing,
    write_text,
)
from vsrx.runs.jobs import Job, Pool, Watcher
from vsrx.runs.run import OBSERVATIONS, Run

Sources: TypeAlias = Source | Sequence[Source] | None
FIELD_NODES = 4_000_000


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
    loaded = load_recipe(recipe, [*([("data.files", files)] if files else []), *pairs(changes)], own_data=not given)
    return loaded, [*loaded.data.files, *(source for source in given if isinstance(source, pd.DataFrame))]


def read(recipe: Recipe, sources: Sequence[Source], simulation: Simulation | None = None) -> Observations:
    if sources:
        return observe(recipe, sources)
    plain = Data(exclude=recipe.data.exclude)  # a scenario's table needs none of the recipe's mapping
    return observe(recipe.model_copy(update={"data": plain}), [(simulation or Simulation(recipe)).sensors()])


def load_case(recipe: Recipe, sources: Sequence[Source], truth: TruthLike | None = None) -> Case:
    simulation = None if sources else Simulation(recipe)
    observations = read(recipe, sources, simulation)
    domain, known = domain_of(recipe, observations), None
    truth = recipe.truth if truth is None else truth
    if truth is not None:
        known = read_truth(truth, observations.frame, build("flux", recipe.flux).quantities()).within(domain)
    elif simulation:
        known = Truth(*simulation.grid(), simulation.truth())
    return Case(recipe, observations, domain, known)


def train(
    recipe: RecipeLike,
    data: Sources = None,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    set: Changes = (),
    plugins: Sequence[Component] = (),
    truth: TruthLike | None = None,
    resume: bool = False,
    report: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Train a recipe (a path, a shipped name or a dictionary) on its own scenario, or on files and DataFrames.

    `set` changes the recipe by dotted key. `plugins` are instances that join it, or replace its choice of their kind.
    `truth` only scores the result. `watch` is called with each row of the history.
    """
    changes = [*map(as_change, plugins), *pairs(set)]
    loaded, sources = resolve(recipe, data, changes + ([] if seed is None else [("train.seed", seed)]))
    if out is None and resume:
        raise InputError("resuming needs the run's folder: give --out")
    if out is not None and not resume:
        _refuse_used(Path(out))
    case = load_case(loaded, sources, truth)
    folder = (
        Path(out) if out else fresh_folder(Path("runs"), Path(recipe).stem if isinstance(recipe, str | Path) else "run")
    )
    if watch:
        watch({"folder": str(folder)})
    return carry_out(folder, watch, case, Pool(workers, scheduler), plugins, resume, report)


def carry_out(
    folder: Path,
    watch: Watcher | None,
    case: Case,
    pool: Pool,
    instances: Sequence[Component] = (),
    resume: bool = True,
    report: bool = True,
) -> Run:
    recipe, observations, domain = case.recipe, case.observations, case.domain
    manifest = _manifest(case)
    with locked(folder):
        if resume and (folder / MANIFEST).exists():
            _refuse_changes(folder, manifest)
        else:
            _refuse_used(folder)
        manifest.write(folder)
        write_text(folder / "recipe.toml", tomli_w.dumps(manifest.recipe))
        with replacing(folder / OBSERVATIONS) as draft:
            observations.rows.to_parquet(draft, index=False)

        folds = validation.jobs(folder, recipe, observations, domain, manifest.windows, instances)
        pool = replace(pool, alone=not folds and len(manifest.windows) * recipe.members == 1)
        _finish(pool, [job for job in folds if not (job.folder / validation.HELD_OUT).exists()], watch, "held-out fits")
        if verdict := validation.judge(folder):
            manifest.chosen = (recipe.validation.candidates or [{}])[verdict.candidate]
            manifest.depth, manifest.bands = verdict.depth, verdict.bands
            manifest.write(folder)

        final, jobs = fitting.calibrated(validation.candidate(recipe, manifest.chosen), observations), []
        for window, span in enumerate(manifest.windows):
            part = observations if len(manifest.windows) == 1 else observations.between(*span)
            for member in range(recipe.members):
                settings = final.train.model_copy(update={"seed": (final.train.seed + member * 1_000_003) % 2**63})
                arguments = {
                    "recipe": final.model_copy(update={"train": settings}),
                    "observations": part,
                    "domain": replace(domain, t=span),
                    "instances": instances if pool.alone else copy.deepcopy(instances),
                }
                jobs.append(Job(fitting.fit, arguments, fit_folder(folder, window, member)))
        _finish(pool, [job for job in jobs if not fitting.is_finished(job.folder)], watch, "fits")

        outputs.write_all(Run(folder), case.truth, verdict, report)
        manifest.finished = True
        manifest.write(folder)
    return Run(folder)


def _finish(pool: Pool, jobs: Sequence[Job], watch: Watcher | None, label: str) -> None:
    for _, error in pool.run(jobs, watch, label):
        if error:
            raise error


def _manifest(case: Case) -> Manifest:
    recipe, observations, domain = case.recipe, case.observations, case.domain
    windows = plan.windows(observations, domain, recipe.windows)
    limits.refuse_above(len(windows) * recipe.members, limits.FITS, "fits", "Use fewer members, or a shorter span.")
    flux, grid = build("flux", recipe.flux), (401, 501)
    if recipe.guide:
        grid = fitting.grid_shape(build("estimator", recipe.guide), observations, domain, FIELD_NODES)
    determined, entries = flux.determined(observations), [registry().find(*choice) for choice in recipe.chosen()]
    return Manifest(
        vsrx=version("vsrx"),
        recipe=recipe.plain(),
        data=observations.digest(),
        plugins=[{"kind": e.cls.kind, "name": e.name, "package": e.package, "version": e.version} for e in entries],
        frame=observations.frame,
        masked=observations.masked,
        domain=domain,
        grid=grid,
        reported=[name for name in (*flux.quantities(), *flux.learn) if name in determined],
        windows=windows,
        members=recipe.members,
    )


def _refuse_used(folder: Path) -> None:
    if not is_unused(folder):
        advice = "Add --resume to continue it, or choose" if (folder / MANIFEST).exists() else "Choose"
        raise InputError(f"{folder} is not empty, and a run never overwrites anything. {advice} another folder.")


def _refuse_changes(folder: Path, new: Manifest) -> None:
    old = read_manifest(folder)
    # Files may move: it is their readings that must stay the same.
    changed = [d for d in differences(old.recipe, new.recipe) if not d.startswith(("data.files ", "truth "))]
    if not changed and old.data != new.data:
        before = pd.read_parquet(folder / OBSERVATIONS) if (folder / OBSERVATIONS).exists() else ()
        changed.append(f"the readings differ from the {len(before):,} that it began with, in {folder / OBSERVATIONS}")
    if changed:
        raise InputError(f"{folder} cannot be resumed, because it would not be the same run: {'; '.join(changed)}")
