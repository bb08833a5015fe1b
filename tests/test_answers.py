"""Bottlenecks, trips and reliability, on roads whose answers are known."""

import re

import numpy as np
import pytest
from conftest import BARE, detectors, during, table_of
from matplotlib.colors import to_rgb

import vsrx
from vsrx_traffic import figures, trips

EVENING = 17, 19


def week(t, x):
    """On weekdays a queue stands from 1 to 2 mi, and on two of them a worse one at 3.5. Friday's is half as fast."""
    daily = (t.dt.day_of_week < 5) & during(t, *EVENING) & (abs(x - 1.5) < 0.6)
    rare = t.dt.day.isin([6, 7]) & during(t, 14.5, 16) & (x == 3.5)
    return np.select([daily & (t.dt.day_of_week == 4), daily, rare], [10, 20, 5], 60)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"validation.folds": 0, "data.falling": False, "application.peaks": {"evening": ["17:10", "18:40"]}}
    out = tmp_path_factory.mktemp("week") / "run"
    return vsrx.train("road/linear", detectors(7, (14, 20), 10, week), out=out, set=options, workers=1)


def minutes(slow):
    """Over 4.5 mi: one at the queue's speed, and two halves in which the pace is linear in x."""
    return 60 * (2.5 / 60 + 1 / slow + (1 / 60 + 1 / slow) / 2)


def test_bottlenecks_are_ranked_by_days_and_placed_between_stations(run):
    first, second = table_of(run, "recurring-bottlenecks").to_dict("records")
    assert [first[key] for key in ("after [mi]", "before [mi]", "days active", "usual start", "usual end")] == [
        2,
        2.5,
        5,
        "17:00",
        "19:00",
    ]
    assert first["usual duration [h]"] == 2 and first["usual queue [mi]"] == pytest.approx(1.25, abs=0.1)
    assert [second[key] for key in ("after [mi]", "before [mi]", "days active")] == [3.5, 4, 2]
    delay = table_of(run, "totals")["delay [vehicle-hours]"][0]
    assert 0.85 * delay < first["delay [vehicle-hours]"] + second["delay [vehicle-hours]"] < delay
    assert len(table_of(run, "bottlenecks")) == len(table_of(run, "activations")) == 7


def test_a_masked_station_does_not_split_a_bottleneck():
    table = detectors(4, (16, 20), 10, week)
    run = vsrx.train("road/linear", table[(table["sensor"] != "S5") | (table["t"].dt.day != 6)], **BARE)
    assert table_of(run, "recurring-bottlenecks").iloc[:, 1:4].to_numpy().tolist() == [[2, 2.5, 4]]
    assert table_of(run, "activations")["before [mi]"].tolist() == [2.5, 3, 2.5, 2.5]


def test_reliability_has_the_federal_definitions(run):
    rows = table_of(run, "reliability").set_index("period")
    mean, planned = (4 * minutes(20) + minutes(10)) / 5, minutes(10)
    expected = [4.5, mean, planned, mean / 4.5, planned / 4.5, 100 * (planned - mean) / mean]
    assert rows.loc["weekday evening, 17:10 to 18:40"].tolist() == pytest.approx(expected, rel=0.03)
    assert rows.loc["weekends", ["travel-time index", "planning-time index"]].tolist() == pytest.approx(
        [1, 1], abs=0.02
    )
    at_six = table_of(run, "travel-time-by-time-of-day").set_index("departure").loc["18:00"]
    assert at_six.tolist() == pytest.approx(
        [7, (2 * 4.5 + 5 * mean) / 7, 4.5, minutes(20), minutes(20), planned], rel=0.03
    )


def test_days_and_hours_can_be_chosen_without_fitting_again():
    table, options = detectors(7, (14, 20), 10, week), BARE | {"out": "run", "resume": True}
    fit = vsrx.train("road/linear", table, **options).folder / "fits/window-0-member-0/checkpoint.safetensors"
    made, chosen = fit.stat().st_mtime_ns, {"application.days": ["wed", "sat"], "application.hours": ["14:00", "16:30"]}
    run = vsrx.train("road/linear", table, **options | {"set": BARE["set"] | chosen})
    assert table_of(run, "recurring-bottlenecks").iloc[:, 1:4].to_numpy().tolist() == [[3.5, 4, 1]]
    assert table_of(run, "travel-time-by-time-of-day")["days"].tolist() == [2] * 30
    assert len(table_of(run, "totals")) == 8 and fit.stat().st_mtime_ns == made


def test_the_report_opens_with_the_answers(run):
    page = (run.folder / "report.html").read_text()
    titles = re.findall(r"<h2[^>]*>(.*?)</h2>", page)
    wanted = [
        "Summary",
        "The typical day",
        "Bottlenecks",
        "Reliability",
        "Each day",
        "Detector health",
        "Fit to the training sensors",
    ]
    assert titles[0] == "Summary" and [title for title in titles if title in wanted] == wanted
    assert (
        "between 2 mi and 2.5 mi. It was active on 5 of the days" in page and "observed for 42 hours on 7 days" in page
    )


def test_speed_colours_grow_lighter_with_speed():
    linear = ((np.array([to_rgb(colour) for colour in figures.SPEEDS]) + 0.055) / 1.055) ** 2.4
    assert np.diff(116 * (linear @ [0.2126, 0.7152, 0.0722]) ** (1 / 3)).min() > 6  # in CIE lightness


def test_a_trip_follows_the_field():
    t, x = np.arange(2.5, 3600, 5), np.arange(5, 4000, 10)
    speed = np.where((abs(t - 1800) <= 900)[:, None] & (abs(x - 2500) <= 500), 5.0, 25.0)
    # The third vehicle meets the queue 100 s before it clears, and so covers half of it slowly.
    times = trips.travel_times(t, x, speed, np.array([0, 1500, 2520, 3590.0]))
    assert times == pytest.approx([160, 320, 240, np.nan], abs=4, nan_ok=True)


def test_a_trip_may_pass_midnight():
    run = vsrx.train("road/linear", detectors(2, (0, 24), speed=30), **BARE)
    assert table_of(run, "travel-time").set_index("departure").loc["2024-03-05 23:58:00"].item() == pytest.approx(
        5, 0.02
    )
