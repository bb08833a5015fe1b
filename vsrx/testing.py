"""For plugin authors: a problem that trains in a second, and conformance checks. They raise AssertionError."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.testing import assert_close

from vsrx.base.components import Component
from vsrx.base.curricula import Curriculum
from vsrx.base.process import own_torch
from vsrx.estimators.pinn.architectures import Architecture
from vsrx.estimators.pinn.components import Optimiser, Residual
from vsrx.estimators.pinn.estimator import Pinn
from vsrx.estimators.pinn.loop import Loop
from vsrx.geometry.domain import Domain
from vsrx.laws.flux import Flux
from vsrx.laws.optional import floor_of, forcing
from vsrx.problem.estimator import Estimator
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Workspace
from vsrx.recipe.case import load_case, pose
from vsrx.recipe.loading import Changes, as_change, load_recipe, pairs, read_toml, shipped
from vsrx.recipe.settings import Recipe
from vsrx.solver.solver import Solver, fastest_between

RESIDUALS = ("strong", "scheme")


def tiny_recipe(residual: str = "strong") -> dict[str, Any]:
    """The shipped recipe `tiny`: a shock and a fan, with three small stacks and 24 steps."""
    options = {"name": residual} | ({"cells": 64} if residual == "scheme" else {})
    return read_toml(shipped()["tiny"]) | {"residual": options}


@own_torch()
def tiny_loop(folder: Path, *plugins: Component, residual: str = "strong", set: Changes = ()) -> Loop:
    """The tiny problem, ready to step: call `begin()`, then `advance()` for each step, and look at `fit`."""
    recipe, problem = _tiny_problem(plugins, residual, set)
    return Pinn(training=recipe).loop(Workspace(folder), problem)


def _tiny_problem(plugins: Sequence[Component], residual: str, changes: Changes) -> tuple[Recipe, Problem]:
    case = load_case(load_recipe(tiny_recipe(residual), [*map(as_change, plugins), *pairs(changes)]), [])
    return case.recipe, pose(case.recipe, case.observations, case.domain)


def check_curriculum(curriculum: Curriculum, residuals: Sequence[str] = RESIDUALS, set: Changes = ()) -> None:
    """It trains under each residual, and a fit that is stopped and resumed equals the unbroken one, bit for bit."""
    advice = "keep all that changes in self.state or self.parameters, and draw only from self.rng"
    for residual in residuals:
        _check_resuming(curriculum, residual, set, advice)


def check_optimiser(optimiser: Optimiser, set: Changes = ()) -> None:
    """It lowers the loss, and resumes exactly."""
    loop = _check_resuming(optimiser, "strong", set, "keep all that changes in the torch optimiser's `state`")
    _check_descent(loop, optimiser, set)


@own_torch()
def check_architecture(architecture: Architecture, set: Changes = ()) -> None:
    """It trains and resumes exactly, its derivatives are those of finite differences, and its run opens and exports."""
    for residual in RESIDUALS:
        network = _check_resuming(architecture, residual, set, "keep all that changes in its modules").fit.network
    network, points = network.double(), torch.tensor(np.random.default_rng(0).uniform(0.1, 0.9, (40, 2)))
    (_, *derivatives), nudges = network.jets(points, [4] * network.active)[-1], 1e-6 * torch.eye(2).double()
    (right, later), (left, earlier) = (
        [network.jets(points + sign * nudge, [3] * network.active)[-1] for nudge in nudges] for sign in (1, -1)
    )
    differences = [(a - b) / 2e-6 for a, b in ((right[0], left[0]), (later[0], earlier[0]), (right[1], left[1]))]
    assert_close(derivatives, differences, rtol=1e-4, atol=1e-4, msg="autograd and finite differences disagree")
    with tempfile.TemporaryDirectory() as scratch:
        trained, points = tiny_loop(Path(scratch), architecture, set=set).run(), points.float()
        (workspace := Workspace(Path(scratch))).save(trained)
        program = torch.export.export(
            workspace.estimate().module(-1), (points[:3],), dynamic_shapes=[{0: torch.export.Dim("N")}]
        )
    assert_close(program.module()(points), trained.module(-1)(points), msg="a saved run answers differently")


@own_torch()
def check_residual(residual: Residual, set: Changes = ()) -> None:
    """It gives a value for each stack, anchor and component, lowers the loss, and resumes exactly."""
    loop = _check_resuming(residual, "strong", set, "keep all that changes in the operator's `state`")
    fit, residuals = loop.fit, loop.fit.residuals(loop.fit.anchors).residuals
    assert residuals.shape == (fit.stacks, len(fit.anchors), 1), f"residuals have the shape {tuple(residuals.shape)}"
    _check_descent(loop, residual, set)


@own_torch()
def check_estimator(estimator: Estimator, set: Changes = ()) -> None:
    """It answers every quantity, is nearer the readings than their mean is, and is the same once saved."""
    recipe, problem = _tiny_problem([estimator], "strong", set)
    points, read = problem.observations.points, problem.observations["density"]
    with tempfile.TemporaryDirectory() as scratch:
        fitted = (workspace := Workspace(Path(scratch))).fitted(recipe.build_estimator(), problem)(points)
        saved = workspace.estimate()(points)
    assert fitted.keys() >= problem.flux.quantities().keys(), "some of the flux's quantities are missing"
    assert abs(fitted["density"] - read).mean() < abs(read - read.mean()).mean(), "it misses its own readings"
    assert abs(saved["density"] - fitted["density"]).mean() < 0.1 * read.std(), "its saved form needs a finer grid"


@own_torch()
def _check_resuming(component: Component, residual: str, changes: Changes, advice: str) -> Loop:
    """The unbroken fit, once one that was stopped has come to the same bits."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, name) for name in ("whole", "broken", "broken"))
        whole, first, second = (tiny_loop(f, component, residual=residual, set=changes) for f in folders)
        whole.run()
        first.begin()
        for _ in range(whole.fit.step // 2 + 1):
            first.advance()
        first.save()
        first.hook.on_end(fit=first.fit)
        second.run()
    a, b = ([f.network.state_dict(), f.multipliers, f.anchors] for f in (whole.fit, second.fit))
    name = whole.fit.recipe.residual["name"]
    assert_close(a, b, rtol=0, atol=0, msg=f"under the {name} residual, a resumed fit differs: {advice}")
    return whole


@own_torch()
def _check_descent(trained: Loop, component: Component, changes: Changes) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (untrained := tiny_loop(Path(scratch), component, set=changes)).begin()
    trained.loss.data_corner.copy_(untrained.loss.data_corner)
    after, before = (loop.step(loop.probes, trained.fit.multipliers, 0).loss for loop in (trained, untrained))
    assert after < before, "the loss does not fall"


@own_torch()
def check_flux(flux: Flux, states: Sequence[Sequence[float]]) -> None:
    """Check derivatives, wave speeds, consistency and conservation on the states between these (conserved) ones.

    A flux made with `plane=True` is checked along both axes, and one with vectors for being the same every way.
    """
    corners = torch.tensor(states, dtype=torch.float64)
    flux = flux.on(corners)
    u = torch.tensor(np.random.default_rng(0).dirichlet([0.5] * len(corners), 64)) @ corners
    point = u.new_full((len(u), 3 if flux.plane else 2), 0.5)
    assert u.shape[1] == len(flux.components), f"each state needs {', '.join(flux.components)}"
    for law, own in flux.each_way(u, point):
        _check_along_x(law, own, point)
    if flux.plane:
        along_y = flux.swapped(flux.crosswise().flux(flux.swapped(u), point))
        assert_close(along_y, flux.flux_y(u, point), msg="crosswise and flux_y disagree")
    if flux.plane and flux.vectors:
        normal = u.new_tensor([0.6, 0.8])
        turned = flux.turned(flux.flux(flux.turned(u, normal), point), normal, back=True)
        assert_close(turned, 0.6 * flux.flux(u, point) + 0.8 * along_y, msg="the law is not the same every way")


def _check_along_x(flux: Flux, u: torch.Tensor, point: torch.Tensor) -> None:
    size = u.abs().amax(0).where(u.abs().amax(0) > 0, 1)
    values = flux.flux(u, point)
    assert values.shape == u.shape, f"flux gives the shape {tuple(values.shape)} for states {tuple(u.shape)}"
    assert_close(flux.admit(u), u, msg="admit changes a physical state")
    read = flux.read(u, point)
    assert read.keys() == flux.quantities().keys(), "observe must give just the quantities that the flux declares"
    inferred = flux.state({name: read[name] for name in flux.primitives or flux.components}, point)
    assert_close(inferred, u, msg="infer does not undo observe")

    nudges = (1e-7 * size).diag()
    differences = torch.stack([(flux.flux(u + d, point) - flux.flux(u - d, point)) / (2 * d.sum()) for d in nudges], -1)
    jacobian = torch.func.vmap(torch.func.jacrev(flux.flux))(u, point)
    tolerance = 1e-5 * float(differences.abs().max())
    assert_close(jacobian, differences, rtol=1e-5, atol=tolerance, msg="autograd and finite differences disagree")
    waves, (slow, fast) = torch.linalg.eigvals(jacobian), flux.speeds(u, point)
    slack = 1e-6 * waves.abs().max()
    assert (waves.imag.abs() <= slack).all(), "the law is not hyperbolic at these states"
    assert ((slow - slack <= waves.real) & (waves.real <= fast + slack)).all(), "speeds does not bound the wave speeds"
    assert_close(flux.numerical_flux(u, u, point), values, msg="between equal states, numerical_flux is not the flux")

    faces, before = point[:1].expand(len(u) + 1, -1), u.sum(0)
    speed = 2 * fastest_between(flux, u, point) + 1e-12
    solver = Solver(flux, Domain((0, len(u)), (0, 1), periodic=True), speed_limit=speed)
    floor = floor_of(flux, point) if flux.plane else solver.floor(u)
    for _ in range(20):
        u = solver.step(u, solver.time_step(len(u), speed), faces, [], floor)
    assert u.isfinite().all(), "the scheme blows up on these states"
    if not forcing(flux, u, point, 1).any() and floor is None:
        assert_close(u.sum(0) / size, before / size, msg="the scheme does not conserve the components on a ring")
