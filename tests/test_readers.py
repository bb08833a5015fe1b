"""PeMS's and SUMO's formats, on small files whose readings are worked out by hand."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vsrx

METADATA = "ID\tFwy\tDir\tAbs_PM\tLanes\n11\t5\tS\t20.0\t2\n12\t5\tS\t19.5\t2\n13\t5\tS\t19.7\t1\n"
# After the station's totals, each lane has samples, vehicles, occupancy, mph and whether it was observed.
ROWS = """\
07/01/2024 08:00:00,11,7,5,S,ML,.3,20,100,150,.1,45,10,100,.1,60,1,10,50,.1,30,1
07/01/2024 08:00:00,12,7,5,S,ML,.3,10,50,160,.1,50,10,80,.1,50,1,0,999,.1,70,0
07/01/2024 08:00:00,13,7,5,S,OR,.3,10,100,20,.1,,10,20,.1,,1,,,,,0
"""


@pytest.mark.parametrize("name", ["rows.txt", "rows.txt.gz"])
def test_pems_station_rows(name):
    Path("meta.txt").write_text(METADATA)
    Path(name).write_bytes(gzip.compress(ROWS.encode()) if name.endswith("gz") else ROWS.encode())
    found = vsrx.observations("road", [name, "meta.txt"])
    assert (found["t"] == pd.Timestamp("2024-07-01 15:02:30Z")).all()  # the middle of five minutes, in Pacific time
    columns = ["x [mi]", "flow [veh/h]", "speed [mph]", "density [veh/mi]"]
    np.testing.assert_allclose(found[columns], [[20, 1800, 45, 40], [19.5, 1920, 50, 38.4]])


def test_pems_workbooks():
    about = pd.DataFrame({"": None, "key": ["Start Date", "Segment Name"], "value": ["01/15/2024 00:00:00", "I5-N"]})
    rows = {"Time": "08:00", "Postmile (Abs)": [3.0, 3.5, 4.0], "VDS": [1, 2, 3], "# Lane Points": 3}
    for header, values in {"AggFlow": [300, 250, 200], "AggSpeed": [60, 30, 65]}.items():
        with pd.ExcelWriter(f"{header}.xlsx") as book:
            cells = pd.DataFrame(rows | {header: values, "% Observed": [100, 67, 0]})
            cells.to_excel(book, sheet_name="Report Data", index=False)
            about.to_excel(book, sheet_name="PeMS Report Description", index=False)
    found = vsrx.observations("road", ["AggFlow.xlsx", "AggSpeed.xlsx"])
    assert (found["t"] == pd.Timestamp("2024-01-15 16:02:30Z")).all()
    np.testing.assert_allclose(found[["x [mi]", "flow [veh/h]", "density [veh/mi]"]], [[3, 3600, 60], [3.5, 3000, 100]])


def edge(name, length, ends):
    lanes = "".join(f'<lane id="{name}_{i}" index="{i}" speed="30" length="{length}" shape="0,0 1,0"/>' for i in (0, 1))
    return f'<edge id="{name}" {ends}>{lanes}</edge>'


def test_sumo_loops():
    links = '<connection from="a" to="b" fromLane="0" toLane="0" via=":j_0_0" dir="s" state="M"/>'
    links += '<connection from=":j_0" to="b" fromLane="0" toLane="0" dir="s" state="M"/>'
    edges = (
        edge(":j_0", 8, 'function="internal"') + edge("a", 500, 'from="i" to="j"') + edge("b", 400, 'from="j" to="k"')
    )
    Path("road.net.xml").write_text(f'<net version="1.20">{edges}{links}</net>')
    loops = {"up_0": ("a_0", 100, 1200, 30), "up_1": ("a_1", 100, 600, 15), "down_0": ("b_0", -50, 900, 25)}
    loops["down_1"] = "b_1", -50, 0, -1
    placed = "".join(f'<inductionLoop id="{name}" lane="{lane}" pos="{at}"/>' for name, (lane, at, *_) in loops.items())
    Path("loops.add.xml").write_text(f"<additional>{placed}</additional>")
    read = "".join(
        f'<interval id="{name}" begin="0" end="60" flow="{flow}" occupancy="{flow / 200}" harmonicMeanSpeed="{speed}"/>'
        for name, (*_, flow, speed) in loops.items()
    )
    Path("out.xml").write_text(f"<detector>{read}</detector>")
    found = vsrx.observations("road", ["out.xml", "loops.add.xml", "road.net.xml"])
    columns = ["t [s]", "x [m]", "duration [s]", "flow [veh/h]", "speed [m/s]"]
    np.testing.assert_allclose(found[columns], [[30, 0, 60, 1800, 22.5], [30, 400 + 8 + 350, 60, 900, 25]])
    with pytest.raises(vsrx.InputError, match="Missing: the network"):
        vsrx.observations("road", ["out.xml", "loops.add.xml"])


def test_pems_hours_and_lanes_that_the_metadata_miscounts():
    Path("meta.txt").write_text(METADATA.replace("20.0\t2", "20.0\t5"))
    lanes = ",1200,.1,60,600,.1,30" + ",,," * 6
    rows = [f"07/01/2024 {hour:02}:00:00,11,7,5,S,ML,.3,240,100,1800,.1,50,0,0,0,0,1,2{lanes}\n" for hour in (8, 9)]
    Path("hours.txt").write_text("".join(rows))
    found = vsrx.observations("road", ["hours.txt", "meta.txt"])
    assert found["t"].dt.strftime("%H:%M").tolist() == ["08:30", "09:30"]
    np.testing.assert_allclose(found[["duration [s]", "flow [veh/h]", "speed [mph]"]], [[3600, 1800, 45]] * 2)


@pytest.mark.parametrize(("day", "lost"), [("03/10/2024", 2), ("11/03/2024", 1)])
def test_pems_days_of_288_stamps(day, lost):
    Path("meta.txt").write_text(METADATA)
    rows = [f"{day} {i // 12:02}:{i % 12 * 5:02}:00,11,7,5,S,ML,.3,10,100,{i + 1},.1,60\n" for i in range(288)]
    Path("rows.txt").write_text("".join(rows))
    found = vsrx.observations("road", ["rows.txt", "meta.txt"])
    assert set(found["t"].dt.hour) == set(range(24)) - {lost} and len(found) == 276
    np.testing.assert_allclose(found["flow [veh/h]"], 12 * (found["t"].dt.hour * 12 + found["t"].dt.minute // 5 + 1))
