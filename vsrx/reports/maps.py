"""The report's figures of a plane, and its field for ParaView."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vsrx.base.files import write
from vsrx.data.grids import axes_of
from vsrx.geometry.cells import nodes
from vsrx.reports.figures import main_quantity, time_axis
from vsrx.runs.run import StoredRun

SHOWN = (0, 0.25, 0.5, 1)  # shares of the time
MOST_GAUGES, GAUGE_TIMES = 24, 400
FRAMES_A_SECOND = 8


def _style(run: StoredRun, name: str) -> dict[str, Any]:
    low, high = np.nanquantile(_visible(run, name, run.whole), [0.0005, 0.9995])
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def _visible(run: StoredRun, name: str, values: dict[str, np.ndarray]) -> np.ndarray:
    """In the user's units. Dry land has no surface."""
    dry = values.get(run.flux.components[0], 1) <= getattr(run.flux, "dry", 0) if name in run.flux.levels else False
    return np.where(dry, np.nan, run.frame.show(name, values[name]))


def _map(axes: Axes, run: StoredRun, places: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    assert run.domain.region
    lines = map(np.unique, places.T)
    frame, outline, gauges = run.frame, run.domain.region.outline, run.observations.sites
    x, y = (frame.show(name, line) for name, line in zip("xy", lines, strict=True))
    drawn = axes.pcolormesh(x, y, values.reshape(len(y), len(x)), **style)
    axes.plot(*frame.places(outline.places).values(), ".", color="black", markersize=0.3)
    axes.plot(
        *frame.places(gauges.to_numpy()).values(), ".", color="crimson", markersize=4, clip_on=False, in_layout=False
    )
    axes.set(aspect="equal", facecolor="0.85")
    return drawn


def _canvas(run: StoredRun, rows: int, columns: int, width: float) -> tuple[Figure, Any]:
    across, up = np.ptp(run.domain.spans[:2], axis=1)
    height = np.clip((width - 1.6) / columns * up / across, 0.8, 4.5)
    figure = Figure(figsize=(width, rows * (height + 0.35) + 0.6), layout="constrained")
    figure.supxlabel(run.frame.header("x"), fontsize=10)
    figure.supylabel(run.frame.header("y"), fontsize=10)
    return figure, figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)


def maps(run: StoredRun, quantity: str | None = None) -> Figure:
    """The field at four times, with its gauges in red, above the truth if the run has one on a grid."""
    name, (times, places) = quantity or main_quantity(run), run.axes()
    truth = run.truth if run.truth and name in run.truth.values and axes_of(run.truth.x) else None
    times, style = truth.t if truth else times, _style(run, name)
    rows = (np.array(SHOWN) * (len(times) - 1)).round().astype(int)
    figure, axes = _canvas(run, 2 if truth else 1, len(rows), 11)
    for k, (row, values) in enumerate(zip(rows, _visible(run, name, run.grid(times[rows], places)), strict=True)):
        drawn = _map(axes[0, k], run, places, values, **style)
        axes[0, k].set_title(f"t = {run.frame.spell('t', times[row])}", fontsize=10)
        if truth:
            _map(axes[1, k], run, truth.x, _visible(run, name, truth.values)[row], **style)
            axes[1, k].set_title("Truth", fontsize=10)
    figure.colorbar(drawn, ax=axes, label=run.frame.header(name), pad=0.01, aspect=30)
    return figure


def animation(run: StoredRun, quantity: str | None = None) -> FuncAnimation:
    """The field at each of the run's own times."""
    name, (times, places) = quantity or main_quantity(run), run.axes()
    (figure, axes), values = _canvas(run, 1, 1, 6), _visible(run, name, run.whole)
    drawn = _map(axes[0, 0], run, places, values[0], **_style(run, name))
    figure.colorbar(drawn, label=run.frame.header(name))

    def show(row: int) -> list[Any]:
        drawn.set_array(values[row])
        axes[0, 0].set_title(
            f"t = {run.frame.spell('t', float(f'{times[row]:.3g}') if not run.frame.dated else times[row])}",
            fontsize=10,
        )
        return [drawn]

    show(0)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return FuncAnimation(figure, show, len(times), interval=1000 / FRAMES_A_SECOND)


def gauges(run: StoredRun, quantity: str | None = None) -> Figure:
    """The field at each gauge that reads a quantity, with its band if it has one, against the readings."""
    name, frame, rows = quantity or main_quantity(run), run.frame, run.observations.rows
    rows = rows.dropna(subset=name)
    sites = run.observations.sites[run.observations.sites.index.isin(rows["sensor"])]
    sites, t = sites.iloc[:: -(-len(sites) // MOST_GAUGES)], np.linspace(*run.domain.t, GAUGE_TIMES)
    values = {key: frame.show(name, v).reshape(len(t), -1) for key, v in run.values(nodes(t, sites.to_numpy())).items()}
    columns, lines = min(len(sites), 4), -(-len(sites) // 4)
    figure = Figure(figsize=(11, 1.6 * lines + 0.9), layout="constrained")
    panels = figure.subplots(lines, columns, squeeze=False, sharex=True, sharey=True).ravel()
    for k, (panel, sensor) in enumerate(zip(panels, sites.index, strict=False)):
        own = rows[rows["sensor"] == sensor]
        panel.plot(
            frame.show("t", own["t"].to_numpy()), frame.show(name, own[name]), ".", color="crimson", markersize=2
        )
        if f"{name} low" in values:
            panel.fill_between(frame.show("t", t), values[f"{name} low"][:, k], values[f"{name} high"][:, k], alpha=0.2)
        panel.plot(frame.show("t", t), values[name][:, k], lw=1.2)
        panel.set_title(sensor, fontsize=9)
    for panel in panels[-columns:]:
        time_axis(panel, frame)
    figure.supylabel(frame.header(name), fontsize=10)
    return figure


def write_vtk(run: StoredRun, folder: Path) -> None:
    """A file for each time, of the cells inside the region, and `field.vtu.series`, which lists them."""
    import meshio

    assert run.domain.region
    (times, places), frame = run.axes(), run.frame
    lines = map(np.unique, places.T)
    x, y = (np.linspace(*span, len(line) + 1) for span, line in zip(run.domain.spans, lines, strict=False))
    corners = np.stack(np.meshgrid(frame.show("x", x), frame.show("y", y), 0.0), -1).reshape(-1, 3)
    first, kept = np.arange(len(corners)).reshape(len(y), -1)[:-1, :-1].ravel(), run.domain.region.holds(places)
    cells, files = [("quad", (first[kept, None] + [0, 1, len(x) + 1, len(x)]).astype("int32"))], []
    with TemporaryDirectory() as scratch:
        for row, t in enumerate(times):
            quantities = {name: name.removesuffix(" low").removesuffix(" high") for name in run.whole}
            data = {
                frame.header(n, like): [frame.show(like, run.whole[n][row, kept])] for n, like in quantities.items()
            }
            meshio.Mesh(corners, cells, cell_data=data).write(draft := Path(scratch, f"field-{row:03}.vtu"))
            write(folder / draft.name, draft.read_bytes())
            files.append({"name": draft.name, "time": t - times[0] if frame.dated else frame.show("t", t)})
    write(folder / "field.vtu.series", json.dumps({"file-series-version": "1.0", "files": files}, indent=1))
