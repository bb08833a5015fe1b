"""PeMS's two formats. Both stamp the start of an interval in Pacific time, and count postmiles north and east."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import pandas as pd
from python_calamine import CalamineWorkbook

import vsrx

MILE, MPH, INTERVAL = 1609.344, 0.44704, 300.0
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
LANE = ["samples", "flow", "occupancy", "speed", "observed"]
WEB = {"AggFlow": "flow", "AggSpeed": "speed", "AggOccupancy": "occupancy"}


def kind_of(path: Path) -> str | None:
    if path.suffix.lower() in (".xlsx", ".xls"):
        return "web" if DESCRIPTION in CalamineWorkbook.from_path(path).sheet_names else None
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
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
                parts.append(_stamped(rows, path, frame, data))
    if not parts:
        raise vsrx.InputError(f"{paths[0]} is PeMS metadata. Give the station five-minute file too.")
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


def _stamped(rows: pd.DataFrame, path: Path, frame: vsrx.Frame, data: vsrx.Data) -> pd.DataFrame:
    def refuse(bad: pd.Series, why: str) -> NoReturn:
        raise vsrx.InputError(f"{path}, row {rows['row'][bad.idxmax()]}, its time: {rows['stamp'][bad.idxmax()]} {why}")

    rows = rows.reset_index(drop=True)
    moments = frame.localise(rows["stamp"], rows.groupby(list(rows.filter(["sensor", "lane"]))).ngroup(), refuse)
    start = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return rows.assign(t=start + INTERVAL / 2 + data.offset, duration=INTERVAL, source=str(path))


def _web(path: Path) -> pd.DataFrame:
    """One quantity of one day. The day and the carriageway are only on the second sheet."""
    cells, *_ = (sheets := pd.read_excel(path, sheet_name=None, engine="calamine")).values()
    about = sheets[DESCRIPTION].set_index(sheets[DESCRIPTION].columns[1]).iloc[:, 1]
    if not (quantity := [header for header in WEB if header in cells]):
        raise vsrx.InputError(f"{path} is a PeMS report of neither flow, speed nor occupancy")
    road, _, direction = about["Segment Name"].rpartition("-")
    clock = pd.to_timedelta(cells["Time"].astype("str").str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True))
    return pd.DataFrame(
        {
            "row": cells.index + 2,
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
    """The main line's lanes, placed by the metadata."""
    if not metadata:
        raise vsrx.InputError(f"{path} has no positions. Give the district's station metadata file too.")
    places = pd.concat(pd.read_csv(p, sep="\t", usecols=["ID", "Abs_PM", "Lanes"], index_col="ID") for p in metadata)
    places = places[~places.index.duplicated(keep="last")]
    cells = pd.read_csv(path, header=None, low_memory=False)
    stations = cells.iloc[:, : len(STATION)].set_axis(STATION, axis=1)
    main = stations["type"] == "ML"
    placed = stations["sensor"].isin(places["Abs_PM"].dropna().index)
    if not (main & placed).any():
        names = ", ".join(map(str, metadata))
        raise vsrx.InputError(f"{path} and {names} have no main-line station in common. Are they of the same district?")
    table.count("not on the main line", (~main).sum())
    table.count("station not in the metadata", (main & ~placed).sum())
    stations, cells = stations[main & placed], cells[main & placed]
    shared = stations[["sensor", "direction"]].assign(
        row=stations.index + 1,
        stamp=pd.to_datetime(stations["stamp"], format="mixed"),
        road=stations["road"].astype("str"),
        x=stations["sensor"].map(places["Abs_PM"]),
        lanes=stations["sensor"].map(places["Lanes"]),
    )
    lanes = []
    for number, first in enumerate(range(len(STATION), cells.shape[1] - len(LANE) + 1, len(LANE)), 1):
        lane = cells.iloc[:, first : first + len(LANE)].set_axis(LANE, axis=1).astype(float)
        lanes.append(shared.assign(lane=str(number), **lane).dropna(subset=["flow", "speed", "occupancy"], how="all"))
    return pd.concat(lanes)
