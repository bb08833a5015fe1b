"""One set of readings, laid out and saved in the ways that people do."""

import gzip
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vsrx
import vsrx.base.limits

STATIONS = pd.DataFrame({"sensor": ["007", "Rue \u00e9troite", "S-3"], "x [mi]": [0.5, 1.25, 2.0]})
TIMES = pd.date_range("2024-03-14 11:50", periods=4, freq="5min")
LONG = pd.DataFrame({"t": TIMES}).merge(STATIONS, how="cross")
LONG = LONG.assign(**{"speed [mph]": 40.5 + LONG.index, "flow [veh/h]": 1200 + 60 * LONG.index})


def read(*sources, **changes):
    return vsrx.observations("road", list(sources), set=changes)


def same(found, columns=slice(None)):
    pd.testing.assert_frame_equal(found.loc[:, columns], read(LONG).loc[:, columns])


def test_archives_and_parquet():
    LONG.to_csv("a.csv.gz", index=False)
    LONG.set_index("t").to_parquet("a.parquet")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("export/readings.csv", LONG.drop(columns="x [mi]").to_csv(index=False))
        archive.writestr("export/stations.csv", STATIONS.to_csv(index=False))
        archive.writestr("Contents.txt", "An export of three stations.\nAsk the agency, if in doubt, about it.\n")
    for name in ("a.csv.gz", "a.parquet", "a.zip"):
        same(read(name))
    assert "a.zip/Contents.txt: unused" in vsrx.inspect("road", "a.zip")[0].text


def test_a_table_of_stations():
    readings = LONG.drop(columns="x [mi]")
    same(read(readings, STATIONS.set_axis(["Station ID", "Milepost"], axis=1).replace("007", 7)))
    with pd.ExcelWriter("a.xlsx") as book:
        STATIONS.to_excel(book, sheet_name="Stations", index=False)
        readings.to_excel(book, sheet_name="Readings", index=False)
    same(read("a.xlsx"))
    assert "No table places the sensors S-3." in vsrx.inspect("road", [readings, STATIONS[:2]])[0].text
    with pytest.raises(vsrx.InputError, match="say different things of '007'"):
        read(readings, pd.concat([STATIONS, STATIONS[:1].assign(**{"x [mi]": 9})], ignore_index=True))
    with pytest.raises(vsrx.InputError, match="none of the sensors"):
        read(readings, STATIONS.assign(sensor=list("abc")))


def test_a_column_for_each_sensor():
    wide = {name: LONG.pivot(index="t", columns="sensor", values=name) for name in ("speed [mph]", "flow [veh/h]")}
    wide["speed [mph]"].to_csv("i5_speed_2024.csv")
    wide["flow [veh/h]"].add_suffix(" [veh/h]").to_csv("volume.csv")
    same(read("i5_speed_2024.csv", "volume.csv", STATIONS))
    same(read(pd.concat([table.add_suffix(f" {name}") for name, table in wide.items()], axis=1), STATIONS))
    by_place = LONG.pivot(index="t", columns="x [mi]", values="speed [mph]")
    mapping = {"columns": {"speed": "{x}"}, "units": {"x": "mi", "speed": "mph"}}
    same(read(by_place, data=mapping), ["t", "x [mi]", "speed [mph]"])
    with pytest.raises(vsrx.InputError, match="does not say of what"):
        read(wide["speed [mph]"], STATIONS)
    with pytest.raises(vsrx.InputError, match="has no unit"):
        read("i5_speed_2024.csv", STATIONS.rename(columns={"x [mi]": "x [km]"}))


def test_files_with_different_headers():
    other = LONG[6:].set_axis(["when", "sensor", "pm", "v", "cars"], axis=1).assign(cars=LONG["flow [veh/h]"] / 12)
    layout = {"columns": {"t": "when", "x": "pm", "speed": "v", "flow": "cars"}, "interval": 300}
    layout["units"] = {"x": "mi", "speed": "mph", "flow": "veh"}
    found = read(LONG[:6], other, **{"data.layouts.second": layout})
    assert found.pop("duration [s]").tolist() == [0] * 6 + [300] * 6
    same(found)
    with pytest.raises(vsrx.InputError, match=r"no column 'whn'\. Did you mean 'when'"):
        read(LONG[:6], other, data=layout | {"columns": layout["columns"] | {"t": "whn"}})


def test_segments_are_laid_end_to_end_and_covered_whole():
    segments = pd.DataFrame(
        {"tmc": list("cab"), "direction": ["N", "n", "N"], "miles": [1, 2, 0.5], "road_order": [30, 4, 12]}
    )
    speeds = pd.DataFrame(
        [(s, t, 60) for t in TIMES for s in "abc"], columns=["tmc_code", "measurement_tstamp", "speed"]
    )
    assert read(speeds, segments)["x [mi]"][:3].tolist() == pytest.approx([1, 2.25, 3])
    run = vsrx.train("road/linear", [speeds, segments], set={"validation.folds": 0}, report=False)
    np.testing.assert_allclose(pd.read_csv(run.folder / "tables/travel-time.csv").iloc[:, 1], 3.5, rtol=1e-3)

    north = np.degrees(
        np.array([[3, 4], [0, 2], [1, 1.5]]) * 1609.344 / 6_371_000
    )  # b lies inside a, and c after a gap
    placed = segments.assign(start_latitude=north[:, 0], end_latitude=north[:, 1], start_longitude=0, end_longitude=0)
    assert read(speeds, placed)["x [mi]"][:3].tolist() == pytest.approx([1, 1.25, 3.5])


LANES = pd.DataFrame(
    [
        (t, x, lane, v, q + t)
        for t in (0, 60)
        for x in (1, 2)
        for lane, v, q in ((1, 100, 1500), (2, 50, 1000), (3, 100, 500))
    ],
    columns=["t [s]", "x [km]", "lane", "speed [km/h]", "flow [veh/h]"],
)
IDS = "S" + LANES["x [km]"].astype(str) + "-" + LANES["lane"].astype(str)
TOTALS = LANES.groupby(["t [s]", "x [km]"], as_index=False).agg({"speed [km/h]": "mean", "flow [veh/h]": "sum"})


@pytest.mark.parametrize(
    ("table", "changes"),
    [
        (LANES.assign(detector=IDS), {}),
        (LANES.assign(detector=IDS, **{"x [km]": LANES["x [km]"] + (LANES["lane"] - 2) / 200}), {}),
        (LANES.assign(detector=IDS, station=IDS.str[:2]).drop(columns="lane"), {"application.shared_places": "lanes"}),
        (LANES.assign(detector=IDS).drop(columns="lane"), {"application.shared_places": "lanes"}),
        *((pd.concat([LANES, TOTALS.assign(lane=name)]), {}) for name in ("Total", "ALL", 0, 99, None)),
        (pd.concat([LANES.assign(detector=IDS), TOTALS.assign(lane="all", detector=["A", "B"] * 2)]), {}),
        (LANES.assign(lane=LANES["lane"] - 1), {"application.lanes": 3}),
    ],
)
def test_lanes_are_summed_once(table, changes):
    found = read(table.reset_index(drop=True), **changes)
    assert found["flow [veh/h]"].tolist() == pytest.approx([3000, 3000, 3180, 3180])
    assert found.loc[0, ["x [km]", "speed [km/h]", "density [veh/km]"]].tolist() == pytest.approx([1, 75, 40])


def test_sensors_in_one_place_need_a_word_on_what_they_count():
    with pytest.raises(vsrx.InputError, match=r"S1-1, S1-2, S1-3 count at one place.*shared_places"):
        read(LANES.assign(detector=IDS).drop(columns="lane"))


def test_a_column_for_the_whole_road_beside_columns_for_lanes():
    table = pd.DataFrame({"t [s]": [0, 60], "x [m]": 0, "v1": 100, "v2": 50, "flow [veh/h]": 3000})
    found = read(table, data={"columns": {"speed": "v{lane}"}, "units": {"speed": "km/h"}})
    assert found.loc[0, ["speed [km/h]", "flow [veh/h]"]].tolist() == pytest.approx([75, 3000])


def test_ramps_are_named_and_set_aside():
    typed = LONG.assign(type=LONG["sensor"].map({"S-3": "OR"}).fillna("ML"))
    assert set(read(typed)["x [mi]"].round(9)) == {0.5, 1.25}
    assert "Ramps set the flow between the stations: S-3." in vsrx.inspect("road", typed)[0].text


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.zip", "a.parquet"])
def test_too_many_rows_are_refused_before_they_are_parsed(name, monkeypatch):
    LONG.to_parquet(name) if name.endswith("parquet") else LONG.to_csv(name, index=False)
    monkeypatch.setattr(vsrx.base.limits, "ROWS", len(LONG))
    assert len(read(name)) == len(LONG)
    monkeypatch.setattr(vsrx.base.limits, "ROWS", len(LONG) - 1)
    monkeypatch.setattr("vsrx.data.loading.read_sheets", None)
    with pytest.raises(vsrx.InputError, match=rf"{name}.* more rows than the limit of 11"):
        read(name)


DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%m/%d/%y", "%a %d %b %Y", "%B %d, %Y", "%Y%m%d"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%H%M", "%H:%M:%S.%f"]


@pytest.mark.parametrize("seed", range(100))
def test_any_way_of_saving_gives_the_same_readings_or_a_refusal(seed):
    rng = random.Random(seed)

    def pick(*choices):
        return rng.choice(choices)

    truth = LONG.assign(t=LONG["t"] + pd.Timedelta(days=pick(0, -9, 200)), **{"x [mi]": LONG["x [mi]"] + pick(0, 10)})
    table, date, clock = truth.copy(), truth["t"].dt.strftime(pick(*DATES)), truth["t"].dt.strftime(pick(*CLOCKS))
    decimal, thousands = pick((".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"))
    serial = (truth["t"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    table = table.assign(
        **pick(
            {"t": date + " " + clock},
            {"t": clock, "date": date},
            {"t": serial.map("{:.5f}".format).str.replace(".", decimal)},
        )
    )
    for name, digits in (("x [mi]", pick(2, 3)), ("speed [mph]", pick(1, 3)), ("flow [veh/h]", 0)):
        marks = str.maketrans({",": thousands, ".": decimal})
        table[name] = [f"{value:,.{digits}f}".translate(marks) for value in table[name]]
    table = table.sample(frac=1, random_state=seed).sample(frac=1, random_state=seed, axis=1)
    table = table.rename(columns=pick({}, {"t": "Time", "speed [mph]": "Avg Speed (MPH)"}, {"x [mi]": "milepost"}))
    text = table.to_csv(index=False, sep=pick(*",;\t|"), quoting=pick(0, 1), lineterminator=pick("\n", "\r\n"))
    text = pick("", "Weekly export\n\n", "sep=;\n") + pick(str, str.upper)(text) + pick("", "\n\n", "End of report\n")
    packed, content = pick(False, True), text.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    path = Path("a.csv.gz" if packed else "a.csv")
    path.write_bytes(gzip.compress(content) if packed else content)
    try:
        found = read(path)
    except vsrx.InputError as error:
        assert any(key in str(error) for key in ("Set data.dayfirst", "Set data.decimal")), text
    else:
        pd.testing.assert_frame_equal(found, read(truth))
