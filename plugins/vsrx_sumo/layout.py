"""Group SUMO's loops into stations, and lay the stations out along the carriageways of its network."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

ABREAST = 10.0  # metres within which loops on one edge are one station


def place(net: Any, loops: pd.DataFrame) -> pd.DataFrame:
    """By loop: its station, lane, edge and place on it, its carriageway, and its distance along that."""
    lanes = pd.Series([net.getLane(name) for name in loops["lane"]], loops.index)
    lengths, at = lanes.map(lambda lane: lane.getLength()), loops["pos"].astype(float)
    loops = pd.DataFrame(
        {
            "edge": lanes.map(lambda lane: lane.getEdge().getID()),
            "along": (at + lengths * (at < 0)).clip(0, lengths),  # as `friendlyPos` does; without it SUMO refuses
            "lane": lanes.map(lambda lane: str(lane.getIndex())),
            "traffic": lanes.map(lambda lane: lane.allows("passenger")),
        }
    ).sort_values(["edge", "along"])
    loops["number"] = ((loops["edge"] != loops["edge"].shift()) | (loops["along"].diff() > ABREAST)).cumsum()
    stations = loops.groupby("number").agg(edge=("edge", "first"), along=("along", "mean"))
    ids = pd.Series(loops.groupby("number").groups)
    stems = ids.map(lambda names: "+".join(sorted({re.sub(r"[_.-]\d+$", "", name) for name in names})))
    stations["sensor"] = stems.mask(stems.duplicated(keep=False), ids.map(lambda names: "+".join(sorted(names))))
    # Lanes for cars count whether or not they have a loop. A bus lane or a footway counts only if it has one.
    others = loops["lane"].mask(loops["traffic"]).groupby(loops["number"]).nunique()
    for_cars = stations["edge"].map(lambda edge: sum(lane.allows("passenger") for lane in net.getEdge(edge).getLanes()))
    stations["lanes"] = (for_cars + others).astype("str")

    stations[["x", "direction", "type"]] = float("nan"), "", ""
    while (waiting := stations["x"].isna()).any():
        starts, kind = _carriageway(net, net.getEdge(stations["edge"][waiting].iloc[0]))
        x = (stations["edge"].map(starts) + stations["along"])[waiting].dropna()
        names = stations.loc[x.index, "sensor"]
        label = "-".join(sorted(set.intersection(*(set(re.findall(r"[A-Za-z]{2,}", name)) for name in names))))
        label = label if label not in set(stations["direction"]) else f"from-{names[x.idxmin()]}"
        stations.loc[x.index, "x"] = x - x.min()
        stations.loc[x.index, ["direction", "type"]] = label or f"from-{names[x.idxmin()]}", kind
    return loops[["lane", "number"]].join(stations, "number").drop(columns="number")


def _carriageway(net: Any, edge: Any) -> tuple[dict[str, float], str]:
    """Where each edge of the road through this one starts, and whether that road is a ramp of another."""
    while edge.getFunction() == "internal":
        edge = connections(edge.getOutgoing().values())[0].getTo()
    seen = {edge}
    while (link := _through(edge, upstream=True)) and link.getFrom() not in seen:
        seen.add(edge := link.getFrom())
    kind = "FR" if not link and connections(edge.getIncoming().values()) else "ML"

    starts, distance = {}, 0.0
    while edge.getID() not in starts:
        starts[edge.getID()], distance = distance, distance + edge.getLength()
        if edge.getFunction() == "internal":
            link = connections(edge.getOutgoing().values(), internal=True)[0]
        elif not (link := _through(edge, upstream=False)):
            return starts, "OR" if kind == "ML" and connections(edge.getOutgoing().values()) else kind
        edge = net.getLane(via).getEdge() if (via := link.getViaLaneID()) else link.getTo()
    return starts, kind


def connections(groups: Iterable[list[Any]], internal: bool = False) -> list[Any]:
    """The connections between roads, or those within junctions too, that do not turn round."""
    links = [link for group in groups for link in group if link.getDirection().lower() != "t"]
    return [link for link in links if internal or link.getFrom().getFunction() != "internal"] or links * internal


def _through(edge: Any, upstream: bool) -> Any:
    """The connection by which a road goes on at one end of an edge: the main way for the edges on both sides."""
    link = _main(edge, upstream)
    back = link and _main(link.getFrom() if upstream else link.getTo(), not upstream)
    return link if back and (back.getFrom(), back.getTo()) == (link.getFrom(), link.getTo()) else None


def _main(edge: Any, upstream: bool) -> Any:
    groups = [connections([group]) for group in (edge.getIncoming() if upstream else edge.getOutgoing()).values()]

    def rank(links: list[Any]) -> tuple[float, ...]:
        other = links[0].getFrom() if upstream else links[0].getTo()
        return len(links), other.getLaneNumber(), other.getPriority(), other.getSpeed(), links[0].getDirection() == "s"

    return max(filter(None, groups), key=rank, default=[None])[0]
