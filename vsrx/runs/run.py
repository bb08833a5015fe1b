"""A run folder, opened. It holds only data, so opening a stranger's runs no code from it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from vsrx.base import limits
from vsrx.base.errors import InputError, reading
from vsrx.base.process import own_torch
from vsrx.base.registry import registry
from vsrx.base.validation import explained
from vsrx.data.coverage import SLACK, Seen
from vsrx.data.grids import UTC, Truth, dataset, read_truth
from vsrx.data.headers import Vocabulary
from vsrx.data.observations import Observations
from vsrx.data.points import read_points
from vsrx.data.settings import Data
from vsrx.geometry.cells import middles, nodes
from vsrx.geometry.cut import centres_of, lattice
from vsrx.geometry.domain import places_of
from vsrx.laws.flux import Flux
from vsrx.problem.estimate import Estimate
from vsrx.problem.workspace import Workspace
from vsrx.recipe.settings import Recipe
from vsrx.runs import plan
from vsrx.runs.folder import OBSERVATIONS, SOURCES, fit_folder, read_manifest

METRICS, TRUTH = "metrics.json", "truth.nc"


class StoredRun:
    """`predict` and `field` take and give the user's units. The other methods are for plugins, and in SI."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self.frame, self.domain = self.manifest.frame, self.manifest.domain
        self.fits = list(np.ndindex(len(self.manifest.windows), self.manifest.members))  # (window, member)
        self.estimate = lru_cache(2 * self.manifest.members)(self._load)  # few at a time, however long the record

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder,)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def missing_plugins(self) -> list[str]:
        """Components that trained this run and are not installed. Predicting needs only the flux and
        the architecture."""
        present = {(entry.cls.kind, entry.name) for entry in registry().entries}
        absent = [p for p in self.manifest.plugins if (p["kind"], p["name"]) not in present]
        return [f"the {p['kind']} {p['name']!r} ({p['package']} {p['version']})" for p in absent]

    @cached_property
    def recipe(self) -> Recipe:
        with reading(self.folder / "run.json"):
            return Recipe(**self.manifest.recipe)

    @cached_property
    def observations(self) -> Observations:
        with reading(path := self.folder / SOURCES):
            sources = pd.read_parquet(path) if path.exists() else None
        with reading(path := self.folder / OBSERVATIONS):
            rows, manifest = pd.read_parquet(path), self.manifest
        return Observations(
            rows, self.frame, manifest.masked, manifest.account, graph=self.domain.graph, sources=sources
        )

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
        """When and why stacks were unlocked, solves blew up and fits ended."""
        return self._by_fit("events")

    @cached_property
    def truth(self) -> Truth | None:
        return read_truth(self.folder / TRUTH, self.frame, self.quantities) if (self.folder / TRUTH).exists() else None

    @cached_property
    def flux(self) -> Flux:
        """With the first fit's parameters."""
        return self.estimate(0, 0).flux

    @cached_property
    def quantities(self) -> dict[str, str]:
        """Those that the data determine, with their default units."""
        return {name: unit for name, unit in self.flux.quantities().items() if name in self.manifest.reported}

    @property
    def stacks(self) -> int:
        return self.estimate(0, 0).stacks

    @cached_property
    def peer(self) -> Self | None:
        """The classical estimate that the run is set beside, as a run with one member and no band."""
        windows = range(len(self.manifest.windows))
        if not all(self.workspace(window, 0).peer.started for window in windows):
            return None
        other = self.with_estimates(lambda window, _: self.workspace(window, 0).peer.estimate())
        other.manifest = self.manifest.model_copy(update={"members": 1, "bands": {}})
        other.fits = [(window, 0) for window in windows]
        return other

    def with_estimates(self, estimate: Callable[[int, int], Estimate]) -> Self:
        """The same run, answering from other estimates by window and member."""
        other = type(self)(self.folder)
        other.estimate = lru_cache(2 * self.manifest.members)(estimate)
        return other

    def predict(self, where: pd.DataFrame | str | Path, stack: int | None = None) -> xr.Dataset:
        """Every quantity at the rows of a table with columns t, x and in a plane y, along the dimension `point`."""
        points = np.concatenate([*self.points(where)])
        answers = dataset(self.frame, self.values(points, stack), ("point",), points[:, -1], places_of(points))
        return answers.assign_attrs({"notes": " ".join(notes)} if (notes := self.explained(self.tally(points))) else {})

    def field(
        self, t: Any = None, x: Any = None, stack: int | None = None, link: str | None = None, y: Any = None
    ) -> xr.Dataset:
        """Every quantity on a grid of times and places, by default the run's own. `link` is one of a network's."""
        times, places = self.axes()
        first = self.frame.stamps(times[:1])[0]
        if getattr(t, "attrs", {}).get("long_name") == UTC:  # the t of another field
            t = pd.to_datetime(np.atleast_1d(t), utc=True)
        if t is not None:
            anywhere = self.frame.places(places[:1] if places.ndim == 1 else self.observations.points[:1, :2])
            times = next(self.points(pd.DataFrame({"t": t} | {axis: anywhere[axis][0] for axis in self.frame.axes})))[
                :, -1
            ]
        if self.frame.plane:
            lines = zip("xy", (x, y), map(np.unique, places.T), strict=True)
            places = lattice(
                *(own if given is None else np.unique(given) * self.frame.factor(name) for name, given, own in lines)
            )
        elif y is not None:
            raise InputError("this run is not in a plane, so it has no y")
        elif x is not None:
            places = next(
                self.points(pd.DataFrame({"t": first, "x": np.asarray(x)} | ({"link": link} if link else {})))
            )[:, 0]
        elif link and self.domain.graph:
            places = places[self.domain.graph.link_of(places) == self.domain.graph.path([link])[0]]
        return Truth(times, places, self.grid(times, places, stack)).to_dataset(self.frame)

    def points(self, table: pd.DataFrame | str | Path, **spelling: Any) -> Iterator[np.ndarray]:
        """A table's points, a chunk at a time. `spelling` may hold `dayfirst`, `yearfirst` and `decimal`."""
        trained = self.recipe.data.model_dump(include={"dayfirst", "yearfirst"})
        with explained(Data):
            data = Data(timezone=self.frame.timezone, **trained | spelling)
        return read_points(
            table,
            self.frame,
            None if self.manifest.coverage else self.domain,
            Vocabulary({}, data, axes=self.frame.axes),
        )

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        times, places = self.manifest.grid
        limits.refuse_above(times * places, limits.GRID, "nodes in the grid", "The run folder is damaged.")
        if self.domain.region:
            limits.refuse_above(times * places**2, limits.GRID, "nodes in the grid", "The run folder is damaged.")
            return np.linspace(*self.domain.t, times), centres_of(self.domain.region, places)
        x, spans = np.linspace(*self.domain.x, places), np.array(self.manifest.spans)
        x = self.domain.graph.places(x[1] - x[0]) if self.domain.graph else x
        if not self.manifest.coverage:
            return np.linspace(*self.domain.t, times), x
        counts = (np.diff(spans)[:, 0] / np.diff(spans).sum() * (times - 1)).round().clip(2).astype(int)
        return np.concatenate([middles(span, count) for span, count in zip(spans.tolist(), counts, strict=True)]), x

    def seen(self, points: np.ndarray) -> np.ndarray:
        """A `Seen` for each of the points (N, axes)."""
        if self.domain.region:
            return np.where(self.domain.region.holds(points[:, :2]), Seen.OBSERVED, Seen.OUT_OF_REACH)
        return self.manifest.coverage.seen(points) if self.manifest.coverage else np.zeros(len(points), int)

    def tally(self, points: np.ndarray) -> np.ndarray:
        return np.bincount(self.seen(points), minlength=len(Seen))

    def explained(self, tally: np.ndarray) -> list[str]:
        """Why some points have no answer, or a doubtful one."""
        t, x = (" to ".join(self.frame.spell(name, end) for end in getattr(self.domain, name)) for name in "tx")
        reasons = {
            Seen.UNREAD: f"empty, since no sensor was reading then. The record runs from {t}",
            Seen.OUT_OF_REACH: f"empty, being beyond the reach of the last working sensor. The field spans {x}",
            Seen.EXTRAPOLATED: "extrapolated beyond the reach of the last working sensor",
        }
        return [f"{tally[kind]:,} of {tally.sum():,} points are {why}." for kind, why in reasons.items() if tally[kind]]

    @cached_property
    def whole(self) -> dict[str, np.ndarray]:
        """`grid` on the run's own axes."""
        return self.grid(*self.axes())

    def grid(self, t: np.ndarray, x: np.ndarray, stack: int | None = None) -> dict[str, np.ndarray]:
        """`values` shaped (len(t), len(x))."""
        limits.refuse_above(len(t) * len(x), limits.GRID, "nodes in the grid", "Ask for a coarser one.")
        parts = []
        for times in np.array_split(t, min(len(t), len(t) * len(x) // 250_000 + 1)):
            values = self.values(nodes(times, x), stack)
            parts.append({name: v.reshape(-1, len(x)).astype(self.recipe.train.dtype) for name, v in values.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def values(self, points: np.ndarray, stack: int | None = None) -> dict[str, np.ndarray]:
        """Each quantity that the data determine at points (N, axes), and its band if it has one.

        It is NaN where nothing was observed. A run that extrapolates anywhere also gives `extrapolated`, as 0 or 1.
        """
        means, seen = self.blend(points, stack), self.seen(points)
        means = {name: np.where(seen <= Seen.EXTRAPOLATED, v, np.nan) for name, v in means.items()}
        values = {name: means[name] for name in self.quantities}
        for name in [name for name in self.manifest.bands if name in values]:
            band = self.manifest.bands[name]
            half = means.get(f"{name} spread", 1) * np.interp(means[name], band.levels, band.factors)
            for end, sign in (("low", -1), ("high", 1)):
                values[f"{name} {end}"] = np.clip(means[name] + sign * half, *self.flux.limits(name))
        if self.manifest.coverage and self.manifest.coverage.filled:
            values["extrapolated"] = (seen == Seen.EXTRAPOLATED).astype(float)
        return values

    def blend(self, points: np.ndarray, stack: int | None = None) -> dict[str, np.ndarray]:
        """The weighted mean of the fits' estimates. It is NaN where no window's readings determine a quantity."""
        sums = defaultdict(
            lambda: np.zeros((2, len(points))), {name: np.zeros((2, len(points))) for name in self.quantities}
        )
        for window, index in self._windows_of(points[:, -1]):
            start, end = self.manifest.windows[window]
            weight = plan.fading((points[index, -1] - start) / (end - start))
            unknown = set(self.quantities) - set(self.manifest.contents[window].reported)
            for member in range(self.manifest.members):
                estimate = self.estimate(window, member)
                for name, v in estimate(points[index], self.depth(estimate, stack)).items():
                    if name not in unknown:
                        sums[name][:, index] += weight * v, weight
        return {name: total / np.where(weight > 0, weight, np.nan) for name, (total, weight) in sums.items()}

    def depth(self, estimate: Estimate, stack: int | None) -> int:
        """Which of a fit's stacks answers for this one of the run's, or for the run's own choice."""
        if stack is not None and not -self.stacks <= stack < self.stacks:
            raise InputError(f"there is no stack {stack}: this run has stacks 0 to {self.stacks - 1}")
        return min(self.manifest.depth if stack is None else stack, estimate.stacks - 1)

    def _windows_of(self, t: np.ndarray) -> Iterator[tuple[int, np.ndarray | slice]]:
        if len(self.manifest.windows) == 1:
            yield 0, slice(None)
            return
        order = t.argsort(kind="stable")
        ordered = t[order].clip(*self.domain.t)
        for window, (start, end) in enumerate(self.manifest.windows):
            if len(index := order[ordered.searchsorted(start - SLACK) : ordered.searchsorted(end + SLACK, "right")]):
                yield window, index

    def workspace(self, window: int, member: int) -> Workspace:
        return Workspace(fit_folder(self.folder, self.manifest.contents[window].number, member))

    @own_torch()
    def _load(self, window: int, member: int) -> Estimate:
        workspace = self.workspace(window, member)
        if not (self.manifest.finished or workspace.started):
            raise InputError(f"{self.folder} stopped before it could predict. Run its command again with --resume.")
        for missing in self.missing_plugins():
            if missing.startswith(("the flux", "the architecture")):
                raise InputError(f"{self.folder} needs {missing}. Install it, or load its file with --plugin.")
        return workspace.estimate()

    def _by_fit(self, key: str) -> pd.DataFrame:
        rows = []
        for window, member in self.fits:
            if (workspace := self.workspace(window, member)).started or self.manifest.finished:
                rows += [{"window": window, "member": member} | row for row in workspace.load()[key]]
        return pd.DataFrame(rows)
