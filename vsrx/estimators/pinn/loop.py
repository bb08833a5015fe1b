"""Algorithm 1, with the stopping rule of eq. 6, checkpoints, and a clean end on a signal."""

import time
from typing import Any

import torch

from vsrx.base.errors import InterruptError, TrainingError
from vsrx.base.hookspecs import Manager
from vsrx.base.process import deferred_signals
from vsrx.base.registry import naming_plugins
from vsrx.estimators.pinn import checkpoint
from vsrx.estimators.pinn.descent import Descent
from vsrx.estimators.pinn.fit import Fit
from vsrx.estimators.pinn.history import History
from vsrx.estimators.pinn.loss import Loss
from vsrx.estimators.pinn.step import Step
from vsrx.problem.estimate import Estimate
from vsrx.problem.workspace import Workspace

SAVE_EVERY = 10.0  # seconds
PROBES = 2000  # unlabelled points for eq. 6


class Loop:
    def __init__(self, loss: Loss, workspace: Workspace, learned: dict[str, Any] | None = None) -> None:
        """`learned` is what was found of parameters before training, as `Estimate.learned` holds it."""
        self.loss, self.curricula, recipe, flux = loss, loss.curricula, loss.recipe, loss.problem.flux
        self.learned, train = learned or {name: {"bounds": flux.interval(name)} for name in flux.learn}, recipe.train
        manager = Manager()
        self.workspace, self.history, self.step, self.hook = workspace, History(), Step(self.loss, train), manager.hook
        self.fit = fit = Fit(recipe, workspace.folder, self.step, self.hook)
        for name, curriculum in reversed(self.curricula.items()):  # pluggy calls the last one first
            curriculum.rng, curriculum.state, curriculum.parameters = fit.rng(name), {}, {}
            manager.register(curriculum, name)
        self.probes = fit.sample(PROBES, fit.rng("probes"))
        self.probed: torch.Tensor | None = None
        self.record_every = 25 if train.seconds else min(max(10, train.budget // 400), 500)

    def run(self) -> Estimate:
        """Train to the end, from the workspace's checkpoint if it has one."""
        fit = self.fit
        with naming_plugins(), deferred_signals() as signals:
            try:
                self.begin()
                saved = time.monotonic()
                while fit.progress < 1 and not fit.stopping:
                    if signals or time.monotonic() - saved > SAVE_EVERY:
                        self.save()
                        saved = time.monotonic()
                    if signals:
                        raise InterruptError(f"stopped by {signals[0].name} at step {fit.step}, with a checkpoint")
                    self.advance()
                fit.events.append({"step": fit.step, "event": "stop", "reason": fit.stopping or "the budget is spent"})
                return self.model()
            finally:
                self.hook.on_end(fit=fit)

    def begin(self) -> None:
        fit = self.fit
        self.hook.on_start(fit=fit)
        own = [p for curriculum in self.curricula.values() for p in curriculum.parameters.values()]
        saved = self.workspace.load(fit.anchors.device) if self.workspace.started else {}
        if not (resuming := saved and not saved["finished"]) and (origin := self.workspace.origin):
            checkpoint.inherit(fit, self.loss, origin)
            self.history.rows = origin["history"]
        self.descent = Descent(fit, self.step, [*self.loss.learned.raw.values(), *own])
        if resuming:
            checkpoint.restore(self.descent, self.step, self.curricula, saved)
            self.history.rows, self.history.first, self.probed = saved["history"], saved["first"], saved["probed"]
        if fit.progress < 1 and not self.step.placed:
            self.refresh()
            self.save()

    def advance(self) -> None:
        fit, train, started = self.fit, self.fit.recipe.train, time.monotonic()
        if fit.step and fit.step % train.resample_every == 0:
            self.history.check()
            self._stop_if_settled()
            self.refresh()
            self.hook.on_resample(fit=fit)
        fit.last = self.descent.update(
            lambda step: self.step(fit.anchors, fit.multipliers, (train.seed * 0x9E3779B1 + step) % 2**63)
        )
        fit.step += 1
        self.history.note(fit.step, fit.last.terms() | {"gradient": torch.nn.utils.get_total_norm(self.descent.grads)})
        if fit.step % train.dual_every == 0:
            self.hook.on_dual_step(fit=fit)
        self.hook.on_epoch(fit=fit)
        if fit.vetoed:
            fit.stopping, fit.vetoed = None, False
        if fit.step % self.record_every == 0:
            self.history.check()  # which waits for a GPU, and that wait is part of the time spent
        fit.seconds += time.monotonic() - started

        if fit.step % self.record_every == 0 or fit.progress >= 1 or fit.stopping:
            row = self.history.record(fit, self.loss.learned.values())
            self.hook.on_record(fit=fit, row=row)
            self.workspace.watch(row | {"progress": fit.progress, "stacks": fit.stacks})

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring up to date all that is held fixed between resamplings."""
        fit, train, operator = self.fit, self.fit.recipe.train, self.loss.operator
        operator.refresh(fit.network, self.loss.law(), fit.anchors, fit.progress, fit.rng("refresh"))
        if share := operator.unenforced():
            fit.events.append({"step": fit.step, "event": "blow-up", "reason": f"no law in {share:.0%} of the domain"})
        self.step.refocus()
        self.step.placed = None
        if train.redraw and fit.step:
            fit.anchors = torch.cat([fit.sample(train.points, fit.rng("anchors")), fit.anchors[train.points :]])

    @torch.no_grad()
    def model(self) -> Estimate:
        fit = self.fit
        self.history.check()
        if not all(parameter.isfinite().all() for parameter in fit.network.parameters()):
            raise TrainingError(f"training diverged at step {fit.step}: the term 'weights' is not finite")
        model = self.loss.model()
        model.history, model.events, model.learned = self.history.rows, fit.events, self.learned
        # An untrained network may well blow the scheme up. One that still does so late on is not held to the law.
        if late := [e for e in fit.events if e["event"] == "blow-up" and 2 * e["step"] >= fit.step > 0]:
            model.warnings.append(
                f"The scheme blew up {len(late)} times in the second half of training, "
                f"last at step {late[-1]['step']}. Do not rely on this run. Check the flux's `speeds` and `admit`."
            )
        return model

    def save(self) -> None:
        model, training = self.model(), checkpoint.gather(self.descent, self.step, self.curricula)
        self.workspace.save(model, training=training, first=self.history.first, probed=self.probed)

    @torch.no_grad()
    def _stop_if_settled(self) -> None:
        """Eq. 6, once every stack is active."""
        fit, tolerance = self.fit, self.fit.recipe.train.tolerance
        if tolerance and fit.active == fit.stacks:
            before, self.probed = self.probed, self.loss.probe(self.probes)
            if before is not None and (change := float((self.probed - before).square().mean())) < tolerance:
                fit.stop(f"the prediction changed by {change:.2g}, which is below train.tolerance")
