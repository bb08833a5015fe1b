"""What vsrx understood of some data, before any training."""

import pandas as pd

from vsrx.base.components import Section
from vsrx.base.registry import build
from vsrx.data.observations import Observations
from vsrx.recipe.settings import Recipe
from vsrx.reports.application import Application


def application_of(recipe: Recipe) -> Application:
    return build("application", recipe.application) if recipe.application else Application()


def understood(observations: Observations) -> Section:
    """What the files gave, and what was left unused."""
    frame, rows, account = observations.frame, observations.rows, observations.account
    moving = int((rows["sensor"] == "").sum())
    ends = {"t": (rows["t"].min(), rows["t"].max()), "x": (rows["x"].min(), rows["x"].max())}
    span = {name: " to ".join(frame.spell(name, end) for end in ends[name]) for name in "tx"}
    links = len(frame.links)
    place = f"On a network of {links} links" if links else f"Place, in the direction of flow: {span['x']}"
    if frame.plane:
        place = f"x: {span['x']}. y: {' to '.join(frame.spell('y', end) for end in rows['y'].agg(['min', 'max']))}"
    others = f" and {moving:,} other points" if moving else ""
    clock = "of a typical day" if frame.typical else frame.timezone
    summary = (
        f"{len(rows):,} readings, from {len(observations.stations)} fixed sensors{others}. "
        f"Time: {span['t']}{f' ({clock})' if clock else ''}. {place}."
    )
    aside = [(reason, count, account.rows.get(reason, "")) for reason, count in observations.masked.items()]
    tables = {"set-aside": pd.DataFrame(aside, columns=["set aside", "readings", "rows"])} if aside else {}
    return Section("Data", "\n".join([summary, *account.notes]), tables, warnings=account.warnings)


def describe(application: Application, observations: Observations) -> list[Section]:
    frame, rows, stations = observations.frame, observations.rows, observations.stations
    quantities = [
        {"quantity": frame.header(name), "readings": int(rows[name].count())}
        | {stat: frame.show(name, rows[name].agg(stat)) for stat in ("min", "median", "max")}
        for name in observations.quantities
    ]
    tables = {"quantities": pd.DataFrame(quantities)}
    if len(stations):
        by_sensor = rows.groupby("sensor")
        stamps = ((rows["t"][rows["sensor"] != ""] - rows["t"].min()) / observations.period).round().nunique()
        table = pd.DataFrame(
            {
                frame.header(n): v
                for n, v in frame.places((observations.sites if frame.plane else stations).to_numpy()).items()
            },
            stations.index,
        )
        table["coverage [%]"] = (100 * by_sensor.size() / stamps).clip(upper=100)
        for name in observations.quantities:
            table[f"mean {frame.header(name)}"] = frame.show(name, by_sensor[name].mean())
        tables["sensors"] = table.rename_axis("sensor").reset_index()
    return [*application.inspect(observations), Section("Readings", tables=tables)]
