"""Algorithm 1, with the stopping rule of eq. 6, checkpoints, and a clean end on a signal."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vsrx.errors import InterruptError, TrainingError, VsrxError
from vsrx.registry import registry
from vsrx.runs.jobs import Watcher
from vsrx.training import store
from vsrx.training.fit import Fit
from vsrx.training.history import History
from vsrx.training.model import CHECKPOINT

SAVE_EVERY = 10.0  # seconds
PROBES = 2000  # unlabelled points for eq. 6


class Loop:
    def __init__(self, fit: Fit, watch: Watcher | None = None) -> None:
        self.fit, self.watch, self.history = fit, watch, History()
        self.path = fit.folder / CHECKPOINT
        self.probes = fit.sample(PROBES, fit.rng("probes"))
        self.probed: torch.Tensor | None = None
        self.record_every = 25 if fit.recipe.train.seconds else min(max(10, fit.recipe.train.steps // 400), 500)

    def run(self) -> None:
        """Train to the end, from the folder's checkpoint if it has one."""
        fit = self.fit
        with blaming(), deferred_signals() as signals:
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
                self.save(finished=True)
            finally:
                fit.hook.on_end(fit=fit)

    def begin(self) -> None:
        fit = self.fit
        fit.start()
        if self.path.exists():
            saved = store.load(self.path, fit.anchors.device)
            fit.restore(saved["training"])
            self.history.rows, self.history.first, self.probed = saved["history"], saved["first"], saved["probed"]
        elif fit.progress < 1:
            fit.refresh()
            self.save()

    def advance(self) -> None:
        fit, train, started = self.fit, self.fit.recipe.train, time.monotonic()
        if fit.step and fit.step % train.resample_every == 0:
            self.history.check()
            self._stop_if_settled()
            fit.refresh()
            fit.hook.on_resample(fit=fit)
        terms = fit.descend()
        self.history.note(fit.step, terms)
        if fit.step % train.dual_every == 0:
            fit.hook.on_dual_step(fit=fit)
        fit.hook.on_epoch(fit=fit)
        if fit.vetoed:
            fit.stopping, fit.vetoed = None, False
        fit.seconds += time.monotonic() - started

        if fit.step % self.record_every == 0 or fit.progress >= 1 or fit.stopping:
            row = self.history.record(fit)
            fit.hook.on_record(fit=fit, row=row)
            if self.watch:
                self.watch(row | {"progress": fit.progress, "stacks": fit.stacks})

    def save(self, finished: bool = False) -> None:
        fit = self.fit
        self.history.check()
        if not all(parameter.isfinite().all() for parameter in fit.network.parameters()):
            raise TrainingError(f"training diverged at step {fit.step}: the term 'weights' is not finite")
        tree = {
            "finished": finished,
            "model": fit.model().describe(fit.recipe.flux["name"], fit.recipe.network),
            "history": self.history.rows,
            "events": fit.events,
        }
        if not finished:
            tree |= {"training": fit.state(), "first": self.history.first, "probed": self.probed}
        store.save(self.path, tree)

    @torch.no_grad()
    def _stop_if_settled(self) -> None:
        """Eq. 6, once every stack is active."""
        fit, tolerance = self.fit, self.fit.recipe.train.tolerance
        if tolerance and fit.active == fit.stacks:
            before, self.probed = self.probed, fit.network.stacks(self.probes)[-1]
            if before is not None and (change := float((self.probed - before).square().mean())) < tolerance:
                fit.stop(f"the prediction changed by {change:.2g}, which is below train.tolerance")


@contextmanager
def deferred_signals() -> Iterator[list[signal.Signals]]:
    """Collect Ctrl-C and SIGTERM, so that a step is never cut in half."""
    caught: list[signal.Signals] = []
    wanted = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {s: signal.signal(s, lambda number, _: caught.append(signal.Signals(number))) for s in wanted}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def blaming() -> Iterator[None]:
    """Name the plugin whose code an exception came out of."""
    try:
        yield
    except VsrxError:
        raise
    except Exception as error:
        for frame, line in traceback.walk_tb(error.__traceback__):
            for entry in registry().entries:
                if type(frame.f_locals.get("self")) is entry.cls and entry.plugin != "core":
                    code = frame.f_code
                    raise TrainingError(
                        f"the {entry.cls.kind} {entry.name!r} ({entry.package}) failed in {code.co_name}, at "
                        f"{code.co_filename}:{line}: {type(error).__name__}: {error}. Any checkpoint is kept."
                    ) from error
        raise
