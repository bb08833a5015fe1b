"""A run folder, opened. It holds only data, so opening a stranger's runs no code from it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vsrx import limits
from vsrx.errors import InputError, VsrxError
from vsrx.problem.observations import Observations
from vsrx.problem.sheets import reading
from vsrx.recipe.settings import Recipe
from vsrx.registry import registry
from vsrx.runs import plan, points
from vsrx.runs.folder import fit_folder, read_manifest
from vsrx.training import store
from vsrx.training.model import CHECKPOINT, Model, load_guide

if TYPE_CHECKING:
    import xarray as xr

    from vsrx.results.truth import Truth, TruthLike

OBSERVATIONS = "observations.parquet"
METRICS = "metrics.json"
TRUTH = "truth.nc"
FIELD = "field.nc"
REPORT = "report.html"


class Run:
    """Methods take and give the user's units, except `values` and `grid`, which are for plugins and in SI."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self.frame, self.domain = self.manifest.frame, self.manifest.domain
        self.model = lru_cache(2 * self.manifest.members)(self._load)  # few at a time, however long the record

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def missing_plugins(self) -> list[str]:
        """Components that trained this run and are not installed. Predicting needs only the flux."""
        present = {(entry.cls.kind, entry.name) for entry in registry().entries}
        absent = [p for p in self.manifest.plugins if (p["kind"], p["name"]) not in present]
        return [f"the {p['kind']} {p['name']!r} ({p['package']} {p['version']})" for p in absent]

    @cached_property
    def recipe(self) -> Recipe:
        with reading(self.folder / "run.json"):
            return Recipe(**self.manifest.recipe)

    @cached_property
    def observations(self) -> Observations:
        with reading(path := self.folder / OBSERVATIONS):
            return Observations(pd.read_parquet(path), self.frame, self.manifest.masked)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        if not (path := self.folder / METRICS).exists() and not self.manifest.finished:
            raise InputError(f"{self.folder} has not finished. Run its command again with --resume.")
        with reading(path):
            return dict(json.loads(path.read_bytes()))

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for every few steps of each fit."""
        return self._by_fit("history")

    @cached_property
    def events(self) -> pd.DataFrame:
        """When and why stacks were unlocked and fits ended."""
        return self._by_fit("events")

    @cached_property
    def truth(self) -> Truth | None:
        from vsrx.results.truth import read_truth

        return read_truth(self.folder / TRUTH, self.frame, self.quantities) if (self.folder / TRUTH).exists() else None

    @cached_property
    def quantities(self) -> dict[str, str]:
        """Those that the data determine, with their default units."""
        return {
            name: unit for name, unit in self.model(0, 0).flux.quantities().items() if name in self.manifest.reported
        }

    @property
    def stacks(self) -> int:
        return self.model(0, 0).network.active

    def predict(self, where: pd.DataFrame | str | Path, stack: int | None = None) -> xr.Dataset:
        """Every quantity at the rows of a table with columns t and x, along the dimension `point`."""
        places = pd.concat(points.read(self, where))
        t, x = places["t"].to_numpy(), places["x"].to_numpy()
        return self._dataset(self.values(t, x, stack), ("point",), ("point", t), ("point", x))

    def field(self, t: Any = None, x: Any = None, stack: int | None = None) -> xr.Dataset:
        """Every quantity on a grid of times and places, by default the run's own."""
        times, places = self.axes()
        first = self.frame.moments(times[0])[0] if self.frame.dated else times[0] / self.frame.factor("t")
        if t is not None:
            along = pd.DataFrame({"t": t, "x": places[0] / self.frame.factor("x")})
            times = next(points.read(self, along))["t"].to_numpy()
        if x is not None:
            places = next(points.read(self, pd.DataFrame({"t": first, "x": np.asarray(x)})))["x"].to_numpy()
        return self.on_grid(self.grid(times, places, stack), times, places)

    def evaluate(self, truth: TruthLike | None = None) -> dict[str, Any]:
        """Errors by quantity against a truth: a .nc, .npz or table file, a Dataset or a DataFrame, or the run's own."""
        from vsrx.results.metrics import against
        from vsrx.results.truth import read_truth

        known = self.truth if truth is None else read_truth(truth, self.frame, self.quantities).within(self.domain)
        if known is None:
            raise InputError(f"{self.folder} has no truth of its own. Give one with --truth.")
        return against(self, known)

    def report(self, path: str | Path | None = None) -> Path:
        """Write the report afresh."""
        from vsrx.results.outputs import write_report

        return write_report(self, Path(path or self.folder / REPORT))

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        times, places = self.manifest.grid
        limits.refuse_above(times * places, limits.GRID, "nodes in the grid", "The run folder is damaged.")
        return np.linspace(*self.domain.t, times), np.linspace(*self.domain.x, places)

    @cached_property
    def whole(self) -> dict[str, np.ndarray]:
        """`grid` on the run's own axes."""
        return self.grid(*self.axes())

    def grid(self, t: np.ndarray, x: np.ndarray, stack: int | None = None) -> dict[str, np.ndarray]:
        """`values` shaped (len(t), len(x))."""
        limits.refuse_above(len(t) * len(x), limits.GRID, "nodes in the grid", "Ask for a coarser one.")
        parts = []
        for times in np.array_split(t, min(len(t), len(t) * len(x) // 250_000 + 1)):
            values = self.values(times.repeat(len(x)), np.tile(x, len(times)), stack)
            parts.append({name: v.reshape(len(times), len(x)).astype(self.dtype) for name, v in values.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def values(self, t: np.ndarray, x: np.ndarray, stack: int | None = None) -> dict[str, np.ndarray]:
        """Every quantity, and its band if it has one, blended over the fits. NaN in a gap that no window covers."""
        if stack is not None and not -self.stacks <= stack < self.stacks:
            raise InputError(f"there is no stack {stack}: this run has stacks 0 to {self.stacks - 1}")
        sums = {name: np.zeros(len(t)) for name in self.quantities}
        total = np.zeros(len(t))
        for window, index in self._windows_of(t):
            weight = plan.blend(t[index], self.manifest.windows[window])
            for member in range(self.manifest.members):
                model = self.model(window, member)
                depth = min(self.manifest.depth if stack is None else stack, model.network.active - 1)
                for name, v in model.predict(t[index], x[index], depth).items():
                    if name.removesuffix(" spread") in self.quantities:
                        sums.setdefault(name, np.zeros(len(t)))[index] += weight * v
                total[index] += weight
        total[total == 0] = np.nan
        means = {name: v / total for name, v in sums.items()}
        values = {name: means[name] for name in self.quantities}
        bands = {name: band for name, band in self.manifest.bands.items() if name in values}
        for name, band in bands.items():
            half = means.get(f"{name} spread", 1) * np.interp(means[name], band.levels, band.factors)
            low, high = self.model(0, 0).flux.limits(name)
            values[f"{name} low"], values[f"{name} high"] = (
                np.clip(means[name] + s * half, low, high) for s in (-1, 1)
            )
        return values

    def on_grid(self, values: dict[str, np.ndarray], t: np.ndarray, x: np.ndarray) -> xr.Dataset:
        return self._dataset(values, ("t", "x"), ("t", t), ("x", x))

    def _dataset(self, values: dict[str, np.ndarray], dims: tuple[str, ...], t: Any, x: Any) -> xr.Dataset:
        from vsrx.results.truth import dataset

        return dataset(self.frame, values, dims, t, x)

    @property
    def dtype(self) -> str:
        return str(self.manifest.recipe.get("train", {}).get("dtype", "float32"))

    def _windows_of(self, t: np.ndarray) -> Iterator[tuple[int, np.ndarray | slice]]:
        if len(self.manifest.windows) == 1:
            yield 0, slice(None)
            return
        order = t.argsort(kind="stable")
        ordered = t[order].clip(*self.domain.t)
        for window, (start, end) in enumerate(self.manifest.windows):
            if len(index := order[ordered.searchsorted(start) : ordered.searchsorted(end, "right")]):
                yield window, index

    def _load(self, window: int, member: int) -> Model:
        folder = fit_folder(self.folder, window, member)
        if not self.manifest.finished and not (folder / CHECKPOINT).exists():
            raise InputError(f"{self.folder} stopped before it could predict. Run its command again with --resume.")
        saved = store.load(folder / CHECKPOINT)["model"]
        for missing in self.missing_plugins():
            if missing.startswith("the flux"):
                raise InputError(f"{self.folder} needs {missing}. Install it, or load its file with --plugin.")
        try:
            return Model.restore(saved, load_guide(folder) if saved["guided"] else None)
        except VsrxError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{folder / CHECKPOINT} is damaged: {error}") from None

    def _by_fit(self, key: str) -> pd.DataFrame:
        rows = []
        for window in range(len(self.manifest.windows)):
            for member in range(self.manifest.members):
                if (path := fit_folder(self.folder, window, member) / CHECKPOINT).exists() or self.manifest.finished:
                    rows += [{"window": window, "member": member} | row for row in store.load(path)[key]]
        return pd.DataFrame(rows)
