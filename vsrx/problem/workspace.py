"""The folder of one fit."""

import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from vsrx.base import archive
from vsrx.base.errors import InputError
from vsrx.base.files import write
from vsrx.base.registry import build, choice_of, registry
from vsrx.geometry.domain import Domain
from vsrx.problem.estimate import Estimate, Gridded
from vsrx.problem.problem import Problem

CHECKPOINT, ORIGIN = "checkpoint.safetensors", "origin.safetensors"
DOMAIN = TypeAdapter(Domain)
Watcher = Callable[[Mapping[str, Any]], None]
# Of an estimate.
NOTES: dict[str, Any] = {"warnings": [], "learned": {}, "notes": [], "seconds": 0.0, "method": "", "banded": False}


def timed(fit: Callable[[], Estimate]) -> Estimate:
    """A fit that was resumed has taken at least as long as its history says."""
    began, estimate = time.monotonic(), fit()
    estimate.seconds = max([time.monotonic() - began, *(row["seconds"] for row in estimate.history[-1:])])
    return estimate


@dataclass(frozen=True)
class Workspace:
    folder: Path
    watch: Watcher = lambda row: None  # takes `progress`, from 0 to 1, and anything else worth showing

    @property
    def started(self) -> bool:
        return (self.folder / CHECKPOINT).exists()

    @property
    def finished(self) -> bool:
        return self.started and self.load()["finished"]

    @property
    def peer(self) -> Workspace:
        """That of the classical estimate that this one is set beside."""
        return Workspace(self.folder / "peer")

    @property
    def origin(self) -> dict[str, Any] | None:
        """What `inherit` kept of the fit that this one starts from."""
        return archive.load(self.folder / ORIGIN) if (self.folder / ORIGIN).exists() else None

    def inherit(self, other: Workspace, continued: bool) -> None:
        """Start from another fit's weights. One that is `continued` passes on its history and its other archives,
        but no link, which in a stranger's run could lead to any file."""
        saved = other.load()
        if continued:
            for path in other.folder.rglob("*.safetensors"):
                if not path.is_symlink() and path not in (other.folder / CHECKPOINT, other.folder / ORIGIN):
                    write(self.folder / path.relative_to(other.folder), path.read_bytes())
        kept = {"model": {key: saved["model"][key] for key in ("weights", "active", "flux")}}
        past: dict[str, Any] = {key: saved[key] if continued else [] for key in ("history", "events")}
        archive.save(self.folder / ORIGIN, {"estimator": saved["estimator"]} | kept | past)

    def fitted(self, estimator: Any, problem: Problem) -> Estimate:
        """An `Estimator`'s estimate, which is made and saved unless that has been done."""
        if self.finished:
            return self.estimate()
        estimate = timed(lambda: estimator.fit_in(self, problem))
        estimate.method = choice_of(estimator)["name"]
        self.save(estimate)
        return estimate

    def save(self, estimate: Estimate, **state: Any) -> None:
        """Keep an estimate, with the tensors and JSON values from which its fit can go on. With none, it is final."""
        model = {
            "flux": choice_of(estimate.flux.plain()),
            "domain": DOMAIN.dump_python(estimate.domain, mode="json"),
        } | estimate.describe()
        notes = {name: getattr(estimate, name) for name in ("estimator", "history", "events", *NOTES)}
        archive.save(self.folder / CHECKPOINT, {"finished": not state, "model": model} | notes | state)

    def load(self, device: Any = "cpu") -> dict[str, Any]:
        # Format 1 had none of these keys, since every fit was a PINN.
        return {"estimator": "pinn"} | deepcopy(NOTES) | archive.load(self.folder / CHECKPOINT, device)

    def estimate(self) -> Estimate:
        """The one that was saved last."""
        saved = self.load()
        try:
            model = saved["model"]
            flux, domain = build("flux", model["flux"]), DOMAIN.validate_python(model["domain"])
            estimate: Estimate
            if name := saved["estimator"]:
                estimator: Any = registry().find("estimator", name).cls
                estimate = estimator.restore(flux, domain, model, self.folder)
            else:
                estimate = Gridded(
                    flux, domain, model["names"], model["values"], model["resolution"], model.get("places")
                )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.folder / CHECKPOINT} is damaged: {error}") from None
        vars(estimate).update({name: saved[name] for name in NOTES})
        return estimate
