"""Dates and times in any spelling give the right moment or a question, and every output says which clock it is on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import vsrx
from vsrx.recipe.case import read, resolve

PARIS = {"timezone": "Europe/Paris"}
QUICK = {"validation.folds": 0}


def times(header, *cells, **data):
    Path("s.csv").write_text(
        f"{header};x [m];speed [km/h]\n" + "".join(f"{c};0;{9 + i}\n" for i, c in enumerate(cells))
    )
    return vsrx.observations("road", "s.csv", set={"data": data}).sort_values("speed [km/h]")


@pytest.mark.parametrize(
    ("header", "cell", "data"),
    [
        ("t", "2024-03-05 08:00", {}),
        ("t", "5.03.2024 08:00:00", {"dayfirst": True}),
        ("t", "Tue 05/03/2024 08:00", {"dayfirst": True}),
        ("t", "08:00 05/03/2024", {"dayfirst": True}),
        ("t", "3/5/24 8:00 AM", {"dayfirst": False}),
        ("t", "05/03/24 8 am", {"dayfirst": True}),
        ("t", "24-03-05 08:00", {"yearfirst": True}),
        ("t", "Tuesday, March 5th, 2024 at 8:00 a.m.", {}),
        ("t", "05-MAR-24 08h00", {}),
        ("t", "Tue Mar 5 08:00:00 CET 2024", {}),
        ("t", "Tue Mar 05 2024 08:00:00 GMT+0100 (Central European Standard Time)", {}),
        ("t", "2024-03-05T07:00Z", {}),
        ("t", "2024-03-05T02:00-05:00", {}),
        ("t", "2024-03-05 02:00:00-05:00", {}),
        ("t", "2024-03-05 12:30:00,000 +0530", {}),
        ("t", "20240305T080000", {}),
        ("t", "202403050800", {}),
        ("Time (dd/mm/yyyy)", "05/03/2024 08:00", {}),
        ("Time (UTC)", "2024-03-05 07:00", {}),
        ("time_utc", "2024-03-05 07:00", {}),
        ("Date Time, GMT-05:00", "2024-03-05 02:00", {}),
        ("Time [America/New_York]", "2024-03-05 02:00", {}),
        ("Time (CET)", "2024-03-05 08:00", {}),
        ("t [unix]", "1709622000", {}),
        ("t [unix]", "1709622000000", {}),
        ("timestamp", "1709622000000000000", {}),
        ("time", "45356.33333", {}),
        ("t [excel]", "45356,333333", {}),
        ("Date;Time", "2024-03-05;0800", {}),
        ("Date;Time", "20240305;80000", {}),
        ("Date;Time", "45356;0.333333333", {}),
        ("Date;Time", "2024-03-05 00:00:00;1899-12-30 08:00:00", {}),
        ("Date;Time [min]", "5 Mar 2024;480", {}),
        ("Date;Timestamp", "05/03/2024;2024-03-05 08:00", {}),
        ("Date;Time", "2024-03-05;07:45-08:15", {}),
        ("Date;Time", "2024-03-05;0745 - 0815", {}),
        ("Y;M;D;When", "2024;3;5;8:00", {"columns": {"t": ["Y", "M", "D", "When"]}}),
    ],
)
def test_one_moment_in_any_spelling(header, cell, data):
    Path("s.csv").write_text(f"{header};x [m];speed [km/h]\n{cell};0;9\n")
    found = read(*resolve("road", "s.csv", {"data": PARIS | data}))
    assert found["t"][0] == pytest.approx(pd.Timestamp("2024-03-05 07:00Z").timestamp(), abs=1e-3)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("t", ["01/02/2024 08:00"], "day or the month first. Set data.dayfirst"),
        ("t", ["Thu 01/02/2024 08:00"], "day or the month first"),
        ("t", ["24-03-14 08:00"], "day or the year first"),
        ("t", ["13/02/2024 08:00", "14/02/2024 08:00", "02/15/2024 08:00"], "row 4.*with the day first"),
        ("t", ["2024-02-13 08:00", "2024-02-13 08:05", "14/02/2024 08:00"], "is not a date like the others"),
        ("t", ["2024-02-30 08:00"], "is not a date"),
        ("t", ["2024-02-13 25:00"], "no such time"),
        ("t", ["2024-02-13 08:00", "08:05"], "row 3.*has no date"),
        ("t", ["2024-02-13 08:00Z", "2024-02-13 09:00"], "row 3.*no offset"),
        ("t", ["2024-02-13 08:00 EST"], "set data.timezone"),
        ("t", ["2024-02-13 07:00-08:00"], "range of times, or a time and its offset"),
        ("Time (EST)", ["2024-02-13 08:00"], "Set data.timezone"),
        ("Date;Time", ["2024-02-13;7", "2024-02-13;8"], "column 'Time'.*hours or minutes"),
        ("Date;Time", ["2024-02-13;0790"], "column 'Time'.*not a time of day"),
        ("Date;Time", ["2024-02-13;soon"], "column 'Time'"),
        ("time", ["45000", "45030"], "has no unit"),
    ],
)
def test_an_unclear_time_is_a_question(header, cells, message):
    with pytest.raises(vsrx.InputError, match=message):
        times(header, *cells)


def test_ranges_midnight_and_afternoons():
    found = times("Date;Time", *(f"2024-03-14;{t}" for t in ["07:00-08:00", "08:00-09:00", "23:00-24:00"]))
    assert found["t"].dt.strftime("%H:%M").tolist() == ["07:30", "08:30", "23:30"] and set(found["duration [s]"]) == {
        3600
    }
    found = times("t", "2024-03-14 24:00:00", "2024-03-14 12:05 AM", "2024-03-14 12:05 PM")
    assert found["t"].dt.strftime("%d %H:%M").tolist() == ["15 00:00", "14 00:05", "14 12:05"]
    assert times("t", "14 Mar 2024 11:30 - 12:30 pm", "14 Mar 2024 1:00-2:00 pm")["t"].dt.hour.tolist() == [12, 13]


def autumn(step, stations):
    moments = pd.date_range("2024-10-26 22:00Z", "2024-10-27 03:00Z", freq=step).tz_convert("Europe/Paris")
    rows = pd.DataFrame([(t, x) for t in moments for x in stations], columns=["moment", "x [m]"])
    return rows.assign(t=rows["moment"].dt.strftime("%Y-%m-%d %H:%M"), **{"speed [km/h]": rows.index + 9.0})


@pytest.mark.parametrize("step", ["30min", "1h"])
@pytest.mark.parametrize("order", ["by time", "by station", "newest first"])
def test_the_repeated_hour_in_rows_that_keep_their_order(step, order):
    rows = autumn(step, [0, 9])
    saved = {"by time": rows, "by station": rows.sort_values("x [m]", kind="stable"), "newest first": rows[::-1]}[order]
    found = vsrx.observations("road", saved.drop(columns="moment"), set={"data": PARIS})
    assert found["t"].tolist() == rows["moment"].tolist()
    np.testing.assert_allclose(found["speed [km/h]"], rows["speed [km/h]"])


@pytest.mark.parametrize(
    ("step", "keys"), [("30min", ["t", "x [m]"]), ("30min", ["x [m]", "t"]), ("1h", ["t", "x [m]"])]
)
def test_the_repeated_hour_in_a_sorted_sheet_is_refused(step, keys):
    rows = autumn(step, [0, 9]).drop(columns="moment")
    with pytest.raises(vsrx.InputError, match="not in an order that tells"):
        vsrx.observations("road", rows.sort_values(keys), set={"data": PARIS})
    with pytest.raises(vsrx.InputError, match=r"set data\.timezone"):
        vsrx.observations("road", rows)


@pytest.mark.parametrize(("day", "message"), [("2023/3/26", "clocks went forward"), ("2023/10/29", "happened twice")])
@pytest.mark.parametrize("minute", [0, 13, 14])
def test_days_of_96_rows(day, message, minute):
    lines = [f"{day},{i // 4}:{i % 4 * 15 + minute:02}:00,{i},90" for i in range(96)]
    Path("s.csv").write_text("\n".join(["Local Date, Local Time, Total Carriageway Flow, Speed Value", *lines]))
    found = vsrx.observations("road/webtris", "s.csv")
    wall = (found["t"].dt.hour * 60 + found["t"].dt.minute) // 15
    assert wall.tolist() == [*range(4), *range(8, 96)] and (found["t"].dt.minute % 15 == 7).all()
    np.testing.assert_allclose(found["flow [veh/h]"], 4 * wall)
    with pytest.raises(vsrx.InputError, match=message):
        vsrx.observations("road/webtris", "s.csv", set={"data.clock_change": "refuse"})


def corridor(stamps):
    speeds = np.linspace(30, 90, len(stamps))
    return pd.DataFrame(
        [(t, x, v) for t, v in zip(stamps, speeds, strict=True) for x in (0, 1, 2)],
        columns=["t", "x [km]", "speed [km/h]"],
    )


def test_stamps_with_offsets_stay_on_their_clock(cli):
    stamps = pd.date_range("2024-03-14 17:00-05:00", periods=13, freq="5min").astype(str)
    run = vsrx.train("road/linear", corridor(stamps), out="run", set=QUICK)
    Path("p.csv").write_text("t,x\n2024-03-14 17:30,1\n")
    cli("predict run p.csv --out a.csv")
    answer = pd.read_csv("a.csv").iloc[0]
    assert answer["t"] == "2024-03-14 17:30:00-05:00" and answer["speed [km/h]"] == pytest.approx(60, abs=0.1)
    assert pd.read_csv("run/field.csv").iloc[0, 0] == pd.read_csv("run/tables/travel-time.csv").iloc[2, 0] == stamps[0]
    for field in (xr.load_dataset("run/field.nc"), run.field(), run.field(t=run.field().t)):
        assert field.t.attrs["long_name"] == "time in UTC" and field.t[0] == np.datetime64("2024-03-14 22:00")
        assert field.local_time[0] == np.datetime64("2024-03-14 17:00")
    assert run.field().sel(local_time="2024-03-14 17:30", x=1, method="nearest").speed == pytest.approx(60, abs=0.1)
    assert "(UTC-05:00)" in Path("run/report.html").read_text()


def test_offsets_that_change_give_a_clock_that_changes_with_them():
    moments = pd.date_range("2024-03-09 12:00", "2024-03-11 12:00", freq="1h", tz="America/Chicago")
    assert times("t", *moments.astype(str))["t"].astype(str).tolist() == moments.astype(str).tolist()


def test_a_named_clock_is_not_mixed_with_an_unnamed_one():
    plain, zoned = (corridor([f"2024-03-14 17:{minute}{z}" for minute in ("00", "30")]) for z in ("", ":00+01:00"))
    with pytest.raises(vsrx.InputError, match="only one names its time zone"):
        vsrx.observations("road", [plain, zoned])
    assert len(vsrx.observations("road", [plain, zoned], set={"data": PARIS})) == 6
    with pytest.raises(vsrx.InputError, match="names its time zone"):
        vsrx.train("road/linear", plain, set=QUICK, report=False).predict(zoned)


def test_a_typical_day(cli):
    run = vsrx.train("road/linear", corridor([f"06:{5 * i:02}" for i in range(11)]), out="run", set=QUICK)
    Path("p.csv").write_text("t,x\n6:25 am,1\n")
    cli("predict run p.csv --out a.csv")
    assert pd.read_csv("a.csv").iloc[0, :3].tolist() == ["06:25:00", 1, pytest.approx(60, abs=0.1)]
    assert run.field(x=[1]).t[0] == np.timedelta64(6, "h") == run.field(t=run.field().t).t[0]
    assert "1970-" not in Path("run/report.html").read_text() + Path("run/field.csv").read_text()
    assert pd.read_csv("run/tables/travel-time.csv").iloc[2, 0] == "06:00:00"
    with pytest.raises(vsrx.InputError, match="of a typical day"):
        run.predict(pd.DataFrame({"t": ["2024-03-14 06:25"], "x": 1}))
