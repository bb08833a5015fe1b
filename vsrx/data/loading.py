"""From files to clean observations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from vsrx.base import limits
from vsrx.base.clock import zone
from vsrx.base.errors import InputError, nearest, reading
from vsrx.base.registry import choice_of
from vsrx.data.account import account
from vsrx.data.coverage import drop_isolated, drop_strays
from vsrx.data.extent import crop
from vsrx.data.files import SHORTER, Files, gathered
from vsrx.data.headers import IDS, Vocabulary, identity, split
from vsrx.data.links import lay_out, read_links
from vsrx.data.observations import Observations, Table, place_of
from vsrx.data.readers import Reader, Screening
from vsrx.data.readings import read_readings
from vsrx.data.sensors import lists_sensors, names_in, read_sensors
from vsrx.data.settings import Data, Extent
from vsrx.data.sheets import Sheet, Source, identities, read_sheets, spelt_alike

DOCUMENTS = (".pdf", ".png", ".jpg", ".docx", ".html", ".md", ".json", ".toml")  # that may lie beside the tables


def read_observations(
    sources: Sequence[Source],
    own: dict[str, str],
    data: Data,
    extent: Extent,
    readers: list[Reader],
    screening: Screening,
) -> Observations:
    """Read, screen and crop sensor files or DataFrames, for a flux's `own` quantities."""
    for layout in (data, *data.layouts.values()):
        zone(layout.timezone)
    vocabulary = replace(screening.vocabulary(own, data), axes="xy" if extent.region else "x")
    with gathered([Path(source) for source in sources if not isinstance(source, pd.DataFrame)]) as files:
        frames = [source for source in sources if isinstance(source, pd.DataFrame)]
        table = _together(_read(files, frames, readers, vocabulary, screening), vocabulary)
        table = screening.select(table)
        if data.falling is not None:
            table.frame.falling, table.directed = data.falling, True
        table.frame.axes = vocabulary.axes
        drop_strays(table)
        lay_out(table)
        _name_sensors(table)
        _exclude(table, data)
        _merge_repeats(table, vocabulary)
        crop(table, extent)
        return _observations(screening.screen(table), own, extent, files.shown)


def _observations(table: Table, own: dict[str, str], extent: Extent, shown: Callable[[str], str]) -> Observations:
    measured = [name for name in own if name in table.rows]
    table.rows = table.rows.dropna(subset=measured, how="all")
    if table.rows.empty or not measured:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in table.masked.items())
        raise InputError(f"no usable readings are left{f' (set aside: {reasons})' if reasons else ''}")
    drop_isolated(table, extent)
    rows = table.rows
    x, half = -rows["x"] if table.frame.falling else rows["x"], rows.reindex(columns=["length"])["length"].fillna(0) / 2
    columns = [*place_of(rows), *measured]
    rows = rows[columns].assign(x=x).sort_values(columns).reset_index(drop=True)
    ends = float((x - half).min()), float((x + half).max())
    sources, widths = table.sources, table.widths
    if sources is not None and table.frame.falling:
        sources, widths = (
            sources.assign(x=-sources["x"]),
            None if widths is None else widths.set_axis(-widths.index)[::-1],
        )
    return Observations(
        rows, table.frame.including(own), table.masked, account(table, shown), ends, table.graph, sources, widths
    )


def _read(
    files: Files, frames: Sequence[pd.DataFrame], readers: list[Reader], vocabulary: Vocabulary, screening: Screening
) -> list[Table]:
    tables, paths = [], list(files)
    for reader in readers:
        mine = []
        for path in paths:
            with reading(path):
                mine += [path] if reader.recognises(path) else []
        if mine:
            tables.append(reader.read(mine, vocabulary.data))
            tables[-1].files += [(str(path), f"read by the {choice_of(reader)['name']} reader") for path in mine]
            paths = [path for path in paths if path not in mine]

    sheets: list[Sheet] = []
    unused: list[str] = []
    for source in [*paths, *frames]:
        found, passed = _tables_in(source, vocabulary, isinstance(source, Path) and source in files.found)
        sheets, unused = sheets + found, unused + passed
    networks = {id(sheet): links for sheet in sheets if (links := read_links(sheet, vocabulary))}
    if len(networks) > 1:
        raise InputError(f"{' and '.join(source for _, (source, _) in networks.values())} are each a table of links")
    sheets = [sheet for sheet in sheets if id(sheet) not in networks]
    _refuse_unmatched(sheets, vocabulary.data)
    listings = [sheet for sheet in sheets if lists_sensors(sheet, vocabulary)]
    sensors = [screening.locate(read_sensors(sheet, vocabulary)) for sheet in listings]
    for sheet in [sheet for sheet in sheets if not lists_sensors(sheet, vocabulary)] or ([] if tables else sheets):
        tables.append(read_readings(sheet, vocabulary, sensors, dict(screening.highest)))
    if not tables:
        unused += [source for _, (source, _) in networks.values()]
        raise InputError(f"found no table with columns for t, x and a quantity in {', '.join(unused)}")
    for tables[0].graph, note in networks.values():
        tables[0].files.append(note)
    for sheet in sheets if vocabulary.axes == "x" and not screening.labels else ():
        if any(split(header)[0].casefold() == "y" and sheet.cells[header].nunique() > 1 for header in sheet.cells):
            tables[0].warnings.append(
                f"{sheet.source} has a column y, which is not used. For a plane, give domain.geometry."
            )
    if placed := [listing.rows for listing in sensors if {"sensor", "x"} <= set(listing.rows)]:
        listed = pd.concat(placed)
        tables[0].unread = listed[~identities(listed["sensor"]).isin(names_in(tables))]
    for listing in sensors:
        tables[0].files += listing.files
        tables[0].notes += listing.notes
    tables[0].files += [(source, "unused, since it has no table of readings or of sensors") for source in unused]
    return tables


def _tables_in(source: Source, vocabulary: Vocabulary, optional: bool) -> tuple[list[Sheet], list[str]]:
    """A source's tables, and the names of its other parts: notes on a sheet of their own, or a folder's read-me."""
    if optional and Path(str(source)).suffix.lower() in DOCUMENTS:
        return [], [str(source)]
    sheets = list(read_sheets(source, vocabulary))
    if not sheets:
        raise InputError(f"{source} has a header but no rows")
    needed = max(min(max(len(sheet.columns) for sheet in sheets), 2), optional)  # columns with a meaning
    tables, others = [], []
    for sheet in sheets:
        by_sensor = "t" in sheet.columns and len(sheet.cells.columns) > 2
        if len(sheet.columns) < needed and not by_sensor and "link" not in sheet.columns:
            others.append(sheet.source)
        elif sheet.cells.empty:
            raise InputError(f"{sheet.source} has a header but no rows")
        else:
            tables.append(sheet)
    return tables, others


def _refuse_unmatched(sheets: Sequence[Sheet], data: Data) -> None:
    """A mapping may be for some files only, but one that fits none is a mistake."""
    headers = [header for sheet in sheets for header in sheet.cells]
    for name, wanted in data.columns.items() if sheets else ():
        if not any(column.mapped for sheet in sheets for column in sheet.columns.get(name, ())):
            where = sheets[0].source if len(sheets) == 1 else "each of the files"
            raise InputError(f"{where} has no column {wanted!r}. {nearest(wanted, set(headers))}")
    for label, layout in data.layouts.items() if sheets else ():
        if not layout.columns:
            raise InputError(f"data.layouts.{label} needs `columns`, by which its tables are known")


def _together(tables: Sequence[Table], vocabulary: Vocabulary) -> Table:
    """One table, in the first one's units, with one spelling of each name."""
    first, frame = tables[0], tables[0].frame
    limits.refuse_above(sum(len(table.rows) for table in tables), limits.ROWS, "readings", SHORTER)
    for table in tables[1:]:
        other, names = table.frame, " and ".join(t.files[0][0] for t in (first, table))
        if (bool(other.units), other.dated, other.typical) != (bool(frame.units), frame.dated, frame.typical):
            raise InputError(f"{names} cannot be lined up: only one has units, or only one has dates")
        if other.zoneless != frame.zoneless:
            raise InputError(f"{names} cannot be lined up: only one names its time zone. Set data.timezone.")
        frame.units, frame.factors = other.units | frame.units, other.factors | frame.factors
        first.directed, first.graph = first.directed or table.directed, first.graph or table.graph
        frame.timezone = other.timezone if frame.timezone == "UTC" else frame.timezone
        first.files, first.notes, first.unused = (
            first.files + table.files,
            first.notes + table.notes,
            first.unused + table.unused,
        )
        for reason, number in table.masked.items():
            first.count(reason, number)
    if frame.dated and not frame.typical and vocabulary.data.timezone:
        frame.timezone = vocabulary.data.timezone
    rows = first.rows = pd.concat([table.rows for table in tables], ignore_index=True)
    for name in (name for name in vocabulary.texts if name in rows):
        rows[name] = spelt_alike(rows[name])
    return first


def _name_sensors(table: Table) -> None:
    """Name a fixed sensor by its position, where the file names none. Probes and snapshots stay nameless."""
    rows = table.rows
    named = rows.reindex(columns=list(IDS)).astype("str")
    sensor = named["sensor"].fillna(named["station"])
    place = rows.groupby(axes := list(rows.filter(["x", "y"]))).ngroup()
    moving = place.groupby(sensor).transform("nunique") > 1
    times = rows.groupby("source")["t"].transform("nunique")
    visits = rows.groupby(["source", place])["t"].transform("nunique")
    # A place is a station if it is read about as often as the file's best one, and that one at most of its moments.
    best = visits.groupby(rows["source"]).transform("max")
    few = place.groupby(rows["source"]).transform("nunique") <= best.clip(lower=30) * 0.5
    fixed = (visits > 1) & ((best >= 0.5 * times) | few) & (visits >= 0.02 * best)
    places = rows.loc[fixed, axes].groupby(place).first()
    names = place.map(
        pd.Series(table.place_names(places.to_numpy() if "y" in rows else places["x"].to_numpy()), places.index, "str")
    )
    rows["track"] = sensor.where(moving)
    rows["sensor"] = sensor.where(sensor.notna(), names.where(fixed)).mask(moving).fillna("").astype("str")


def _exclude(table: Table, data: Data) -> None:
    for sensor in data.exclude:
        rows, name = table.rows, sensor if isinstance(sensor, str) else f"{sensor:.12g}"
        names = [identities(rows[key]) == identity(name) for key in IDS if key in rows]
        named = pd.concat(names, axis=1).any(axis=1)
        if not named.any():
            named = np.isclose(rows["x"] / table.frame.factors.get("x", 1), pd.to_numeric(name, errors="coerce"), 1e-9)
        if not named.any():
            raise InputError(f"data.exclude: no sensor {name!r}. {nearest(name, set(rows['sensor']) - {''})}")
        table.drop("excluded by the recipe", named)


def _merge_repeats(table: Table, vocabulary: Vocabulary) -> None:
    """Drop repeated rows, and join a sensor's quantities from several files. Readings that disagree are an error."""
    rows = table.rows
    key = [*place_of(rows), *(name for name in vocabulary.labels if name in rows)]
    measured = [name for name in vocabulary.quantities if name in rows]
    rows = table.drop("repeated", rows.duplicated([*key, *measured]))
    shared = rows.duplicated(key, keep=False) & (rows["sensor"] != "")
    if not shared.any():
        return
    groups = rows[shared].groupby(key, dropna=False, sort=False)
    for name in measured:
        if (clash := groups[name].transform("nunique") > 1).any():
            number = groups.ngroup()
            a, b, *_ = rows[shared][number == number[clash.idxmax()]].dropna(subset=name).itertuples()
            hint = " If the clocks went back, set data.timezone." * table.frame.zoneless
            hint += " If they are of different days, list the date's column under data.columns.t." * table.frame.typical
            raise InputError(
                f"{a.source}, row {a.row} and {b.source}, row {b.row} give different values of {name!r} for sensor "
                f"{a.sensor} at {table.frame.spell('t', a.t)}.{hint}"
            )
    table.rows = pd.concat([rows[~shared], groups.first().reset_index()], ignore_index=True)
