"""Tables of points to predict at, read and answered a chunk at a time so that memory stays flat."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from vsrx.base.errors import InputError
from vsrx.base.files import inert
from vsrx.base.frame import Frame
from vsrx.data.converter import Converter
from vsrx.data.headers import Vocabulary
from vsrx.data.links import on_axis
from vsrx.data.sheets import Sheet, Source, read_sheets
from vsrx.geometry.domain import Domain, inside, places_of

CHUNK = 250_000


def read_points(source: Source, frame: Frame, domain: Domain | None, spelling: Vocabulary) -> Iterator[np.ndarray]:
    """Points (N, axes) in SI units, inside the domain if there is one."""
    sheets = (sheet for sheet in read_sheets(source, spelling, CHUNK) if len(sheet.cells))
    if (first := next(sheets, None)) is None:
        raise InputError(f"{'the DataFrame' if isinstance(source, pd.DataFrame) else source} has a header but no rows")
    for sheet in chain([first], sheets):
        if sheet.source != first.source:
            raise InputError(f"{source} has several sheets. Save the points as a file of their own.")
        converter = Converter(sheet, spelling, frame)
        x = converter.places() * (-1 if frame.falling else 1)
        x = _on_graph(converter, frame, x) if frame.links else x
        across = [converter.places("y")] if "y" in spelling.axes else []
        t = converter.times(x)["t"]
        refuse_other_clock(sheet, converter.frame, frame)
        headers = {"t": converter.time_columns()[-1].header, "x": converter.column("x").header}
        for name, values, (low, high) in (("t", t, domain.t), ("x", x, domain.x)) if domain else ():
            if (outside := ~inside(values, (low, high))).any():
                ends = f"{frame.spell(name, low)} to {frame.spell(name, high)}"
                sheet.refuse(headers[name], outside, f"is outside the trained domain, {ends}")
        points = np.column_stack([x, *across, t])
        if domain and domain.region and (outside := pd.Series(~domain.region.holds(points[:, :2]), x.index)).any():
            sheet.refuse(headers["x"], outside, "and its y are outside the geometry")
        yield points


def _on_graph(converter: Converter, frame: Frame, x: pd.Series) -> pd.Series:
    """With no column of links, x is along the main route."""
    if "link" in converter.sheet.columns:
        names = converter.texts()["link"]
    else:
        ends = np.cumsum([0, *(frame.links[name][1] for name in frame.route)])
        k = (np.searchsorted(ends, x) - 1).clip(0, len(frame.route) - 1)
        names, x = pd.Series(np.array(frame.route)[k], x.index), x - ends[k]
    places, reason = on_axis(frame.links, names, x)
    if reason:
        raise InputError(f"{converter.sheet.source}, row {places.isna().idxmax()}: {reason}")
    return places


def refuse_other_clock(sheet: Sheet, written: Frame, run: Frame) -> None:
    if written.units and (not run.units or (written.dated and not run.dated)):
        raise InputError(f"{sheet.source} has units or dates, but the run was trained on data without them")
    if written.dated and written.typical != run.typical:
        said = "no dates, but the run's data do" if written.typical else "dates, but the run is of a typical day"
        raise InputError(f"{sheet.source} has {said}")
    if written.timezone and run.zoneless:
        raise InputError(f"{sheet.source} names its time zone, but the run's data did not. Give times on their clock.")


def write_rows(
    file: BinaryIO, frame: Frame, points: np.ndarray, values: dict[str, np.ndarray], dtype: str, digits: int = 12
) -> None:
    """Append SI values to a CSV file, in the user's units, rounded to so many digits."""
    t, places = points[:, -1], frame.places(places_of(points))
    columns = {frame.header("t"): (t / frame.factor("t")).round(digits) + 0.0}
    if frame.links:
        columns["link"] = pd.Series(places["link"]).map({name: inert(name) for name in frame.links}).to_numpy()
    for axis in (axis for axis in "xy" if axis in places):
        columns[frame.header(axis)] = places[axis].round(min(digits, 9 if frame.links else 12)) + 0.0
    if "t" in columns and frame.dated:
        codes, distinct = pd.factorize(t)
        columns["t"] = frame.stamps(distinct).astype(str).to_numpy()[codes]
    for name, v in values.items():
        quantity = name.removesuffix(" low").removesuffix(" high")
        columns[frame.header(name, quantity)] = _rounded(v / frame.factor(quantity), digits).astype(dtype)
    if not file.tell():
        file.write(pd.DataFrame(columns=list(columns)).to_csv(index=False, lineterminator="\n").encode())
    table = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
    plain = not any(re.search(r'[",\r\n]', name) for name in frame.links)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
    pyarrow.csv.write_csv(table, file, options)


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(abs(values.astype(float)) + 1e-200)))
    return np.asarray((values * scale).round() / scale)
