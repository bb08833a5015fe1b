"""Whether a run of zeros is a quiet road, a closure, a standing jam, or detectors that have stopped."""

import numpy as np
import pandas as pd
from scipy import ndimage

from vsrx_traffic.panel import CONGESTED, Panel

AROUND = 900.0  # seconds before and after a run that show what it interrupts
QUIET = 30  # vehicles: if fewer were due, chance explains it
BRIEF = 300.0  # seconds, for which a jam may stand without starving the next station


def explain(panel: Panel) -> np.ndarray:
    """(3, times, stations): the zeros that are no readings, those of a standing jam, and those of a closed road."""
    blank, speed, flow = panel.blank, panel["speed"], panel["flow"]
    labels, count = ndimage.label(blank)
    width = max(1, round(AROUND / panel.period))
    demand = pd.DataFrame(flow).mean(axis=1).rolling(width, min_periods=1).mean()
    due = demand.rolling(4 * width + 1, min_periods=1, center=True).max().fillna(np.inf) * panel.period
    missed = ndimage.sum_labels(
        np.broadcast_to(due.clip(upper=QUIET).to_numpy()[:, None], blank.shape), labels, range(1, count + 1)
    )
    missing, standing, closed = found = np.zeros((3, *blank.shape), bool)
    for number, box in enumerate(ndimage.find_objects(labels)):
        if missed[number] >= QUIET:
            run = Run(panel, speed, flow, box, labels[box] == number + 1)
            if run.is_real():
                standing[box] |= run.cells & run.queued
                closed[box] |= run.cells & ~run.queued & (flow[box] == 0)
            else:
                missing[box] |= run.cells
    return found


class Run:
    """Zeros that touch in time or place, within a box of the panel."""

    def __init__(
        self, panel: Panel, speed: np.ndarray, flow: np.ndarray, box: tuple[slice, slice], cells: np.ndarray
    ) -> None:
        (self.times, self.places), self.panel, self.speed, self.flow, self.cells = box, panel, speed, flow, cells
        self.start, self.end = panel.t[self.times][[0, -1]]
        stations = np.arange(len(panel.x))[self.places]
        first, last = self.times.start + cells.argmax(0), self.times.stop - 1 - cells[::-1].argmax(0)
        around = np.stack([first - 1, last + 1])
        sides = np.where((around >= 0) & (around < len(speed)), speed[around.clip(0, len(speed) - 1), stations], np.nan)
        self.slow = np.fmax(*sides) < CONGESTED  # both before and after
        self.later = np.append(first[:-1] > first[1:], False)  # than the next station downstream, as a jam grows
        self.fills = (
            len(last) > 2 and (np.diff(last) > 0).mean() > 0.5 and (np.diff(last) >= 0).all()
        )  # as an empty road does
        self.alike = len(stations) > 1 and np.ptp(first) == np.ptp(last) == 0
        self.queued = self.later | (np.fmin(*sides) < CONGESTED)

    def is_real(self) -> bool:
        """A blockage starves the road below it and jams the road above. Detectors that stop do neither."""
        above = self._live(range(self.places.start - 1, -1, -1))
        below = self._live(range(self.places.stop, len(self.panel.x)))
        if below is not None and np.isfinite(self.flow[self.times, below]).any():
            brief = self.end - self.start < BRIEF and self.slow.all() and not self.alike
            return self._halves(self.flow, below) or bool(brief or self.fills)
        jams = above is not None and (self._halves(self.flow, above) or self._halves(self.speed, above, whole=True))
        return bool(jams or self.later.any() or self.fills or (self.slow.all() and not self.alike))

    def _live(self, stations: range) -> int | None:
        read = (s for s in stations if np.isfinite(np.fmax(self.flow[self.times, s], self.speed[self.times, s])).any())
        return next(read, None)

    def _halves(self, values: np.ndarray, station: int, whole: bool = False) -> bool:
        """Whether a station's readings fall by half as the run begins, or with `whole` by its end."""
        t, reach = self.panel.t, max(AROUND, self.panel.period)
        before = slice(t.searchsorted(self.start - reach), self.times.start)
        during = slice(self.times.start, min(self.times.stop, t.searchsorted(self.start + reach, "right")))
        during = slice(max(self.times.start, t.searchsorted(self.end - reach)), self.times.stop) if whole else during
        return bool(pd.Series(values[during, station]).median() < pd.Series(values[before, station]).median() / 2)
