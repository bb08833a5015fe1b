"""A run whose networks start from another's: to train them further, or for another problem."""

from dataclasses import dataclass

from vsrx.base.errors import InputError
from vsrx.base.registry import choice_of
from vsrx.data.coverage import Span
from vsrx.problem.workspace import Workspace
from vsrx.recipe.case import Case
from vsrx.recipe.loading import Changes, load_recipe, pairs
from vsrx.recipe.settings import Recipe
from vsrx.runs.run import StoredRun

CHANGEABLE = ("train", "optimiser", "stages", "curricula", "residual", "viscosity", "validation")


@dataclass(frozen=True)
class Origin:
    run: StoredRun
    continued: bool = False  # whether the readings are its own, so that its fits go on from where they ended

    def __post_init__(self) -> None:
        if not self.run.manifest.finished:
            raise InputError(f"{self.run.folder} has not finished. Run its command again with --resume.")
        if any("weights" not in self.run.workspace(*fit).load()["model"] for fit in self.run.fits):
            raise InputError(f"{self.run.folder} holds no network to start from: its answer is a classical estimator's")

    def check(self, recipe: Recipe) -> None:
        if "training" not in choice_of(recipe.build_estimator()):
            raise InputError(f"the estimator {recipe.estimator['name']!r} has no network, so it cannot start from one")

    def hand_over(self, workspace: Workspace, span: Span, member: int) -> None:
        """From the window that is nearest in time."""
        windows = self.run.manifest.windows
        window = min(range(len(windows)), key=lambda number: abs(sum(windows[number]) - sum(span)))
        workspace.inherit(self.run.workspace(window, member % self.run.manifest.members), self.continued)

    def further(self, steps: int, changes: Changes) -> Case:
        """Its own readings, with the recipe that it ended on and that many more steps."""
        run, changes = self.run, pairs(changes)
        for key, _ in changes:
            if key.partition(".")[0] not in CHANGEABLE or key == "train.steps":
                raise InputError(
                    f"a run that trains further cannot change {key}. To start another from its weights, use "
                    "`vsrx train --start`."
                )
        if steps < 1:
            raise InputError(f"a run trains further by at least one step, not {steps}")
        ended = load_recipe(run.recipe, [("validation.candidates", []), *run.manifest.chosen.items()])
        taken = int(run.history["step"].max()) if len(run.history) else 0
        last = [("optimiser", stage.optimiser) for stage in ended.stages[-1:]]
        longer = ended.with_train(steps=taken + steps, seconds=None)
        return Case(load_recipe(longer, [*last, ("stages", []), *changes]), run.observations, run.domain, run.truth)
