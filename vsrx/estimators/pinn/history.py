"""The record of a fit, and the watch on its losses. Values leave the device several steps at a time."""

import math
from typing import Any

import torch
from torch import Tensor

from vsrx.base.errors import TrainingError
from vsrx.estimators.pinn.fit import Fit

DIVERGED = 1e8  # times the larger of one and a term's first value


class History:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.first: dict[str, float] = {}
        self._latest: dict[str, float] = {}
        self._pending: list[tuple[int, list[str], Tensor]] = []

    def note(self, step: int, terms: dict[str, Tensor]) -> None:
        self._pending.append((step, list(terms), torch.stack(list(terms.values()))))

    def check(self) -> None:
        """Raise at the first term of any step since the last check that is not finite, or has blown up."""
        if not self._pending:
            return
        pending, self._pending = self._pending, []
        values = iter(torch.cat([terms for _, _, terms in pending]).tolist())
        for step, names, _ in pending:
            self._latest = dict(zip(names, values, strict=False))
            for name, value in self._latest.items():
                if not math.isfinite(value) or value > DIVERGED * max(1, self.first.setdefault(name, value)):
                    raise TrainingError(
                        f"training diverged at step {step}: the term {name!r} is {value:.3g}. The last good "
                        "checkpoint is kept. Try a lower optimiser.rate, or check the flux and the data's units."
                    )

    def record(self, fit: Fit, learned: dict[str, Tensor]) -> dict[str, Any]:
        self.check()
        row = {"step": fit.step, "seconds": fit.seconds, "active": fit.active, "anchors": len(fit.anchors)}
        row |= self._latest | {f"multiplier/{i}": value for i, value in enumerate(fit.multipliers.tolist())}
        row |= {f"flux/{name}": v.item() for name, v in learned.items() if v.ndim == 0}
        self.rows.append(row | {name: float(value) for name, value in fit.logged.items()})
        return self.rows[-1]
