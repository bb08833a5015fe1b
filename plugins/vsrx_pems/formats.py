"""PeMS's two formats. Both stamp the start of an interval in Pacific time, and count postmiles north and east.

Its days have 288 stamps even when the clocks change, so the hour that is skipped or repeated then is set aside.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from python_calamine import CalamineWorkbook

import vsrx

MILE, MPH = 1609.344, 0.44704
DESCRIPTION = "PeMS Report Description"
STATION = [
    "stamp",
    "sensor",
    "district",
    "road",
    "direction",
    "type",
    "length",
    "samples",
    "observed",
    "flow",
    "occupancy",
    "speed",
]
LANE = ["samples", "flow", "occupancy", "speed", "observed"]  # for each lane of a five-minute row
DELAYS, HOURLY_LANE = 6, ["flow", "occupancy", "speed"]  # an hourly row has delays against six speeds, then its lanes
WEB = {"AggFlow": "flow", "AggSpeed": "speed", "AggOccupancy": "occupancy"}


def kind_of(path: Path) -> str | None:
    if path.suffix.lower() in (".xlsx", ".xls"):
        return "web" if DESCRIPTION in CalamineWorkbook.from_path(path).sheet_names else None
    with vsrx.Reader.open(path) as file:
        start = file.read(200).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"ID\tFwy\tDir"):
        return "metadata"
    return "rows" if re.match(rb"\d+/\d+/\d{4} \d+:\d\d(:\d\d)?,\d+,\d+,\d+,[NSEW],[A-Z]{2},", start) else None


def read(paths: Sequence[Path], data: vsrx.Data) -> vsrx.Table:
    kinds = {path: kind_of(path) for path in paths}
    frame = vsrx.Frame(
        units={"t": "date", "x": "mi", "speed": "mph"},
        factors={"x": MILE, "speed": MPH},
        timezone=data.timezone or "America/Los_Angeles",
    )
    table, parts = vsrx.Table(pd.DataFrame(), frame), []
    for path, kind in kinds.items():
        with vsrx.Reader.reading(path):
            if kind != "metadata":
                rows = (
                    _web(path)
                    if kind == "web"
                    else _clearinghouse(path, [p for p in paths if kinds[p] == "metadata"], table)
                )
                parts.append(_stamped(rows, path, table, data))
    if not parts:
        raise vsrx.InputError(f"{paths[0]} is PeMS metadata. Give the station five-minute or hour file too.")
    rows = pd.concat(parts, ignore_index=True).reindex(
        columns=list(dict.fromkeys([*(c for p in parts for c in p), *WEB.values()]))
    )
    table.rows = rows.assign(
        x=rows["x"] * MILE,
        speed=rows["speed"] * MPH,
        flow=rows["flow"] / rows["duration"],
        falling=rows["direction"].isin(["S", "W"]),
        imputed=(rows["observed"] == 0).astype("str"),
        **{label: rows[label].astype("Int64").astype("str") for label in ("sensor", "lanes")},
    )
    return table


def _stamped(rows: pd.DataFrame, path: Path, table: vsrx.Table, data: vsrx.Data) -> pd.DataFrame:
    def refuse(bad: pd.Series, why: str) -> NoReturn:
        raise vsrx.InputError(f"{path}, row {rows['row'][bad.idxmax()]}, its time: {rows['stamp'][bad.idxmax()]} {why}")

    rows = rows.reset_index(drop=True).assign(source=str(path))
    sensors = rows.groupby(list(rows.filter(["sensor", "lane"])), dropna=False).ngroup()
    start, unclear = table.frame.localise(rows["stamp"], sensors, refuse)
    table.set_aside(unclear, rows[start.isna()].drop_duplicates("row"))
    return rows.assign(t=start + rows["duration"] / 2 + data.offset)[start.notna()]


def _web(path: Path) -> pd.DataFrame:
    """One quantity of one day. The day and the carriageway are only on the second sheet."""
    cells, *_ = (sheets := pd.read_excel(path, sheet_name=None, engine="calamine")).values()
    about = sheets[DESCRIPTION].set_index(sheets[DESCRIPTION].columns[1]).iloc[:, 1]
    if not (quantity := [header for header in WEB if header in cells]):
        raise vsrx.InputError(f"{path} is a PeMS report of neither flow, speed nor occupancy")
    road, _, direction = about["Segment Name"].rpartition("-")
    clock = pd.to_timedelta(cells["Time"].astype("str").str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True))
    steps = clock.drop_duplicates().sort_values().diff().dt.total_seconds()
    return pd.DataFrame(
        {
            "row": cells.index + 2,
            "duration": 3600.0 if steps.min() == 3600 else 300.0,
            "stamp": pd.Timestamp(about["Start Date"]).normalize() + clock,
            "sensor": cells["VDS"],
            "x": cells["Postmile (Abs)"],
            "road": re.sub(r"^\D+", "", road),
            "direction": direction,
            "lanes": cells["# Lane Points"],
            "observed": cells["% Observed"],
            WEB[quantity[0]]: cells[quantity[0]].astype(float),
        }
    ).dropna(subset="stamp")


def _clearinghouse(path: Path, metadata: Sequence[Path], table: vsrx.Table) -> pd.DataFrame:
    """The lanes of the main line and its ramps, placed by the metadata, whose count of lanes is often out of date."""
    if not metadata:
        raise vsrx.InputError(f"{path} has no positions. Give the district's station metadata file too.")
    places = pd.concat(_cells(p, sep="\t", usecols=["ID", "Abs_PM"], index_col="ID")["Abs_PM"] for p in metadata)
    places = places[~places.index.duplicated(keep="last")].dropna()
    cells = _cells(path, header=None, low_memory=False)
    stations = cells.iloc[:, : len(STATION)].set_axis(STATION, axis=1).assign(source=str(path), row=cells.index + 1)
    main, placed = stations["type"] == "ML", stations["sensor"].isin(places.index)
    if not (main & placed).any():
        files = ", ".join(map(str, metadata))
        raise vsrx.InputError(f"{path} and {files} have no main-line station in common. Are they of the same district?")
    wanted = stations["type"].isin(["ML", "OR", "FR"])
    table.set_aside("not on the main line", stations[~wanted])
    table.set_aside("station not in the metadata", stations[wanted & ~placed])
    stations, cells = stations[wanted & placed], cells[wanted & placed]

    stamps = pd.to_datetime(
        stations["stamp"].str.replace(r"( \d+:\d\d)$", r"\1:00", regex=True), format="%m/%d/%Y %H:%M:%S"
    )
    fits = (cells.shape[1] - len(STATION) - DELAYS) % len(HOURLY_LANE) == 0
    hourly = fits and (stamps.dt.minute == 0).all()
    first, names = (len(STATION) + DELAYS, HOURLY_LANE) if hourly else (len(STATION), LANE)
    stations = stations.drop(columns=["district", "length", "samples"]).assign(
        stamp=stamps,
        duration=3600.0 if hourly else 300.0,
        road=stations["road"].astype("str"),
        x=stations["sensor"].map(places),
    )
    lanes = []
    for number, start in enumerate(range(first, cells.shape[1] - len(names) + 1, len(names)), 1):
        lane = cells.iloc[:, start : start + len(names)].set_axis(names, axis=1).astype(float)
        lanes.append(stations.assign(lane=str(number), **lane).dropna(subset=list(WEB.values()), how="all"))
    totals = stations.drop(index={row for lane in lanes for row in lane.index})  # of the rows that have no lanes
    rows = pd.concat([*lanes, totals]).reindex(columns=[*stations, "lane"])
    return rows.assign(lanes=rows.groupby("sensor")["lane"].transform("nunique"))


def _cells(path: Path, **options: Any) -> pd.DataFrame:
    with vsrx.Reader.open(path) as file:
        return pd.read_csv(file, encoding_errors="replace", **options)
