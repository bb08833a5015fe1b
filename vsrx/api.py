"""The library's entry points, apart from `study`."""

import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from vsrx.base.components import Component, Section
from vsrx.base.errors import InputError
from vsrx.base.files import output, replacing, write
from vsrx.base.process import own_torch
from vsrx.data.coverage import Seen, coverage_of
from vsrx.data.grids import Truth, TruthLike, read_truth
from vsrx.data.points import write_rows
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Watcher, Workspace, timed
from vsrx.recipe.case import Case, Sources, calibrated, load_case, pose, read, resolve, simulation_of
from vsrx.recipe.loading import Changes, RecipeLike, as_change, pairs
from vsrx.reports import metrics, outputs
from vsrx.reports.inspection import application_of, describe, understood
from vsrx.reports.tables import as_csv
from vsrx.runs import reuse
from vsrx.runs.export import check_suffix, exported
from vsrx.runs.folder import fit_folder, fresh_folder, is_unused
from vsrx.runs.module import Reconstruction
from vsrx.runs.origin import Origin
from vsrx.runs.run import StoredRun
from vsrx.runs.train import field_shape, fitted, refuse_used


class Run(StoredRun):
    """A run folder, opened."""

    def evaluate(self, truth: TruthLike | None = None) -> dict[str, Any]:
        """Errors by quantity against a truth: a .nc, .npz or table file, a Dataset or a DataFrame, or the run's own."""
        known = self.truth if truth is None else read_truth(truth, self.frame, self.quantities).within(self.domain)
        if known is None:
            raise InputError(f"{self.folder} has no truth of its own. Give one with --truth.")
        if not (scores := metrics.against(self, known)):
            raise InputError("the truth has no value at any time that the run answers for")
        return scores

    def report(self, path: str | Path | None = None, *, force: bool = False) -> Path:
        """Write the report afresh. It replaces an earlier report, and any other file only with `force`."""
        path = Path(path or self.folder / outputs.REPORT)
        own = path.resolve() == (self.folder / outputs.REPORT).resolve()
        with nullcontext(path) if own else output(path, "report", force) as target:
            outputs.write_report(self, outputs.sections_of(self, outputs.answers_of(self)), target)
        return path

    @own_torch()
    def infer(self, data: Sources, *, refine: bool = False, set: Changes = ()) -> xr.Dataset:
        """The field of a new record from the same sensors, with no training and no folder. See `reconstruct`."""
        case = reuse.new_case(self, data, set)
        with tempfile.TemporaryDirectory() as scratch:
            shared = Workspace(Path(scratch))
            answers = [reuse.answer(self, member, case, refine, shared) for member in range(self.manifest.members)]
        other = self.with_estimates(lambda _, member: answers[member])
        other.domain, other.frame = case.domain, case.observations.frame.including(self.flux.quantities())
        coverage = coverage_of(case.recipe.domain, case.observations, case.domain)
        record = {"domain": case.domain, "coverage": coverage, "windows": [case.domain.t]}
        other.manifest = self.manifest.model_copy(update=record)
        other.manifest.grid = field_shape(other.manifest, answers[0], case.observations)
        said = dict.fromkeys(text for answer in answers for text in (*answer.warnings, *answer.notes))
        return other.field().assign_attrs(notes=" ".join(said))

    @own_torch()
    def reconstruct(
        self,
        data: Sources,
        *,
        out: str | Path | None = None,
        refine: bool = False,
        set: Changes = (),
        truth: TruthLike | None = None,
        report: bool = True,
        watch: Watcher | None = None,
    ) -> Run:
        """A run of its own for a new record from the same sensors, with no training.

        The answer is blended with 4D-Var's if `refine`, and is 4D-Var's where the network's is in doubt.
        """
        case = reuse.new_case(self, data, set, truth)
        folder = _folder(out, self.folder.resolve().name)
        shared = Workspace(fit_folder(folder, 0, 0))

        def answer(workspace: Workspace, member: int) -> None:
            workspace.save(timed(lambda: reuse.answer(self, member, case, refine, shared)))

        return _presented(folder, case, report, watch, resume=False, workers=1, scheduler=None, instead=answer)

    @own_torch()
    def further(
        self,
        steps: int,
        *,
        out: str | Path | None = None,
        set: Changes = (),
        plugins: Sequence[Component] | None = None,
        resume: bool = False,
        report: bool = True,
        workers: int | None = None,
        scheduler: str | None = None,
        watch: Watcher | None = None,
    ) -> Run:
        """A run of its own, in which this one's networks take more steps on the same readings. See `train`."""
        origin = Origin(self, continued=True)
        case = origin.further(steps, [*map(as_change, plugins or ()), *pairs(set)])
        _check_out(out, resume)
        folder = _folder(out, self.folder.resolve().name)
        where = {"workers": workers, "scheduler": scheduler}
        return _presented(folder, case, report, watch, resume=resume, compared=report, origin=origin, **where)

    def module(self, stack: int | None = None) -> Reconstruction:
        """One differentiable torch module from points to quantities, with weights of its own."""
        return Reconstruction(self, stack)

    @own_torch()
    def export(self, path: str | Path, stack: int | None = None, *, force: bool = False) -> Path:
        """Write that module as ONNX (.onnx) or as a `torch.export` program (.pt2)."""
        check_suffix(path := Path(path))
        with output(path, "export", force) as target:
            write(target, exported(self.module(stack), path.suffix))
        return path

    def answer(
        self, table: Path, out: Path, stack: int | None = None, *, force: bool = False, **spelling: Any
    ) -> list[str]:
        """Write a CSV file with a row for each of a table's points, in flat memory, and say what was written."""
        tally = np.zeros(len(Seen), int)
        with output(out, "predict", force, [table]) as target, replacing(target) as file:
            for points in self.points(table, **spelling):
                write_rows(file, self.frame, points, self.values(points, stack), self.recipe.train.dtype)
                tally += self.tally(points)
        return [f"Wrote {tally.sum():,} rows to {out}", *self.explained(tally)]


@own_torch()
def train(
    recipe: RecipeLike,
    data: Sources = None,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    set: Changes = (),
    plugins: Sequence[Component] | None = None,
    truth: TruthLike | None = None,
    start: Run | str | Path | None = None,
    resume: bool = False,
    report: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Train a recipe (a path, a shipped name or a dictionary) on its own scenario, or on files and DataFrames.

    `plugins` are instances whose classes and options join the recipe, or replace its choice of their kind; `set` then
    changes it by dotted key. `truth` only scores the result. `start` is a run whose weights the networks begin with.
    `watch` is told of progress. `report` is the HTML page, with the classical peer that it compares.
    """
    changes = [*map(as_change, plugins or ()), *pairs(set)]
    loaded, sources = resolve(recipe, data, changes + ([] if seed is None else [("train.seed", seed)]))
    _check_out(out, resume)
    origin = None if start is None else Origin(start if isinstance(start, Run) else Run(start))
    case = load_case(loaded, sources, truth)
    folder = _folder(out, Path(recipe).stem if isinstance(recipe, str | Path) else "run")
    where = {"workers": workers, "scheduler": scheduler}
    return _presented(folder, case, report, watch, resume=resume, compared=report, origin=origin, **where)


def _folder(out: str | Path | None, name: str) -> Path:
    return Path(out) if out else fresh_folder(Path("runs"), name)


def _check_out(out: str | Path | None, resume: bool) -> None:
    if out is None and resume:
        raise InputError("resuming needs the run's folder: give --out")
    if out is not None and not resume:
        refuse_used(Path(out))


def _presented(folder: Path, case: Case, report: bool, watch: Watcher | None, **options: Any) -> Run:
    if watch:
        watch({"folder": str(folder), "section": understood(case.observations)})
    with fitted(folder, case, watch=watch, **options) as (chosen, selection):
        outputs.write_metrics(run := Run(folder), chosen, case.truth, selection)
        answers = outputs.write_results(run, report)
    if watch and answers:
        watch({"folder": str(folder), "section": answers[0]})
    return Run(folder)


@own_torch()
def load_problem(recipe: RecipeLike, data: Sources = None, *, set: Changes = ()) -> Problem:
    """What a recipe's estimator would be given, as one window."""
    case = load_case(*resolve(recipe, data, set))
    return pose(calibrated(case.recipe, case.observations), case.observations, case.domain)


@own_torch()
def simulate(
    recipe: RecipeLike, *, set: Changes = (), out: str | Path | None = None
) -> tuple[xr.Dataset, pd.DataFrame]:
    """A recipe's scenario, as its truth and its sensor table. Both are also written to `out`, a new folder."""
    if out and not is_unused(Path(out)):
        raise InputError(f"{out} is not empty. Choose another folder.")
    if tables := application_of(loaded := resolve(recipe, None, set)[0]).examples():  # which have no truth
        for name, table in tables.items() if out else ():
            write(Path(out or "", f"{name}.csv"), as_csv(table))
        return xr.Dataset(), tables["sensors"]
    simulation = simulation_of(loaded)
    truth, sensors = Truth(*simulation.grid(), simulation.truth()).to_dataset(simulation.frame), simulation.sensors()
    if out:
        write(Path(out, "sensors.csv"), as_csv(sensors))
        outputs.write_netcdf(truth, Path(out, "truth.nc"))
        with replacing(Path(out, "truth.npz")) as file:
            np.savez_compressed(file, allow_pickle=False, **{str(n): v.values for n, v in truth.variables.items()})
    return truth, sensors


@own_torch()
def observations(recipe: RecipeLike, data: Sources = None, *, set: Changes = ()) -> pd.DataFrame:
    """The readings that a recipe would train on, as a plain sensor table."""
    return read(*resolve(recipe, data, set)).to_frame()


@own_torch()
def inspect(
    recipe: RecipeLike, data: Sources = None, *, set: Changes = (), out: str | Path | None = None, force: bool = False
) -> list[Section]:
    """What a recipe understands of some data. `out` gets it as a page, or the clean readings if it ends in .csv."""
    loaded, sources = resolve(recipe, data, set)
    inputs = [file for name in loaded.data.files for file in (Path(name), *Path(name).glob("*.csv"))]
    with output(Path(out), "inspect", force, inputs) if out else nullcontext() as target:
        readings = read(loaded, sources)
        sections = [understood(readings), *describe(application_of(loaded), readings)]
        if target and Path(out or "").suffix.lower() == ".csv":
            write(target, as_csv(readings.to_frame()))
        elif target:
            outputs.write_page(target, "vsrx inspect", sections)
    return sections
