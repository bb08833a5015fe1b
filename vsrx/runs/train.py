"""Fill a run folder: validate, choose, and fit each window's members."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import tomli_w

from vsrx.base import limits
from vsrx.base.errors import InputError, TrainingError
from vsrx.base.files import write
from vsrx.base.registry import build, registry
from vsrx.data.observations import Observations
from vsrx.geometry.cells import grid_shape
from vsrx.geometry.domain import Domain
from vsrx.problem.estimate import NORMAL_90
from vsrx.problem.workspace import Watcher, Workspace, timed
from vsrx.recipe.case import Case, calibrated, determined, pose
from vsrx.recipe.loading import candidates, members
from vsrx.recipe.settings import Recipe
from vsrx.runs import plan, validation
from vsrx.runs.executor import Executor
from vsrx.runs.folder import (
    MANIFEST,
    OBSERVATIONS,
    Band,
    Manifest,
    differences,
    fit_folder,
    is_unused,
    locked,
    read_manifest,
)
from vsrx.runs.jobs import Job

FIELD_NODES = 4_000_000


@contextmanager
def fitted(
    folder: Path,
    case: Case,
    resume: bool,
    workers: int | None,
    scheduler: str | None,
    watch: Watcher | None,
    compared: bool = False,
    instead: Callable[[Workspace, int], None] | None = None,
) -> Iterator[tuple[Recipe, validation.Selection | None]]:
    """Gives the chosen recipe once it is fitted. The run is finished when the caller has written what presents it.

    With `compared`, each window's classical peer is fitted too. `instead` fills a member's workspace without a fit.
    """
    observations, domain, options = case.observations, case.domain, candidates(case.recipe)
    windows = plan.windows(observations, domain, case.recipe.windows)
    manifest = _manifest(case, case.recipe, windows)
    with locked(folder):
        if resume and (folder / MANIFEST).exists():
            _refuse_changes(folder, manifest)
        else:
            refuse_used(folder)
        manifest.write(folder)
        write(folder / "recipe.toml", tomli_w.dumps(manifest.recipe))
        write(folder / OBSERVATIONS, observations.rows.to_parquet(index=False))

        with Executor(workers, scheduler, any(r.build_estimator().on_gpu() for _, r in options), watch) as executor:
            folds, chosen = validation.jobs(folder, case, windows), case.recipe
            waiting = [job for job in folds if not (job.folder / validation.HELD_OUT).exists()]
            _finish(executor, waiting, "held-out fits")
            if selection := validation.select(folder):
                changes, chosen = options[selection.candidate]
                manifest = _manifest(case, chosen, windows)
                manifest.chosen, manifest.depth, manifest.bands = changes, selection.depth, selection.bands
                manifest.write(folder)

            final, jobs = calibrated(chosen, observations), []
            for window, span in enumerate(windows):
                part = observations if len(windows) == 1 else observations.between(*span)
                for member in range(manifest.members):
                    peer = compared and chosen.validation.peer and not member
                    arguments = (member,) if instead else (final.member(member), part, replace(domain, t=span), peer)
                    jobs.append(Job(instead or _fit, arguments, fit_folder(folder, window, member)))
            threads = 1 if folds or len(jobs) > 1 else None  # a run's only job may take them all
            _finish(executor, [job for job in jobs if not Workspace(job.folder).finished], "fits", threads)

        first = Workspace(jobs[0].folder).estimate()
        manifest.grid = grid_shape(domain, first.resolution, FIELD_NODES)
        if first.banded:
            manifest.bands = (
                dict.fromkeys(first.flux.quantities(), Band(levels=[0], factors=[NORMAL_90])) | manifest.bands
            )
        manifest.write(folder)
        yield chosen, selection
        manifest.finished = True
        manifest.write(folder)


def _fit(workspace: Workspace, recipe: Recipe, observations: Observations, domain: Domain, compared: bool) -> None:
    estimator, problem = recipe.build_estimator(), pose(recipe, observations, domain)
    estimate = timed(lambda: estimator.fit_in(workspace, problem))
    if compared and (peer := estimator.peer(fixed := problem.under(estimate.flux.plain()))):
        try:
            workspace.peer.fitted(peer, fixed)
        except (InputError, TrainingError) as error:
            estimate.notes.append(f"Its classical peer failed: {error}")
    workspace.save(estimate)


def _finish(executor: Executor, jobs: Sequence[Job], label: str, threads: int | None = 1) -> None:
    for _, error in executor.run(jobs, label, threads):
        if error:
            raise error


def _manifest(case: Case, chosen: Recipe, windows: list[tuple[float, float]]) -> Manifest:
    observations, entries = case.observations, [registry().find(*choice) for choice in chosen.chosen()]
    limits.refuse_above(len(windows) * members(chosen), limits.FITS, "fits", "Use fewer members, or a shorter span.")
    return Manifest(
        vsrx=version("vsrx"),
        recipe=case.recipe.plain(),
        data=observations.digest(),
        plugins=[{"kind": e.cls.kind, "name": e.name, "package": e.package, "version": e.version} for e in entries],
        frame=observations.frame.including(build("flux", chosen.flux).quantities()),
        masked=observations.masked,
        account=observations.account,
        domain=case.domain,
        reported=determined(chosen, observations),
        windows=windows,
        members=members(chosen),
    )


def refuse_used(folder: Path) -> None:
    if not is_unused(folder):
        advice = "Add --resume to continue it, or choose" if (folder / MANIFEST).exists() else "Choose"
        raise InputError(f"{folder} is not empty, and a run never overwrites anything. {advice} another folder.")


def _refuse_changes(folder: Path, new: Manifest) -> None:
    old = read_manifest(folder)
    # Files may move: it is their readings that must stay the same.
    found = differences(Recipe(**old.recipe).plain(), new.recipe)
    changed = [text for text in found if not text.startswith(("data.files ", "truth "))]
    if not changed and old.data != new.data:
        before = pd.read_parquet(folder / OBSERVATIONS) if (folder / OBSERVATIONS).exists() else ()
        changed.append(f"the readings differ from the {len(before):,} that it began with, in {folder / OBSERVATIONS}")
    if changed:
        raise InputError(f"{folder} cannot be resumed, because it would not be the same run: {'; '.join(changed)}")
