"""Links and junctions: the solver on them, their tables, and the estimates of a network."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from conftest import BARE, QUICK_NETWORK, detectors, table_of
from hypothesis import given
from hypothesis import strategies as st

import vsrx
from vsrx_traffic.diagrams import Greenshields
from vsrx_traffic.network import example
from vsrx_traffic.network.cells import DemandAndSupply, Links
from vsrx_traffic.network.setting import Setting

LIKE = torch.empty(0, dtype=torch.float64)
MERGE, DIVERGE = ("ac", "bc", "cd"), ("ac", "cd", "ce")


def graph_of(ends, lengths=None):
    lengths = lengths or [1.0] * len(ends)
    return vsrx.Graph(
        tuple(vsrx.Link(f"{a}{b}{k}", a, b, n) for k, ((a, b), n) in enumerate(zip(ends, lengths, strict=True)))
    )


def solved(graph, densities, shares, demands, steps, size=0.005, order=1):
    """Under q = k (1 - k): the mesh, the first and last states, and what passed each link's ends."""
    mesh = vsrx.Mesh(graph, size, LIKE)
    solver = vsrx.Solver(Greenshields(), vsrx.Domain(graph.span, (0, 1)), second_order=order).on(
        mesh, DemandAndSupply(mesh)
    )
    start = u = mesh.with_ghosts(LIKE.new_tensor(densities)[mesh.link, None], 1.0, 0.0)
    passed = 0
    for _ in range(steps):
        u, through = solver.advance(
            u, size / 2, LIKE.new_zeros(len(u) + 1, 2), [LIKE.new_tensor([*shares, *demands])[:, None]]
        )
        passed += size / 2 * through[mesh.ends, 0].view(2, -1).numpy()
    return mesh, start[:, 0].numpy(), u[:, 0].numpy(), passed


def riemann(left, right, ray):
    if left < right:
        return np.where(ray < 1 - left - right, left, right)
    return ((1 - ray) / 2).clip(right, left)


def density(flow, queued):
    return 0.5 + (1 if queued else -1) * np.sqrt(0.25 - flow)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("ends", "start", "shares", "beside"),
    [
        (MERGE, [0.1, 0.15, 0.2], [0, 0, 1], [0.1, 0.15, density(0.09 + 0.1275, False)]),
        (MERGE, [0.4, 0.3, 0.1], [0, 0, 1], [density(0.125, True)] * 2 + [0.5]),  # both queue, and share the capacity
        (MERGE, [0.4, 0.05, 0.8], [0, 0, 1], [density(0.16 - 0.0475, True), 0.05, 0.8]),  # the lesser passes whole
        (DIVERGE, [0.3, 0.1, 0.2], [0, 0.7, 0.3], [0.3, density(0.147, False), density(0.063, False)]),
        (DIVERGE, [0.4, 0.2, 0.95], [0, 0.6, 0.4], [density(0.11875, True), density(0.07125, False), 0.95]),
    ],
)
def test_junctions_give_the_exact_waves(ends, start, shares, beside, order):
    graph = graph_of(ends)
    demands = [k * (1 - k) * (a != "c") for k, (a, _) in zip(start, ends, strict=True)]
    mesh, _, end, _ = solved(graph, start, shares, demands, 200, order=order)
    for link, (_, node) in enumerate(ends):
        own = mesh.inner & (mesh.link == link)
        x = mesh.centres[own] - graph.offsets[link] - (node == "c")
        exact = (
            riemann(start[link], beside[link], x / 0.5) if node == "c" else riemann(beside[link], start[link], x / 0.5)
        )
        assert abs(end[own] - exact)[abs(x) < 0.48].mean() < (0.008 if order else 0.012)


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 5), st.floats(0.02, 1), st.floats(0, 1)), min_size=1, max_size=8
    )
)
def test_any_network_conserves_vehicles_to_rounding(drawn):
    ends = [(str(a % (k + 1)), str(k + 1 if k % 2 else b % (k + 2))) for k, (a, b, *_) in enumerate(drawn)]
    ends += [(str(k), str(k + 1)) for k in range(len(drawn))]
    graph = graph_of(ends, [row[2] for row in drawn] * 2)
    shares = 1 / np.bincount(graph.nodes[0])[graph.nodes[0]]
    demands = 0.2 * np.isin(range(len(ends)), graph.entries)
    mesh, start, end, (entered, left) = solved(graph, [row[3] for row in drawn] * 2, shares, demands, 30, size=0.05)
    stored = np.bincount(mesh.link[mesh.inner], ((end - start) * mesh.widths[:, 0].numpy().clip(0, 9))[mesh.inner])
    np.testing.assert_allclose(stored, entered - left, atol=1e-14)
    into, out = (
        np.bincount(nodes, flows, mesh.node_count)
        for nodes, flows in zip(graph.nodes[::-1], (left, entered), strict=True)
    )
    inner = np.intersect1d(*graph.nodes)
    np.testing.assert_allclose(into[inner], out[inner], atol=1e-14)
    assert end.min() >= 0 and end.max() <= 1


def test_a_links_flux_is_the_lesser_of_demand_and_supply():
    flux, states = Links.of(*LIKE.new_tensor([30, 5, 0.02, 0.12])), LIKE.new_tensor([[0.01, 0], [0.1, 0], [0.1, 0.07]])
    assert flux.numerical_flux(*states.T, LIKE).tolist() == pytest.approx([0.275, 0.5, 0.25])


@pytest.fixture(scope="module")
def interchange(tmp_path_factory):
    changes = QUICK_NETWORK | {"application.routes": {"to the planes": ["coast", "trunk", "airport"]}}
    return vsrx.train("road/network", out=tmp_path_factory.mktemp("network") / "run", set=changes, workers=1)


@pytest.mark.slow
def test_the_counts_reveal_a_queue_that_no_station_sees(interchange):
    assert interchange.observations["speed"].min() > 70 / 3.6
    (found,) = table_of(interchange, "incidents").to_dict("records")
    assert [found[name] for name in ("after link", "after [m]", "before link", "before [m]")] == [
        "trunk",
        450,
        "city",
        2050,
    ]
    assert [found["start [min]"], found["end [min]"]] == pytest.approx([15, 25], abs=2)
    assert interchange.field(t=[23], link="city")["speed"].min() < 60 and interchange.field(t=[8])["speed"].min() > 70


@pytest.mark.slow
def test_a_day_with_no_incident_lists_none_and_finds_what_is_not_counted(monkeypatch):
    monkeypatch.setattr(example, "INCIDENT", ("city", 1300, 0, 0))
    monkeypatch.setattr(example, "STATIONS", [*example.STATIONS, ("trunk", 1650), ("west", 1850)])
    links, sensors = example.interchange().values()
    truth = sensors.groupby("link")["flow [veh/h]"].mean()
    sensors.loc[sensors["x [m]"] == 450, "flow [veh/h]"] *= 0.75
    run = vsrx.train("road", [links, sensors[sensors["link"] != "coast"]], set=QUICK_NETWORK, report=False, workers=1)
    assert not len(table_of(run, "incidents")) and "trunk 450 counts about 0.8" in " ".join(run.metrics["notes"])
    assert run.field(link="coast")["flow"].mean() == pytest.approx(truth["coast"], rel=0.08)
    assert run.field(link="coast")["extrapolated"].max() == 1 and run.field(link="trunk")["extrapolated"].max() == 0


@pytest.mark.slow
def test_outputs_name_their_links(interchange, cli):
    assert "cannot be exported" in cli(f"export {interchange.folder} --out network.onnx", 2)
    Path("p.csv").write_text("t [min],link,x [km]\n10,Airport,0.95\n10,trunk,0\n10,west,2.4\n")
    cli(f"predict {interchange.folder} p.csv --out a.csv")
    answers, field = pd.read_csv("a.csv"), xr.load_dataset(interchange.folder / "field.nc")
    assert answers[["link", "x [m]"]].to_numpy().tolist() == [["airport", 950], ["trunk", 0], ["west", 2400]]
    assert answers["flow [veh/h]"][1] > 1.3 * answers["flow [veh/h]"][2] > 2 * answers["flow [veh/h]"][0]
    assert field["x"].groupby("link").max().values.tolist() == [1200, 2200, 1800, 2000, 2400]
    assert interchange.evaluate(field)["speed"]["rel_l2"] < 1e-5
    trips = table_of(interchange, "travel-time").groupby("route")["travel time [min]"].min()
    assert trips["to the planes"] == pytest.approx(5000 / 27.5 / 60, rel=0.06) and len(trips) == 4
    for row, message in (("10,nowhere,5", "no link 'nowhere'"), ("10,trunk,2300", "2300 m is off the link 'trunk'")):
        Path("p.csv").write_text(f"t,link,x\n{row}\n")
        assert message in cli(f"predict {interchange.folder} p.csv --out b.csv", 2)


@pytest.mark.parametrize("recipe", ["road/linear", "road/kriging"])
def test_an_estimator_of_one_road_follows_the_routes(recipe):
    links, sensors = example.interchange().values()
    run = vsrx.train(recipe, [links, sensors], **BARE)
    for (link, x), own in sensors.groupby(["link", "x [m]"]):
        found = run.field(t=own["t [min]"], x=[x], link=link)["flow"].mean()
        assert found == pytest.approx(own["flow [veh/h]"].mean(), rel=0.03)


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (3, "length [m]", 0, "the link 'city' has no length"),
        (3, "length [m]", np.nan, "the link 'city' has no length"),
        (4, "from", "z", "no node joins the link 'airport'"),
        (4, "link", "city", "two links are called 'city'"),
        (4, "link", "port", "no link 'airport'"),
        (4, "lanes", 0, "will not do for the link 'airport'"),
        (3, "length [m]", 900, "2050 m is off the link 'city'"),
    ],
)
def test_a_wrong_link_is_named(row, column, value, message):
    links, sensors = example.interchange().values()
    links = links.astype(object)
    links.loc[row, column] = value
    with pytest.raises(vsrx.InputError, match=message):
        vsrx.observations("road", [links, sensors])


def test_what_a_network_needs_is_named():
    links, sensors = example.interchange().values()
    with pytest.raises(vsrx.InputError, match="Give the network too"):
        vsrx.observations("road", pd.concat([sensors, sensors.query("link == 'west'").assign(**{"x [m]": 1900})]))
    with pytest.raises(vsrx.InputError, match="'west' does not lead to 'city'"):
        vsrx.observations("road", [links, sensors], set={"application.routes.mine": ["west", "city"]})
    with pytest.raises(vsrx.InputError, match="cannot have the estimator 'pinn'"):
        vsrx.train("road", [links, sensors], set={"estimator": "pinn"})


@pytest.mark.parametrize("counted", [True, False])
def test_flow_steps_at_the_ramps_of_a_typed_road(counted):
    flows, kinds = np.array([4000, 600, 4600, 4600, 400, 4200]), np.array(["ML", "OR", "ML", "ML", "FR", "ML"])
    table = detectors(flow=lambda t, x: flows[(2 * x).astype(int)])
    stations = table[["sensor", "x [mi]"]].drop_duplicates().assign(type=kinds)
    readings = table.drop(columns="x [mi]")[(table["sensor"] != "S1") | counted]
    run = vsrx.train("road/kriging", [readings, stations], **BARE)
    found = run.field(x=[0.1, 0.4, 0.6, 1.9, 2.1])["flow"].mean("t")
    np.testing.assert_allclose(found, [4000, 4000, 4600, 4600, 4200], rtol=0.02)
    assert table_of(run, "totals").iloc[0, 0] == pytest.approx(4 * (2000 + 6900 + 2100), rel=0.01)


def typed_road(monkeypatch, falling=False):
    """The interchange's way from west to city, with the other two links as ramps."""
    monkeypatch.setattr(
        example,
        "STATIONS",
        [*example.STATIONS[:1], ("coast", 1750), ("trunk", 450), ("city", 350), ("city", 2150), ("airport", 50)],
    )
    monkeypatch.setattr(example, "INCIDENT", ("city", 1900, 15, 21))
    links, sensors = example.interchange().values()
    link = sensors.pop("link")
    x = (sensors["x [m]"] + link.map({"west": 0, "trunk": 2400, "city": 4400})).fillna(
        link.map({"coast": 2400, "airport": 4400})
    )
    kinds, lanes = link.map({"coast": "OR", "airport": "FR"}).fillna("ML"), link.map(links.set_index("link")["lanes"])
    return sensors.assign(type=kinds, lanes=lanes, **{"x [m]": 9000 - x if falling else x})


@pytest.mark.slow
@pytest.mark.parametrize("falling", [False, True])
def test_typed_stations_whose_counts_balance_reveal_an_incident(monkeypatch, falling):
    changes = {"on_graph": {"estimator": QUICK_NETWORK["estimator"]}, "members": 1, "data.falling": falling}
    run = vsrx.train("road", typed_road(monkeypatch, falling), set=changes, report=False, workers=1)
    (found,) = table_of(run, "incidents").to_dict("records")
    gap = np.array([4750, 6550])
    assert [found["after [m]"], found["before [m]"]] == pytest.approx(9000 - gap if falling else gap)
    assert [found["start [min]"], found["end [min]"]] == pytest.approx([15, 21], abs=2) and run.manifest.members == 1


def test_typed_stations_whose_counts_drift_are_not_taken_for_a_network(monkeypatch):
    table = typed_road(monkeypatch)
    assert vsrx.load_problem("road", table).observations.widths.tolist() == [2, 3, 2, 2]
    table["flow [veh/h]"] *= np.where(table["x [m]"] == 4750, np.where(table["t [min]"] > 20, 2.4, 0.1), 1)
    assert not vsrx.load_problem("road", table, set={"application.check_health": False}).observations.linked


def test_a_long_road_that_fills_has_no_biased_station():
    links = pd.DataFrame(
        [(f"m{k}", k, k + 1, 5000, 3) for k in range(20)], columns=example.interchange()["links"].columns
    )
    minute, k = (v.ravel() for v in np.meshgrid(np.arange(90) + 0.5, range(20)))
    rising = 3000 + 30 * (minute - 3 * k)  # three minutes a link
    columns = {
        "t [min]": minute,
        "link": [f"m{n}" for n in k],
        "x [m]": 50,
        "speed [km/h]": 100,
        "flow [veh/h]": rising,
    }
    unchecked = {"application.check_health": False}
    assert (Setting(vsrx.load_problem("road/linear", [links, pd.DataFrame(columns)], set=unchecked)).biases == 1).all()
