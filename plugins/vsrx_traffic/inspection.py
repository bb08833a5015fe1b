"""The state of the detectors, and what their readings say of the road."""

from functools import partial

import numpy as np
import pandas as pd
import torch

import vsrx
from vsrx_traffic import figures
from vsrx_traffic.days import day_names
from vsrx_traffic.lwr import Diagram
from vsrx_traffic.panel import day_of

PATCHY = 0.95  # of the times at which any station read, the share below which one is patchy
NO_FAULT = ("imputed", "impossible")  # reasons that cost single readings, and say nothing of a station's others
MOST_NAMED = 8


def inspect(observations: vsrx.Observations) -> list[vsrx.Section]:
    sections = [_health(observations)] if len(observations.stations) else []
    if {"flow", "density"} <= set(observations.quantities):
        sections.append(vsrx.Section("Flow against density", figures=[partial(figures.scatter, observations)]))
    return sections


def health_by_day(observations: vsrx.Observations) -> pd.DataFrame:
    """For each station and day: its x, the share of the day that it read, its state, and what was set aside."""
    frame, rows = observations.frame, observations.rows[observations.rows["sensor"] != ""]
    faults = pd.DataFrame(map(dict, observations.account.faults), columns=list(vsrx.Fault.model_fields))
    faults = faults.assign(
        day=day_of(frame, faults["start"].to_numpy(float)), x=faults["x"] * (-1 if frame.falling else 1)
    )
    rows = rows.assign(
        day=day_of(frame, rows["t"].to_numpy()), slot=((rows["t"] - rows["t"].min()) / observations.period).round()
    )
    places = (
        pd.concat([observations.stations, faults.groupby("sensor")["x"].first()]).groupby(level=0).first().sort_values()
    )
    cells = pd.MultiIndex.from_product([places.index, np.union1d(rows["day"], faults["day"])], names=["sensor", "day"])
    slots = rows.groupby("day")["slot"].nunique()
    share = rows.groupby(["sensor", "day"])["slot"].nunique().div(slots, level="day")
    table = pd.DataFrame({"x": places.reindex(cells, level="sensor"), "read": share.reindex(cells).fillna(0)})

    faults["text"] = faults["reason"].astype(str) + " (" + faults["readings"].astype(str) + ")"
    faults["masked"] = ~faults["reason"].astype(str).str.startswith(NO_FAULT)
    found = faults.groupby(["sensor", "day"]).agg(text=("text", "; ".join), masked=("masked", "any")).reindex(cells)
    good, patchy, faulty, silent = figures.HEALTH
    impossible = (
        faults[faults["reason"].astype(str).str.startswith("impossible")].groupby(["sensor", "day"])["readings"].max()
    )
    sound = table["read"] - impossible.div(slots, level="day").reindex(cells).fillna(0)
    state = np.select([found["masked"].eq(True), table["read"] == 0, sound <= PATCHY], [faulty, silent, patchy], good)
    return table.assign(state=state, faults=found["text"].fillna("")).reset_index()


def health_sentence(table: pd.DataFrame) -> str:
    _, patchy, faulty, silent = figures.HEALTH
    parts = []
    for state, words in ((faulty, "faulty, and masked there"), (silent, "silent"), (patchy, "patchy")):
        if len(own := table[table["state"] == state]):
            names = own["sensor"].value_counts().index.tolist()
            listed = ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
            parts.append(f"{len(own):,} {'was' if len(own) == 1 else 'were'} {words} ({listed})")
    return f"Of {len(table):,} station-days, {'; '.join(parts) or 'none looks faulty'}."


def _health(observations: vsrx.Observations) -> vsrx.Section:
    frame, table = observations.frame, health_by_day(observations)
    text = health_sentence(table)
    table["day"] = day_names(frame, table["day"].to_numpy())
    labels = [
        sensor if frame.links else f"{sensor} at {frame.show('x', x):.6g}"
        for sensor, x in zip(table["sensor"], table["x"], strict=True)
    ]
    states = table.assign(label=labels).pivot(index="label", columns="day", values="state")
    states = states.reindex(index=list(dict.fromkeys(labels)), columns=table["day"].unique())
    table = table.assign(**frame.places(table["x"].to_numpy()), read=100 * table["read"])
    table = table.rename(columns={"x": frame.header("x"), "read": "read [%]", "faults": "set aside (readings)"})
    return vsrx.Section("Detector health", text, {"health": table}, [partial(figures.calendar, states)])


def road(run: vsrx.Run, diagram: Diagram) -> vsrx.Section:
    """The fundamental diagram along the road."""
    frame, known = run.frame, run.manifest.reported
    section, density = vsrx.Section("Capacity and free speed"), torch.linspace(0, diagram.jam_density, 1000)
    flow = density * diagram.speed(density)
    section.figures = [partial(figures.scatter, run.observations, (density.numpy(), flow.numpy()))]
    if len(stations := run.observations.stations):
        width, pace = (
            np.broadcast_to(scale, len(stations)) for scale in diagram.scales(torch.tensor(stations.to_numpy()))
        )
        rows = run.observations.rows.query("sensor != ''")
        highest = rows.groupby(["sensor", rows["t"] // 900])["flow"].mean().groupby("sensor").quantile(0.99)
        columns = {
            "free speed": ("speed", pace * diagram.free_speed, "free_speed" in known),
            "capacity": ("flow", width * pace * float(flow.max()), {"free_speed", "jam_density"} <= set(known)),
            "highest quarter-hour": ("flow", highest[stations.index].to_numpy(), True),
        }
        table = {"sensor": stations.index, frame.header("x"): frame.show("x", stations.to_numpy())}
        table |= {frame.header(name, like): frame.show(like, v) for name, (like, v, shown) in columns.items() if shown}
        section.text = "Capacity is the peak of each station's fitted diagram. Where no queue was seen, it is a guess."
        section.tables["capacity"] = pd.DataFrame(table).round(dict.fromkeys(list(table)[2:], 1))
    if (inflow := run.metrics["parameters"].get("inflow")) and inflow["value"]:
        edges = np.asarray(diagram.reaches, float)
        flows = np.array(inflow["value"], float) * frame.si(inflow["unit"]) * np.diff(edges)
        section.text += "\nNet inflow is what ramps, lane changes and detectors' bias add between two stations."
        section.tables["net-inflow"] = pd.DataFrame(
            {
                frame.header("from", "x"): frame.show("x", edges[:-1]),
                frame.header("to", "x"): frame.show("x", edges[1:]),
                frame.header("net inflow", "flow"): frame.show("flow", flows),
            }
        )
    return section
