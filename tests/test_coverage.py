"""Nothing is reported where nothing was observed, and a record can grow."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import BARE, detectors, during, table_of
from hypothesis import given
from hypothesis import strategies as st

import vsrx
from vsrx.data.coverage import Seen, coverage_of
from vsrx.recipe.case import load_case, resolve

DIRECTED = BARE | {"set": BARE["set"] | {"data.falling": False}}


def train(table, recipe="road/linear", **changes):
    return vsrx.train(recipe, table, **DIRECTED | {"set": DIRECTED["set"] | changes})


@pytest.mark.parametrize("recipe", ["road/linear", "road/kriging"])
@pytest.mark.parametrize("stated", [True, False])
def test_nights_are_left_out(recipe, stated):
    table = detectors(3, (16, 18), 5, speed=40)
    run = train(table if stated else table.drop(columns="duration [s]"), recipe)
    totals = table_of(run, "totals")
    assert totals.iloc[0, :3].tolist() == pytest.approx([48_000, 1200, 400], rel=0.01)
    assert totals["observed [h]"].tolist() == [6, 2, 2, 2] and totals["day"][1] == "2024-03-05 Tue"
    for times in (pd.read_csv(run.folder / "field.csv")["t"], table_of(run, "travel-time")["departure"]):
        assert set(pd.to_datetime(times).dt.hour) == {16, 17}
    assert vsrx.inspect("road", table)[-1].tables["sensors"]["coverage [%]"].tolist() == [100] * 5


def test_predict_says_why_a_point_is_empty(cli):
    run = train(detectors(2))
    Path("p.csv").write_text("t,x\n2024-03-05 07:00,1\n2024-03-05 23:00,1\n2024-03-09 07:00,1\n2024-03-06 07:00,9\n")
    said = cli(f"predict {run.folder} p.csv --out a.csv")
    assert pd.read_csv("a.csv")["speed [mph]"].tolist() == pytest.approx(
        [60, np.nan, np.nan, np.nan], 0.03, nan_ok=True
    )
    assert "2 of 4 points are empty, since no sensor" in said and "1 of 4 points are empty, being beyond" in said
    assert "2 of 4" in run.predict("p.csv").attrs["notes"]


def test_an_hour_that_the_clocks_skip_is_not_driven():
    table = detectors(hours=(1, 4))
    run = train(table[~during(table["t"], 2, 3)])
    assert table_of(run, "totals").iloc[0, 0] == pytest.approx(2 * 2.5 * 4000, rel=0.01)


@pytest.mark.parametrize("stamp", ["1970-01-01", "2099-12-31 06:00", "2024-03-15 06:02:30"])
def test_a_stray_stamp_is_named_and_set_aside(stamp):
    table = detectors()
    stray = pd.concat([table, table[:1].assign(t=pd.Timestamp(stamp))])
    pd.testing.assert_frame_equal(vsrx.observations("road", stray), vsrx.observations("road", table))
    assert f"is stamped {stamp}" in vsrx.inspect("road", stray)[0].text


def test_road_beyond_a_dead_end_station_is_left_out_that_day():
    table = detectors(2)
    run = train(table[(table["x [mi]"] < 1.6) | (table["t"] < "2024-03-06")])
    reached = 1.5 + 500 / 1609.344
    assert table_of(run, "totals").iloc[1:, 0].tolist() == pytest.approx([16_000 * 2.5, 16_000 * reached], rel=0.03)
    assert table_of(run, "travel-time")["departure"].max() < "2024-03-06"
    assert run.field(t=["2024-03-06 08:00"], x=[1.7, 2.2])["speed"].isnull().values.tolist() == [[False, True]]


def test_a_stated_domain_is_filled_and_marked():
    table = detectors(speed=lambda t, x: np.where(during(t, 7, 8) & (x > 1.2), 20, 60))
    run = train(table, **{"domain.x": [0, 5]})
    assert "2.81" in run.metrics["warnings"][0] and "extrapolated" in run.metrics["warnings"][0]
    field = run.field(t=["2024-03-05 09:00"], x=[2.6, 4])
    assert field["extrapolated"].values.tolist() == [[0, 1]] and field["speed"].values == pytest.approx(60, rel=0.03)
    assert table_of(run, "totals")["extrapolated [%]"][0] == pytest.approx(100 * (5 - 2.81) / 5, abs=2)
    for name in ("bottlenecks", "activations", "recurring-bottlenecks", "travel-time", "reliability"):
        assert table_of(run, name)["extrapolated"].all()
    assert "extrapolated" in pd.read_csv(run.folder / "field.csv")


@pytest.mark.slow
@given(st.sets(st.integers(0, 47), min_size=30))
def test_a_time_is_answered_if_it_is_read_or_in_a_short_gap(kept):
    table, slots = detectors(), np.array(sorted(kept))
    case = load_case(*resolve("road", table[np.isin(np.arange(len(table)) // 6, slots)], {"data.falling": False}))
    start = pd.Timestamp("2024-03-05 06:02:30").timestamp()
    slots = ((np.unique(case.observations["t"]) - start) / 300).round()  # less any that stand alone
    every = np.arange(slots[0], slots[-1] + 1)
    gaps = slots[np.searchsorted(slots, every)] - slots[np.searchsorted(slots, every, "right") - 1] - 1
    seen = coverage_of(case.recipe.domain, case.observations, case.domain).seen(
        np.c_[0 * every + 900, start + 300 * every]
    )
    assert seen.tolist() == np.where(gaps <= 2, Seen.OBSERVED, Seen.UNREAD).tolist()


def test_a_day_without_counts_adds_nothing_to_the_totals():
    table = detectors(2)
    table.loc[table["t"] > "2024-03-06", "flow [veh/h]"] = np.nan
    assert table_of(train(table), "totals").iloc[:, 0].tolist() == pytest.approx(
        [40_000, 40_000, np.nan], 0.01, nan_ok=True
    )


def checkpoints():
    return {path: path.stat().st_mtime_ns for path in Path("run").glob("fits/*/checkpoint.safetensors")}


@pytest.mark.parametrize(("hours", "first", "kept"), [((6, 10), "<", 3), ((6, 10), ">", 3), ((0, 24), "<", 2)])
def test_adding_a_day_fits_only_that_day(hours, first, kept):
    table, options = detectors(4, hours), {"out": "run", "resume": True, "report": False, "workers": 1}
    some = table.query("t < '2024-03-08'" if first == "<" else "t > '2024-03-06'")
    vsrx.train("road/linear", some, **options)
    before, folds = checkpoints(), {path: path.stat().st_mtime_ns for path in Path("run").glob("folds/*/*")}
    run = vsrx.train("road/linear", table, **options)
    assert len(checkpoints()) == 4 and len(before.items() & checkpoints().items()) == kept
    assert all(path.stat().st_mtime_ns == time for path, time in folds.items()) and folds
    np.testing.assert_allclose(run.field()["speed"], train(table).field()["speed"], rtol=1e-5)
    with pytest.raises(vsrx.InputError, match=r"lack 2024-03-0.* give the earlier files"):
        vsrx.train("road/linear", some, **options)
    assert len(vsrx.Run("run").observations) == len(table)


def test_a_day_unlike_the_others_is_not_held_to_their_diagram():
    table = detectors(3, speed=lambda t, x: np.where((t.dt.day == 7) & during(t, 7, 9), 4, 60), flow=3000)
    for part in (table.query("t < '2024-03-07'"), table):
        run = vsrx.train("road/linear", part, out="run", resume=True, **BARE)
    assert run.field(t=["2024-03-07 08:00"], x=[1])["density"].item() == pytest.approx(750, rel=0.05)
