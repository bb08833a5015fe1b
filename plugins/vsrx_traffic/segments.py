"""Lay a table of road segments out along their carriageways."""

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.application import CORNERS

EARTH = 6_371_000.0  # its radius, in metres


def locate(table: vsrx.Table) -> vsrx.Table:
    """x is each segment's middle, counted from the start of its carriageway's first."""
    rows = table.rows
    if "x" in rows or not {"order", "length"} <= set(rows):
        return table
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, "road", "direction", *CORNERS])))
    if (unknown := rows[["order", "length"]].isna().any(axis=1) & rows[CORNERS].isna().all(axis=None)).any():
        row = rows[unknown].iloc[0]
        raise vsrx.InputError(f"{row['source']}, row {row['row']} lacks a length or an order, which places the rest")
    rows = rows.dropna(subset=["order", "length"]).drop_duplicates([n for n in rows if n != "row"])
    ways = rows.groupby(["road", "direction"], dropna=False)
    rows["x"] = pd.concat([_starts(way) for _, way in ways]) + rows["length"] / 2
    table.rows = rows[[*(name for name in table.rows if name not in ("order", *CORNERS)), "x"]].assign(falling=False)
    table.frame.units["x"], table.frame.factors["x"] = (
        table.frame.units.pop("length"),
        table.frame.factors.pop("length"),
    )
    table.notes.append("Segments follow one another in their order. A reading stands at its segment's middle.")
    return table


def _starts(way: pd.DataFrame) -> pd.Series:
    """Each follows the one before. Coordinates, if there are any, show where segments are missing or overlap."""
    east, north = np.radians(way[CORNERS[::2]].to_numpy(float)), np.radians(way[CORNERS[1::2]].to_numpy(float))
    ends = EARTH * (east * np.cos(np.nan_to_num(north[0, 0])) + 1j * north)  # (segments, 2), in a plane
    lengths, orders = way["length"].to_numpy(), way["order"].to_numpy()
    starts, last = np.zeros(len(way)), None  # `last` is the segment that reaches furthest so far
    for this in np.lexsort([-lengths, orders]):
        if last is not None:
            starts[this] = starts[last] + lengths[last] + _gap(ends[last], ends[this])
        if last is None or starts[this] + lengths[this] > starts[last] + lengths[last]:
            last = this
    return pd.Series(starts - starts.min(), way.index)


def _gap(before: np.ndarray, after: np.ndarray) -> float:
    """From one segment's end to another's start, and negative if that is back the way that they run."""
    step, heading = after[0] - before[1], before[1] - before[0] + after[1] - after[0]
    return float(np.nan_to_num(np.copysign(abs(step), (step * heading.conjugate()).real)))
