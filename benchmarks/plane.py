"""The targets in a plane. With no arguments, all of them.

    python benchmarks/plane.py FOLDER [solver] [burgers] [radial-dam-break] [basin]

`solver` needs PyClaw (`pip install clawpack`, given gfortran), which has one thread.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import vsrx
from vsrx.geometry.backend import deepxde
from vsrx.geometry.cells import nodes
from vsrx.geometry.cut import centres_of
from vsrx.recipe.case import simulation_of
from vsrx_fluids.shallow_water import ShallowWater

Field = Callable[[np.ndarray], np.ndarray]  # of points (N, 3)
SCORED = 301  # places each way, at five times. They lie on no grid that a method uses


def four_quadrants(points: np.ndarray) -> np.ndarray:
    """The exact solution (Guermond and Popov, SIAM J. Numer. Anal. 52, 2014): in each strip, a state above a curve."""
    x, y, t = points.T
    strips = [x < 0.5 - 0.6 * t, x < 0.5 - t / 4, x < 0.5 + t / 2, x < 0.5 + 0.8 * t, True]
    fan = x - 5 / (18 * t) * (x + t - 0.5) ** 2
    curves = [0.5 + 0.15 * t, 15 / 14 - 8 * x / 7 - 15 * t / 28, x / 6 + 5 / 12 - 5 * t / 24, fan, 0.5 - t / 10]
    below = np.select(strips, [0.5, 0.5, 0.5, (x - 0.5) / t, 0.8])
    return np.where(y > np.select(strips, curves), np.where(strips[0], -0.2, -1), below)


class Radial(ShallowWater):
    """Along a radius."""

    def source(self, u: torch.Tensor, point: torch.Tensor) -> torch.Tensor:
        return -u[..., 1:] / u[..., :1] * u / point[..., :1]


def radial_dam_break(points: np.ndarray) -> np.ndarray:
    """The depth, from 8,000 cells along a radius."""
    solver, r = (
        vsrx.Solver(Radial(gravity=1), vsrx.Domain((0, 4), (0, 1.5)), (vsrx.Wall(), vsrx.Open())),
        (np.arange(8000) + 0.5) / 2000,
    )
    times, row = np.unique(points[:, 2], return_inverse=True)
    depths = solver.solve(torch.tensor(np.c_[1.0 + (r < 0.5), 0 * r]), times.tolist())[..., 0].numpy()
    return np.array([np.interp(np.hypot(*points[:, :2].T), r, depth) for depth in depths])[row, np.arange(len(row))]


def solver(_: Path) -> None:
    """The L1 error of the cells' depths at the end, and the least time of two runs. vsrx needs an eighth more cells."""
    from clawpack import pyclaw, riemann

    simulation = simulation_of(vsrx.load_recipe("plane/radial-dam-break"))

    def theirs(count: int, u: torch.Tensor) -> np.ndarray:
        claw = pyclaw.ClawSolver2D(riemann.shallow_roe_with_efix_2D)
        claw.limiters, claw.dimensional_split = pyclaw.limiters.tvd.MC, True
        claw.bc_lower = claw.bc_upper = [pyclaw.BC.extrap] * 2
        domain = pyclaw.Domain([-2.5, -2.5], [2.5, 2.5], [count, count])
        state = pyclaw.State(domain, 3)
        state.problem_data["grav"], state.q[:] = 1.0, u.view(count, count, 3).numpy().T
        solution = pyclaw.Solution(state, domain)
        claw.evolve_to_time(solution, 1.5)
        return solution.state.q[0].T.ravel()

    for count in (300, 340, 600, 680):
        cells = vsrx.CutCells(simulation.domain.region, count, torch.empty(0))
        own = vsrx.PlaneSolver(simulation.flux, simulation.domain, cells, compiled=True)
        u = own.cell_means(lambda places: simulation.started(places.double().numpy()).float())
        offsets = cells.widths * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])[:, None] / 4
        exact = (
            radial_dam_break(nodes(np.array([1.5]), (cells.centres + offsets).reshape(-1, 2))).reshape(4, -1).mean(0)
        )
        ours = dict.fromkeys(["vsrx", "vsrx, one thread"], lambda _, u, own=own: own.solve(u, [1.5])[0, :, 0].numpy())
        for name, solve in ({"PyClaw": theirs} if count % 300 == 0 else ours).items():
            seconds = []
            torch.set_num_threads(2 - ("one" in name))
            for _ in range(2):
                began, depth = time.perf_counter(), solve(count, u)
                seconds.append(time.perf_counter() - began)
            error = abs(depth - exact).sum() / exact.sum()
            print(f"{name:7} {count} cells: {min(seconds):6.2f} s (first {seconds[0]:.1f}), L1 {error:.4%}", flush=True)


def plain_deepxde(recipe: str, seconds: float) -> Field:
    """A tanh network of four layers of 64, with Adam, on the strong residual and the start."""
    dde, simulation = deepxde(), simulation_of(vsrx.load_recipe(recipe))
    flux, (x, y, t) = simulation.flux, simulation.domain.spans
    domain = dde.geometry.GeometryXTime(dde.geometry.Rectangle(*zip(x, y, strict=True)), dde.geometry.TimeDomain(*t))

    def residual(points: torch.Tensor, u: torch.Tensor) -> list[torch.Tensor]:
        parts = flux.flux(u, points), flux.flux_y(u, points), u
        return [
            sum(dde.grad.jacobian(own, points, k, axis) for axis, own in enumerate(parts)) for k in range(u.shape[1])
        ]

    def start(k: int) -> Any:
        return dde.icbc.IC(
            domain, lambda p: simulation.started(p[:, :2].astype(float))[:, k, None].numpy(), lambda _, on: on, k
        )

    count = len(flux.components)
    data = dde.data.TimePDE(domain, residual, [*map(start, range(count))], 4000, 0, 2000)
    network = dde.nn.FNN([3, 64, 64, 64, 64, count], "tanh", "Glorot normal")
    network.apply_output_transform(lambda _, u: u + torch.eye(count)[0] * (count > 1))  # so that it starts with water
    model = dde.Model(data, network)
    model.compile("adam", 1e-3, loss_weights=[1] * count + [10] * count, verbose=0)
    model.train(10**7, callbacks=[dde.callbacks.Timer(seconds / 60)], display_every=10**7, verbose=0)
    return lambda points: model.predict(points)[:, 0]


def forward(folder: Path, name: str, exact: Field, quantity: str, methods: str = "scheme strong deepxde") -> None:
    """Relative L1 errors of the network, and of the others in the same time, beside first order on 200 x 200 cells."""
    simulation = simulation_of(vsrx.load_recipe(recipe := f"plane/{name}"))
    t, places = np.linspace(*simulation.domain.t, 6)[1:], centres_of(simulation.domain.region, SCORED)
    expected = exact(points := nodes(t, places))

    def show(method: str, values: np.ndarray, seconds: float) -> None:
        print(
            f"{name}, {method}: {abs(values.ravel() - expected).sum() / abs(expected).sum():.3%} in {seconds:.0f} s",
            flush=True,
        )

    for cells, order in ((200, 1), (400, 2)):
        began, states = time.perf_counter(), simulation.solve(t, places, cells, order == 2)
        show(f"order {order} on {cells} cells", states[..., 0].numpy(), time.perf_counter() - began)
    seconds = 0.0
    for method in methods.split():
        began = time.perf_counter()
        if method == "deepxde":
            field = plain_deepxde(recipe, seconds)
        else:
            strong = {"residual": "strong", "train.seconds": seconds, "train.steps": 10**6}
            run = vsrx.train(recipe, out=folder / f"{name}-{method}", set=strong if method == "strong" else {})
            seconds, field = seconds or run.metrics["seconds"], lambda points, run=run: run.values(points)[quantity]
        taken = time.perf_counter() - began
        show(method, field(points), taken)


def basin(folder: Path) -> None:
    """Dams drawn at random: the L2 error of the depth, beside linear interpolation's."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        dam = {
            "about": rng.uniform([1.8, 1.8], [4, 5.2]).tolist(),
            "breaks": [rng.uniform(0.9, 1.6)],
            "values": [rng.uniform(0.8, 1.3), 0.5],
        }
        changes, found = {"scenario.seed": seed, "scenario.initial.depth": dam}, []
        for estimator in ("4d-var", "linear"):
            run = vsrx.train(
                "plane/basin",
                out=folder / f"basin-{seed}-{estimator}",
                set=changes | {"estimator": estimator},
                report=False,
            )
            found.append(f"{estimator} {run.metrics['truth']['depth']['rel_l2']:.2%} in {run.metrics['seconds']:.0f} s")
        print(f"basin {seed}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    parts = {
        "solver": solver,
        "burgers": lambda folder: forward(folder, "burgers", four_quadrants, "u"),
        "radial-dam-break": lambda folder: forward(folder, "radial-dam-break", radial_dam_break, "depth"),
        "basin": basin,
    }
    for chosen in sys.argv[2:] or parts:
        parts[chosen](Path(sys.argv[1]))
