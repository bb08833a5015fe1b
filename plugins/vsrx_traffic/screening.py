"""From detectors' raw rows to one carriageway's speed, flow and density over all its lanes."""

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.application import Traffic
from vsrx_traffic.health import AT, runs_backwards

MEASURES = ["speed", "flow", "density", "occupancy"]
TOP_SPEED = 250 / 3.6
LANE_FLOW, LANE_DENSITY = 4500 / 3600, 0.3  # more than any lane can carry, even over half a minute
FAULTY = 0.005  # a station with a larger share of impossible readings is named
MOST_LANES = 10  # assumed where the count is unknown


def select(options: Traffic, table: vsrx.Table) -> vsrx.Table:
    if not table.frame.units:
        raise vsrx.InputError(
            "road data need units. Head the columns like 't [s],x [m],speed [km/h]', or set data.units."
        )
    rows = table.rows
    labels = [label for label in ("road", "direction") if label in rows]
    for label in ("road", "direction", "lane"):
        if (wanted := getattr(options, label)) is not None:
            choices = set(rows[label].dropna()) if label in rows else set()
            if not (chosen := [choice for choice in choices if choice.casefold() == str(wanted).casefold()]):
                others = ", ".join(sorted(choices)) or "none"
                raise vsrx.InputError(f"application.{label}: the data have no {label} {wanted!r}. They have {others}.")
            rows = rows[rows[label].isin(chosen)]
    if labels and len(ways := rows[labels].dropna(how="all").drop_duplicates().sort_values(labels)) > 1:
        choices_text = "; ".join(
            " ".join(f"--set application.{k}={v}" for k, v in way.items()) for _, way in ways.iterrows()
        )
        raise vsrx.InputError(f"the data mix {len(ways)} carriageways. Choose one: {choices_text}")
    if "falling" in rows:  # from a reader that knows its agency's mileposts
        table.frame.falling = bool(rows["falling"].any())
    table.rows = rows.assign(lanes="1") if options.lane is not None else rows.copy()
    return table


def screen(options: Traffic, table: vsrx.Table) -> vsrx.Table:
    rows = table.rows.reindex(columns=list(dict.fromkeys([*table.rows, *MEASURES, "lane", "lanes", "imputed"])))
    rows["lanes"] = pd.to_numeric(rows["lanes"], errors="coerce").where(lambda n: n > 0).fillna(options.lanes or np.nan)
    _mask(table, rows)
    if rows["flow"].max() == 0:
        raise vsrx.InputError("no vehicle passed any of these detectors: every flow is zero")
    by_lane = rows["lane"].notna() & (rows["sensor"] != "")
    if by_lane.any():
        rows = pd.concat([rows[~by_lane], _combine(table, rows[by_lane])], ignore_index=True)
    _complete(options, rows)
    table.rows = rows.dropna(axis=1, how="all")
    if options.check_direction and runs_backwards(rows.assign(x=-rows["x"] if table.frame.falling else rows["x"])):
        raise vsrx.InputError(
            f"congestion waves in these data run with the traffic, which real ones never do: positions probably "
            f"{'rise' if table.frame.falling else 'fall'} in the direction of travel. "
            f"Set data.falling={str(not table.frame.falling).lower()}."
        )
    return table


def _mask(table: vsrx.Table, rows: pd.DataFrame) -> None:
    marked = rows["imputed"].astype("str").str.lower().isin(["1", "true", "yes", "y"])
    imputed = marked & rows[MEASURES].notna().any(axis=1)
    table.count("marked as imputed", imputed.sum())
    rows.loc[imputed, MEASURES] = np.nan

    empty = (rows["flow"] == 0) & rows["speed"].notna() & ~(rows["speed"].between(0, 1) & (rows["density"] > 0))
    table.count("speed with no vehicle", empty.sum())
    rows.loc[empty, "speed"] = np.nan

    lanes = rows["lanes"].fillna(MOST_LANES).mask(rows["lane"].notna(), 1)
    tops = {"speed": TOP_SPEED, "flow": LANE_FLOW * lanes, "density": LANE_DENSITY * lanes, "occupancy": 1}
    for name, top in tops.items():
        too_high = rows[name] > top
        if too_high.sum() > 0.2 * rows[name].count():
            unit = table.frame.units.get(name) or "a fraction"
            raise vsrx.InputError(
                f"{too_high.sum() / rows[name].count():.0%} of the {name} readings are impossibly high if they are in "
                f"{unit}. Check that unit, in the header or under data.units.{name}."
            )
        impossible = too_high | (rows[name] < 0)
        if name == "speed":
            impossible |= (rows["speed"] == 0) & (rows["flow"] > 0)
        faulty = (impossible.groupby(rows["sensor"]).transform("mean") > FAULTY) & (rows["sensor"] != "")
        table.count(f"impossible {name}", (impossible & ~faulty).sum())
        for sensor, count in rows["sensor"][impossible & faulty].value_counts().items():
            table.count(f"impossible {name}{AT}{sensor}", count)
        rows.loc[impossible, name] = np.nan


def _combine(table: vsrx.Table, rows: pd.DataFrame) -> pd.DataFrame:
    """q = sum q_i, k = sum q_i / v_i and v = q / k. A lane with no reading counts as the mean of the others."""
    reporting = rows["lane"].where(rows[MEASURES].notna().any(axis=1)).groupby(rows["sensor"]).transform("nunique")
    rows = rows.assign(lanes=rows["lanes"].fillna(reporting))
    weight = rows["flow"].fillna(rows["density"] * rows["speed"]).where(rows["speed"] > 0)
    rows = rows.assign(counted=weight, present=weight / rows["speed"])
    lanes = rows.groupby(["t", "x", "duration", "sensor"], sort=False)
    road, sums = lanes[[*MEASURES, "lanes"]].mean(), lanes[["counted", "present"]].sum()
    road["speed"] = (sums["counted"] / sums["present"]).fillna(road["speed"])
    road[["flow", "density"]] = road[["flow", "density"]].mul(road["lanes"], axis=0)
    table.count(
        "lanes missing, taken as the mean of the others",
        (road["lanes"] - lanes["flow"].count())[road["flow"].notna()].sum(),
    )
    return road.reset_index()


def _complete(options: Traffic, rows: pd.DataFrame) -> None:
    """Fill in the third of speed, flow and density from the other two, and density from occupancy if need be."""
    rows["density"] = rows["density"].fillna(rows["flow"] / rows["speed"].where(rows["speed"] > 0))
    covered = rows["occupancy"] * rows["lanes"]
    if rows["occupancy"].notna().any():
        length = options.vehicle_length or (covered / rows["density"].where(rows["density"] > 0)).median()
        if rows["density"].isna().all() and (covered.isna().all() or np.isnan(length)):
            raise vsrx.InputError(
                "occupancy gives a density only with application.vehicle_length (such as '6.5 m') and a count of "
                "lanes, from the file or from application.lanes"
            )
        # Where speed was masked, the same faulty detector's occupancy is no better a guide to it.
        unread = rows.groupby("sensor")["density"].transform("count") == 0
        rows["density"] = rows["density"].fillna((covered / length).where(unread))
    rows["flow"] = rows["flow"].fillna(rows["density"] * rows["speed"])
    speed = rows["flow"].where(rows["flow"] > 0) / rows["density"]
    rows["speed"] = rows["speed"].fillna(speed.where(speed <= TOP_SPEED))
