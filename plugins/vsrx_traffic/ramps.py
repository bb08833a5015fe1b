"""Ramps beside one road: their counts, and what they say of the flow between its stations."""

from itertools import product

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.panel import Panel

JOINING, LEAVING = r"(?i)or|(on|entry)[ _-]?ramp", r"(?i)fr|(off|exit)[ _-]?ramp"  # PeMS's codes, and plain words
COUNTED, GUESSED = 0.2, 0.8  # the share by which a ramp's mean flow may be off, with a count and without
# What the stations' means choose among, as shares of the usual one: their own bias, and the change over a kilometre
# that no ramp explains.
BIASES, DRIFTS = (0.003, 0.02, 0.05, 0.1, 0.15), (0.003, 0.02, 0.05, 0.1)
STORED, MISCOUNTED = 0.13, 40  # vehicles in a metre of a jammed lane, and by which counts may drift besides
BALANCED = 0.9  # the share of the gaps between stations that must hold no more than that


def sources(rows: pd.DataFrame, listed: pd.DataFrame | None) -> pd.DataFrame | None:
    """As `Observations.sources` has them, from rows with a `type`, and from sensors that are listed but never read."""
    rows = pd.concat([rows, listed]).reindex(columns=["t", "x", "sensor", "station", "type", "lane", "flow", "imputed"])
    kind = rows["type"].astype("str")
    sign = 1.0 * kind.str.fullmatch(JOINING) - kind.str.fullmatch(LEAVING)
    name = rows["station"].astype("str").fillna(rows["sensor"].astype("str")).fillna(rows["x"].astype("str"))
    wrong = (rows["flow"] < 0) | rows["imputed"].astype("str").str.lower().isin(["1", "true", "yes", "y"])
    rows = rows.assign(sign=sign, sensor=name, rate=rows["flow"].mask(wrong))[(sign != 0) & rows["x"].notna()]
    rows = rows.drop_duplicates(["t", "sensor", "x", "lane", "rate"])
    found = rows.groupby(["sensor", "sign", "t"], dropna=False).agg(
        x=("x", "median"), rate=("rate", "mean"), lanes=("rate", "size")
    )
    found["rate"] *= found.pop("lanes")
    return found.reset_index() if len(found) else None


def levels(stations: pd.Series, ramps: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The mean flow along the road, and its variance, by x, from the stations' means and the ramps'.

    It steps at each ramp, and drifts between them. A ramp with no count is like the others of its kind. Stations are
    trusted as far as they agree with that, so a biased one is corrected.
    """
    own = ramps.groupby(["sensor", "sign"]).agg(x=("x", "first"), rate=("rate", "mean")).reset_index()
    usual, read = stations.median(), own["rate"] > 0
    rate = (
        own["rate"]
        .where(read)
        .fillna(own["rate"].where(read).groupby(own["sign"]).transform("median"))
        .fillna(0.1 * usual)
    )
    x = np.unique(np.concatenate([stations.index, own["x"] - 1, own["x"] + 1]))
    at, steps = np.searchsorted(x, stations.index), (own["x"].to_numpy() < x[:, None]) * (own["sign"] * rate).to_numpy()
    mean, anomalies = steps.sum(1), stations.to_numpy() - steps.sum(1)[at]
    doubts = (steps * np.where(read, COUNTED, GUESSED) ** 2) @ steps.T + (10 * usual) ** 2

    def model(bias: float, drift: float) -> tuple[float, np.ndarray, np.ndarray]:
        prior = doubts + (drift * usual) ** 2 * (np.minimum.outer(x, x) - x[0]) / 1000
        among = prior[np.ix_(at, at)] + (bias * usual) ** 2 * np.eye(len(at))
        weights = np.linalg.solve(among, prior[at])
        misfit = np.linalg.slogdet(among)[1] + anomalies @ np.linalg.solve(among, anomalies)
        return misfit, mean + anomalies @ weights, prior.diagonal() - (weights * prior[at]).sum(0) + (bias * usual) ** 2

    misfits, means, variances = map(np.array, zip(*(model(*pair) for pair in product(BIASES, DRIFTS)), strict=True))
    # Counts are right unless the record shows otherwise, which a few stations cannot.
    weights = np.exp((misfits.min() - misfits) / 2) / np.repeat(BIASES, len(DRIFTS))
    return pd.Series(np.average(means, 0, weights).clip(0.05 * usual), x), pd.Series(
        np.average(variances, 0, weights), x
    )


def widths(table: vsrx.Table) -> pd.Series | None:
    """The stations' lanes by x, if those are known and the counts bear out conservation.

    Once its bias is taken out, what has entered a gap between stations less what has left must fit on its lanes.
    A gap with a ramp that is not counted says nothing either way.
    """
    if table.sources is None or not (panel := Panel.of(table)) or table.rows["lanes"].isna().any():
        return None
    sign, lanes = -1 if table.frame.falling else 1, np.nanmedian(panel["lanes"], 0)
    ramps = table.sources.assign(
        gap=np.searchsorted(panel.x, sign * table.sources["x"]) - 1,
        slot=np.searchsorted(panel.t + panel.period / 2, table.sources["t"]),
        net=table.sources["sign"] * table.sources["rate"],
    )
    flow, fits = panel["flow"], []
    for gap, length in enumerate(np.diff(panel.x)):
        own = ramps[ramps["gap"] == gap].groupby(["sensor", "sign"])
        joined = sum(rows.groupby("slot")["net"].mean().reindex(range(len(flow))).to_numpy() for _, rows in own)
        net = flow[:, gap] + joined - flow[:, gap + 1]
        if (read := np.isfinite(net)).mean() > 0.5 and (own["rate"].max() > 0).all():
            stored, passed = (panel.period * v[read].cumsum() for v in (net, flow[:, gap] + 1e-9))
            room = STORED * lanes[gap : gap + 2].max() * length + MISCOUNTED
            fits.append(np.ptp(stored - stored[-1] * passed / passed[-1]) < room)
    return pd.Series(lanes, sign * panel.x).groupby(level=0).max() if fits and np.mean(fits) >= BALANCED else None


def note(table: vsrx.Table) -> list[str]:
    if table.sources is None:
        return []
    read = table.sources.groupby("sensor")["rate"].max() > 0
    unread = f" {(~read).sum()} of them count nothing, and are estimated." * (not read.all())
    return [f"Ramps set the flow between the stations: {', '.join(read.index)}.{unread}"]
