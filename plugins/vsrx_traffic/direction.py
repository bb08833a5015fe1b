"""Which way the traffic goes. Jams run against it, and in free flow platoons run with it."""

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.neighbours import WAVE
from vsrx_traffic.panel import CONGESTED, Panel

FREE, PLATOON = 80 / 3.6, 100 / 3.6  # a speed that is surely free, and the usual one
SURE, SURER = 3.5, 5.0  # standard deviations from no direction: to take one, and to overrule one that is stated
MOST_PAIRS_AGAINST = 0.3  # one station's wrong clock sways only the pairs that it is in
FURTHEST = 4000.0  # metres, beyond which two stations share too little


def settle(table: vsrx.Table, along_tracks: float) -> None:
    """Take the direction that the readings show. `along_tracks` is 1 if probes go the way assumed, or -1 if not."""
    frame, (sign, signs) = table.frame, (along_tracks, "the probes' tracks") if along_tracks else _shown(table)
    if sign < 0 and table.directed:
        raise vsrx.InputError(
            f"by {signs}, positions in these data {'rise' if frame.falling else 'fall'} in the direction of travel. "
            f"Set data.falling={str(not frame.falling).lower()}, or application.check_direction=false to go on."
        )
    frame.falling ^= bool(sign < 0)
    way = f"toward {'lower' if frame.falling else 'higher'} positions"
    if sign:
        table.notes.append(f"Traffic moves {way}, by {signs}.")
    elif not table.directed:
        table.warnings.append(
            f"The direction of travel is not confirmed: these data do not show it. Traffic is taken to move {way}. "
            "If it goes the other way, bottlenecks and trips are wrong. Set data.falling to true or false."
        )


def _shown(table: vsrx.Table) -> tuple[float, str]:
    if (panel := Panel.of(table)) is None:
        return 0, ""
    speed, flow = (np.where(panel.blank, np.nan, panel[name]) for name in ("speed", "flow"))
    scores = {
        "the waves and growth of queues": -_lead(panel, np.minimum(speed, (CONGESTED + FREE) / 2), WAVE),
        "the lags of free flow": _lead(panel, np.where(speed < FREE, np.nan, flow), PLATOON),
    }
    strongest, weakest = sorted(scores.values(), key=abs, reverse=True)
    needed = SURER if table.directed and strongest < 0 else SURE
    if max(abs(strongest + weakest) / np.sqrt(2), abs(strongest)) < needed or np.sign(strongest) * weakest < -SURE / 2:
        return 0, ""
    return np.sign(strongest), " and ".join(name for name, z in scores.items() if z * np.sign(strongest) > SURE / 2)


def _lead(panel: Panel, values: np.ndarray, speed: float) -> float:
    """How surely changes reach each station after one upstream, and not before it, in standard deviations."""
    slots, pairs = ((panel.t - panel.t[0]) / panel.period).round().astype(int), []
    for near, x in enumerate(panel.x[:-1]):
        far = min(np.searchsorted(panel.x, x + speed * panel.period / 4), len(panel.x) - 1)
        if speed * panel.period / 20 < panel.x[far] - x <= FURTHEST:
            lag = max(1, round((panel.x[far] - x) / speed / panel.period))
            both = pd.DataFrame(values[:, [near, far]], slots).rolling(width := max(1, lag // 2)).mean()
            change = both - both.reindex(slots - width).to_numpy()
            change = np.tanh(change / np.sqrt((change[change != 0] ** 2).mean()))
            later = change.reindex(slots + lag).to_numpy()
            # Stretches of two lags are about independent.
            pairs.append((change[0] * later[:, 1] - change[1] * later[:, 0]).groupby(slots // (2 * lag)).sum())
    sums = np.array([terms.sum() for terms in pairs])
    if not sums.any() or (sums[sums != 0] * sums.sum() < 0).mean() > MOST_PAIRS_AGAINST:
        return 0.0
    return float(sums.sum() / np.linalg.norm(pd.concat(pairs)))
