"""Time marching: train on a window of time that grows from the start to the whole horizon."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

import vsrx

if TYPE_CHECKING:
    from torch import Tensor


class TimeMarching(vsrx.Curriculum):
    """Ignore the residuals and the readings beyond a front that moves forward in time."""

    first: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of the horizon that is open at the start."""
    until: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of training after which all of it is."""

    def on_start(self, fit: vsrx.Fit) -> None:
        self.state["front"] = fit.anchors.new_tensor(self.first)

    def weigh_residuals(self, batch: vsrx.Batch) -> Tensor:
        return self._open(batch.anchors)

    def weigh_data(self, points: Tensor, misfits: Tensor) -> Tensor:
        return self._open(points)

    def on_epoch(self, fit: vsrx.Fit) -> None:
        front = min(1, self.first + (1 - self.first) * fit.progress / self.until)
        self.state["front"].fill_(front)
        fit.log("time-marching/front", front)
        if front < 1:
            fit.veto_stop()

    def _open(self, points: Tensor) -> Tensor:
        return points[:, -1].le(self.state["front"]).to(points.dtype)


def register(add: vsrx.Add) -> None:
    add("time-marching", TimeMarching)
