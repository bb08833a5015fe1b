"""Files as people save them give the clean file's readings, or a message that names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vsrx
import vsrx.base.limits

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
        (CLEAN.replace("x [m]", "km"), "has no column 'x'"),
        (CLEAN + "0,0,10,1200\n", "row 2 and"),
        ("t [s];x [m];speed [km/h]\n0;1,500;9\n", "decimal comma or a thousands mark"),
        ("t,x [m],speed [km/h]\n01/02/2024 08:00,0,9\n", "Set data.dayfirst"),
        ("t,x [m],speed [km/h]\n08:00,0,9\n", "has no date"),
        ("t [s],x [m],speed [km/h]\n0,0,\n", "all empty"),
        (HEADER, "s.csv"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_name_the_cause(text, message):
    with pytest.raises(vsrx.InputError) as error:
        read(text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "date", ["2024-03-13 08:00", "13/03/2024 08:00", "3/13/2024 8:00 AM", "13.03.2024 08:00:00", "2024-03-13T07:00Z"]
)
def test_dates_in_any_spelling(date):
    table = read(f"t,x [m],speed [km/h]\n{date},0,9\n", timezone="Europe/Paris")
    assert table["t"][0] == pd.Timestamp("2024-03-13 07:00Z")


def test_a_clock_change():
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    text = "t,x [m],speed [km/h]\n" + "".join(
        f"2024-10-27 {t},{x},{50 + i}\n" for i, t in enumerate(clock) for x in (0, 9)
    )
    table = read(text, timezone="Europe/Paris")[::2]
    assert (table["t"].diff().dropna() == pd.Timedelta("30min")).all()
    assert table["speed [km/h]"].tolist() == pytest.approx(range(50, 56))
    with pytest.raises(vsrx.InputError, match=r"set data\.timezone"):
        read(text)
    with pytest.raises(vsrx.InputError, match="clocks went forward"):
        read(text.replace("10-27", "03-31"), timezone="Europe/Paris")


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


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr(vsrx.base.limits, "ROWS", 3)
    with pytest.raises(vsrx.InputError, match="above the limit of 3"):
        read(CLEAN)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.sampled_from([",", ";", "\t"]))
def test_numbers_survive_a_file_exactly(tmp_path_factory, values, mark):
    path = tmp_path_factory.mktemp("t") / "s.csv"
    pd.DataFrame({"t": np.arange(len(values)), "x": 0, "density": values}).to_csv(path, sep=mark, index=False)
    assert vsrx.observations("lwr", path)["density"].tolist() == values
