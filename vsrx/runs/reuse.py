"""A new record from the sensors that a run was trained for."""

from dataclasses import replace

from vsrx.base.errors import InputError
from vsrx.data.extent import domain_of
from vsrx.data.grids import TruthLike, read_truth
from vsrx.problem.estimate import Estimate
from vsrx.problem.reusable import Reusable
from vsrx.problem.workspace import Workspace
from vsrx.recipe.case import Case, Sources, pose, read, resolve
from vsrx.recipe.loading import Changes, pairs
from vsrx.runs.run import StoredRun


def new_case(run: StoredRun, data: Sources, changes: Changes, truth: TruthLike | None = None) -> Case:
    """The record, read as the run's own was, over the same span of x."""
    _trained(run, 0)
    if others := [key for key, _ in pairs(changes) if not key.startswith(("data.", "domain.t"))]:
        raise InputError(f"a trained run can change only domain.t and the keys under data, not {others[0]}")
    if data is None or (isinstance(data, list) and not data):
        raise InputError("give the new record's sensor files with --data")
    kept = {"domain.x": run.recipe.domain.x, "data.falling": run.frame.falling, "members": run.manifest.members}
    single = {"validation.folds": 0, "validation.candidates": [], "windows.readings": 0}
    recipe, sources = resolve(
        run.recipe, data, [*run.manifest.chosen.items(), *(kept | single).items(), *pairs(changes)]
    )
    observations = read(recipe, sources)
    if bool(observations.frame.units) != bool(run.frame.units):
        raise InputError(f"the run's data have {'' if run.frame.units else 'no '}units, and so must the new record")
    domain = replace(domain_of(recipe.domain, observations), x=run.domain.x)
    known = None if truth is None else read_truth(truth, observations.frame, run.flux.quantities()).within(domain)
    return Case(recipe, observations, domain, known)


def answer(run: StoredRun, member: int, case: Case, refine: bool, workspace: Workspace) -> Estimate:
    """Members that are given one workspace share their refining."""
    estimate = _trained(run, member).anew(case.observations, case.domain)
    if refine or estimate.doubt:
        estimate.refine(workspace, pose(case.recipe, case.observations, case.domain))
    return estimate


def _trained(run: StoredRun, member: int) -> Reusable:
    if not isinstance(estimate := run.estimate(0, member), Reusable):
        raise InputError(
            "only a rehearsed network can answer a new record. Train one with --set estimator=rehearsal, or train "
            "this recipe on the new record."
        )
    return estimate
