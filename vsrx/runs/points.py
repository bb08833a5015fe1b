"""Tables of points to predict at, read and answered a chunk at a time so that memory stays flat."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from vsrx.errors import InputError
from vsrx.problem.columns import Columns
from vsrx.problem.sheets import read_sheets
from vsrx.recipe.settings import Data
from vsrx.runs.folder import replacing

if TYPE_CHECKING:
    from vsrx.runs.run import Run

CHUNK = 250_000


def read(run: Run, source: pd.DataFrame | str | Path, **spelling: Any) -> Iterator[pd.DataFrame]:
    """t and x in SI units, inside the run's domain. `spelling` may hold `dayfirst` and `decimal`."""
    frame, trained = run.frame, run.manifest.recipe.get("data", {})
    data = Data(**{"dayfirst": trained.get("dayfirst"), "timezone": frame.timezone} | spelling)
    columns = Columns({}, data)
    for sheet in read_sheets(source, columns.score, data, CHUNK):
        found = columns.find(list(sheet.cells))
        places, written = columns.places(sheet, found, frame)
        if written.units and (not frame.units or (written.dated and not frame.dated)):
            raise InputError(f"{sheet.source} has units or dates, but the run was trained on data without them")
        places["x"] *= -1 if frame.falling else 1
        for name, (low, high) in (("t", run.domain.t), ("x", run.domain.x)):
            slack = 1e-5 * (high - low)  # the rounding of a printed number
            if (outside := ~places[name].between(low - slack, high + slack)).any():
                ends = f"{frame.spell(name, low)} to {frame.spell(name, high)}"
                sheet.refuse(found[name][-1], outside, f"is outside the trained domain, {ends}")
        yield places


def answer(run: Run, source: Path, out: Path, stack: int | None = None, **spelling: Any) -> int:
    """Write a CSV with one row for each point, and return how many."""
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"{out} is the table of points itself. Write the answers elsewhere.")
    count = 0
    with replacing(out) as draft, draft.open("wb") as file:
        for places in read(run, source, **spelling):
            t, x = places["t"].to_numpy(), places["x"].to_numpy()
            write_rows(file, run, t, x, run.values(t, x, stack), header=not count)
            count += len(places)
    return count


def write_rows(file: Any, run: Run, t: np.ndarray, x: np.ndarray, values: dict[str, np.ndarray], header: bool) -> None:
    """Append SI values to a binary CSV file, in the user's units."""
    frame = run.frame
    columns = {frame.header(name): (at / frame.factor(name)).round(12) + 0.0 for name, at in (("t", t), ("x", x))}
    if frame.units.get("t") == "date":
        codes, moments = pd.factorize(frame.moments(t) if frame.timezone else frame.show("t", t))
        columns["t"] = moments.astype(str).to_numpy()[codes]
    for name, v in values.items():
        quantity = name.removesuffix(" low").removesuffix(" high")
        columns[frame.header(name, quantity)] = (v / frame.factor(quantity)).astype(run.dtype)
    if header:
        file.write(pd.DataFrame(columns=list(columns)).to_csv(index=False, lineterminator="\n").encode())
    table = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
