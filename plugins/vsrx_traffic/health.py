"""Each station's health on each day, judged against its neighbours and its own other days."""

import warnings

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic import zeros
from vsrx_traffic.course import main_routes
from vsrx_traffic.panel import CONGESTED, DAY, Panel, day_of, wall_clock

MEASURES = ["speed", "flow", "density", "occupancy"]
COUNTS = ["flow", "density", "occupancy"]
SPACING = 7.5  # metres of lane for each vehicle in a standing queue
NEARLY_ALL = 0.9
CHANCE = 1e-9  # of a run of equal readings, below which a detector is stuck
CELL, LASTING = 900.0, 3 * 3600.0  # seconds over which stations are compared, and for which a fault must show
ENOUGH = 50  # vehicles in a cell, for counts to be compared
NEIGHBOURS = 3  # on each side, whose median stands for that side
# The factors by which a station may differ from both sides: given its other days, and with only this one. Ramps set
# stations apart, so for counts the second grows with the road's usual step from one to the next, within these bounds.
FROM_ITSELF, FROM_OTHERS = 1.25, (1.35, 2.0)
USUAL_STEPS = 4
LIGHT = 0.6  # of a road's high flows, below which nothing queues


def judge(table: vsrx.Table) -> None:
    """Mask what is faulty, and record it. The direction of travel is settled by now."""
    for route in main_routes(table.graph) if table.graph else [None]:
        if panel := Panel.of(table, route):
            _judge(panel)


def _judge(panel: Panel) -> None:
    table, days, blank = panel.table, day_of(panel.table.frame, panel.t), panel.blank
    live = ~blank & np.isfinite(np.fmax(panel["speed"], panel["flow"]))
    share = _daily(pd.DataFrame(blank).where(blank | live).astype(float), days, "mean")
    due = _daily(pd.DataFrame(panel["flow"]).fillna(np.inf).where(live).median(axis=1) * panel.period, days, "sum")
    _mask(panel, blank & (share >= NEARLY_ALL) & (due[:, None] >= zeros.QUIET), MEASURES, "dead")
    missing, standing, closed = zeros.explain(panel)
    _mask(panel, missing, MEASURES, "zeros from an outage")

    counts, speeds = _repeated(panel["flow"]), _repeated(panel["speed"])
    _mask(panel, counts & speeds, MEASURES, "stuck")
    _mask(panel, counts, COUNTS, "stuck")
    _mask(panel, _unmoved(panel["speed"], speeds), ["speed", "density"], "stuck")
    for own_days in [True] if table.graph else [False, True]:  # junctions set stations apart at will
        for sides in (2, 1):
            odd = _odd_counts(panel, days, own_days, sides)
            _mask(panel, odd < 0, COUNTS, "undercounting")
            _mask(panel, odd > 0, COUNTS, "overcounting")
    _mask(panel, _odd_speeds(panel, days), ["speed", "density"], "too slow")
    _stand(table, panel.chosen(standing))
    _clear(table, panel.chosen(closed))


def record(table: vsrx.Table, rows: pd.DataFrame, reason: str) -> None:
    """Keep a fault for each station and day among these rows."""
    rows = rows[rows["sensor"] != ""]
    groups = rows.groupby(["sensor", day_of(table.frame, rows["t"].to_numpy())])
    found = groups.agg(x=("x", "first"), start=("t", "min"), end=("t", "max"), readings=("t", "nunique"))
    table.faults += [vsrx.Fault(**own, reason=reason) for own in found.reset_index("sensor").to_dict("records")]


def _mask(panel: Panel, cells: np.ndarray, names: list[str], reason: str) -> None:
    table, chosen = panel.table, panel.chosen(cells)
    if (chosen := chosen & table.rows[names[0]].notna().to_numpy() if names != MEASURES else chosen).any():
        record(table, table.rows[chosen], reason)
        table.set_aside(f"of faulty stations ({reason})", table.rows[chosen])
        table.rows.loc[chosen, names] = np.nan


def _stand(table: vsrx.Table, chosen: np.ndarray) -> None:
    if chosen.any():
        table.rows.loc[chosen, "speed"] = 0.0
        table.rows.loc[chosen, "density"] = (table.rows["lanes"] / SPACING).where(table.rows["flow"].notna())
        table.notes.append(f"{chosen.sum():,} readings of zero are a standing queue, by the stations around them.")


def _clear(table: vsrx.Table, chosen: np.ndarray) -> None:
    """Nothing slows a vehicle on an empty road. With no speed there, the jam beside it would spread over it."""
    if chosen.any():
        free = table.rows.groupby("sensor")["speed"].transform("quantile", 0.85)
        table.rows.loc[chosen, "speed"], table.rows.loc[chosen, "density"] = free[chosen], 0.0


def _daily(values: pd.DataFrame | pd.Series, days: np.ndarray, how: str) -> np.ndarray:
    return np.asarray(values.groupby(days).transform(how))


def _repeated(values: np.ndarray) -> np.ndarray:
    """Runs of one value, other than zero, that are too long for how seldom these stations repeat themselves."""
    table = pd.DataFrame(values).where(values > 0)
    same = table.diff().eq(0).where(table.diff().notna()).astype(float)
    rate = np.clip(same.mean().quantile(0.25), 0.05, 1 - 1e-9)
    runs = same.ne(1).cumsum().to_numpy() + len(values) * np.arange(values.shape[1])
    return np.asarray(np.bincount(runs.ravel())[runs] > np.log(CHANCE) / np.log(rate) + 1)


def _unmoved(speed: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    """Of runs of one speed, those that the neighbours belie. On an empty road, some detectors give a default."""
    table = pd.DataFrame(speed)
    beside = pd.concat([table.shift(1, axis=1), table.shift(-1, axis=1)]).groupby(level=0).mean()
    runs = pd.DataFrame(~repeated | (table.diff() != 0)).cumsum().to_numpy() + len(speed) * np.arange(speed.shape[1])
    apart = (beside / table - 1).abs().to_numpy()[repeated]
    belied = np.zeros_like(repeated)
    belied[repeated] = pd.Series(apart).groupby(runs[repeated]).transform("max") > FROM_ITSELF - 1
    return belied


def _cells(panel: Panel, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """A quantity's means over cells of time that its station mostly read, and the cell of each of the panel's times."""
    cell = np.unique((panel.t - panel.t[0] + panel.period / 2) // max(CELL, panel.period), return_inverse=True)[1]
    groups = pd.DataFrame(panel[name]).groupby(cell)
    return groups.mean().where(groups.count().ge(groups.size() / 2, axis=0)), cell


def _sides(values: np.ndarray) -> np.ndarray:
    """(2, times, stations): the medians of the stations upstream and downstream."""
    padded, count = np.pad(values, [(0, 0), (NEIGHBOURS, NEIGHBOURS)], constant_values=np.nan), values.shape[1]
    shifted = np.stack([padded[:, k : k + count] for k in range(2 * NEIGHBOURS + 1)])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a side with no reading
        return np.stack([np.nanmedian(shifted[:NEIGHBOURS], 0), np.nanmedian(shifted[NEIGHBOURS + 1 :], 0)])


def _odd_counts(panel: Panel, days: np.ndarray, own_days: bool, sides: int) -> np.ndarray:
    """-1 or 1 where a station counts too few or too many. Vehicles are conserved, so a ramp sets it apart from only
    one side. A station with only one is allowed twice as much, and so is a fault that lasts only part of a day."""
    flow, cell = _cells(panel, "flow")
    day, length = pd.Series(days).groupby(cell).first().to_numpy(), max(CELL, panel.period)
    logs = np.log(flow.where(flow > 0))
    if own_days:
        usual = logs.sub(logs.median(axis=1), axis=0).median()
        hour = pd.Series(wall_clock(panel.table.frame, panel.t) % DAY // length).groupby(cell).first()
        same_hour = logs.sub((logs - usual).median(axis=1), axis=0).groupby(hour)
        logs, limit = logs - same_hour.transform("median").where(same_hour.transform("count") > 2), np.log(FROM_ITSELF)
    else:
        steps = logs.dropna(axis=1, how="all").diff(axis=1).median().abs()
        limit = np.clip(np.nan_to_num(USUAL_STEPS * steps.quantile(0.4, "lower")), *np.log(FROM_OTHERS))
    apart = logs.to_numpy() - _sides(logs.to_numpy())
    judged = (np.isfinite(apart).sum(0) == sides) & (np.fmax(*_sides(flow.to_numpy())) * length >= ENOUGH)
    judged &= logs.count(axis=1).to_numpy()[:, None] > 2
    least = (np.fmin(*apart).clip(0) + np.fmax(*apart).clip(None, 0)) / (limit * (3 - sides))
    found = np.zeros(least.shape, int)
    for sign in (-1, 1):
        odd, far = judged & (sign * least > 1), judged & (sign * least > 2)
        count, lasting, among = (_daily(pd.DataFrame(cells), day, "sum") for cells in (odd, far, judged))
        found += sign * ((count > np.maximum(among / 2, 1)) | (odd & (lasting * length >= LASTING) & own_days))
    return np.asarray(found[cell])


def _odd_speeds(panel: Panel, days: np.ndarray) -> np.ndarray:
    """The days on which a station is slow between free ones when no queue could be: in light traffic, or throughout."""
    (speed, cell), (flow, _) = _cells(panel, "speed"), _cells(panel, "flow")
    day, length = pd.Series(days).groupby(cell).first().to_numpy(), max(CELL, panel.period)
    beside = np.minimum(*_sides(speed.to_numpy()))
    judged = (beside > 1.5 * CONGESTED) & (speed > 0).to_numpy()
    slow, demand = judged & (speed.to_numpy() * FROM_ITSELF**2 < beside), flow.median(axis=1)
    light = slow & (demand < LIGHT * demand.quantile(0.95)).to_numpy()[:, None]
    in_light, always, among = (_daily(pd.DataFrame(cells), day, "sum") * length for cells in (light, slow, judged))
    return np.asarray((in_light >= LASTING) | (always >= np.maximum(NEARLY_ALL * among, 3 * LASTING)))[cell]
