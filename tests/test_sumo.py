"""The SUMO reader against the simulator itself: three lanes with an off-ramp and an on-ramp."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK_NETWORK, table_of

import vsrx

sumo = pytest.importorskip("sumo")

ONE_ROAD = {"readers.sumo.network": False}
NODES = {"a": (0, 0), "b": (600, 0), "c": (1100, 0), "d": (1600, 0), "r": (850, -90), "o": (900, -90)}
EDGES = {"E0": ("ab", 3), "E1": ("bc", 3), "E2": ("cd", 3), "E3": ("br", 1), "E4": ("oc", 1)}
FLOWS = [("car", 2400, "E0", "E2"), ("van", 300, "E0", "E2"), ("car", 420, "E0", "E3"), ("car", 240, "E4", "E2")]
LOOPS = [(f"{edge}_{i}", at) for edge, at in (("E0", 9000), ("E1", 300), ("E2", 200)) for i in range(3)]
LOOPS += [("E3_0", 100), ("E4_0", 50)]


def run(program, arguments):
    subprocess.run([Path(sumo.SUMO_HOME, "bin", program), *arguments.split()], check=True, capture_output=True)


def simulate(loops=LOOPS, types=("",), extra="", flags=""):
    """The clean readings by time and station, and SUMO's own means by time and edge."""
    Path("data").mkdir()
    nodes = "".join(f'<node id="{name}" x="{x}" y="{y}"/>' for name, (x, y) in NODES.items())
    edges = "".join(
        f'<edge id="{e}" from="{a}" to="{b}" numLanes="{n}" speed="28"/>' for e, ((a, b), n) in EDGES.items()
    )
    flows = "".join(
        f'<flow id="f{i}" type="{kind}" end="900" vehsPerHour="{q}" from="{a}" to="{b}"'
        ' departLane="free" departSpeed="max"/>'
        for i, (kind, q, a, b) in enumerate(FLOWS)
    )
    placed = "".join(
        f'<inductionLoop id="e1_{i}" lane="{lane}" pos="{at}" friendlyPos="1" period="60" file="out.xml.gz" {kind}/>'
        for i, ((lane, at), kind) in enumerate((loop, kind) for loop in loops for kind in types)
    )
    Path("n.xml").write_text(f"<nodes>{nodes}</nodes>")
    Path("e.xml").write_text(f"<edges>{edges}</edges>")
    Path("r.xml").write_text(f'<routes><vType id="car"/><vType id="van"/>{flows}</routes>')
    Path("m.xml").write_text(f'<additional><edgeData id="e" period="60" file="means.xml"/>{extra}</additional>')
    Path("data/loops.xml").write_text(f"<additionals>{placed}</additionals>")
    run("netconvert", "-n n.xml -e e.xml -o data/net.xml.gz")
    run("sumo", f"-n data/net.xml.gz -r r.xml -a data/loops.xml,m.xml -e 900 --time-to-teleport -1 {flags}")
    found = vsrx.observations("road", "data", set=ONE_ROAD)
    found["station"] = found["x [m]"].rank(method="dense").astype(int) - 1
    return found.set_index(["t [s]", "station"]), pd.read_xml("means.xml", xpath=".//edge", parser="etree")


@pytest.mark.parametrize(
    "how",
    [{}, {"flags": "--human-readable-time"}, {"flags": "--mesosim"}, {"types": ('vTypes="car"', 'vTypes="van"')},
     {"types": ("", 'vTypes="van"')}],
)  # fmt: skip
def test_stations_count_all_lanes_of_the_main_line(how):
    found, edges = simulate(**how)
    means, entered = found.loc[180:].groupby("station").mean(), edges.groupby("id").tail(12).groupby("id")["entered"]
    np.testing.assert_allclose(means["flow [veh/h]"], [3120, *(60 * entered.mean()[["E1", "E2"]])], rtol=0.03)
    length = pd.read_xml("data/net.xml.gz", xpath=".//lane", parser="etree").set_index("id")["length"]
    junctions = [length.filter(regex=rf"^:{node}_\d_2").item() for node in "bc"]
    np.testing.assert_allclose(means["x [m]"], [0, junctions[0] + 300, sum(junctions) + length["E1_0"] + 200], atol=1)
    assert means["speed [m/s]"].between(22, 29).all() and found.index[-1][0] == 870
    assert "Ramps set the flow between the stations: e1_" in vsrx.inspect("road", "data", set=ONE_ROAD)[0].text


@pytest.mark.slow
def test_loops_on_roads_that_meet_give_a_network():
    _, edges = simulate()
    run = vsrx.train("road", "data", set=QUICK_NETWORK, report=False, workers=1)
    assert {link.name: link.width for link in run.domain.graph.links} == {name: n for name, (_, n) in EDGES.items()}
    ramp = edges["id"] == "E4"  # whose queue stands over its loop from the sixth minute
    assert run.field(t=[750], link="E4")["density"].mean() == pytest.approx(edges[ramp]["density"].max(), rel=0.25)
    for name, density in edges[~ramp].groupby("id").tail(10).groupby("id")["density"].mean().items():
        assert run.field(t=np.arange(300, 900, 10), link=name)["density"].mean() == pytest.approx(density, rel=0.15)
    assert run.field(t=[400], x=[800])["link"].item() == "E1" and not len(table_of(run, "incidents"))


def test_a_lane_with_no_loop_still_counts():
    found, _ = simulate([loop for loop in LOOPS if loop[0] != "E1_1"])
    assert found.loc[180:].groupby("station")["flow [veh/h]"].mean()[1] == pytest.approx(2700, rel=0.15)


def test_a_standing_jam_is_not_an_empty_road():
    closure = (
        '<variableSpeedSign id="v" lanes="E2_0 E2_1 E2_2"><step time="120" speed="0"/><step time="720" speed="28"/>'
    )
    found, means = simulate(extra=closure + "</variableSpeedSign>")
    jam, station = means.query("id == 'E1'")["density"].max(), found.xs(1, level="station")
    assert station.loc[450:690, "density [veh/km]"].tolist() == pytest.approx([jam] * 5, rel=0.05)
    assert (station.loc[450:690, "speed [m/s]"] == 0).all() and found["density [veh/km]"].max() < 1.5 * jam
