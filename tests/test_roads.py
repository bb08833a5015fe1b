from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import BARE, QUICK_ROAD

import vsrx
from vsrx.recipe.case import calibrated, load_case, read, resolve
from vsrx.runs import plan
from vsrx_traffic.diagrams import Concave, Greenshields, Triangular
from vsrx_traffic.estimators import AdaptiveSmoothing, Kriging

UNVALIDATED = QUICK_ROAD | {"guide": "adaptive-smoothing", "validation.folds": 0}


def lanes(rows, **changes):
    table = pd.DataFrame(rows, columns=["t [s]", "lane", "flow [veh/h]", "speed [km/h]"]).assign(**{"x [m]": 0})
    found = vsrx.observations("road", table, set=changes)
    return found[["flow [veh/h]", "speed [km/h]", "density [veh/km]"]].to_numpy()


def test_lanes_combine_by_their_densities_and_a_missing_one_is_not_empty():
    rows = [
        (0, 1, 1000, 100),
        (0, 2, 1000, 50),
        (30, 1, 900, 90),
        (30, 2, None, None),
        (60, 1, 600, 60),
        (60, 2, 0, 65),
    ]
    np.testing.assert_allclose(lanes(rows), [[2000, 200 / 3, 30], [1800, 90, 20], [600, 60, 10]])
    np.testing.assert_allclose(lanes(rows, **{"application.lane": 1})[:, 0], [1000, 900, 600])


def test_occupancy_gives_density_only_with_a_vehicle_length():
    table = pd.DataFrame({"t [s]": [0, 30], "x [m]": 0, "occupancy [%]": 13.0, "flow [veh/h]": 3000, "lanes": 3})
    with pytest.raises(vsrx.InputError, match="vehicle_length"):
        vsrx.observations("road", table)
    found = vsrx.observations("road", table, set={"application.vehicle_length": "6.5 m"})
    assert found.loc[0, ["density [veh/km]", "speed [km/h]"]].tolist() == pytest.approx([60, 50])


def test_the_diagram_of_a_simulated_road_is_recovered(road_run):
    learned = {name: p["value"] for name, p in road_run.metrics["parameters"].items() if name != "inflow"}
    assert learned == pytest.approx({"free_speed": 108, "wave_speed": 20, "jam_density": 400}, rel=0.05)


def test_a_road_run_is_physical_and_has_its_answers(road_run):
    field, jam = road_run.field(), 1000 * road_run.flux.densest
    assert (field["speed low"] >= 0).all() and (field["speed low"] <= field["speed"]).all()
    assert (field["density"] >= 0).all() and (field["density"] <= jam * 1.0001).all()
    free = field.sel(t=slice(0, 7))  # before any queue
    assert abs((free["density"] * free["speed"] / free["flow"]).mean() - 1) < 0.03
    held = {method: row["speed"]["rmse"] for method, row in road_run.metrics["held_out"]["methods"].items()}
    assert held["vsrx"] == pytest.approx(held["kriging (the guide alone)"], rel=0.02)
    assert held["vsrx"] < held["adaptive-smoothing"] < held["linear"]
    assert road_run.metrics["truth"]["speed"]["rel_l2"] < 0.1 and road_run.metrics["truth"]["speed"]["coverage"] > 0.85
    assert len(pd.read_csv(road_run.folder / "field.csv")) == field["speed"].size
    exact = np.trapezoid(np.trapezoid(road_run.truth.values["density"], road_run.truth.x), road_run.truth.t) / 3600
    assert pd.read_csv(road_run.folder / "tables/totals.csv")["vehicle-hours"][0] == pytest.approx(exact, rel=0.05)


def test_speeds_alone_give_no_density():
    run = vsrx.train("road", set=UNVALIDATED | {"scenario.sensors.quantities": ["speed"]})
    assert list(run.field()) == ["speed"] and run.metrics["parameters"]["jam_density"]["value"] is None


def test_miles_unix_time_and_falling_mileposts_give_the_same_field():
    _, metric = vsrx.simulate("road")
    imperial = pd.DataFrame(
        {
            "t [unix]": metric["t [min]"] * 60 + 1.7e9,
            "x [mi]": 70 - metric["x [km]"] / 1.609344,
            "duration [s]": 30,
            "speed [mph]": metric["speed [km/h]"] / 1.609344,
            "flow [veh/h]": metric["flow [veh/h]"],
        }
    )
    a = vsrx.train("road", metric, set=UNVALIDATED, report=False).field(t=[10, 20], x=[1.2, 3])
    run = vsrx.train("road", imperial, set=UNVALIDATED, report=False)
    b = run.field(t=1.7e9 + np.array([600, 1200]), x=70 - np.array([1.2, 3]) / 1.609344)
    np.testing.assert_allclose(b["speed"] * 1.609344, a["speed"], rtol=5e-3)
    assert b["density"].attrs["units"] == "veh/mi"


def test_windows_leave_no_seam():
    whole, cut = (
        vsrx.train("road", set=UNVALIDATED | {"windows.readings": n}, report=False, workers=1) for n in (0, 270)
    )
    assert len(cut.manifest.windows) == 4
    a, b = (run.field(t=np.linspace(1, 44, 3000), x=[2.7])["speed"].to_numpy().ravel() for run in (whole, cut))
    assert abs(np.diff(b)).max() < 1.3 * abs(np.diff(a)).max() and abs(a - b).mean() < 1


def test_folds_hold_out_whole_stations_once():
    case = load_case(*resolve("road", None))
    held = [set(case.observations["sensor"][mask]) for mask in plan.folds(case.observations, case.domain, 3)]
    assert sorted(sensor for fold in held for sensor in fold) == sorted(case.observations.stations.index[1:-1])


def test_a_ramp_is_learned_as_net_inflow():
    _, table = vsrx.simulate("road")
    table["flow [veh/h]"] += 600 * (table["x [km]"] > 2.1)
    recipe, sources = resolve("road", table)
    plain = calibrated(recipe, read(*resolve("road", None))).flux
    flux = calibrated(recipe, read(recipe, sources)).flux
    gained = (np.array(flux["inflow"]) - plain["inflow"]) * np.diff(flux["reaches"]) * 3600
    assert gained == pytest.approx([0, 0, 0, 0, 600, 0, 0, 0], abs=10)


def test_kriging_finds_a_wave_that_is_not_the_textbooks():
    def speed(t, x):
        phase = t + x / 6.5
        return 10 + 3 * np.sin(phase / 17) + 3 * np.sin(phase / 41) + 2 * np.sin(phase / 97)

    t, x = np.arange(0, 1500, 10.0).repeat(3), np.tile([0, 400, 800.0], 150)
    problem = vsrx.load_problem("road", pd.DataFrame({"t [s]": t, "x [m]": x, "speed [m/s]": speed(t, x)}))
    t, x = np.arange(200, 1300, 7.0), np.full(158, 200.0)
    kriged, smoothed = (
        np.std(e.fit(problem)(np.c_[x, t])["speed"] - speed(t, x)) for e in (Kriging(), AdaptiveSmoothing())
    )
    assert kriged < 0.2 * smoothed


def test_station_names_stay_text(cli):
    _, table = vsrx.simulate("road")
    names = ["=1+1", "<script>alert(1)</script>", "[bold]x[/red]", "$\\oops$", "\x1b[31m", "f", "g", "h", "i"]
    run = vsrx.train("road", table.assign(sensor=np.tile(names, 90)), set=UNVALIDATED)
    assert "<script>" not in (run.folder / "report.html").read_text()
    assert "\n'=1+1," in (run.folder / "tables/sensors.csv").read_text()
    table.assign(sensor=np.tile(names, 90)).to_csv("s.csv", index=False)
    printed = cli("inspect road --data s.csv --out page.html")
    assert "[bold]x[/red]" in printed and "\x1b" not in printed and "&lt;script&gt;" in Path("page.html").read_text()


def test_speed_between_stations_stays_within_what_they_read():
    speeds = {0: 100, 0.3: 80, 0.6: 45, 0.9: 6, 2.4: 9, 2.7: 20, 3: 30}
    depth = np.interp(np.arange(40), [0, 4, 12, 28, 36], [0, 0, 1, 1, 0])
    rows = [(300 * k, x, 100 + (v - 100) * share) for k, share in enumerate(depth) for x, v in speeds.items()]
    run = vsrx.train("road/kriging", pd.DataFrame(rows, columns=["t [s]", "x [km]", "speed [km/h]"]), **BARE)
    between = run.field(t=np.arange(4500, 7500, 60), x=np.linspace(1, 2.3, 30))["speed"]
    assert between.min() >= 5.99 and between.max() <= 9.01 and run.field()["speed"].max() <= 100.01


def test_capacity_and_free_speed_are_found_along_the_road():
    rng, rows = np.random.default_rng(0), []
    stations = {0: (3, 110), 1: (3, 110), 2: (2, 110), 3: (2, 90)}
    for x, (lanes, free) in stations.items():
        density = lanes * np.r_[rng.uniform(2, 15, 150), rng.uniform(45, 100, 100)]
        flow = np.minimum(free * density, free / 5 * (lanes * 120 - density))
        rows += zip(60 * np.arange(250), [x] * 250, flow / density, flow, strict=True)
    table = pd.DataFrame(rows, columns=["t [s]", "x [km]", "speed [km/h]", "flow [veh/h]"])
    run = vsrx.train(
        "road/linear",
        table,
        set=BARE["set"] | {"flux.learn": ["free_speed", "jam_density"], "flux.wave_speed": "22 km/h"},
        report=False,
    )
    found = pd.read_csv(run.folder / "tables/capacity.csv")
    assert found["free speed [km/h]"].tolist() == pytest.approx([free for _, free in stations.values()], rel=0.01)
    assert found["capacity [veh/h]"].tolist() == pytest.approx(
        [20 * n * free for n, free in stations.values()], rel=0.04
    )


@pytest.mark.parametrize("diagram", [Greenshields, Triangular, Concave])
def test_a_narrowing_lets_through_its_own_capacity(diagram):
    narrowing = vsrx.Knots(at=[0.45, 0.55], values=[1, 0.5])
    flux = diagram(width=narrowing, pace=vsrx.Knots(at=[0], values=[0.8]))
    densities, points = torch.linspace(0, 1, 2001)[:, None].double(), torch.tensor([[0.9, 0]]).double()
    capacity = diagram().flux(densities, points).max()
    start = 0.3 * narrowing.of(torch.linspace(0.005, 0.995, 100).double())[:, None]
    solver = vsrx.Solver(
        flux, vsrx.Domain((0, 1), (0, 12)), (vsrx.Given(values={"density": 0.3}), vsrx.Given(values={"density": 0}))
    )
    state = solver.solve(start, [12])[0]
    assert flux.flux(state[20], 0 * points[0]).item() == pytest.approx(0.4 * capacity.item(), rel=0.03)
    slow, _ = flux.speeds(densities[5::100] / 2, points)
    np.testing.assert_allclose(slow, flux.derivatives(densities[5::100] / 2, points)[0][..., 0], atol=1e-9)
