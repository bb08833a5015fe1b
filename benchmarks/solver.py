"""The solver beside PyClaw at equal error, on one core of a quiet machine:  python benchmarks/solver.py

PyClaw is `pip install clawpack`, given gfortran. It runs its classic second-order method with Roe's solver and the MC
limiter in Fortran, at a Courant number of 0.9. vsrx gets as many cells as it needs for no more than PyClaw's error.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import vsrx
from vsrx_fluids.euler import Euler
from vsrx_fluids.shallow_water import ShallowWater

CASES = {  # the law, the states on each side of x = 0.5, and the end
    "Sod's tube": (Euler(), [[1, 0, 2.5], [0.125, 0, 0.25]], 0.2),
    "Dam break": (ShallowWater(), [[1, 0], [0.1, 0]], 0.12),
}


def start(case: str, cells: int) -> tuple[np.ndarray, np.ndarray]:
    x = (np.arange(cells) + 0.5) / cells
    return x, np.array(CASES[case][1], float)[(x > 0.5).astype(int)]


def error(case: str, u: np.ndarray) -> float:
    """The relative L1 error of the first component, against the exact solution's cell means."""
    flux, states, end = CASES[case]
    steps = vsrx.Steps(np.array([0, 0.5, 1]), np.array(states, float))
    exact = (
        flux.exact(steps, [None, None], np.array([end]), start(case, 16 * len(u))[0])[0, :, 0].reshape(-1, 16).mean(1)
    )
    return float(abs(u[:, 0] - exact).sum() / exact.sum())


def with_pyclaw(case: str, cells: int) -> np.ndarray:
    from clawpack import pyclaw, riemann

    flux, _, end = CASES[case]
    gas = isinstance(flux, Euler)
    solver = pyclaw.ClawSolver1D(riemann.euler_with_efix_1D if gas else riemann.shallow_roe_with_efix_1D)
    solver.limiters, solver.max_steps, solver.dt_initial = pyclaw.limiters.tvd.MC, 10**7, 0.1 / cells
    solver.bc_lower[0] = solver.bc_upper[0] = pyclaw.BC.extrap
    domain = pyclaw.Domain(pyclaw.Dimension(0, 1, cells))
    state = pyclaw.State(domain, len(flux.components))
    state.problem_data |= {"gamma": 1.4, "gamma1": 0.4} if gas else {"grav": 9.81}
    state.q[:] = start(case, cells)[1].T
    solver.evolve_to_time(solution := pyclaw.Solution(state, domain), end)
    return solution.state.q.T


def with_vsrx(case: str, cells: int, compiled: bool) -> np.ndarray:
    flux, _, end = CASES[case]
    solver, u = vsrx.Solver(flux, vsrx.Domain((0, 1), (0, end))), torch.tensor(start(case, cells)[1]).float()
    with torch.no_grad():
        return (solver.compile() if compiled else solver).solve(u, [end])[0].double().numpy()


def timed(solve: Callable[[], np.ndarray], rounds: int = 3) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(rounds):
        began, u = time.perf_counter(), solve()
        seconds.append(time.perf_counter() - began)
    return min(seconds), u


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # PyClaw leaves a log
        for case in CASES:
            print(f"{case}: the first compiled solve takes {timed(partial(with_vsrx, case, 100, True), 1)[0]:.0f} s")
            for cells in (1000, 4000, 16000):
                theirs, u = timed(partial(with_pyclaw, case, cells), 2)
                wanted, own = error(case, u), cells * 3 // 5
                while error(case, with_vsrx(case, own, True)) > wanted:
                    own = 2 * round(own * 0.56)
                fast = timed(partial(with_vsrx, case, own, True), 2)[0]
                print(
                    f"  error {wanted:.3%}: PyClaw {cells} cells {theirs:.2f} s; vsrx {own} cells, compiled, "
                    f"{fast:.2f} s, which is {theirs / fast:.1f} times as fast"
                )
