"""From a sheet of readings, long or wide, to a table with a row for each sensor and time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vsrx.base import limits
from vsrx.base.clock import UNCLEAR, seconds
from vsrx.base.errors import InputError
from vsrx.base.frame import Frame
from vsrx.data.converter import Converter
from vsrx.data.files import SHORTER
from vsrx.data.headers import IDS, Column, Columns, Vocabulary, identity, split
from vsrx.data.numbers import codes_in, numbers
from vsrx.data.observations import Table
from vsrx.data.sensors import join, names_in
from vsrx.data.sheets import Sheet

Labels = tuple[tuple[str, str], ...]
TO_MIDDLE = {"start": 0.5, "middle": 0, "end": -0.5, "within": 0.5}
FOOTER = 20  # rows that may lie below a table


def read_readings(
    sheet: Sheet, vocabulary: Vocabulary, sensors: Sequence[Table], highest: Mapping[str, float]
) -> Table:
    """`sensors` are tables that place them, and `highest` is the most that a quantity can be, in SI."""
    converter = Converter(sheet, vocabulary)
    table = Table(pd.DataFrame(), converter.frame)
    _drop_footer(sheet, converter.time_columns()[-1].header, table)
    parts, raw = _parts(converter, _measured(converter, sensors))
    limits.refuse_above(len(raw) * len(parts), limits.ROWS, f"readings in {sheet.source}", SHORTER)
    _drop(sheet, raw.isna().all(axis=1), "with no reading", table)

    places = _places(converter, sensors, {label for labels in parts for label, _ in labels})
    apart = [
        name for name in places if name not in ("x", "y", "link") or not set(IDS) & set(places)
    ]  # a named probe moves
    times = converter.times(places.assign(all=0).groupby(["all", *apart], dropna=False).ngroup())
    _drop(sheet, np.isinf(times["t"]), UNCLEAR, table)
    kept = sheet.cells.index
    places = places.loc[kept].assign(**_intervals(converter, times.loc[kept]), source=sheet.source, row=kept)

    pieces = []
    for labels, part in parts.items():
        values = raw.loc[kept, [column.header for column in part.values()]].set_axis(list(part), axis=1)
        factors = {name: converter.factor(name, column, places["duration"]) for name, column in part.items()}
        tops = {name: highest.get(name, np.inf) / np.max(factors[name]) for name in part}
        values = _without_codes(values, tops, sheet, table)
        piece = places.assign(**dict(labels), **{name: values[name] * factors[name] for name in part})
        if "x" in dict(labels):
            piece["x"] = _position(dict(labels)["x"], sheet) * converter.frame.factors.get("x", 1)
        pieces.append(piece[values.notna().any(axis=1)])
    table.rows = pd.concat(pieces, ignore_index=True)
    join(table, sensors)
    table.files.append(converter.note())
    return table


def _drop(sheet: Sheet, chosen: pd.Series, reason: str, table: Table) -> None:
    if chosen.any():
        table.set_aside(reason, pd.DataFrame({"source": sheet.source, "row": chosen.index[chosen]}))
        sheet.cells = sheet.cells.drop(index=chosen.index[chosen])


def _drop_footer(sheet: Sheet, time: str, table: Table) -> None:
    """Totals and notes follow the last row that has a time, and something beside it."""
    tail = replace(sheet, cells=sheet.cells.tail(FOOTER))
    timed = tail.text(time).str.contains(r"\d") & (tail.cells.count(axis=1) > 1)
    _drop(sheet, ~timed[::-1].cummax() & timed.any(), "below the table", table)


def _measured(converter: Converter, sensors: Sequence[Table]) -> Columns:
    sheet, vocabulary, known = converter.sheet, converter.vocabulary, names_in(sensors)
    headers = list(sheet.cells)
    if columns := {name: sheet.columns[name] for name in vocabulary.quantities if name in sheet.columns}:
        return columns
    if columns := vocabulary.by_sensor(headers, known, sheet.title, sheet.layout):
        frame = next((table.frame for table in sensors if table.frame.units), Frame())
        for name, group in columns.items():  # a sensor's name leaves no room for a unit, but miles imply one
            if (usual := frame.local(vocabulary.kinds[name])) != vocabulary.kinds[name]:
                columns[name] = [replace(column, unit=column.unit or usual) for column in group]
        return columns
    if known & {identity(split(header)[0]) for header in headers}:
        raise InputError(
            f"{sheet.source} has a column for each sensor, but does not say of what. Put the quantity in the file's "
            "name, or set data.columns.QUANTITY = '{sensor}'."
        )
    for name in vocabulary.quantities:
        if name in sheet.layout.columns or vocabulary.resembling(name, headers):
            converter.column(name)
    raise InputError(
        f"{sheet.source} has no column for any of {', '.join(vocabulary.quantities)}. Its headers are "
        f"{', '.join(headers)}. Rename one, map it under data.columns, or add a table of the sensors that head them."
    )


def _parts(converter: Converter, measured: Columns) -> tuple[dict[Labels, dict[str, Column]], pd.DataFrame]:
    """The columns of each lane or sensor that headers name, or else of the whole row; and their numbers by header."""
    sheet, raw = converter.sheet, {}
    parts: dict[Labels, dict[str, Column]] = {}
    for name, column in ((name, column) for name, group in measured.items() for column in group):
        if (values := numbers(sheet, column.header)).notna().any():
            if name in (part := parts.setdefault(column.labels, {})):
                headers = [part[name].header, column.header]
                raise InputError(
                    f"{sheet.source} has more than one column for {name}: {headers}. Set data.columns.{name}."
                )
            part[name], raw[column.header] = column, values
    if not parts:
        raise InputError(f"{sheet.source} has no readings: its {' and '.join(measured)} cells are all empty")
    return parts, pd.DataFrame(raw)


def _places(converter: Converter, sensors: Sequence[Table], in_headers: set[str]) -> pd.DataFrame:
    """Each row's names and labels, and its x unless a table of sensors has that."""
    sheet, frame, places = converter.sheet, converter.frame, converter.texts()
    placing = next((table.frame for table in sensors if "x" in table.rows), None)
    if "x" in sheet.columns:
        return places.assign(**{axis: converter.places(axis) for axis in converter.vocabulary.axes})
    if placing and set(IDS) & {*places, *in_headers}:
        if placing.units:
            for axis in converter.vocabulary.axes:
                frame.units[axis], frame.factors[axis] = placing.units[axis], placing.factors[axis]
        return places
    if (sheet.layout.position is None and "x" not in in_headers) or "y" in converter.vocabulary.axes:
        converter.column("sensor" if placing else "x")
    return places.assign(
        x=(sheet.layout.position or 0) * converter.factor("x", Column("x", sheet.layout.units.get("x")))
    )


def _intervals(converter: Converter, times: pd.DataFrame) -> dict[str, pd.Series]:
    """The middle and the length of each reading's interval."""
    layout, frame, t = converter.sheet.layout, converter.frame, times["t"]
    stamp, duration = layout.stamp or "middle", pd.Series(layout.interval or 0.0, t.index)
    if "duration" in converter.sheet.columns:
        duration = converter.values("duration").fillna(0)
    elif stamp != "middle" and not layout.interval and t.nunique() > 1:
        duration += np.median(np.diff(np.unique(t)))
    t = t + (layout.offset or 0)
    middle = t + duration * TO_MIDDLE[stamp]
    if stamp == "within":
        wall = seconds(pd.Series(frame.show("t", t), t.index)) if frame.dated else t
        middle -= (wall % duration).fillna(0)
    return {"t": (t + times["length"] / 2).fillna(middle), "duration": times["length"].fillna(duration)}


def _without_codes(values: pd.DataFrame, highest: Mapping[str, float], sheet: Sheet, table: Table) -> pd.DataFrame:
    """A code in one column is a code throughout its row."""
    stated = sheet.layout.missing
    codes = {name: codes_in(values[name], highest[name]) if stated is None else stated for name in values}
    for code in sorted({code for found in codes.values() for code in found}):
        rows = (values[[name for name in values if code in codes[name]]] == code).any(axis=1)
        where = pd.DataFrame({"source": sheet.source, "row": rows.index[rows]})
        table.set_aside(f"with the missing-value code {code:.12g}", where)
        values = values.mask((values == code).mul(rows, axis=0))
    return values


def _position(text: str, sheet: Sheet) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{sheet.source}: the header {text!r} is not a position") from None
