"""Faulty detectors are masked, real events are kept, and the direction of travel is confirmed."""

import numpy as np
import pandas as pd
import pytest
from conftest import BARE, detectors, during, table_of

import vsrx
from vsrx.recipe.case import read, resolve

SPEED, FLOW = "speed [mph]", "flow [veh/h]"


def faults(table, **changes):
    found = read(*resolve("road", table, changes)).account.faults
    return {(fault.sensor, pd.Timestamp(fault.start, unit="s").day, fault.reason) for fault in found}


def demand(t, x):
    return 2500 + 2000 * np.sin((t.dt.hour + t.dt.minute / 60 - 6) * np.pi / 12)


def broken(table, sensors, change, day=6, hours=(0, 24)):
    chosen = table["sensor"].isin(sensors) & (table["t"].dt.day == day) & during(table["t"], *hours)
    for column, value in change.items():
        table.loc[chosen, column] = value(table.loc[chosen, column]) if callable(value) else value
    return table


@pytest.mark.parametrize("sensors", [["S2"], ["S2", "S3"], ["S0"], ["S5"]])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({FLOW: 0, SPEED: 0}, "dead"),
        ({FLOW: 0, SPEED: np.nan}, "dead"),
        ({FLOW: 1200, SPEED: 25}, "stuck"),
        ({FLOW: lambda flow: 0.55 * flow}, "undercounting"),
        ({FLOW: lambda flow: 2 * flow}, "overcounting"),
    ],
)
def test_a_faulty_station_is_masked_on_its_day(sensors, change, reason):
    assert faults(broken(detectors(3, flow=demand), sensors, change)) == {(sensor, 6, reason) for sensor in sensors}


def test_masking_restores_the_totals_and_the_trips():
    table = broken(broken(detectors(3), ["S1"], {FLOW: 500, SPEED: 10}), ["S3"], {FLOW: lambda flow: flow / 2}, 7)
    run = vsrx.train("road/kriging", table, **BARE)
    assert table_of(run, "totals").iloc[:, 0].tolist() == pytest.approx([120_000, 40_000, 40_000, 40_000], rel=0.01)
    assert table_of(run, "travel-time").iloc[:, 1].max() == pytest.approx(2.5, rel=0.03)
    health = table_of(run, "health").query("state != 'good'")
    assert health[["sensor", "day"]].to_numpy().tolist() == [["S1", "2024-03-06 Wed"], ["S3", "2024-03-07 Thu"]]


def test_a_stations_other_days_tell_a_fault_from_ramps():
    def ramps(t, x):
        return demand(t, x) * np.array([1, 1.4, 0.95, 1.3, 1, 1.35])[(2 * x).astype(int)]

    assert not faults(detectors(5, flow=ramps))
    assert faults(broken(detectors(5, flow=ramps), ["S3"], {FLOW: lambda flow: 0.7 * flow})) == {
        ("S3", 6, "undercounting")
    }
    partly = broken(detectors(5, (0, 24), flow=ramps), ["S3"], {FLOW: lambda flow: 0.5 * flow}, hours=(12, 17))
    assert [fault.readings for fault in read(*resolve("road", partly)).account.faults] == [60]


def test_a_station_that_is_slow_at_night_is_masked_but_a_bottleneck_is_not():
    night, peak = (
        broken(detectors(2, (0, 24), flow=demand), ["S2"], {SPEED: lambda v: v / 3}, hours=h)
        for h in ((0, 5), (10, 15))
    )
    assert faults(night) == {("S2", 6, "too slow")} and not faults(peak)


def test_a_few_odd_readings_condemn_no_station():
    table = detectors(3)
    table.loc[table.query("sensor == 'S2'").index[::20], [FLOW, SPEED]] = [400, 12]
    assert not faults(table)


@pytest.mark.parametrize("columns", [[SPEED], [SPEED, FLOW]])
@pytest.mark.parametrize("speed", [60, 20])
@pytest.mark.parametrize("sensors", [range(6), range(3, 6), range(1, 3)])
def test_zeros_from_an_outage_are_missing(columns, speed, sensors):
    table = broken(detectors(speed=speed), [f"S{k}" for k in sensors], {FLOW: 0, SPEED: 0}, 5, (7, 7.5))
    found = vsrx.observations("road", table.drop(columns=[FLOW] * (FLOW not in columns)))
    assert len(found) == len(table) - 6 * len(sensors) and found[SPEED].min() > 0.9 * speed


@pytest.mark.parametrize("empty", [0, np.nan])
@pytest.mark.parametrize("beyond", [0, 600])
def test_a_closure_stays(empty, beyond):
    """The road is shut between S2 and S3 for an hour. The jam reaches S1, and a ramp may feed S5."""
    table = detectors()
    for sensor, start in (("S2", 7.1), ("S1", 7.5)):
        broken(table, [sensor], {FLOW: 0, SPEED: empty}, 5, (start, 8.1))
    broken(table, ["S3", "S4", "S5"], {FLOW: 0, SPEED: empty}, 5, (7, 8))
    broken(
        table,
        ["S5"] * bool(beyond),
        {FLOW: lambda v: beyond + np.arange(len(v)), SPEED: lambda v: 60 + np.arange(len(v)) / 9},
        5,
        (7, 8),
    )
    assert not faults(table)
    run = vsrx.train("road/kriging", table, **BARE)
    field = run.field(t=["2024-03-05 07:47:30"], x=[0.5, 1, 2])
    assert (field["flow"] < 200).all() and (field["speed"][0, :2] < 3).all() and field["density"][0, 2] < 20
    assert table_of(run, "travel-time").iloc[:, 1].max() > 20


def test_a_standing_jam_in_speeds_alone_stays():
    table = detectors().drop(columns=FLOW)
    for sensor, start in (("S3", 7), ("S2", 7.25), ("S1", 7.5)):
        broken(table, [sensor], {SPEED: 0}, 5, (start, 8))
    assert (vsrx.observations("road", table)[SPEED] == 0).sum() == 12 + 9 + 6


def test_a_quiet_night_is_no_outage():
    t, x = np.arange(0, 7200, 30).repeat(4), np.tile([0, 400, 800, 1200], 240)
    counts = np.random.default_rng(0).poisson(0.3, len(t))
    table = pd.DataFrame({"t [s]": t, "x [m]": x, FLOW: 120 * counts, SPEED: np.where(counts, 60.0, np.nan)})
    assert vsrx.observations("road", table)[FLOW].mean() == pytest.approx(120 * counts.mean())


def waves(period, speed, mean, size):
    """Random ones, that travel at a speed past eight stations 600 m apart."""
    t, x = np.meshgrid(np.arange(0, 200 * period, period), np.arange(8) * 600.0, indexing="ij")
    rng, knots = np.random.default_rng(1), np.arange(-2000, 200 * period + 2000, 100)
    within = (t - x / speed)[..., None] + period * np.linspace(-0.5, 0.5, 9)
    values = mean + size * np.interp(within, knots, rng.uniform(-1, 1, len(knots))).mean(-1)
    return pd.DataFrame({"t [s]": t.ravel(), "x [m]": x.ravel()}), values.ravel()


@pytest.mark.parametrize("period", [30, 300])
@pytest.mark.parametrize("free", [False, True])
def test_the_direction_is_read_from_waves(period, free):
    table, values = waves(period, 28, 3000, 800) if free else waves(period, -5, 20, 15)
    table = table.assign(**{FLOW: values, SPEED: 63.0} if free else {SPEED: values})
    mirrored = table.assign(**{"x [m]": 9000 - table["x [m]"]})
    for data, falling in ((table, False), (mirrored, True)):
        found = read(*resolve("road", data))
        assert found.frame.falling == falling and not found.account.warnings
        with pytest.raises(vsrx.InputError, match=f"data.falling={str(falling).lower()}"):
            vsrx.observations("road", data, set={"data.falling": not falling})


@pytest.mark.parametrize("seed", range(5))
def test_noise_shows_no_direction(seed):
    found = read(
        *resolve("road", detectors(3, speed=lambda t, x: np.where(during(t, 7, 8), 20, 60), flow=demand, seed=seed))
    )
    assert not found.frame.falling and "not confirmed" in found.account.warnings[0]


def test_an_unconfirmed_direction_is_said_first(cli):
    detectors().to_csv("s.csv", index=False)
    cli("train road/linear --data s.csv --out run --workers 1")
    page = vsrx.Run("run").report().read_text()
    assert page.index("direction of travel is not confirmed") < page.index("Summary")
    assert cli("inspect road --data s.csv").startswith("WARNING: The direction")
    assert "WARNING" not in cli("inspect road --data s.csv --set data.falling=false")


def probes(factor=1.0, named=True, heading=1):
    starts = pd.date_range("2024-03-05 06:10", periods=20, freq="10min")
    rows = [
        (t + pd.Timedelta(seconds=s), f"car{k}", 1.25 + heading * (s / 60 - 1.25), 60 * factor)
        for k, t in enumerate(starts)
        for s in range(k % 7, 150, 7)
    ]
    table = pd.DataFrame(rows, columns=["t", "sensor", "x [mi]", SPEED])
    table["x [mi]"] += np.random.default_rng(0).normal(0, 0.002, len(table))
    return table if named else table.drop(columns="sensor")


@pytest.mark.parametrize(("factor", "unit"), [(0.44704, "m/s"), (1.609344, "km/h")])
def test_probes_in_another_unit_are_refused(factor, unit):
    with pytest.raises(vsrx.InputError, match=f"their own positions.*in {unit} that are headed mph"):
        vsrx.observations("road", probes(factor))
    with pytest.raises(vsrx.InputError, match=f"the stations that they pass.*in {unit}"):
        vsrx.observations("road", [detectors(), probes(factor, named=False)])
    assert len(vsrx.observations("road", [detectors(), probes(0.9)])) == len(detectors()) + len(probes())


def test_tracks_give_the_direction_and_odd_vehicles_are_set_aside():
    table, other = probes(heading=-1), probes().query("sensor == 'car3'").assign(sensor="wrong way")
    table.loc[table["sensor"] == "car5", SPEED] = 20
    found = read(*resolve("road", pd.concat([table, other])))
    assert found.frame.falling and len(found) == (table["sensor"] != "car5").sum()
