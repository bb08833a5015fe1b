"""Geometry, cut cells and the solver in a plane, against areas, exact solutions and the solver on a line."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vsrx
from vsrx.geometry.backend import deepxde
from vsrx.testing import check_flux
from vsrx_fluids.euler import Euler
from vsrx_fluids.scalar import Advection, Burgers, Kpp
from vsrx_fluids.shallow_water import ShallowWater

LIKE = torch.empty(0, dtype=torch.float64)
SQUARE = {"rectangle": [[0, 0], [1, 1]]}
WATER = ShallowWater(plane=True)


def solver_of(flux, geometry, count, end, ends=None, joined=(False, False)):
    region = vsrx.Region(vsrx.Geometry(**geometry), joined)
    conditions = [(ends or {}).get(part, vsrx.Wall()) for part in region.parts]
    return vsrx.PlaneSolver(flux, vsrx.Domain.over(region, (0, end)), vsrx.CutCells(region, count, LIKE), conditions)


def solved(solver, start, places=None):
    return solver.solve(solver.cell_means(lambda at: start(*at.T)), [solver.domain.t[1]], places)[0]


def still(depth):
    return vsrx.join(depth, 0 * depth, 0 * depth)


@pytest.mark.parametrize(
    ("geometry", "area", "perimeter"),
    [
        ({"disk": [5e5, 4e6], "radius": 2}, 4 * np.pi, 4 * np.pi),
        ({"polygon": [[0, 0], [0, 3], [4, 0]]}, 6, 12),
        ({"polygon": [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2], [0, 0]]}, 3, 8),
        (SQUARE | {"minus": [{"disk": [0.4, 0.5], "radius": 0.2}]}, 1 - 0.04 * np.pi, 4 + 0.4 * np.pi),
        (SQUARE | {"plus": [{"disk": [1, 0.5], "radius": 0.3}]}, 1 + 0.045 * np.pi, 3.4 + 0.3 * np.pi),
        (SQUARE | {"within": [{"disk": [0, 0], "radius": 1}]}, np.pi / 4, 2 + np.pi / 2),
    ],
)
def test_cut_cells_have_a_shapes_area_and_perimeter(geometry, area, perimeter):
    cells = vsrx.CutCells(vsrx.Region(vsrx.Geometry(**geometry)), 60, LIKE)
    assert (cells.areas.sum(), cells.edge.lengths.sum()) == pytest.approx((area, perimeter), rel=0.005)
    assert abs(cells.edge.lengths @ cells.edge.normals).max() < 1e-9


def test_any_deepxde_geometry_becomes_data_with_the_same_inside():
    shapes, places = deepxde().geometry, np.random.default_rng(0).uniform(-2, 2, (4000, 2))
    x, y = places.T
    for geometry, inside in (
        (
            (shapes.Rectangle([-1.5, -1], [1, 1]) - shapes.Disk([0, 0], 0.7)) | shapes.Triangle([0, 0], [2, 0], [0, 2]),
            ((abs(x + 0.25) < 1.25) & (abs(y) < 1) & (np.hypot(x, y) > 0.7)) | ((x > 0) & (y > 0) & (x + y < 2)),
        ),
        (
            shapes.Polygon([[-2, 0], [0, -2], [2, 0], [0, 2]]) & shapes.Disk([0, 0], 1.5),
            (abs(x) + abs(y) < 2) & (np.hypot(x, y) < 1.5),
        ),
        (shapes.Ellipse([0.1, 0], 1.8, 0.9), np.hypot((x - 0.1) / 1.8, y / 0.9) < 1),
    ):
        region = vsrx.Region(
            vsrx.Geometry.model_validate_json(vsrx.Geometry.model_validate(geometry).model_dump_json())
        )
        assert (region.inside(places) != inside).sum() <= 1
        assert not region.inside(region.outline.places + 0.002 * region.outline.normals).mean() > 0.01


def test_parts_are_named_by_side_by_shape_and_by_line():
    geometry = SQUARE | {
        "minus": [{"disk": [0.5, 0.5], "radius": 0.1, "name": "pier"}],
        "parts": {"gate": [[0, 0.2], [0, 0.5]]},
    }
    edge = (cells := vsrx.CutCells(region := vsrx.Region(vsrx.Geometry(**geometry)), 50, LIKE)).edge
    expected = {"left": 0.7, "gate": 0.3, "right": 1, "bottom": 1, "top": 1, "pier": 0.2 * np.pi}
    assert dict(zip(region.parts, np.bincount(edge.part, edge.lengths), strict=True)) == pytest.approx(
        expected, rel=0.01
    )
    assert len(cells) == 2500


@pytest.mark.parametrize("flux", [Advection(plane=True, velocity=1, velocity_y=-2), WATER, Euler(plane=True)])
def test_smooth_flow_converges_at_second_order(flux):
    def wavy(x, y):
        a, b = (2 * np.pi * x).sin() * (2 * np.pi * y).cos(), (2 * np.pi * (x + y)).sin()
        return vsrx.join(*[1 + 0.1 * a, 0.3 + 0.1 * b, 0.1 * a - 0.2, 10 + b][: len(flux.components)])

    fields = [solved(solver_of(flux, SQUARE, n, 0.08, joined=(True, True)), wavy).view(n, n, -1) for n in (24, 48, 96)]
    pooled = [u.unflatten(1, (-1, 2)).unflatten(0, (-1, 2)).mean((1, 3)) for u in fields[1:]]
    coarse, fine = ((u - finer).abs().mean() for u, finer in zip(fields, pooled, strict=False))
    assert (coarse / fine).log2() > 1.85


def test_advection_carries_a_bump_at_its_velocity():
    solver = solver_of(Advection(plane=True, velocity=1, velocity_y=-2), SQUARE, 64, 0.15, joined=(True, True))

    def bump(x, y):
        return (-((x - 0.4) ** 2 + (y - 0.65) ** 2) / 0.02).exp()[:, None]

    assert (solved(solver, bump) - bump(*(solver.places - torch.tensor([0.15, -0.3])).T)).abs().max() < 0.05


@pytest.mark.parametrize("basin", [{"rectangle": [[-2, -2], [2, 2]]}, {"disk": [0.1, 0], "radius": 2}])
def test_a_lake_round_an_island_stays_at_rest(basin):
    flux = ShallowWater(plane=True, manning=0.03, bed={"about": [0.3, 0.1], "at": [0, 2.5], "values": [0.4, -1]})
    solver = solver_of(flux, basin, 40, 2)
    u = solver.cell_means(lambda at: still((-vsrx.evaluate_at(flux.bed, at)).relu()))
    assert (u[:, 0] == 0).sum() > 100 and (solver.solve(u, [2])[0] - u).abs().max() < 1e-13


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([WATER, Euler(plane=True)]))
def test_walls_of_any_shape_keep_all_that_is_inside(seed, flux):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0.6, 1, 7) * np.exp(2j * np.pi * (np.arange(7) + rng.uniform(0, 0.8, 7)) / 7)
    geometry = {
        "polygon": np.c_[corners.real, corners.imag].tolist(),
        "minus": [{"disk": [0.1, 0.1], "radius": rng.uniform(0.1, 0.3)}],
    }
    solver = solver_of(flux, geometry, int(rng.integers(20, 36)), 0.4)
    u = solver.cell_means(
        lambda at: flux.infer(dict.fromkeys(["depth", "density", "pressure"], 0.1 + (at[:, 0] < -0.2).double()))
    )
    weights, later = torch.tensor(solver.cells.volumes * (solver.cells.areas > 0)), solver.solve(u, [0.4])[0]
    assert later[:, 0].min() > 0 and (later - u)[:, 0].abs().max() > 0.3
    kept = [0] if flux is WATER else [0, 3]
    torch.testing.assert_close(weights @ later[:, kept], weights @ u[:, kept], rtol=1e-12, atol=0)


@pytest.mark.parametrize("degrees", [0, 20, 45, 90])
@pytest.mark.parametrize("downstream", [0.2, 0])
def test_a_dam_break_in_a_slanted_channel_is_that_on_a_line(degrees, downstream):
    along = np.exp(1j * np.radians(degrees))
    corners, x = along * np.array([-1 - 0.12j, 1 - 0.12j, 1 + 0.12j, -1 + 0.12j]), np.linspace(-0.95, 0.95, 100)
    solver = solver_of(WATER, {"polygon": np.c_[corners.real, corners.imag].round(9).tolist()}, 110, 0.13)
    places = along * (x + np.array([[0], [0.115]]) * 1j)  # along the middle, and beside a wall
    places = np.c_[places.real.ravel(), places.imag.ravel()]
    found = solved(
        solver, lambda x, y: still(torch.where(x * along.real + y * along.imag < 0, 1.0, downstream).double()), places
    )
    steps = vsrx.Steps(np.array([-1.0, 0, 1]), np.array([[1, 0], [downstream, 0]]))
    exact = ShallowWater().exact(steps, [None, None], np.array([0.13]), x)[0, :, 0]
    assert abs(found[:, 0].view(2, -1).numpy() - exact).mean(1) == pytest.approx([0, 0], abs=0.012)


def test_a_wedge_makes_the_oblique_shock_of_the_tables():
    flux, geometry = Euler(plane=True), vsrx.load_recipe("plane/wedge").domain.geometry.model_dump()
    inlet = vsrx.Given(values={"density": 1.4, "velocity": 2, "pressure": 1})
    solver = solver_of(flux, geometry, 60, 1.5, {"inlet": inlet, "outlet": vsrx.Open()})
    line = 0.3 + np.exp(1j * np.radians([11, 25, 35, 44]))
    u = solved(
        solver,
        lambda x, y: torch.tensor([1.4, 2.8, 0, 5.3], dtype=x.dtype).expand(len(x), -1),
        np.c_[line.real, line.imag],
    )
    assert flux.observe(u, None)["pressure"].tolist() == pytest.approx([1.7066] * 3 + [1], rel=0.01)


@pytest.mark.slow
def test_friction_and_a_slope_along_y_give_mannings_uniform_flow():
    flux = ShallowWater(plane=True, manning=0.03, bed={"along": [0, 1], "at": [0, 100], "values": [0.1, 0]})
    ends = {"bottom": vsrx.Given(values={"discharge": 1.0541}), "top": vsrx.Given(values={"depth": 1})}
    solver = solver_of(flux, {"rectangle": [[0, 0], [10, 100]]}, 25, 400, ends)
    u = solved(solver, lambda x, y: still(1 + 0 * x), np.array([[5.0, 50]]))
    assert u[0].tolist() == pytest.approx([1, 0, 1.0541], abs=0.01)


class Tilted(vsrx.Flux):
    """Written only as two functions, with a source."""

    def flux(self, u, point):
        return u

    def flux_y(self, u, point):
        return 0.5 * u

    def source(self, u, point):
        return -u


def test_a_flux_of_ones_own_enters_through_a_curved_edge():
    solver = solver_of(
        Tilted(plane=True), {"disk": [0, 0], "radius": 1}, 60, 2.5, {"rest": vsrx.Given(values={"u": 1})}
    )
    places = np.random.default_rng(0).uniform(-0.6, 0.6, (50, 2))
    ahead = places @ [1, 0.5] / 1.25
    age = ahead + np.sqrt(ahead**2 + (1 - (places**2).sum(1)) / 1.25)
    np.testing.assert_allclose(solved(solver, lambda x, y: 0 * x[:, None], places)[:, 0], np.exp(-age), rtol=0.03)


def test_viscosity_spreads_a_bump_as_the_heat_equation_does():
    solver = solver_of(Advection(plane=True, velocity=0, viscosity=0.01), SQUARE, 50, 0.5)

    def bump(x, y, variance=0.005):
        return (0.005 / variance * (-((x - 0.5) ** 2 + (y - 0.5) ** 2) / 2 / variance).exp())[:, None]

    assert (solved(solver, bump) - bump(*solver.places.T, 0.015)).abs().max() < 0.003


def test_gradients_through_cut_cells_agree_with_differences():
    solver = solver_of(WATER, {"disk": [0, 0], "radius": 1}, 8, 1)
    u = still(1 + 0.3 * solver.places[:, 0].sin()) + 0.1 * solver.places.sum(1, keepdim=True).cos()
    assert torch.autograd.gradcheck(lambda u: [*solver.march(u, 0, 0.02, 2)][-1], u.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(
    ("flux", "states"),
    [
        (Advection(plane=True, velocity_y=-2), [[0], [1]]),
        (Burgers(plane=True), [[-1], [1]]),
        (Kpp(plane=True), [[0.8], [11]]),
        (Tilted(plane=True), [[0], [1]]),
        (ShallowWater(plane=True, manning=0.02), [[1, 0.5, -1], [0.2, -0.1, 0.1]]),
        (Euler(plane=True), [[1, 0.5, -1, 3], [0.2, -0.1, 0.1, 1]]),
    ],
)
def test_each_flux_passes_its_check_in_a_plane(flux, states):
    check_flux(flux, states)


def test_the_check_finds_a_law_that_depends_on_its_direction():
    class Lopsided(ShallowWater):
        def flux(self, u, point):
            return super().flux(u, point) * u.new_tensor([1, 1, 0.9])

        numerical_flux = vsrx.Flux.numerical_flux

    with pytest.raises(AssertionError, match="not the same every way"):
        check_flux(Lopsided(plane=True), [[1, 0.5, -1], [0.2, -0.1, 0.1]])


@pytest.mark.parametrize("lean", [0, 0.3, 0.8])
def test_a_wall_thinner_than_a_cell_holds(lean):
    wall = [[0.51 - lean / 2, -0.01], [0.515 - lean / 2, -0.01], [0.515 + lean / 2, 1.01], [0.51 + lean / 2, 1.01]]
    solver = solver_of(WATER, SQUARE | {"minus": [{"polygon": wall}]}, 20, 0.5)
    u = solved(solver, lambda x, y: still(1 + (x < 0.08).double()), np.array([[0.02, 0.8], [0.98, 0.2], [0.8, 0.1]]))
    assert abs(u[0, 0] - 1) > 0.005 and u[1:, 0].tolist() == pytest.approx([1, 1], abs=1e-12)


def test_a_channel_narrower_than_a_cell_stays_open():
    banks = [{"rectangle": [[0.4, -1], [0.6, 0.51]]}, {"rectangle": [[0.4, 0.54], [0.6, 2]]}]
    solver = solver_of(WATER, SQUARE | {"minus": banks}, 20, 1)
    assert solved(solver, lambda x, y: still(1 + (x < 0.4).double()), np.array([[0.9, 0.5]]))[0, 0] > 1.05


@pytest.mark.parametrize("given", [{"depth": 1}, {"surface": 1}, {"discharge": 0.5}])
def test_water_that_is_partly_given_enters_straight(given):
    inner, normal = torch.tensor([[1, 0.5, 0.3], [1, -0.5, 0.3]]), torch.tensor([-1.0, 0])
    ghost = vsrx.Given(values=given).beyond(WATER, inner, torch.zeros(2, 3), normal)
    assert ghost[:, 2].tolist() == pytest.approx([0, 0.3])


@pytest.mark.parametrize("lean", [0, 0.3, -0.5])
def test_a_line_names_its_own_side_and_nothing_round_the_corners(lean):
    corners = [[0, 0], [1.5, 0], [1.5, 1.2], [lean, 1.2]]
    outline = vsrx.Region(vsrx.Geometry(polygon=corners, parts={"inlet": [corners[0], corners[3]]})).outline
    own = outline.normals @ [-1.2, lean] / np.hypot(1.2, lean) > 0.999
    assert own.any() and ((outline.part == "inlet") == own).all()


def test_a_uniform_stream_between_walls_stays_so_on_fine_cells():
    ends = {"inlet": [[0, 0], [0, 0.1]], "outlet": [[1, 0], [1, 0.1]]}
    inlet = vsrx.Given(values={"density": 1.4, "velocity": 2, "pressure": 1})
    geometry, stream = {"rectangle": [[0, 0], [1, 0.1]], "parts": ends}, [1.4, 2.8, 0, 5.3]
    solver = solver_of(Euler(plane=True), geometry, 240, 0.02, {"inlet": inlet, "outlet": vsrx.Open()})
    u = solved(solver, lambda x, y: torch.tensor(stream, dtype=x.dtype).expand(len(x), -1), solver.cells.centres)
    assert (u - torch.tensor(stream)).abs().max() < 1e-6
