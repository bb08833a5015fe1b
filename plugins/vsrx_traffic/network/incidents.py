"""Incidents: times at which the fits hold traffic up between two stations, with no lane drop to explain it."""

from typing import Any

import numpy as np
import pandas as pd

import vsrx

LIKELY = 0.5  # more than this share of the fits must find one
COLUMNS = dict.fromkeys(["x", "from", "to", "start", "end", "passed", "vehicles", "share"], float)


def incidents_of(run: vsrx.Run) -> pd.DataFrame:
    """Each member of each window records its own. Those in one gap that overlap in time are one."""
    events = run.events.reindex(columns=["event", "window", "member", *COLUMNS])
    if not len(rows := events[events["event"] == "incident"].sort_values(["from", "to", "start"])):
        return pd.DataFrame(columns=[*COLUMNS]).astype(COLUMNS)
    reached = rows.groupby(["from", "to"], dropna=False)["end"].transform(lambda ends: ends.cummax().shift())
    found: list[dict[str, Any]] = []
    for _, own in rows.groupby((~(rows["start"] <= reached)).cumsum()):
        share = own.groupby("member")["share"].max().sum() / run.manifest.members
        spans = own.groupby("member").agg({"start": "min", "end": "max"}).mean()
        means = {name: np.average(own[name], weights=own["share"]) for name in ("passed", "vehicles")}
        found.append(own.loc[own["share"].idxmax()].to_dict() | spans.to_dict() | means | {"share": share})
    table = pd.DataFrame(found)[[*COLUMNS]].astype(COLUMNS)
    return table[table["share"] > LIKELY].sort_values("start", ignore_index=True)
