"""A recipe from a DeepXDE problem's geometry, time domain and conditions."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from vsrx.base.errors import InputError
from vsrx.base.registry import build, choice_of
from vsrx.base.validation import explained
from vsrx.geometry.region import SPACING, Region
from vsrx.geometry.shapes import Geometry
from vsrx.laws.flux import Flux
from vsrx.laws.profiles import sampled

PLACES, TIMES = 64, 201  # at which a condition on a stretch of a plane's boundary is kept


def from_deepxde(flux: Flux | str, domain: Any, conditions: Sequence[Any] = ()) -> dict[str, Any]:
    """A recipe for a `dde.geometry.GeometryXTime`, with `IC`, `DirichletBC` and `PeriodicBC` conditions.

    Their `component` counts the flux's components. Any boundary that has no Dirichlet condition is open. The functions
    are kept as tables. With a whole initial state it trains as it is, and otherwise it needs data.
    """
    if not hasattr(domain, "timedomain"):
        raise InputError("from_deepxde needs a dde.geometry.GeometryXTime")
    with explained(Geometry, "the geometry"):
        geometry = Geometry.model_validate(domain.geometry)
    kinds: dict[str, list[Any]] = {"IC": [], "DirichletBC": [], "PeriodicBC": []}
    for condition in conditions:
        if type(condition).__name__ not in kinds or getattr(condition, "derivative_order", False):
            raise InputError(
                f"a {type(condition).__name__} has no meaning here. Use {', '.join(kinds)}, or `boundaries`."
            )
        kinds[type(condition).__name__].append(condition)
    t, plane = (domain.timedomain.t0, domain.timedomain.t1), geometry.box.shape[1] == 2
    table = {"name": flux} if isinstance(flux, str) else choice_of(flux)
    names = build("flux", table | {"plane": plane or None}).components
    if any(not 0 <= condition.component < len(names) for condition in conditions):
        raise InputError(f"a condition's component must count the flux's: {', '.join(names)}")

    joined = tuple(any(own.component_x == axis for own in kinds["PeriodicBC"]) for axis in range(2))
    spans = geometry.box.T.tolist() if plane else [geometry.span()]
    initial = {names[own.component]: sampled(partial(_values, own, last=t[0]), *spans) for own in kinds["IC"]}
    given = {own: names[own.component] for own in kinds["DirichletBC"]}
    if plane:
        geometry.parts, boundaries = _stretches(Region(geometry, (joined[0], joined[1])), given, t)
    else:
        ends = zip(("left", "right"), spans[0], strict=True)
        values = {
            side: {
                name: sampled(partial(_values, own, x), t)
                for own, name in given.items()
                if _holds(own, np.array([[x]]), t)[0]
            }
            for side, x in ends
        }
        boundaries = {side: own for side, own in values.items() if own}
    extent = {
        "t": t,
        "geometry": geometry.model_dump(exclude_defaults=True),
        "periodic": joined if plane else joined[0],
    }
    recipe: dict[str, Any] = {
        "flux": table,
        "domain": extent,
        "initial": initial,
        "boundaries": boundaries,
        "curricula": {"rar": {}},
    }
    boundaries |= {} if all(joined[: len(spans)]) else {"rest": "open"}
    return recipe | (
        {"scenario": {"initial": initial, "sensors": {"ends": False}}} if len(initial) == len(names) else {}
    )


def _values(condition: Any, *axes: Any, last: float | None = None) -> np.ndarray:
    """Of the user's own function. DeepXDE's wrapper remembers results by an array's address, which is reused."""
    grids = np.broadcast_arrays(*axes, *([] if last is None else [last]))
    values = np.asarray(inspect.unwrap(condition.func)(np.stack(grids, -1).reshape(-1, len(grids))), float)
    return np.broadcast_to(values.ravel(), grids[0].size).reshape(grids[0].shape)


def _holds(condition: Any, places: np.ndarray, t: tuple[float, float]) -> np.ndarray:
    points = np.column_stack([places, np.full(len(places), sum(t) / 2)])
    return np.asarray(condition.on_boundary(points, np.ones(len(points), bool)), bool).ravel()


def _stretches(region: Region, given: dict[Any, str], t: tuple[float, float]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each unbroken stretch of the boundary on which the same conditions hold, as a named part and its boundary."""
    places, times = region.outline.places.round(9), np.linspace(*t, TIMES)
    parts, boundaries = dict[str, Any](), dict[str, Any]()
    holding = np.array([_holds(own, places, t) for own in given]).reshape(len(given), len(places)).T
    breaks = np.linalg.norm(np.diff(places, axis=0, prepend=places[:1]), axis=1) > 5 * SPACING * region.size
    starts = np.flatnonzero(breaks[1:] | (holding[1:] != holding[:-1]).any(1)) + 1
    for line, (held, *_) in zip(np.split(places, starts), np.split(holding, starts), strict=True):
        if held.any() and len(line) > 1:
            name, some = (
                f"dirichlet-{len(parts) + 1}",
                line[np.unique(np.linspace(0, len(line) - 1, PLACES).astype(int))],
            )
            tables = {
                q: _values(own, *some.T[..., None], times)
                for (own, q), on in zip(given.items(), held, strict=True)
                if on
            }
            values = {
                q: [row[0] if not np.ptp(row) else {"at": times.tolist(), "values": row} for row in v.tolist()]
                for q, v in tables.items()
            }
            parts[name] = [tuple(place) for place in line[np.unique([*range(0, len(line), 4), len(line) - 1])].tolist()]
            boundaries[name] = {"name": "varying", "places": some.tolist(), "values": values}
    return parts, boundaries
