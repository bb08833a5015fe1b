"""What an engineer reports from a field: bottlenecks, travel times, distance, time and delay."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import ndimage

import vsrx
from vsrx_traffic.application import Traffic
from vsrx_traffic.health import scatter
from vsrx_traffic.lwr import Diagram

SETTLED = 300.0  # seconds: queues are found in the speed averaged over this long, and must last as long


def answers(options: Traffic, run: vsrx.Run) -> list[vsrx.Section]:
    frame, (t, x), field = run.frame, run.axes(), run.whole
    length = frame.local("km")
    reference = options.reference_speed or frame.si("60 mph" if length == "mi" else "100 km/h")
    sections = []
    if "speed" in field:
        slow = options.congested_below or reference / 2
        found = bottlenecks(t, x, field["speed"], slow)
        table = pd.DataFrame(
            {
                frame.header("head", "x"): frame.show("x", found["head"]),
                "start" if frame.dated else frame.header("start", "t"): frame.stamps(found["start"].to_numpy()),
                "end" if frame.dated else frame.header("end", "t"): frame.stamps(found["end"].to_numpy()),
                f"longest queue [{length}]": found["queue"] / frame.si(length),
                "note": found["note"],
            }
        )
        text = f"A queue is where the five-minute speed is below {_speed(frame, slow)}. {len(found) or 'None'} found."
        sections.append(vsrx.Section("Bottlenecks", text, {"bottlenecks": table}))

        departures = t[:: max(1, round(60 / (t[1] - t[0])))] if t[-1] - t[0] > 600 else t
        minutes = travel_times(t, x, field["speed"], departures) / 60
        when = "departure" if frame.dated else frame.header("departure", "t")
        table = pd.DataFrame({when: frame.stamps(departures), "travel time [min]": minutes}).dropna()
        text = "No trip over the whole road ends within the record."
        if len(table):
            text = f"Following a vehicle through the field, the longest trip takes {np.nanmax(minutes):.1f} minutes."
        sections.append(
            vsrx.Section("Travel time", text, {"travel-time": table}, [partial(_plot, frame, table)] * bool(len(table)))
        )

    if {"flow", "density"} <= field.keys():
        distance, time, delay = totals(t, x, field["flow"], field["density"], reference)
        row = {
            f"vehicle-{length}": distance / frame.si(length),
            "vehicle-hours": time / 3600,
            "delay [vehicle-hours]": delay / 3600,
        }
        sections.append(
            vsrx.Section("Totals", f"Delay is against {_speed(frame, reference)}.", {"totals": pd.DataFrame([row])})
        )
        if isinstance(diagram := run.flux, Diagram) and "flow" in run.observations.quantities:
            sections.append(_diagram(run, diagram))
    return sections


def bottlenecks(t: np.ndarray, x: np.ndarray, speed: np.ndarray, slow: float) -> pd.DataFrame:
    """Each connected queue's usual head, its start and end, and its greatest length. In SI units."""
    dt, dx = t[1] - t[0], x[1] - x[0]
    settled = min(SETTLED, (t[-1] - t[0]) / 5)
    mean = ndimage.uniform_filter1d(np.nan_to_num(speed, nan=2 * slow), max(1, round(settled / dt)), axis=0)
    labels, _ = ndimage.label(mean < slow)
    found = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        queue = labels[rows, columns] == number
        if len(queue) * dt >= settled and queue.shape[1] > 2:
            heads = columns.stop - 1 - queue[:, ::-1].argmax(1)
            head = int(np.quantile(heads, 0.5, method="higher"))
            notes = ["head beyond the road's end"] * (head == len(x) - 1) + ["tail beyond its start"] * (
                columns.start == 0
            )
            found.append(
                (x[head], t[rows.start], t[rows.stop - 1], min(queue.sum(1).max() * dx, x[-1] - x[0]), "; ".join(notes))
            )
    return pd.DataFrame(found, columns=["head", "start", "end", "queue", "note"]).astype(
        dict.fromkeys(["head", "start", "end", "queue"], float)
    )


def travel_times(t: np.ndarray, x: np.ndarray, speed: np.ndarray, departures: np.ndarray) -> np.ndarray:
    """Seconds to cross the road, by the midpoint rule on dx/dt = v. NaN where the record ends first."""
    dt, dx = t[1] - t[0], x[1] - x[0]
    step = min(dt, dx / 15)

    def at(when: np.ndarray, where: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(speed, [(when - t[0]) / dt, (where - x[0]) / dx], order=1, mode="nearest")

    times, driving = np.full(len(departures), np.nan), np.arange(len(departures))
    place, elapsed = np.full(len(departures), x[0]), 0.0
    while len(driving):
        now = departures[driving] + elapsed
        v = at(now + step / 2, place + step / 2 * np.nan_to_num(at(now, place)))
        arrived = place + step * v >= x[-1]
        times[driving[arrived]] = elapsed + (x[-1] - place[arrived]) / v[arrived]
        going = ~arrived & (now + step < t[-1]) & np.isfinite(v)
        driving, place, elapsed = driving[going], (place + step * v)[going], elapsed + step
    return np.where(departures + times <= t[-1], times, np.nan)


def totals(t: np.ndarray, x: np.ndarray, flow: np.ndarray, density: np.ndarray, reference: float) -> list[float]:
    """Vehicle-metres, vehicle-seconds, and vehicle-seconds of delay."""
    fields = (flow, density, np.maximum(density - flow / reference, 0))
    return [float(np.trapezoid(np.trapezoid(np.nan_to_num(values), x), t)) for values in fields]


def _diagram(run: vsrx.Run, diagram: Diagram) -> vsrx.Section:
    frame, density = run.frame, torch.linspace(0, diagram.jam_density, 300)
    section = vsrx.Section("Fundamental diagram")
    section.figures = [
        partial(scatter, run.observations, (density.numpy(), (density * diagram.speed(density)).numpy()))
    ]
    if (inflow := run.metrics["parameters"].get("inflow")) and inflow["value"]:
        edges = np.asarray(diagram.reaches, float)
        flows = np.array(inflow["value"]) * frame.si(inflow["unit"]) * np.diff(edges)
        section.text = "Net inflow is what ramps, lane changes and detectors' bias add between two stations."
        section.tables["net-inflow"] = pd.DataFrame(
            {
                frame.header("from", "x"): frame.show("x", edges[:-1]),
                frame.header("to", "x"): frame.show("x", edges[1:]),
                frame.header("net inflow", "flow"): frame.show("flow", flows),
            }
        )
    return section


def _speed(frame: vsrx.Frame, value: float) -> str:
    return f"{frame.show('speed', value):.3g} {frame.units['speed']}"


def _plot(frame: vsrx.Frame, table: pd.DataFrame) -> Figure:
    figure, ((axes,),) = vsrx.plots.canvas(height=3)
    axes.plot(*(table[column] for column in table))
    axes.set(ylabel=table.columns[1], ylim=0)
    vsrx.plots.time_axis(axes, frame)
    return figure
