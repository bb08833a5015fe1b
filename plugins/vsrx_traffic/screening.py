"""From detectors' raw rows to one carriageway's speed, flow and density over all its lanes."""

import shlex

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic import direction, health, lanes, probes, ramps
from vsrx_traffic.application import TOP_SPEED, Traffic
from vsrx_traffic.health import MEASURES

LABELS = ("station", "lane", "lanes", "imputed")
YES = ("1", "true", "yes", "y")
RAMPS = r"(?i)or|fr|ff|hv|cd|ch|hov|(on|off|entry|exit)?[ _-]?ramp"  # PeMS's codes, and plain words
LANE_FLOW, LANE_DENSITY = 4500 / 3600, 0.3  # more than any lane can carry, even over half a minute
MOST_CHOICES = 8  # that a message spells out in full
MOST_LANES = 10  # assumed where the count is unknown


def select(options: Traffic, table: vsrx.Table) -> vsrx.Table:
    if not table.frame.units:
        raise vsrx.InputError(
            "road data need units. Head the columns like 't [s],x [m],speed [km/h]', or set data.units."
        )
    if options.days != "all" and (table.frame.typical or not table.frame.dated):
        raise vsrx.InputError("application.days needs data with dates")
    if options.hours and not table.frame.dated:
        raise vsrx.InputError("application.hours needs data with times of day")
    for label in ("road", "direction", "lane"):
        if (wanted := getattr(options, label)) is not None:
            names = table.rows.reindex(columns=[label])[label].astype("str")
            if not (chosen := names.str.lower() == str(wanted).lower()).any():
                others = ", ".join(sorted(names.dropna().unique())) or "none"
                raise vsrx.InputError(f"application.{label}: the data have no {label} {wanted!r}. They have {others}.")
            table.drop(f"of another {label}", ~chosen)
    _main_line(table)
    rows = table.rows
    labels = [label for label in ("road", "direction") if label in rows]
    if (
        labels
        and not table.graph
        and len(ways := rows[labels].dropna(how="all").drop_duplicates().sort_values(labels)) > 1
    ):
        if len(ways) > MOST_CHOICES and "road" in ways and len(roads := ways["road"].dropna().unique()) > 1:
            raise vsrx.InputError(
                f"the data mix {len(roads)} roads. Set application.road to one of: {', '.join(roads)}"
            )
        choices = "; ".join(
            " ".join(f"--set {shlex.quote(f'application.{label}={name}')}" for label, name in way.dropna().items())
            for _, way in ways.iterrows()
        )
        raise vsrx.InputError(f"the data mix {len(ways)} carriageways. Choose one: {choices}")
    if "falling" in rows:  # from a reader or a table that knows which way its positions run
        table.frame.falling, table.directed = bool(rows["falling"].any()), True
    table.rows = rows.assign(lanes="1") if options.lane is not None else rows.copy()
    return table


def _main_line(table: vsrx.Table) -> None:
    """Take ramps for what enters and leaves the road, and set other side roads aside, unless they are all there is."""
    if "type" not in table.rows:
        return
    aside = table.rows["type"].astype("str").str.fullmatch(RAMPS) & (table.graph is None)
    if aside.any() and not aside.all():
        table.sources = ramps.sources(table.rows[aside], table.unread)
        others = table.rows[
            aside & ~table.rows["type"].astype("str").str.fullmatch(f"{ramps.JOINING}|{ramps.LEAVING[4:]}")
        ]
        names = others.reindex(columns=["sensor", "station"]).bfill(axis=1)["sensor"].dropna().unique()
        table.notes += [f"Off the main line, and set aside: {', '.join(names)}."] * bool(len(names)) + ramps.note(table)
        table.set_aside("not on the main line", others)
        table.rows = table.rows[~aside]
    table.rows = table.rows.drop(columns="type")


def screen(options: Traffic, table: vsrx.Table) -> vsrx.Table:
    absent = dict.fromkeys(MEASURES, np.nan) | {name: pd.Series(dtype="str") for name in LABELS}
    rows = table.rows = table.rows.assign(**{name: empty for name, empty in absent.items() if name not in table.rows})
    rows["lanes"] = pd.to_numeric(rows["lanes"], errors="coerce").where(lambda n: n > 0).fillna(options.lanes or np.nan)
    if graph := table.graph:
        widths = graph.widths[graph.link_of(rows["x"].to_numpy())]
        rows["lanes"] = rows["lanes"].fillna(pd.Series(widths, rows.index))
    lanes.group(options, table)
    lanes.drop_totals(table)
    _mask(table, table.rows)
    if table.rows["flow"].max() == 0 and not table.rows["occupancy"].max() > 0:
        raise vsrx.InputError("no vehicle passed any of these detectors: every flow is zero")
    lanes.stand(table)
    lanes.combine(table)
    _complete(options, table.rows)
    if table.graph:
        for links in options.routes.values():
            table.graph.path(links)
    elif options.routes:
        raise vsrx.InputError("application.routes needs a network. Give a table of links with the readings.")
    else:
        if options.check_direction:
            direction.settle(table, probes.heading(table))
        probes.check(table)
    if options.check_health:
        health.judge(table)
    table.widths = ramps.widths(table)
    table.rows = table.rows.dropna(axis=1, how="all")
    return table


def _mask(table: vsrx.Table, rows: pd.DataFrame) -> None:
    marked = rows["imputed"].isin([word for word in rows["imputed"].unique() if str(word).lower() in YES])
    imputed = marked & rows[MEASURES].notna().any(axis=1)
    table.set_aside("marked as imputed", rows[imputed])
    health.record(table, rows[imputed], "imputed")
    rows.loc[imputed, MEASURES] = np.nan

    empty = (rows["flow"] == 0) & rows["speed"].notna() & ~(rows["speed"].between(0, 1) & (rows["density"] > 0))
    table.set_aside("speed with no vehicle", rows[empty])
    rows.loc[empty, "speed"] = np.nan

    width = rows["lanes"].fillna(MOST_LANES).mask(rows["lane"].notna(), 1)
    tops = {"speed": TOP_SPEED, "flow": LANE_FLOW * width, "density": LANE_DENSITY * width, "occupancy": 1}
    for name, top in tops.items():
        too_high = rows[name] > top
        if too_high.sum() > 0.2 * rows[name].count():
            unit = table.frame.units.get(name) or "a fraction"
            raise vsrx.InputError(
                f"{too_high.sum() / rows[name].count():.0%} of the {name} readings are impossibly high if they are in "
                f"{unit}. Check that unit, in the header or under data.units.{name}. If they stand for no reading, "
                "list them under data.missing."
            )
        impossible = too_high | (rows[name] < 0)
        if name == "speed":
            impossible |= (rows["speed"] == 0) & (rows["flow"] > 0)
        table.set_aside(f"impossible {name}", rows[impossible])
        health.record(table, rows[impossible], f"impossible {name}")
        rows.loc[impossible, name] = np.nan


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
