"""What vsrx understood of some data, before any training."""

import pandas as pd

from vsrx.base.components import Section
from vsrx.base.registry import build
from vsrx.data.observations import Observations
from vsrx.recipe.settings import Recipe
from vsrx.reports.application import Application


def application_of(recipe: Recipe) -> Application:
    return build("application", recipe.application) if recipe.application else Application()


def describe(application: Application, observations: Observations) -> list[Section]:
    frame, rows, stations = observations.frame, observations.rows, observations.stations
    moving = int((rows["sensor"] == "").sum())
    span = {name: " to ".join(frame.spell(name, end) for end in (rows[name].min(), rows[name].max())) for name in "tx"}
    others = f" and {moving:,} other points" if moving else ""
    text = (
        f"{len(rows):,} readings, from {len(stations)} fixed sensors{others}. "
        f"Time: {span['t']}{f' ({frame.timezone})' if frame.timezone else ''}. "
        f"Place, in the direction of flow: {span['x']}."
    )
    quantities = [
        {"quantity": frame.header(name), "readings": int(rows[name].count())}
        | {stat: frame.show(name, rows[name].agg(stat)) for stat in ("min", "median", "max")}
        for name in observations.quantities
    ]
    tables = {"quantities": pd.DataFrame(quantities)}
    if observations.masked:
        tables["set-aside"] = pd.DataFrame(observations.masked.items(), columns=["set aside", "readings"])
    if len(stations):
        by_sensor = rows.groupby("sensor")
        stamps = (rows["t"].max() - rows["t"].min()) / observations.period + 1
        table = pd.DataFrame({frame.header("x"): frame.show("x", stations)})
        table["coverage [%]"] = 100 * by_sensor.size() / stamps
        for name in observations.quantities:
            table[f"mean {frame.header(name)}"] = frame.show(name, by_sensor[name].mean())
        tables["sensors"] = table.rename_axis("sensor").reset_index()
    return [Section("Data", text, tables), *application.inspect(observations)]
