"""The report's figures. None touches pyplot's global state."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vsrx.base.errors import InputError
from vsrx.base.frame import Frame
from vsrx.base.process import own_torch
from vsrx.data.grids import Truth
from vsrx.geometry.domain import inside
from vsrx.reports.conservation import budget
from vsrx.runs.run import StoredRun

PIXELS = 700  # a grid is thinned to at most about this many nodes each way


def canvas(
    rows: int = 1, columns: int = 1, height: float = 3.4, width: float = 11, **sharing: Any
) -> tuple[Figure, Any]:
    """A figure, by default as wide as the report, and its axes as a two-dimensional array."""
    figure = Figure(figsize=(width, height * rows))
    figure.subplots_adjust(0.77 / width, 0.62 / (height * rows), 1 - 0.55 / width, 1 - 0.35 / (height * rows), 0.3, 0.4)
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def time_axis(axes: Axes, frame: Frame) -> None:
    axes.set_xlabel(frame.timezone or "" if frame.dated else frame.header("t"))
    if frame.typical:
        axes.xaxis.set_major_formatter(dates.DateFormatter("%H:%M"))
    elif frame.dated:
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))


def image(axes: Axes, frame: Frame, t: np.ndarray, x: np.ndarray, values: np.ndarray, label: str, **style: Any) -> None:
    """A space-time diagram of values in the user's units, with the direction of flow upward."""
    steps = np.diff(t)
    step = float(np.median(steps))
    if len(gaps := np.flatnonzero(steps > 1.9 * step)) and np.isclose(steps, step, 0.3).mean() > 0.8:  # left blank
        t = np.insert(
            t, np.repeat(gaps + 1, 2), np.column_stack([t[gaps] + 0.9 * step, t[gaps + 1] - 0.9 * step]).ravel()
        )
        values = np.insert(values, np.repeat(gaps + 1, 2), np.nan, axis=0)
    rows, columns = (slice(None, None, len(axis) // (2 * PIXELS) + 1) for axis in (t, x))
    rows = slice(None) if len(gaps) else rows
    when = frame.show("t", t[rows])
    when = dates.date2num(when) if frame.dated else when
    where = frame.show("x", x[columns])
    even = all(np.allclose(np.diff(axis), np.diff(axis).mean(), rtol=0.01) for axis in (t, x) if len(axis) > 1)
    if even:
        extent = (when[0], when[-1], where[0], where[-1])
        drawn: Any = axes.imshow(values[rows, columns].T, origin="lower", aspect="auto", extent=extent, **style)
    else:
        drawn = axes.pcolormesh(when, where, values[rows, columns].T, **style)
    axes.figure.colorbar(drawn, ax=axes, label=label, pad=0.02, fraction=0.05)
    if frame.dated:
        axes.xaxis_date()
    time_axis(axes, frame)
    axes.set_ylabel(frame.header("x"))


def main_quantity(run: StoredRun) -> str:
    """The flux's headline quantity if sensors read it, and else the first that they do."""
    read = [name for name in run.observations.quantities if name in run.quantities]
    return max(read, key=lambda name: name == run.flux.headline)


def _shown(run: StoredRun, quantity: str | None) -> tuple[str, Truth | None]:
    if run.domain.region:
        raise InputError("this plot is of a line. For a plane there are `maps`, `gauges` and `animation`.")
    name = quantity or main_quantity(run)
    return name, run.truth if run.truth and name in run.truth.values else None


def field(run: StoredRun, quantity: str | None = None, span: tuple[float, float] | None = None) -> Figure:
    """The reconstruction with its sensors, beside the truth if the run has one. `span` is of times, in SI units."""
    (name, truth), frame, (t, x) = _shown(run, quantity), run.frame, run.axes()
    readings, rows = run.observations.between(*span or run.domain.t), inside(t, span or run.domain.t)
    figure, axes = canvas(1, 2 if truth else 1, 4.2)
    values = frame.show(name, run.whole[name][rows])
    style = {"cmap": "viridis", "vmin": np.nanmin(values), "vmax": np.nanmax(values)}
    image(axes[0, 0], frame, t[rows], x, values, frame.header(name), **style)
    shown = np.random.default_rng(0).permutation(len(readings))[:4000]
    places = frame.show("t", readings["t"][shown]), frame.show("x", readings["x"][shown])
    dots = {"color": "crimson", "markersize": 1.5, "alpha": 0.6, "zorder": 3, "clip_on": False}
    axes[0, 0].plot(*places, ".", scalex=False, scaley=False, **dots)
    axes[0, 0].set_title("Reconstruction, with readings in red")
    if truth:
        image(axes[0, 1], frame, truth.t, truth.x, frame.show(name, truth.values[name]), frame.header(name), **style)
        axes[0, 1].set_title("Truth")
    return figure


def stacks(run: StoredRun, quantity: str | None = None) -> Figure:
    """Each stack's error, if there is a truth, and its correction to the one before (the paper's Figs. 2 and 3)."""
    (name, truth), frame = _shown(run, quantity), run.frame
    t, x = (truth.t, truth.x) if truth else run.axes()
    rows, columns = (slice(None, None, len(axis) // 280 + 1) for axis in (t, x))
    t, x = t[rows], x[columns]
    fields = [frame.show(name, run.grid(t, x, stack)[name]) for stack in range(run.stacks)]
    figure, axes = canvas(run.stacks, 2 if truth else 1, 2.7)

    def signed(axes: Axes, values: np.ndarray, title: str, reach: float) -> None:
        image(axes, frame, t, x, values, frame.header(name), cmap="RdBu_r", vmin=-reach, vmax=reach)
        axes.set_title(title, fontsize=10)

    image(axes[0, -1], frame, t, x, fields[0], frame.header(name))
    axes[0, -1].set_title("Stack 0", fontsize=10)
    reach = 0.1 * (np.nanmax(fields[-1]) - np.nanmin(fields[-1])) or 1
    for stack, values in enumerate(fields):
        if stack:
            signed(axes[stack, -1], values - fields[stack - 1], f"Correction by block {stack}", reach)
        if truth:
            exact = frame.show(name, truth.values[name][rows, columns])
            size = np.sqrt(np.nansum((values - exact) ** 2) / (np.nansum(exact**2) or 1))
            signed(axes[stack, 0], values - exact, f"Error of stack {stack}: {size:.2%} on these nodes", reach)
    return figure


def profiles(run: StoredRun, quantity: str | None = None) -> Figure:
    """The field along x at three times, with its band and the truth where the run has them."""
    (name, truth), frame = _shown(run, quantity), run.frame
    times, x = (truth.t if truth else run.axes()[0]), np.linspace(*run.domain.x, 1000)
    (figure, axes), places = canvas(1, 3, sharey=True), frame.show("x", x)
    for panel, row in zip(axes[0], (np.array([0.1, 0.5, 0.9]) * len(times)).astype(int), strict=True):
        values = {key: frame.show(name, v[0]) for key, v in run.grid(times[row : row + 1], x).items()}
        if f"{name} low" in values:
            panel.fill_between(places, values[f"{name} low"], values[f"{name} high"], alpha=0.2, label="90% band")
        panel.plot(places, values[name], label="vsrx")
        if truth:
            exact = frame.show(name, truth.values[name][row])
            panel.plot(frame.show("x", truth.x), exact, "k--", lw=0.8, label="truth")
        decimals = 3 - int(np.floor(np.log10(run.domain.duration / frame.factor("t"))))
        moment = round(times[row] / frame.factor("t"), decimals) * frame.factor("t")
        panel.set(xlabel=frame.header("x"), title=f"t = {frame.spell('t', times[row] if frame.dated else moment)}")
    axes[0, 0].set_ylabel(frame.header(name))
    axes[0, 0].legend(loc="lower left")
    return figure


def training(run: StoredRun) -> Figure:
    """The first fit's losses and multipliers by stack. Grey lines mark unlocks."""
    if run.history.empty:
        raise InputError(f"{run.folder} has no training to plot")
    rows, events = (table[(table["window"] == 0) & (table["member"] == 0)] for table in (run.history, run.events))
    figure, axes = canvas(1, 3)
    titles = {"data": "Data loss", "physics": "Physics loss", "multiplier": "Multiplier"}
    for panel, (term, title) in zip(axes[0], titles.items(), strict=True):
        for column in rows.filter(regex=rf"^{term}/\d+$"):
            panel.plot(rows["step"], rows[column], lw=0.9, label=f"stack {str(column).partition('/')[2]}")
        for step in events["step"][events["event"] == "unlock"]:
            panel.axvline(step, color="grey", lw=0.6)
        positive = term != "multiplier" and (rows[f"{term}/0"] > 0).any()
        panel.set(xlabel="step", title=title, yscale="log" if positive else "linear")
        panel.minorticks_off()
    axes[0, 0].legend(loc="upper right")
    return figure


@own_torch()
def mass_balance(run: StoredRun) -> Figure:
    """For each conserved quantity, the change in its total beside what the ends and the source have brought in."""
    flux, frame, found = run.flux, run.frame, budget(run)
    if found is None:
        raise InputError(f"the data do not determine {' and '.join(flux.components)}, so there is no balance")
    figure, axes = canvas(1, len(found.names))
    for k, (panel, name) in enumerate(zip(axes[0], found.names, strict=True)):
        panel.plot(frame.show("t", found.t), found.stored[:, k], label="change in the total")
        panel.plot(frame.show("t", found.t), found.brought[:, k], "--", label="in, less out, plus sources")
        panel.set_title(
            f"Integral of {name} over {' and '.join(frame.axes)}" + (", in SI units" if frame.units else "")
        )
        time_axis(panel, frame)
    axes[0, 0].legend(loc="best")
    return figure
