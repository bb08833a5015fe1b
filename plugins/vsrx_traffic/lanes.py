"""From single lanes' readings to those of the whole carriageway."""

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.application import Traffic
from vsrx_traffic.health import MEASURES, SPACING
from vsrx_traffic.panel import CONGESTED

MOMENT = ["t", "x", "duration", "sensor"]
ABREAST = 20.0  # metres within which detectors on different lanes are one station: a hundredth of a mile, and a little
COVERED = 0.5  # the occupancy above which a loop that no vehicle passed has one standing on it
TOTALS = r"(?i)all|all lanes|tot|total|totals|sum|combined|both|station|agg.*|average|avg|mean"


def group(options: Traffic, table: vsrx.Table) -> None:
    """Give the detectors on one station's lanes its name and place."""
    rows = table.rows
    fixed = rows[rows["sensor"] != ""].assign(counts=rows[["flow", "density"]].notna().any(axis=1))
    detectors = fixed.groupby("sensor").agg(
        x=("x", "first"), station=("station", "first"), lane=("lane", "first"), lanes=("lanes", "first"),
        several=("lane", "nunique"), counts=("counts", "any"),
    ).query("several < 2").sort_values("x")  # fmt: skip
    link = table.graph.link_of(detectors["x"].to_numpy()) if table.graph else 0
    near = (detectors["x"].diff() > np.where(detectors["lane"].isna(), 0, ABREAST)).cumsum() + link
    names: dict[str, str] = {}  # these three by detector
    places: dict[str, float] = {}
    lanes: dict[str, str] = {}
    for _, abreast in detectors.groupby(detectors["station"].fillna(near.astype("str") + "\n")):
        if len(abreast) > 1 and _are_lanes(options, abreast, fixed):
            x, station = abreast["x"].median(), abreast["station"].iloc[0]
            name = station if pd.notna(station) else table.place_names(np.array([x]))[0]
            names |= dict.fromkeys(abreast.index, name)
            places |= dict.fromkeys(abreast.index, x)
            lanes |= {} if abreast["lane"].count() > 1 else dict(zip(abreast.index, abreast.index, strict=True))
    if names:
        table.notes.append(f"{len(names)} detectors are the lanes of {len(set(names.values()))} stations.")
        sensor = rows["sensor"]
        rows["lane"] = sensor.map(lanes).astype("str").fillna(rows["lane"].astype("str"))
        rows["x"], rows["sensor"] = sensor.map(places).fillna(rows["x"]), sensor.map(names).fillna(sensor)


def _are_lanes(options: Traffic, abreast: pd.DataFrame, rows: pd.DataFrame) -> bool:
    if abreast["lane"].notna().any():
        return bool(abreast["lane"].nunique() > 1)
    if options.shared_places:
        return options.shared_places == "lanes"
    whole_roads = abreast["lanes"].notna().all() and abreast["lanes"].max() != len(abreast)
    together = rows[rows["sensor"].isin(abreast.index[abreast["counts"]])].duplicated("t").any()
    if whole_roads or not together:
        return False
    raise vsrx.InputError(
        f"the sensors {', '.join(abreast.index)} count at one place. If each has a lane, set "
        "application.shared_places=lanes; if each has the whole road, set it to roads."
    )


def drop_totals(table: vsrx.Table) -> None:
    """A station's row of totals gives only what the rows of its lanes do not."""
    rows = table.rows
    if not (rows["lane"].notna() & (rows["sensor"] != "")).any():
        return
    lane, moment = rows["lane"].astype("str"), rows.groupby(MOMENT).ngroup()
    total = lane.isna() | lane.str.fullmatch(TOTALS)
    if (unusual := ~total & ~lane.str.fullmatch("[1-9]")).any():  # such as 0 or 99: a total if it adds up as one
        flows = rows["flow"].mask(total).groupby(moment)
        adds_up = np.isclose(2 * rows["flow"], flows.transform("sum"), 0.005) & (flows.transform("count") > 2)
        share = pd.Series(adds_up, rows.index).where(rows["flow"] > 0).astype(float).groupby(lane).transform("mean")
        total |= unusual & (share > 0.95)
    rows["lane"] = lane.mask(total)
    beside = total & (~total).groupby(moment).transform("any") & (rows["sensor"] != "")
    by_lanes = rows[MEASURES].notna().mul(~total, axis=0).groupby(moment).transform("any").mul(beside, axis=0)
    table.set_aside("totals beside their lanes", rows[(by_lanes & rows[MEASURES].notna()).any(axis=1)])
    rows[MEASURES] = rows[MEASURES].mask(by_lanes)


def stand(table: vsrx.Table) -> None:
    """A covered loop that nothing passes is under a standing queue, unless the lanes beside it run freely.

    Where nothing passes in any lane, the loops that are not covered lie between two vehicles of the same queue.
    """
    rows = table.rows
    idle = (rows["flow"] == 0) & rows["density"].isna()
    if not (covered := idle & (rows["occupancy"] > COVERED)).any():
        return
    beside = rows.assign(covered=rows["occupancy"].where(covered), speed=rows["speed"].where(rows["flow"] > 0))
    most = beside.groupby(MOMENT)[["covered", "flow", "speed"]].transform("max")
    standing = idle & most["covered"].notna() & ((most["flow"] == 0) | (covered & ~(most["speed"] > CONGESTED)))
    rows.loc[standing, "speed"] = 0.0
    rows.loc[standing, "density"] = most["covered"] * rows["lanes"].mask(rows["lane"].notna(), 1) / SPACING
    if standing.any():
        table.notes.append(f"{standing.sum():,} readings with no flow, at covered loops, are a standing queue.")


def combine(table: vsrx.Table) -> None:
    """q = sum q_i, k = sum q_i / v_i and v = q / k. A lane with no reading counts as the mean of the others."""
    if not (by_lane := table.rows["lane"].notna() & (table.rows["sensor"] != "")).any():
        return
    rows = table.rows[by_lane]
    reporting = rows["lane"].where(rows[MEASURES].notna().any(axis=1)).groupby(rows["sensor"]).transform("nunique")
    weight = rows["flow"].fillna(rows["density"] * rows["speed"]).where(rows["speed"] > 0)
    present = (weight / rows["speed"]).fillna(rows["density"].where(rows["speed"] == 0))
    density = rows["density"].fillna(present).fillna(rows["flow"].where(rows["flow"] == 0))
    rows = rows.assign(lanes=rows["lanes"].fillna(reporting), counted=weight, present=present, known=density)
    lanes = rows.groupby(MOMENT, sort=False)
    road, sums = lanes[[*MEASURES, "lanes", "known"]].mean(), lanes[["counted", "present"]].sum()
    road["speed"] = (sums["counted"] / sums["present"]).fillna(road["speed"])
    road[["source", "row"]] = lanes[["source", "row"]].first()
    road["density"] = road.pop("known").where(road["density"].notna())
    road[["flow", "density"]] = road[["flow", "density"]].mul(road["lanes"], axis=0)
    if missing := int((road["lanes"] - lanes["flow"].count()).clip(lower=0)[road["flow"].notna()].sum()):
        table.notes.append(f"{missing:,} readings of lanes are missing, and count as the mean of the other lanes.")
    rest = table.rows[~by_lane]
    totals = pd.MultiIndex.from_frame(rest[MOMENT]).isin(road.index)
    road = road.fillna(rest[totals].groupby(MOMENT)[MEASURES].first()) if totals.any() else road
    table.rows = pd.concat([rest[~totals], road.reset_index()], ignore_index=True)
