"""Agencies' own files, against readings worked out independently."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vsrx
from vsrx.recipe.case import read, resolve


@pytest.fixture
def load(shared):
    return lambda recipe, folder, **changes: read(*resolve(recipe, shared / "exports" / folder, changes))


def reading(observations, sensor, moment):
    """(veh/h, km/h, veh/km) of the interval that holds a moment."""
    t = pd.Timestamp(moment, tz=observations.frame.timezone).timestamp() if isinstance(moment, str) else moment
    rows = observations.rows
    (row,) = rows[(rows["sensor"] == sensor) & (abs(rows["t"] - t) < rows["duration"] / 2)].itertuples()
    return pytest.approx((row.flow * 3600, row.speed * 3.6, row.density * 1000), abs=1e-3)


def test_i24(load, shared):
    found = load("road/i24-radar", "i24-radar")
    assert len(found.stations) == 49 and np.ptp(found.stations) == pytest.approx(27021, abs=1)
    assert found.stations.index[0] == "70.09"
    assert reading(found, "53.3", 1720522799) == (6480, 105.234, 61.577)
    assert reading(found, "59.97", 1720528169) == (4200, 29.247, 143.603)
    assert "63.08" in vsrx.inspect("road/i24-radar", shared / "exports/i24-radar")[1].text
    assert len(load("road/i24-radar", "i24-radar", **{"data.exclude": [63.08]}).stations) == 48
    with pytest.raises(vsrx.InputError, match=r"data\.falling=true"):
        load("road/i24-radar", "i24-radar", **{"data.falling": False})


def test_pems_workbooks(load):
    found = load("road", "pems-web")
    assert (len(found), len(found.stations), found.masked) == (2090, 16, {"marked as imputed": 814})
    assert np.ptp(found.stations) == pytest.approx(10157, abs=1)
    assert reading(found, "1201430", "2019-04-09 10:00:01") == (6096, 98.009, 62.198)
    assert reading(found, "1201541", "2019-04-09 17:30:01") == (3960, 10.622, 372.823)
    evening = load("road", "pems-web", **{"domain.t": ["17:00", "18:00"], "domain.x": [10, 13]})
    assert evening.rows["t"].nunique() == 12 and evening.stations.between(10 * 1609.344, 13 * 1609.344).all()


def test_pems_clearinghouse(load, shared):
    with pytest.raises(vsrx.InputError, match="no main-line station in common"):
        load("road", "pems-clearinghouse")
    stations = "717816\t405\tS\t60.1\t5\n777066\t405\tS\t59.2\t3\n717809\t405\tS\t58\t5\n"
    Path("meta.txt").write_text("ID\tFwy\tDir\tAbs_PM\tLanes\n" + stations)
    found = read(*resolve("road", [shared / "exports/pems-clearinghouse/d07_station_5min_rows.txt", "meta.txt"]))
    assert reading(found, "717816", "2022-10-11 23:40:01") == (2328, 110.660, 21.037)
    assert list(found.stations.index) == ["717816", "777066"]  # southbound, and without the imputed one


def test_webtris(load):
    rows = load("road/webtris", "webtris").rows
    assert len(rows) == 2976 and rows["flow"].sum() * 900 == pytest.approx(299_242)
    assert (rows["flow"][0] * 3600, rows["speed"][0] * 3.6) == pytest.approx((28, 90.02))


def test_sumo(load):
    with pytest.raises(vsrx.InputError, match=r"mix 2 carriageways.*direction=eastbound.*direction=westbound"):
        load("road", "sumo")
    found = load("road", "sumo", **{"application.direction": "westbound"})
    assert len(found.stations) == 11
    assert found.stations["553-westbound"] - found.stations["565-westbound"] == pytest.approx(6043.33)
    assert reading(found, "565-westbound", 310) == (1200, 104.692, 11.462)


@pytest.mark.parametrize(("recipe", "published"), [("linear", 0.1529), ("adaptive-smoothing", 0.1201)])
def test_the_baselines_score_as_they_do_elsewhere(shared, recipe, published):
    folder = shared / "roads" / "us101"
    changes = {"domain.x": [0, 627.888], "validation.folds": 0}
    run = vsrx.train(f"road/{recipe}", folder / "loops3.csv", truth=folder / "truth.npz", set=changes, report=False)
    assert run.metrics["truth"]["speed"]["rel_l2"] == pytest.approx(published, abs=0.002)


def test_i24_is_on_the_cameras_clock(load, shared):
    truth, found = np.load(shared / "roads/i24/truth.npz"), pd.read_csv(shared / "roads/i24/radar.csv")
    lane = load("road/i24-radar", "i24-radar", **{"application.lane": 1}).rows
    six = pd.Timestamp("2024-07-09 06:00", tz="America/Chicago").timestamp()
    station = found[found["x [m]"] == found["x [m]"].median()].set_index("t [s]")["speed [km/h]"].dropna()
    wide = 3.6 * lane.assign(t=lane["t"] - six).pivot(index="t", columns="sensor", values="speed")
    assert wide.reindex(station.index).sub(station, axis=0).abs().median().min() < 0.1
    assert station.index.max() <= truth["t"][-1] + 30


def test_portal(load):
    found = load("road/portal", "portal", **{"application.road": 3})
    assert len(found.stations) == 7 and np.ptp(found.stations) == pytest.approx((23.41 - 14.32) * 1609.344)
    assert found.rows.query("sensor == '1047'")["flow"].sum() * 20 == pytest.approx(543)


def test_npmrds(load):
    found = load("road", "npmrds", **{"application.road": "I-5", "application.direction": "southbound"})
    assert len(found.stations) == 11 and set(found.rows["duration"]) == {3600}
    assert [found.frame.spell("t", t)[:10] for t in found.rows["t"].iloc[[0, -1]]] == ["2018-05-07", "2018-05-18"]
    # The lengths sum to 3.281 miles, of which two segments of 0.132 lie inside another.
    assert np.ptp(found.ends) / 1609.344 == pytest.approx(3.281 - 0.132, abs=0.005)


def test_a_month_of_one_table(load):
    found = load("road", "i405-month")
    assert len(found.stations) == 17 and np.ptp(found.stations) / 1609.344 == pytest.approx(6.31, abs=0.005)
    assert found.rows["t"].nunique() * found.period == 242 * 3600
