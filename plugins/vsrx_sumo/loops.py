"""Read the output of SUMO's induction loops, from microscopic and mesoscopic runs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import iterparse

import pandas as pd
import sumolib

import vsrx
from vsrx_sumo.layout import place
from vsrx_sumo.network import graph_of

ROLES = {"detector": "the loops' output", "additional": "the additional file that places them", "net": "the network"}
STOOD = 0.05  # vehicles a metre by which flow over speed and occupancy disagree only around a standstill
READING = ["t", "duration", "sensor", "lane"]


def read(paths: Sequence[Path], data: vsrx.Data, network: bool | None) -> vsrx.Table:
    files = defaultdict(list)
    for path in paths:
        with vsrx.Reader.reading(path), vsrx.Reader.open(path) as file:
            files[next(iterparse(file, ["start"]))[1].tag.removesuffix("s")].append(path)
    if missing := [role for tag, role in ROLES.items() if not files[tag]]:
        raise vsrx.InputError(f"SUMO data need three XML files. Missing: {' and '.join(missing)}.")
    with vsrx.Reader.reading(files["net"][0]):
        net = sumolib.net.readNet(str(files["net"][0]), withInternal=True)
    with vsrx.Reader.reading(files["additional"][0]):
        defined = pd.concat(_elements(path, "inductionLoop", "e1Detector") for path in files["additional"])
        defined = defined.set_index("id").reindex(columns=["lane", "pos", "vTypes"])
        loops = place(net, defined).assign(types=defined["vTypes"].astype("str").fillna(""))
    several = loops["direction"].nunique() > 1 if network is None else network
    if graph := graph_of(net, loops["edge"]) if several else None:
        loops = loops.assign(link=loops["edge"], x=loops["along"]).drop(columns=["direction", "type"])
    elif network:
        raise vsrx.InputError("readers.sumo.network: the loops are not all on edges for cars that join one another")
    loops = loops.drop(columns=["edge", "along"])

    frame = vsrx.Frame(units={"t": "s", "x": "m", "speed": "m/s"}, factors={"t": 1, "x": 1, "speed": 1})
    table = vsrx.Table(
        pd.concat([_readings(path, loops, data) for path in files["detector"]], ignore_index=True),
        frame,
        directed=True,
        graph=graph,
    )
    _add_types(table)
    if others := [*files["net"][1:], *(path for tag in files.keys() - ROLES for path in files[tag])]:
        table.notes.append(f"Unused: {', '.join(map(str, others))}.")
    return table


def _readings(path: Path, loops: pd.DataFrame, data: vsrx.Data) -> pd.DataFrame:
    with vsrx.Reader.reading(path):
        cells = _elements(path, "interval")
        if cells.empty:
            raise vsrx.InputError(f"{path} has no readings")
        if unknown := set(cells["id"]) - set(loops.index):
            raise vsrx.InputError(f"{path} has the loop {min(unknown)!r}, which no additional file places")
        begin, end = (cells[name].map({text: _seconds(text) for text in set(cells[name])}) for name in ("begin", "end"))
        rows = loops.loc[cells["id"]].set_axis(cells.index)
        rows = rows.assign(
            t=(begin + end) / 2 + data.offset, duration=end - begin, source=str(path), row=cells.index + 1
        )
        read = cells.reindex(columns=["flow", "occupancy", "harmonicMeanSpeed", "speed", "density", "length"]).astype(
            float
        )
    if "harmonicMeanSpeed" not in cells:  # a mesoscopic loop reports all the lanes of its part of the edge
        return rows.assign(
            lane=pd.Series(dtype="str"),
            flow=read["flow"].fillna(0) / 3600,
            speed=read["speed"],
            density=read["density"] / 1000,
        )
    flow, occupancy = read["flow"] / 3600, read["occupancy"] / 100
    speed, density = read["harmonicMeanSpeed"].where(flow > 0), occupancy / read["length"].where(flow > 0)
    # A vehicle's speed counts in the interval in which it leaves the loop, however long it stood there before.
    return rows.assign(
        flow=flow, occupancy=occupancy, speed=speed.mask(abs(flow / speed - density) > STOOD, flow / density)
    )


def _add_types(table: vsrx.Table) -> None:
    """One reading for each lane: that of its loop for all vehicles, or else the sum of its loops for some types."""
    key = [table.rows[name] for name in READING]
    general = (table.rows["types"] == "").groupby(key, dropna=False).transform("any")
    again = table.rows.duplicated([*READING, "types"]) | (general & (table.rows["types"] != ""))
    rows = table.drop("of vehicles that another loop counts", again)
    if (rows.pop("types") != "").any():
        table.notes.append("Loops for types of vehicles are summed. Types that have no loop are not counted.")
        lanes = rows.assign(present=rows["flow"] / rows["speed"]).groupby(READING, dropna=False, sort=False)
        sums = lanes[[*rows.filter(["flow", "occupancy", "density"]), "present"]].sum(min_count=1)
        summed = lanes.first().assign(**sums).assign(speed=sums["flow"] / sums["present"])
        table.rows = summed.drop(columns="present").reset_index()


def _seconds(text: str) -> float:
    """From seconds, or from [days:]hours:minutes:seconds."""
    return sum(float(part) * size for part, size in zip(text.split(":")[::-1], (1, 60, 3600, 86400), strict=False))


def _elements(path: Path, *tags: str) -> pd.DataFrame:
    rows = []
    with vsrx.Reader.open(path) as file:
        for _, element in iterparse(file):
            if element.tag in tags:
                rows.append(dict(element.attrib))
                element.clear()
    return pd.DataFrame(rows)
