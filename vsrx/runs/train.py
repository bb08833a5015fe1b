"""Fill a run folder: validate, choose, and fit each window's members."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import tomli_w

from vsrx.base import limits
from vsrx.base.errors import InputError, TrainingError
from vsrx.base.files import write
from vsrx.base.process import own_torch
from vsrx.base.registry import build, registry
from vsrx.data.coverage import coverage_of
from vsrx.data.observations import Observations
from vsrx.geometry.cells import grid_shape
from vsrx.geometry.domain import Domain
from vsrx.problem.estimate import NORMAL_90, Estimate
from vsrx.problem.workspace import Watcher, Workspace, timed
from vsrx.recipe.case import Case, calibrated, determined, pose
from vsrx.recipe.loading import members
from vsrx.recipe.settings import Recipe
from vsrx.runs import plan, validation
from vsrx.runs.continuing import clear_replaced, continued
from vsrx.runs.executor import Executor
from vsrx.runs.folder import (
    MANIFEST,
    OBSERVATIONS,
    SOURCES,
    Band,
    Contents,
    Manifest,
    fit_folder,
    is_unused,
    locked,
    read_manifest,
)
from vsrx.runs.jobs import Job
from vsrx.runs.origin import Origin

FIELD_NODES = 4_000_000
MAPS, MAP_CELLS = 41, (64, 200)  # of a plane's written field: its times, and its cells along the longer side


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
    origin: Origin | None = None,
) -> Iterator[tuple[Recipe, validation.Selection | None]]:
    """Gives the chosen recipe once it is fitted. The run is finished when the caller has written what presents it.

    With `compared`, each window's classical peer is fitted too. `instead` fills a member's workspace without a fit.
    """
    observations, domain, options = case.observations, case.domain, validation.contenders(case.recipe)
    manifest = _manifest(case)
    if origin:
        origin.check(case.recipe)
    with locked(folder):
        if resume and (folder / MANIFEST).exists():
            manifest = continued(folder, read_manifest(folder), manifest, observations)
        else:
            refuse_used(folder)
        manifest.write(folder)
        write(folder / OBSERVATIONS, observations.rows.to_parquet(index=False))
        if observations.sources is not None:
            write(folder / SOURCES, observations.sources.to_parquet())
        write(folder / "recipe.toml", tomli_w.dumps(manifest.recipe))
        clear_replaced(folder, manifest)

        on_gpu = any(recipe.build_estimator().on_gpu() for _, recipe in options.values())
        with Executor(workers, scheduler, on_gpu, watch) as executor:
            if not manifest.settled:
                validation.race(folder, case, manifest.windows, partial(_finish, executor, label="held-out fits"))
            selection, chosen = validation.select(folder), case.recipe
            if selection:
                manifest.chosen, chosen = options[selection.candidate]
                manifest.depth, manifest.bands = selection.depth, selection.bands
            elif chosen.validation.folds and (manifest.chosen or not any(folder.glob("fits/*"))):
                # No sensor could be held out, so nothing vouches for any but the most cautious.
                manifest.chosen, chosen = next(iter(options.values()))
            _settle(manifest, chosen, observations)
            manifest.write(folder)

            final, jobs = chosen.model_copy(update={"flux": manifest.flux}), []
            for span, contents in zip(manifest.windows, manifest.contents, strict=True):
                part = observations.between(*span)
                for member in range(manifest.members):
                    peer = compared and chosen.validation.peer and not member
                    arguments = (member,) if instead else (final.member(member), part, replace(domain, t=span), peer)
                    jobs.append(Job(instead or _fit, arguments, fit_folder(folder, contents.number, member)))
                    if origin and not (workspace := Workspace(jobs[-1].folder)).started:
                        origin.hand_over(workspace, span, member)
            threads = 1 if selection or len(jobs) > 1 else None  # a run's only job may take them all
            _finish(executor, [job for job in jobs if not Workspace(job.folder).finished], "fits", threads)

        first = Workspace(jobs[0].folder).estimate()
        manifest.grid = field_shape(manifest, first, observations)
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


def _manifest(case: Case) -> Manifest:
    recipe, observations = case.recipe, case.observations
    coverage = coverage_of(recipe.domain, observations, case.domain)
    windows = plan.windows(observations, coverage.spans if coverage else [case.domain.t], recipe.windows)
    limits.refuse_above(len(windows) * members(recipe), limits.FITS, "fits", "Use fewer members, or a shorter span.")
    parts = (observations.between(*span) for span in windows)
    return Manifest(
        vsrx=version("vsrx"),
        recipe=recipe.plain(),
        data=observations.digest(),
        plugins=_plugins(recipe),
        frame=observations.frame.including(build("flux", recipe.flux).quantities()),
        masked=observations.masked,
        account=observations.account,
        domain=case.domain,
        coverage=coverage,
        reported=determined(recipe, observations),
        windows=windows,
        contents=[Contents(number=n, digest=p.digest(), reported=determined(recipe, p)) for n, p in enumerate(parts)],
        members=members(recipe),
    )


def _plugins(recipe: Recipe) -> list[dict[str, str]]:
    entries = [registry().find(*choice) for choice in recipe.chosen()]
    return [{"kind": e.cls.kind, "name": e.name, "package": e.package, "version": e.version} for e in entries]


def _settle(manifest: Manifest, chosen: Recipe, observations: Observations) -> None:
    manifest.plugins, manifest.members = _plugins(chosen), members(chosen)
    if not manifest.settled:
        manifest.reported = determined(chosen, observations)
        with own_torch(1):  # its many small steps would wait on each other's threads, on a busy machine for minutes
            manifest.flux, manifest.settled = calibrated(chosen, observations).flux, len(observations)


def field_shape(manifest: Manifest, estimate: Estimate, observations: Observations) -> tuple[int, int]:
    """A record with gaps may be long, so its field has no more times than its readings."""
    dt, dx = estimate.resolution
    if manifest.domain.region:
        return MAPS, int(np.clip(round(manifest.domain.length / dx), *MAP_CELLS))
    answered = replace(manifest.domain, t=(0, sum(end - start for start, end in manifest.spans)))
    return grid_shape(answered, (max(dt, observations.period) if manifest.coverage else dt, dx), FIELD_NODES)


def refuse_used(folder: Path) -> None:
    if not is_unused(folder):
        advice = "Add --resume to continue it, or choose" if (folder / MANIFEST).exists() else "Choose"
        raise InputError(f"{folder} is not empty, and a run never overwrites anything. {advice} another folder.")
