"""The traffic report's pictures. Each is half the page's width, and so the whole of a phone's."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

import vsrx
from vsrx_traffic.course import Course
from vsrx_traffic.days import clock

WIDTH, MOST_NAMES = 5.4, 12
# From a standstill to free flow: red, orange, yellow and green. Each is lighter than the one before, so that the order
# holds for readers who cannot tell red from green, and in grey.
SPEEDS = ["#4d0010", "#a50f15", "#e04a1e", "#f5932f", "#f4cb45", "#b5efd2"]
UNOBSERVED = "#9aa1ab"
HEALTH = {"good": "#b5efd2", "patchy": "#f4cb45", "faulty, masked": "#a50f15", "no readings": UNOBSERVED}


def _panel(height: float = 3.3) -> tuple[Figure, Axes]:
    figure, ((axes,),) = vsrx.plots.canvas(height=height, width=WIDTH)
    return figure, axes


def _clock_axis(axes: Axes, frame: vsrx.Frame) -> None:
    """For hours of the day, or where the data have no clock, for their own unit of time."""
    if frame.dated:
        axes.xaxis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 3, 6, 10] if np.ptp(axes.get_xlim()) > 4 else [1, 2.5, 5, 10])
        )
        axes.xaxis.set_major_formatter(lambda hours, _: clock(3600 * hours))
    else:
        axes.set_xlabel(frame.header("t"))


def _shown(frame: vsrx.Frame, seconds: Any) -> Any:
    return np.asarray(seconds) / (3600 if frame.dated else frame.factor("t"))


def speed_colours(frame: vsrx.Frame, top: float) -> dict[str, Any]:
    edges = np.linspace(0, frame.show("speed", top), len(SPEEDS) + 1)
    return {"cmap": ListedColormap(SPEEDS).with_extremes(bad=UNOBSERVED), "norm": BoundaryNorm(edges, len(SPEEDS))}


def speed_bar(axes: Axes, drawn: Any, frame: vsrx.Frame) -> None:
    bar, edges = (
        axes.figure.colorbar(drawn, ax=axes, label=frame.header("speed"), pad=0.03, fraction=0.05),
        drawn.norm.boundaries[:-1],
    )
    bar.set_ticks(edges.tolist(), labels=[f"{edge:.2g}" if edge < 10 else f"{edge:.0f}" for edge in edges])


def speed_map(course: Course, pieces: list[tuple[float, float, np.ndarray]], top: float, title: str) -> Figure:
    """Each piece has its seconds of the day, from and to, and its speeds (times, places). Traffic runs upward."""
    (figure, axes), frame = _panel(), course.run.frame
    style: dict[str, Any] = speed_colours(frame, top) | {
        "origin": "lower",
        "aspect": "auto",
        "interpolation_stage": "data",
    }
    ends = frame.show("x", np.array(course.span))
    for start, end, speed in pieces:
        drawn = axes.imshow(
            frame.show("speed", speed.T),
            extent=(*_shown(frame, [start, end]), *ends),
            interpolation="bilinear",
            **style,
        )
    first, last = _shown(frame, [pieces[0][0], pieces[-1][1]])
    axes.set(xlim=(first, last), ylabel=f"{frame.header('x')}, traffic upward", facecolor=UNOBSERVED)
    axes.set_title(f"{course.name[:30]}: {title}".removeprefix(": "), fontsize=10)
    places = frame.show("x", course.stations)
    axes.plot(np.full(len(places), last), places, "k<", markersize=3, clip_on=False, scaley=False, scalex=False)
    for span in _extrapolated(course):
        axes.axhspan(*frame.show("x", span), fill=False, hatch="//", edgecolor="#555", linewidth=0)
    if (route := course.route) and len(route.links) <= MOST_NAMES:
        axes.hlines(frame.show("x", route.ends[1:-1]), first, last, "k", linewidth=0.4)
        names = [route.graph.links[link].name[:9] for link in route.links]
        axes.set_yticks(frame.show("x", (route.ends[1:] + route.ends[:-1]) / 2), names, fontsize=8)
        axes.set_ylabel("")
    speed_bar(axes, drawn, frame)
    _clock_axis(axes, frame)
    return figure


def _extrapolated(course: Course) -> list[np.ndarray]:
    """The spans that no sensor ever reaches."""
    if not ((coverage := course.run.manifest.coverage) and coverage.filled):
        return []
    low, high = np.array(coverage.stretches)[:, 2:].T
    spans = [(coverage.filled[0], low.min()), (high.max(), coverage.filled[1]), *coverage.unreached]
    return [span for span in map(course.distances, np.array(spans)) if span[0] < span[1]]


def trips_by_time(frame: vsrx.Frame, table: pd.DataFrame, step: float, free: float, route: str) -> Figure:
    """`table` is indexed by the seconds of the day at which its steps begin."""
    figure, axes = _panel()
    table = table.reindex(
        np.arange(table.index.min(), table.index.max() + step / 2, step), method="nearest", tolerance=1
    )
    when = _shown(frame, table.index + step / 2)
    if table["days"].max() > 1:
        low, high = table["10th percentile [min]"], table["80th percentile [min]"]
        axes.fill_between(when, low, high, color="#2457a6", alpha=0.2, linewidth=0, label="10th to 80th percentile")
        axes.plot(when, table["95th percentile [min]"], color="#a50f15", linewidth=1, label="95th percentile")
    axes.plot(when, table["50th percentile [min]"], color="#2457a6", label="median")
    axes.axhline(free / 60, color="k", linestyle="--", linewidth=0.8, label="free flow")
    axes.set(ylabel="travel time [min]", ylim=0)
    axes.set_title(f"Travel time by departure{f', {route[:30]}' * bool(route)}", fontsize=10)
    axes.legend(loc="best", fontsize=8, frameon=False)
    _clock_axis(axes, frame)
    return figure


def delay_by_day(names: pd.Index, hours: np.ndarray) -> Figure:
    figure, axes = _panel()
    axes.bar(range(len(names)), hours, color="#2457a6")
    _day_axis(axes, names)
    axes.set_title("Delay by day, in vehicle-hours", fontsize=10)
    return figure


def _day_axis(axes: Axes, names: pd.Index) -> None:
    shown = range(0, len(names), len(names) // 24 + 1)
    axes.set_xticks(shown, [names[k][-9:] for k in shown], rotation=90, fontsize=7)
    axes.figure.subplots_adjust(bottom=0.75 / axes.figure.bbox.height * axes.figure.dpi)


def calendar(states: pd.DataFrame) -> Figure:
    """Each cell of `states`, by station and day, is a key of `HEALTH`."""
    figure, axes = _panel(min(1.6 + 0.13 * len(states), 14))
    codes = states.map(list(HEALTH).index).to_numpy(float)
    axes.pcolormesh(
        np.arange(codes.shape[1]), np.arange(len(codes)), codes, cmap=ListedColormap(list(HEALTH.values())), vmin=0,
        vmax=len(HEALTH) - 1, edgecolors="white", linewidth=0.5 * (max(codes.shape) < 100), shading="nearest",
    )  # fmt: skip
    shown = range(0, len(states), len(states) // 100 + 1)
    axes.set_yticks(shown, [states.index[k][-24:] for k in shown], fontsize=7)
    _day_axis(axes, states.columns)
    figure.subplots_adjust(left=0.3, right=0.98)
    keys = [Patch(color=colour, label=name) for name, colour in HEALTH.items()]
    figure.legend(handles=keys, loc="upper center", ncols=len(keys), fontsize=8, frameon=False)
    return figure


def scatter(observations: vsrx.Observations, curve: tuple[np.ndarray, np.ndarray] | None = None) -> Figure:
    frame, rows = observations.frame, observations.rows
    rows = rows.sample(min(len(rows), 8000), random_state=0)
    figure, axes = _panel()
    axes.plot(frame.show("density", rows["density"]), frame.show("flow", rows["flow"]), ".", markersize=2, alpha=0.4)
    if curve:
        axes.plot(
            frame.show("density", curve[0]), frame.show("flow", curve[1]), "k", label="the typical place's diagram"
        )
        axes.legend(loc="upper right", fontsize=8)
    axes.set(xlabel=frame.header("density"), ylabel=frame.header("flow"), xlim=0, ylim=0)
    figure.subplots_adjust(left=0.16)
    return figure
