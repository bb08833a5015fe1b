"""Tables of points to predict at, read and answered a chunk at a time so that memory stays flat."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from vsrx.base.errors import InputError
from vsrx.base.units import Frame
from vsrx.data.columns import Columns
from vsrx.data.settings import Data
from vsrx.data.sheets import read_sheets
from vsrx.geometry.domain import Domain, inside

CHUNK = 250_000


def read_points(
    source: pd.DataFrame | str | Path, frame: Frame, domain: Domain, **spelling: Any
) -> Iterator[np.ndarray]:
    """Points (N, 2) in SI units, inside the domain. `spelling` may hold `dayfirst` and `decimal`."""
    data = Data(timezone=frame.timezone, **spelling)
    columns = Columns({}, data)
    for sheet in read_sheets(source, columns.score, data, CHUNK):
        found = columns.find(list(sheet.cells))
        places, written = columns.places(sheet, found, frame)
        if written.units and (not frame.units or (written.dated and not frame.dated)):
            raise InputError(f"{sheet.source} has units or dates, but the run was trained on data without them")
        places["x"] *= -1 if frame.falling else 1
        for name, (low, high) in (("t", domain.t), ("x", domain.x)):
            if (outside := ~inside(places[name], (low, high))).any():
                ends = f"{frame.spell(name, low)} to {frame.spell(name, high)}"
                sheet.refuse(found[name][-1], outside, f"is outside the trained domain, {ends}")
        yield places[["x", "t"]].to_numpy()


def write_rows(file: BinaryIO, frame: Frame, points: np.ndarray, values: dict[str, np.ndarray], dtype: str) -> None:
    """Append SI values to a CSV file, in the user's units."""
    x, t = points.T
    columns = {frame.header(name): (at / frame.factor(name)).round(12) + 0.0 for name, at in (("t", t), ("x", x))}
    if frame.units.get("t") == "date":
        codes, moments = pd.factorize(frame.moments(t) if frame.timezone else frame.show("t", t))
        columns["t"] = moments.astype(str).to_numpy()[codes]
    for name, v in values.items():
        quantity = name.removesuffix(" low").removesuffix(" high")
        columns[frame.header(name, quantity)] = (v / frame.factor(quantity)).astype(dtype)
    if not file.tell():
        file.write(pd.DataFrame(columns=list(columns)).to_csv(index=False, lineterminator="\n").encode())
    table = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
