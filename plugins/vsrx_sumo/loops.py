"""Group SUMO's loops into stations, and lay the stations out along the carriageways of its network."""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import pandas as pd
import sumolib

import vsrx

ROLES = {"detector": "the loops' output", "additional": "the additional file that places them", "net": "the network"}
ABREAST = 10.0  # metres within which loops on one edge are one station


def read(paths: Sequence[Path], data: vsrx.Data) -> vsrx.Table:
    files = defaultdict(list)
    for path in paths:
        with vsrx.Reader.reading(path), path.open("rb") as file:
            files[next(iterparse(file, ["start"]))[1].tag].append(path)
    if missing := [role for tag, role in ROLES.items() if not files[tag]]:
        raise vsrx.InputError(f"SUMO data need three XML files. Missing: {' and '.join(missing)}.")
    with vsrx.Reader.reading(files["net"][0]):
        net = sumolib.net.readNet(str(files["net"][0]), withInternal=True)
    with vsrx.Reader.reading(files["additional"][0]):
        loops = _place(net, pd.concat(_elements(path, "inductionLoop", "e1Detector") for path in files["additional"]))

    parts = []
    for path in files["detector"]:
        with vsrx.Reader.reading(path):
            cells = _elements(path, "interval")
            if unknown := set(cells["id"]) - set(loops.index):
                raise vsrx.InputError(f"{path} has the loop {min(unknown)!r}, which no additional file places")
            begin, end, flow, occupancy, speed = (
                cells[name].astype(float) for name in ("begin", "end", "flow", "occupancy", "harmonicMeanSpeed")
            )
            parts.append(
                loops.loc[cells["id"]]
                .reset_index(drop=True)
                .assign(
                    t=(begin + end) / 2 + data.offset,
                    duration=end - begin,
                    flow=flow / 3600,
                    occupancy=occupancy / 100,
                    speed=speed,
                    source=str(path),
                    row=cells.index + 1,
                )
            )
    frame = vsrx.Frame(units={"t": "s", "x": "m", "speed": "m/s"}, factors={"t": 1, "x": 1, "speed": 1})
    return vsrx.Table(pd.concat(parts, ignore_index=True), frame)


def _elements(path: Path, *tags: str) -> pd.DataFrame:
    rows = []
    for _, element in iterparse(path):
        if element.tag in tags:
            rows.append(dict(element.attrib))
            element.clear()
    return pd.DataFrame(rows)


def _place(net: Any, loops: pd.DataFrame) -> pd.DataFrame:
    """Each loop's station, lane, carriageway and distance from that carriageway's first station."""
    lanes = [net.getLane(name) for name in loops["lane"]]
    loops = pd.DataFrame(
        {
            "edge": [lane.getEdge().getID() for lane in lanes],
            "along": [
                pos + lane.getLength() * (pos < 0) for lane, pos in zip(lanes, loops["pos"].astype(float), strict=True)
            ],
            "lane": [str(lane.getIndex()) for lane in lanes],
        },
        index=loops["id"],
    ).sort_values(["edge", "along"])
    loops["station"] = ((loops["edge"] != loops["edge"].shift()) | (loops["along"].diff() > ABREAST)).cumsum()
    stations = loops.groupby("station").agg(edge=("edge", "first"), along=("along", "mean"))
    stations["sensor"] = [_name(list(ids)) for ids in loops.groupby("station").groups.values()]

    reach = {}  # the distance from each station to each that lies downstream of it
    for number, (edge, along, _) in stations.iterrows():
        distances = stations["edge"].map(_downstream(net, edge)) + stations["along"] - along
        reach[number] = distances[distances >= 0]
    while reach:
        longest = max(
            reach.values(), key=lambda distances: (len(distances.index.intersection(list(reach))), distances.max())
        )
        longest = longest[longest.index.intersection(list(reach))]
        names = stations.loc[longest.index, "sensor"]
        words = set.intersection(*(set(re.findall(r"[A-Za-z]+", name)) for name in names))
        label = "-".join(sorted(words))
        if not label or label in set(stations.get("direction", ())):
            label = f"from-{names[longest.idxmin()]}"
        stations.loc[longest.index, ["x", "direction"]] = pd.DataFrame({"x": longest, "direction": label})
        reach = {number: distances for number, distances in reach.items() if number not in longest.index}
    return loops.join(stations[["sensor", "x", "direction"]], "station")[["sensor", "x", "direction", "lane"]]


def _name(ids: list[str]) -> str:
    stems = {re.sub(r"[_.-]\d+$", "", name) for name in ids}
    return "+".join(sorted(stems))


def _downstream(net: Any, start: str) -> dict[str, float]:
    """The shortest distance from an edge's start to the start of each edge after it, with no turning round."""
    distances: dict[str, float] = {}
    order = count()
    queue = [(0.0, next(order), net.getEdge(start))]
    while queue:
        distance, _, edge = heapq.heappop(queue)
        if edge.getID() not in distances:
            distances[edge.getID()] = distance
            for connections in edge.getOutgoing().values():
                for connection in connections:
                    if connection.getDirection().lower() != "t":
                        via = connection.getViaLaneID()
                        after = net.getLane(via).getEdge() if via else connection.getTo()
                        heapq.heappush(queue, (distance + edge.getLength(), next(order), after))
    return distances
