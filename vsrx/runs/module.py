"""A run as one differentiable torch module, in the user's units."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vsrx.base.errors import InputError, nearest
from vsrx.base.process import own_torch
from vsrx.data.coverage import SLACK, Span
from vsrx.geometry.cut import lattice
from vsrx.geometry.domain import inside
from vsrx.runs import plan
from vsrx.runs.run import StoredRun

OUTLINE = 512  # cells each way, which follow a region's edge


class Reconstruction(nn.Module):
    """Maps points (N, axes) to each quantity (N,) by name, as `predict` gives it: the weighted mean of the run's fits.

    A point is (x, t) or (x, y, t) in the data's units. On a calendar, t is in seconds from `start`, a Unix time.
    The answer is NaN where the run has none.
    """

    stretches: Tensor  # rows of a start, an end, and the lowest and highest x that is answered, on the unit box
    region: Tensor | None  # in a plane, whether each cell of the box has any part inside

    @own_torch()
    def __init__(self, run: StoredRun, stack: int | None = None) -> None:
        super().__init__()
        frame, domain, manifest = run.frame, run.domain, run.manifest
        if domain.graph:
            raise InputError("a run on a network of links is no module and cannot be exported: a point names its link")
        self.axes, self.start = (*frame.axes, "t"), domain.t[0] if frame.dated else None
        self.factors = {name: frame.factor(name) for name in run.quantities}
        self.units = {name: frame.units.get(name, "") for name in (*self.axes, *run.quantities)}
        self.units["t"] = "s" if frame.dated else self.units["t"]

        def box(t: Span) -> list[Span]:
            """The origin and the size along each axis, in the user's units."""
            times = np.subtract(t, domain.t[0]) if frame.dated else np.divide(t, frame.factor("t"))
            places = [np.divide(span, frame.factor(n)) for n, span in zip(frame.axes, domain.spans, strict=False)]
            return [(float(low), float(high - low)) for low, high in (*places, times)]

        self.box, self.windows = box(domain.t), nn.ModuleList()
        for number, (span, contents) in enumerate(zip(manifest.windows, manifest.contents, strict=True)):
            estimates = [run.estimate(number, member) for member in range(manifest.members)]
            members = [estimate.module(run.depth(estimate, stack)) for estimate in estimates]
            names = [name for name in run.quantities if name in contents.reported]
            self.windows.append(Window(members, box(span), names, SLACK / (span[1] - span[0])))
        self.slack = SLACK / domain.duration if manifest.coverage else 0.0
        self.register_buffer("stretches", _stretches(run))
        self.register_buffer("region", _region(run))
        self.to(getattr(torch, run.recipe.train.dtype))

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        if points.ndim != 2 or points.shape[1] != len(self.axes):
            raise InputError(f"points must be rows of {', '.join(self.axes)}, not of the shape {tuple(points.shape)}")
        points = points.to(self.stretches.dtype)
        sums = {name: points.new_zeros(points.shape[0], 2) for name in self.factors}  # of values and of weights
        for window in self.windows:
            assert isinstance(window, Window)
            if len(self.windows) == 1:
                sums |= window(points)
            else:
                index = window.holds(points).nonzero()[:, 0]
                sums |= {name: sums[name].index_add(0, index, part) for name, part in window(points[index]).items()}
        answered, answers = self._answered(_unit(points, self.box)), {}
        for name, (total, weight) in ((name, both.unbind(-1)) for name, both in sums.items()):
            known = answered & (weight > 0)
            answers[name] = (total / weight.where(known, 1) / self.factors[name]).where(known, torch.nan)
        return answers

    def derivative(self, points: Tensor, quantity: str, *axes: str) -> Tensor:
        """Of a quantity along each of the axes in turn, as in `derivative(points, "density", "x", "x")`."""
        for name, known in ((quantity, self.factors), *((axis, self.axes) for axis in axes)):
            if name not in known:
                raise InputError(f"this run has no {name!r}. {nearest(name, known)}")
        wanted = torch.is_grad_enabled()
        with torch.enable_grad():
            points = points if points.requires_grad else points.detach().requires_grad_()
            value = found = self(points)[quantity]
            for axis in axes:
                total = found.nansum() + 0 * points.square().sum()  # which keeps a constant in the graph
                found = torch.autograd.grad(total, points, create_graph=True)[0][:, self.axes.index(axis)]
            found = found.where(~value.isnan(), torch.nan)
        return found if wanted else found.detach()

    def _answered(self, unit: Tensor) -> Tensor:
        t = unit[:, -1]
        latest = torch.bucketize(t.contiguous(), self.stretches[:, 0] - self.slack, right=True) - 1
        start, end, low, high = self.stretches[latest.clamp(min=0)].unbind(-1)
        answered = inside(t, (start - self.slack, end + self.slack)) & inside(unit[:, 0], (low, high))
        if self.region is None:
            return answered
        column, row = (unit[:, :2] * OUTLINE).long().clamp(0, OUTLINE - 1).unbind(-1)
        return answered & inside(unit[:, 1], (0, 1)) & (self.region[row, column] > 0)


class Window(nn.Module):
    """For each quantity, the sum of its members' weighted answers and the sum of their weights, (N, 2)."""

    def __init__(self, members: Sequence[nn.Module], box: list[Span], names: list[str], slack: float) -> None:
        super().__init__()
        self.members, self.box, self.names, self.slack = nn.ModuleList(members), box, names, slack

    def holds(self, points: Tensor) -> Tensor:
        return inside(_unit(points, self.box)[:, -1], (-self.slack, 1 + self.slack))

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        unit = _unit(points, self.box)
        answers, weight = [member(unit) for member in self.members], plan.fading(unit[:, -1])
        totals = {name: sum(answer[name] for answer in answers) for name in self.names}
        return {name: torch.stack([weight * total, weight * len(answers)], -1) for name, total in totals.items()}


def _unit(points: Tensor, box: list[Span]) -> Tensor:
    """In float64, since a short window may lie far from the origin."""
    origin, size = torch.tensor(box, dtype=torch.float64, device=points.device).unbind(-1)
    return ((points.double() - origin) / size).to(points.dtype)


def _stretches(run: StoredRun) -> Tensor:
    if not (coverage := run.manifest.coverage) or run.domain.region:
        return torch.tensor([[0.0, 1.0, 0.0, 1.0]], dtype=torch.float64)
    rows = np.array([(start, end, *(coverage.filled or reach)) for start, end, *reach in coverage.stretches])
    low, high = (run.domain.unit(rows[:, columns]) for columns in ([2, 0], [3, 1]))
    return torch.tensor(np.column_stack([low[:, 1], high[:, 1], low[:, 0], high[:, 0]]))


def _region(run: StoredRun) -> Tensor | None:
    if not (region := run.domain.region):
        return None
    corners = region.holds(lattice(*(np.linspace(*span, OUTLINE + 1) for span in region.spans)))
    # A cell's neighbours count too, since a sharp tip may hold none of its corners.
    return nn.functional.max_pool2d(torch.tensor(corners).view(1, OUTLINE + 1, -1).float(), 4, 1, 1)[0]
