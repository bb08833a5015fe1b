"""The folder of one fit."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vsrx.base import archive
from vsrx.base.errors import InputError
from vsrx.base.registry import build, choice_of, registry
from vsrx.geometry.domain import Domain
from vsrx.problem.estimate import Estimate, Gridded

CHECKPOINT = "checkpoint.safetensors"
Watcher = Callable[[Mapping[str, Any]], None]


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

    def save(self, estimate: Estimate, **state: Any) -> None:
        """Keep an estimate, with the tensors and JSON values from which its fit can go on. With none, it is final."""
        model = {"flux": choice_of(estimate.flux.plain()), "domain": asdict(estimate.domain)} | estimate.describe()
        notes = {name: getattr(estimate, name) for name in ("estimator", "history", "events", "warnings", "learned")}
        archive.save(self.folder / CHECKPOINT, {"finished": not state, "model": model} | notes | state)

    def load(self, device: Any = "cpu") -> dict[str, Any]:
        # Format 1 had none of these keys, since every fit was a PINN.
        return {"estimator": "pinn", "warnings": [], "learned": {}} | archive.load(self.folder / CHECKPOINT, device)

    def estimate(self) -> Estimate:
        """The one that was saved last."""
        saved = self.load()
        try:
            model = saved["model"]
            flux, box = build("flux", model["flux"]), model["domain"]
            domain = Domain(tuple(box["x"]), tuple(box["t"]), box["periodic"])
            estimate: Estimate
            if name := saved["estimator"]:
                estimator: Any = registry().find("estimator", name).cls
                estimate = estimator.restore(flux, domain, model, self.folder)
            else:
                estimate = Gridded(flux, domain, model["names"], model["values"], model["resolution"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.folder / CHECKPOINT} is damaged: {error}") from None
        estimate.warnings, estimate.learned = saved["warnings"], saved["learned"]
        return estimate
