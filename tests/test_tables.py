"""Files as people save them give the clean file's readings, or a message that names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vsrx
from vsrx.base.units import factor

HEADER = "t [s],x [m],speed [km/h],flow [veh/h]"
ROWS = ["0,0,90.5,1200", "0,1500,80.25,1300", "30,0,70,1400", "30,1500,60,1100"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def read(text, recipe="road", **data):
    Path("s.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return vsrx.observations(recipe, "s.csv", set={"data": data})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("[", "(").replace("]", ")").replace("t (s)", "Time (s)"),
        "Detector export\n\n" + CLEAN.replace("\n", "\n,,,\n", 2) + "\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1500", '"1,500"'),
        CLEAN + CLEAN,
        "\n".join([HEADER, *reversed(ROWS), ROWS[0]]),
        CLEAN.replace("\n", ",density [veh/km]\n", 1),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("Stra\u00dfe \u2013 \u00e9t\u00e9\n" + CLEAN).encode("cp1252"),
        CLEAN.replace(HEADER, "t,x,speed,flow\ns,m,km/h,veh/h"),
        CLEAN.replace(HEADER, '"Time\n(s)",x_m,Avg Speed (km/h),Volume (veh/h)'),
        CLEAN.replace(HEADER, "time_s,position in m,speed_km_h,flow_veh_per_h"),
        CLEAN.replace(HEADER, "t [s],x [m],AvgSpeed KM/H,vph"),
        CLEAN + "Total,,300,5000\nExported on 3 March\n",
    ],
)
def test_untidy_files_give_the_clean_result(text):
    pd.testing.assert_frame_equal(read(text), read(CLEAN))


def test_a_workbook_and_a_dataframe_give_it_too():
    expected, table = read(CLEAN), pd.read_csv("s.csv")
    with pd.ExcelWriter("s.xlsx") as book:
        pd.DataFrame({"About": ["an export"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    for source in ("s.xlsx", table):
        pd.testing.assert_frame_equal(vsrx.observations("road", source), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("80.25", "fast"), "s.csv, row 3, column 'speed [km/h]': 'fast' is not a number"),
        (CLEAN.replace("80.25", "inf"), "row 3, column 'speed [km/h]'"),
        (CLEAN.replace("30,0,", ",0,"), "row 4, column 't [s]': an empty cell"),
        (CLEAN.replace("80.25", "80,25"), "row 3: more cells"),
        (CLEAN.replace("km/h", "furlongs/fortnite"), "unknown unit"),
        (CLEAN.replace("km/h", "9**9**9"), "unknown unit"),
        (CLEAN.replace("km/h", "kg"), "does not measure"),
        (CLEAN.replace(" [km/h]", ""), "column 'speed' has no unit"),
        (CLEAN.replace("km/h", "m/s"), "impossibly high"),
        (CLEAN.replace("x [m]", "Abs milepost"), "has no column 'x'. If it is 'Abs milepost'"),
        (CLEAN + "0,0,10,1200\n", "row 2 and"),
        ("t [s];x [m];speed [km/h]\n0;1,500;9\n", "decimal comma or a thousands mark"),
        ('t [s],x [km],speed [km/h]\n0,"10,250",90\n', "decimal comma or a thousands mark"),
        (CLEAN.replace("flow [veh/h]", "speed [mph]"), "more than one column for speed"),
        ("t [s],x [m],speed [km/h]\n0,0,\n", "all empty"),
        (HEADER, "s.csv"),
        ("", "is empty"),
        (bytes(range(128, 256)) * 9, "not a table of text"),
    ],
)
def test_bad_files_name_the_cause(text, message):
    with pytest.raises(vsrx.InputError) as error:
        read(text)
    assert message in str(error.value)


def test_a_mapping_with_counts_an_interval_and_an_offset():
    columns, units = {"t": "when", "x": "km", "flow": "cars"}, {"t": "min", "x": "km", "flow": "veh"}
    table = read("when,km,cars\n5,2,100\n", columns=columns, units=units, interval=300, stamp="end", offset=-30)
    assert table.iloc[0].tolist() == pytest.approx([2, 2, 300, 1200])


def test_files_in_different_units_join_by_sensor():
    Path("a.csv").write_text("t [s],x [m],speed [km/h]\n0,1000,36\n60,1000,72\n")
    Path("b.csv").write_text("t [min],x [km],flow [veh/5min]\n0,1,150\n1,1,150\n")
    assert vsrx.observations("road", ["a.csv", "b.csv"])["density [veh/km]"].tolist() == pytest.approx([50, 25])


def test_one_station_can_be_inspected_but_gives_no_field():
    read("\n".join([HEADER, *ROWS[::2]]))
    assert "1 fixed sensors" in vsrx.inspect("road", "s.csv")[0].text
    with pytest.raises(vsrx.InputError, match="at one place"):
        vsrx.train("road", "s.csv")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("unit", "like", "si"),
    [
        ("K", "K", 1), ("kN", "N", 1e3), ("A", "A", 1), ("ML/d", "m^3/s", 1e3 / 86400), ("ML/D", "m^3/s", 1e3 / 86400),
        ("m s-1", "km/h", 1), ("m.s-1", "km/h", 1), ("m2 s-1", "m^2/s", 1), ("kg m-3", "g/l", 1), ("m3/s", "l/s", 1),
        ("m\u00b7s\u207b\u00b9", "km/h", 1), ("N/m^2", "Pa", 1), ("MPa", "Pa", 1e6), ("mPa", "Pa", 1e-3),
        ("KM/H", "m/s", 1 / 3.6), ("MPH", "m/s", 0.44704), ("Mm", "m", 1e-3), ("Veh/5 Minutes", "veh/h", 1 / 300),
    ],
)  # fmt: skip
def test_units_keep_their_case_where_it_matters(unit, like, si):
    assert factor(unit, like) == pytest.approx(si)


def test_a_scale_with_its_own_zero_is_refused():
    with pytest.raises(vsrx.InputError, match="unknown unit"):
        factor("degC", "K")


def test_every_unused_column_and_row_is_named():
    rows = [f"{30 * i},{x},{speed},7,1" for i, speed in enumerate([50, "", "", 60, -5]) for x in (0, 100)]
    read("\n".join(["t [s],x [m],speed [km/h],speed_limit,Volume", *rows, rows[0]]))
    data = vsrx.inspect("road", "s.csv")[0]
    assert "s.csv: t [s]; x [m]; speed [km/h]. Unused: 'speed_limit', 'Volume'." in data.text
    assert dict(data.tables["set-aside"][["set aside", "rows"]].to_numpy()) == {
        "with no reading": "s.csv, rows 4-7",
        "repeated": "s.csv, row 12",
        "impossible speed": "s.csv, rows 10-11",
    }


def test_spaces_and_case_do_not_split_a_sensor():
    names = ["Main St", "Main\u00a0St", " main  st", "1.1", "1.10"]
    places = [0, 0, 0, 5, 9]
    read("t [s],x [m],sensor,speed [km/h]\n" + "".join(f"{t},{places[t]},{names[t]},50\n" for t in range(5)))
    assert vsrx.inspect("road", "s.csv")[-1].tables["sensors"]["sensor"].tolist() == ["Main St", "1.1", "1.10"]


@pytest.mark.parametrize(
    ("speed", "flow"), [(9999, 9999), (255, 255), (-999, -999), (255, 1500), (90, 9999), (90, 65535)]
)
def test_missing_value_codes(speed, flow):
    rows = [(t, 80 + t, 1000 + 50 * t) if t < 6 else (t, speed, flow) for t in range(10)]
    table = read("t [s],speed [km/h],flow [veh/h],x [m]\n" + "".join(f"{t},{v},{q},0\n" for t, v, q in rows))
    kept = table.reindex(range(10)).iloc[-1]
    np.testing.assert_allclose(kept["speed [km/h]"], speed if speed == 90 else np.nan)
    np.testing.assert_allclose(kept["flow [veh/h]"], flow if flow == 1500 else np.nan)
    assert f"missing-value code {max(speed, flow) if flow != 1500 else speed}" in str(
        vsrx.inspect("road", "s.csv")[0].tables
    )


def test_readings_that_only_look_like_codes_stay():
    text = "t [s],x [m],speed [km/h],flow [veh/h]\n0,0,99.9,999\n1,0,50,999\n2,0,60,255\n3,0,60,900\n"
    assert read(text)["flow [veh/h]"].tolist() == pytest.approx([999, 999, 255, 900])
    assert read(text, missing=[60])["speed [km/h]"].count() == 2
    assert read("t,x,density\n0,0,0.5\n1,0,-9999\n2,0,0.25\n", "lwr")["density"].tolist() == [0.5, 0.25]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.sampled_from([",", ";", "\t"]))
def test_numbers_survive_a_file_exactly(tmp_path_factory, values, mark):
    path = tmp_path_factory.mktemp("t") / "s.csv"
    pd.DataFrame({"t": np.arange(len(values)), "x": 0, "density": values}).to_csv(path, sep=mark, index=False)
    assert vsrx.observations("lwr", path)["density"].tolist() == values
