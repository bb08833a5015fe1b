"""Detector health, and checks on what the readings say together."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import vsrx
from vsrx_traffic.estimators import WAVE

CONGESTED = 55 / 3.6
AT = " at station "  # in a reason for masking readings, before the name of the station at fault


def runs_backwards(rows: pd.DataFrame) -> bool:
    """Whether a slow reading is clearly more like those a wave later downstream than those a wave earlier."""
    rows = rows.dropna(subset="speed")
    points, speed = rows[["t", "x"]].to_numpy() / [1, WAVE], rows["speed"].to_numpy()
    slow = np.flatnonzero(speed < CONGESTED)
    if len(slow) < 100:
        return False
    slow, tree = slow[:: len(slow) // 5000 + 1], KDTree(points)
    fixed = rows[rows["sensor"] != ""].sort_values("t")
    period = np.nan_to_num(fixed.groupby("sensor")["t"].diff().median(), nan=10.0)
    gap = np.median(np.diff(np.unique(fixed["x"]))) / WAVE if fixed["x"].nunique() > 1 else 30.0
    reach = points[tree.query(points[slow] + [0, max(gap, period)])[1], 1] - points[slow, 1]
    (near_a, earlier), (near_b, later) = (tree.query(points[slow] + reach[:, None] * [sign, 1]) for sign in (-1, 1))
    paired = (reach > period / 2) & (np.maximum(near_a, near_b) <= period)
    if paired.sum() < 100:
        return False
    upstream, downstream = (np.var(speed[other[paired]] - speed[slow[paired]]) for other in (earlier, later))
    return bool(downstream < 0.7 * upstream)


def inspect(observations: vsrx.Observations) -> list[vsrx.Section]:
    sections = []
    if len(observations.stations):
        table = stations(observations)
        suspects = table["sensor"][table["suspect"] != ""].tolist()
        text = "No station looks suspect."
        if suspects:
            text = f"Suspect stations: {', '.join(suspects)}. They are used unless listed under data.exclude."
        sections.append(vsrx.Section("Detector health", text, {"health": table}))
    if {"flow", "density"} <= set(observations.quantities):
        sections.append(vsrx.Section("Flow against density", figures=[partial(scatter, observations)]))
    return sections


def stations(observations: vsrx.Observations) -> pd.DataFrame:
    """Each station's count against its upstream neighbour's, and why it is suspect, if it is."""
    order, fixed = observations.stations.index, observations.rows[observations.rows["sensor"] != ""]
    rows = fixed.reindex(columns=["t", "sensor", "speed", "flow"])
    rows["t"] = ((rows["t"] - rows["t"].min()) / observations.period).round()
    wide = rows.groupby(["t", "sensor"]).mean().unstack()
    speed, flow = (wide[name].reindex(columns=order) for name in ("speed", "flow"))

    def ratio(values: pd.DataFrame, step: int) -> pd.Series:
        """To a neighbour's sum, over the times that both have."""
        other = values.shift(step, axis=1)
        return values.where(other.notna()).sum() / other.where(values.notna()).sum(min_count=1)

    def apart(values: pd.DataFrame, factor: float) -> pd.Series:
        both = pd.concat([ratio(values, 1), ratio(values, -1)], axis=1)
        return (both > factor).all(axis=1) | (both < 1 / factor).all(axis=1)

    def out_of_step(values: pd.DataFrame) -> pd.Series:
        """Its slow changes follow neither neighbour's, though theirs follow each other's."""
        slow = values.rolling(max(1, round(600 / observations.period)), min_periods=1).mean()
        before, after = slow.shift(1, axis=1), slow.shift(-1, axis=1)
        own = np.fmin((slow - before).abs().mean(), (slow - after).abs().mean())
        return (own > 1.5 * (before - after).abs().mean()) & (own > 0.15 * slow.mean())

    readings = np.fmax(speed.count(), flow.count())
    with np.errstate(all="ignore"):
        reasons = {
            "counts far from both neighbours'": apart(flow, 1.35) | out_of_step(flow),
            "speeds far from both neighbours'": apart(speed, 1.25) | out_of_step(speed),
            "stuck": ((speed.nunique() == 1) & (speed.count() > 10)) | ((flow.nunique() == 1) & (flow.count() > 10)),
            "impossible readings": order.to_series().isin([why.partition(AT)[2] for why in observations.masked]),
            "mostly missing": readings < 0.5 * readings.max(),
        }
    suspect = ["; ".join(reason for reason, found in reasons.items() if found[sensor]) for sensor in order]
    imbalance = (100 * (ratio(flow, 1) - 1)).replace(np.inf, np.nan).to_numpy()
    return pd.DataFrame({"sensor": order, "count over upstream neighbour's [%]": imbalance, "suspect": suspect})


def scatter(observations: vsrx.Observations, curve: tuple[np.ndarray, np.ndarray] | None = None) -> Figure:
    frame, rows = observations.frame, observations.rows
    rows = rows.sample(min(len(rows), 8000), random_state=0)
    figure, ((axes,),) = vsrx.plots.canvas(height=4)
    axes.plot(frame.show("density", rows["density"]), frame.show("flow", rows["flow"]), ".", markersize=2, alpha=0.4)
    if curve:
        axes.plot(frame.show("density", curve[0]), frame.show("flow", curve[1]), "k", label="learned diagram")
        axes.legend(loc="upper right")
    axes.set(xlabel=frame.header("density"), ylabel=frame.header("flow"), xlim=0, ylim=0)
    return figure
