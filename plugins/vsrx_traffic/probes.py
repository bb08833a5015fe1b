"""Probes' speeds, checked against their own positions and against the stations."""

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.neighbours import WAVE

APART = 1.4  # lorries and single lanes differ from the mean by less, and no two units of speed do
LONGEST_STEP = 120.0  # seconds between two reports of one drive
LEAST_DRIVE = 100.0  # metres, below which a track says nothing
ABREAST, ENOUGH = 300.0, 20  # metres within which a probe is compared with a station, and how many must be
SPEEDS = ("m/s", "km/h", "mph", "ft/s")


def heading(table: vsrx.Table) -> float:
    """1 if the tracks run the way that is assumed, -1 if they run against it, and 0 if they do not say."""
    moved = _drives(table)["moved"] * (-1 if table.frame.falling else 1)
    return float(np.sign(moved).mean().round()) if len(moved) and abs(np.sign(moved).mean()) > 0.6 else 0


def check(table: vsrx.Table) -> None:
    """Refuse a file whose probes are off as a whole, and set aside a vehicle that is off alone."""
    drives = _drives(table)
    ratios = (drives["moved"].abs() / drives["reported"].where(drives["reported"] > 0)).dropna()
    for source, ratio in ratios.groupby("source").median().items():
        _refuse_apart(table, str(source), ratio, "their own positions")
    tracks = pd.MultiIndex.from_frame(table.rows.reindex(columns=["source", "track"]))
    against = drives["moved"] * (-1 if table.frame.falling else 1) < 0
    off = tracks.isin(ratios.index[~ratios.between(1 / APART, APART)])
    backward = tracks.isin(drives.index[against]) if table.directed or heading(table) else np.zeros_like(off)
    table.drop("of a probe that goes the other way", backward)
    table.drop("of a probe whose speeds belie its positions", off[~backward])
    _beside_stations(table)


def _drives(table: vsrx.Table) -> pd.DataFrame:
    """By source and track, how far it moved, and how far its speeds would have taken it."""
    rows = table.rows.reindex(columns=["source", "track", "t", "x", "speed"]).dropna(subset="track").sort_values("t")
    tracks = rows.groupby(["source", "track"])
    steps = tracks[["t", "x", "speed"]].diff()
    rows = rows.assign(moved=steps["x"], reported=(rows["speed"] - steps["speed"] / 2) * steps["t"])
    rows = rows[steps["t"].between(1e-3, LONGEST_STEP) & (rows["reported"].notna() | rows["speed"].isna().all())]
    drives = rows.groupby(["source", "track"])[["moved", "reported"]].sum()
    return drives[drives["moved"].abs() > LEAST_DRIVE]


def _beside_stations(table: vsrx.Table) -> None:
    from scipy.spatial import KDTree

    rows = table.rows[table.rows["speed"] > 0]
    probes, stations = rows[rows["sensor"] == ""], rows[rows["sensor"] != ""]
    if len(probes) and len(stations):
        scale = [max(vsrx.Observations(stations.sort_values("t"), table.frame).period / 2, ABREAST / WAVE), ABREAST]
        distances, nearest = KDTree(stations[["t", "x"]] / scale).query(probes[["t", "x"]] / scale, p=np.inf)
        ratios = (stations["speed"].to_numpy()[nearest] / probes["speed"])[distances <= 1].groupby(probes["source"])
        for source, ratio in ratios.median()[ratios.size() >= ENOUGH].items():
            _refuse_apart(table, str(source), ratio, "the stations that they pass")


def _refuse_apart(table: vsrx.Table, source: str, ratio: float, witness: str) -> None:
    if not 1 / APART < ratio < APART:
        unit = table.frame.factors["speed"]
        fitting = [name for name in SPEEDS if abs(np.log(table.frame.si(name) / unit / ratio)) < 0.08]
        hint = f" Speeds in {fitting[0]} that are headed {table.frame.units['speed']} would do that." if fitting else ""
        raise vsrx.InputError(
            f"the probes in {source} go {ratio:.2g} times as fast by {witness} as by their speeds.{hint} "
            "Check the units of speed, x and t."
        )
