"""Find the table in a CSV file or a workbook, as people really save them, and read its numbers and dates."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from vsrx.base.errors import InputError, reading
from vsrx.base.units import Frame
from vsrx.data.settings import Data

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEADER_WITHIN = 50  # rows
BLANKS = ["", "-", "--", "na", "n/a", "nan", "null", "none", "#n/a"]

Score = Callable[[Sequence[str]], int]  # how many wanted columns a row names


@dataclass
class Sheet:
    """Raw cells under their header. The index is each row's number in the file."""

    source: str
    cells: pd.DataFrame
    data: Data
    separator: str = ""

    def refuse(self, column: str, bad: pd.Series, why: str) -> NoReturn:
        row = bad.idxmax()
        value = self.cells.at[row, column]
        found = "an empty cell or a missing value" if pd.isna(value) else repr(str(value))
        raise InputError(f"{self.source}, row {row}, column {column!r}: {found} {why}")

    def text(self, column: str) -> pd.Series:
        text = self.cells[column].astype("str").str.strip()
        return text.mask(text.str.lower().isin(BLANKS))

    def numbers(self, column: str) -> pd.Series:
        cells = self.cells[column]
        if cells.dtype.kind not in "iuf":
            stored = cells.map(type).isin([int, float]) if cells.dtype == object else cells.isna()  # not as text
            text = _ungapped(self.text(column).mask(stored))
            thousands, decimal = (".", ",") if self._decimal_mark(column, text) == "," else (",", ".")
            plain = text.mask(_grouped(text, thousands), text.str.replace(thousands, "")).str.replace(decimal, ".")
            if (bad := text.notna() & pd.to_numeric(plain, errors="coerce").isna()).any():
                self.refuse(column, bad, "is not a number")
            cells = plain.astype(float).where(~stored, cells.where(stored).astype(float))
        if (bad := np.isinf(cells)).any():
            self.refuse(column, bad, "is not finite")
        return cells.astype(float)

    def is_numeric(self, column: str) -> bool:
        if self.cells[column].dtype.kind in "iufM" or self.cells[column].isna().all():
            return self.cells[column].dtype.kind != "M"
        text = self.text(column).dropna().head(100)
        return bool(text.str.fullmatch("[-+\u2212]?[0-9 ,'\u00a0\u202f]*[.]?[0-9,]*([eE][-+]?[0-9]+)?").mean() > 0.5)

    def dates(self, columns: Sequence[str], groups: pd.Series | None = None) -> pd.Series:
        """Seconds since 1970 from a column of dates, or from a date and a time. `groups` tells sensors apart."""
        text = self.text(columns[0])
        for column in columns[1:]:
            text = text.str.removesuffix(" 00:00:00") + " " + self.text(column)
        distinct = pd.Series(text.dropna().unique())
        aware = bool(distinct.str.contains(r":\d\d(?:\.\d+)?\s*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$").any())
        if (undated := text.str.fullmatch(r"\d{1,2}:\d\d(:\d\d)?(\.\d+)?\s*([AaPp][Mm])?")).any():
            self.refuse(columns[0], undated, "has no date. List the date's column too, under data.columns.t")
        dayfirst = self._dayfirst(columns[0], text, distinct)
        parsed = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=aware)
        if parsed.isna().any():
            parsed = pd.to_datetime(distinct, format="mixed", dayfirst=dayfirst, errors="coerce", utc=aware)
        moments = text.map(pd.Series(parsed.array, index=distinct))
        if (bad := moments.isna() & text.notna()).any():
            self.refuse(columns[0], bad, "is not a date")
        if not aware:
            moments = Frame(timezone=self.data.timezone).localise(moments, groups, partial(self.refuse, columns[0]))
        return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()

    def _dayfirst(self, column: str, text: pd.Series, distinct: pd.Series) -> bool:
        parts = distinct.str.extract(r"^(\d{1,2})[-/.](\d{1,2})[-/.]\d{2,4}").dropna().astype(int)
        if parts.empty:
            return False
        day_leads, month_leads = (parts[0] > 12).any(), (parts[1] > 12).any()
        dayfirst = self.data.dayfirst if self.data.dayfirst is not None else bool(day_leads)
        if month_leads if dayfirst else day_leads:
            wrong = pd.to_numeric(text.str.extract(r"^(\d+)\D(\d+)")[int(dayfirst)]) > 12
            self.refuse(column, wrong, f"does not have the {'day' if dayfirst else 'month'} first, as the rest do")
        if self.data.dayfirst is None and not (day_leads or month_leads) and (parts[0] != parts[1]).any():
            self.refuse(column, text.notna(), "could have the day or the month first. Set data.dayfirst")
        return dayfirst

    def _decimal_mark(self, column: str, text: pd.Series) -> str:
        """From this column's numbers if they show it, or else from the whole sheet's."""
        if self.data.decimal or not (marked := text.str.contains("[.,]")).any():
            return self.data.decimal or "."
        shown = _marks_shown(text) or set().union(
            *(_marks_shown(_ungapped(self.text(name))) for name in self.cells if self.cells[name].dtype.kind == "O")
        )
        if len(shown) == 1:
            return shown.pop()
        if _marks_shown(text) or self.separator == "," or (self.separator != ";" and not text.str.contains(",").any()):
            return "," if _marks_shown(text) else "."
        self.refuse(column, marked, "could have a decimal comma or a thousands mark. Set data.decimal")


def _ungapped(text: pd.Series) -> pd.Series:
    return text.str.replace("\u2212", "-").str.replace("[ '\u00a0\u202f](\\d{3})", r"\1", regex=True)


def _grouped(text: pd.Series, mark: str) -> pd.Series:
    """Whether a mark could be setting off thousands."""
    return text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{'.,'.replace(mark, '')}\d*)?")


def _marks_shown(text: pd.Series) -> set[str]:
    """The marks that some number can only have as its decimal mark."""
    return {
        mark
        for mark, other in (".,", ",.")
        if (text.str.fullmatch(rf"[-+]?[\d{other}]*\{mark}\d+([eE][-+]?\d+)?") & ~_grouped(text, mark)).any()
    }


def read_sheets(
    source: str | Path | pd.DataFrame, score: Score, data: Data, chunk: int | None = None
) -> Iterator[Sheet]:
    """The table under the row that names the most wanted columns, whole or in chunks of rows."""
    sheets = (
        [_from_frame(source, data)]
        if isinstance(source, pd.DataFrame)
        else _from_file(Path(source), score, data, chunk)
    )
    empty = True
    for sheet in sheets:
        if len(sheet.cells):
            empty = False
            yield sheet
    if empty:
        raise InputError(f"{'the DataFrame' if isinstance(source, pd.DataFrame) else source} has a header but no rows")


def _from_file(path: Path, score: Score, data: Data, chunk: int | None) -> Iterator[Sheet]:
    with reading(path):
        if path.suffix.lower() in WORKBOOKS:
            yield _workbook(path, score, data)
            return
        with path.open(encoding="utf-8-sig") as file:
            lines = list(islice(file, HEADER_WITHIN))
        if not "".join(lines).strip():
            raise InputError(f"{path} is empty")
        rows = [
            (next(csv.reader([line], delimiter=mark, skipinitialspace=True)), number, mark)
            for number, line in enumerate(lines)
            for mark in ",;\t|"
        ]
        header, number, mark = max(rows, key=lambda row: (score(row[0]), -row[1] if score(row[0]) else len(row[0])))
        # One column more than the header has, so that a row with too many cells is seen rather than shifted.
        parts = pd.read_csv(
            path,
            sep=mark,
            skiprows=number + 1,
            header=None,
            names=range(len(header) + 1),
            index_col=False,
            encoding="utf-8-sig",
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            float_precision="round_trip",
            dtype=str if data.decimal == "," or mark != "," else None,
            chunksize=chunk or 2**62,
        )
        with parts:
            for cells in parts:
                cells.index += number + 2
                if (extra := cells.pop(len(header)).notna()).any():
                    raise InputError(f"{path}, row {extra.idxmax()}: more cells than the header has")
                yield _tidy(Sheet(str(path), cells, data, mark), header)


def _workbook(path: Path, score: Score, data: Data) -> Sheet:
    sheets = pd.read_excel(path, sheet_name=None, header=None, engine="calamine", dtype=object)
    rows = [
        (["" if pd.isna(cell) else str(cell) for cell in cells.iloc[number]], name, number)
        for name, cells in sheets.items()
        for number in range(min(len(cells), HEADER_WITHIN))
    ]
    if not rows:
        raise InputError(f"{path} is empty")
    header, name, number = max(rows, key=lambda row: score(row[0]))
    rivals = {row[1] for row in rows if score(row[0]) == score(header) > 0}
    if len(rivals) > 1:
        raise InputError(f"{path} has a table on each of the sheets {sorted(rivals)}. Save each as a file of its own.")
    cells = sheets[name].iloc[number + 1 :]
    return _tidy(Sheet(str(path), cells.set_axis(cells.index + 1).infer_objects(), data), header)


def _from_frame(frame: pd.DataFrame, data: Data) -> Sheet:
    frame = frame.reset_index(drop=frame.index.names == [None])
    return Sheet("the DataFrame", frame.rename(columns=str), data)


def _tidy(sheet: Sheet, header: Sequence[Any]) -> Sheet:
    """Name the columns, and drop empty rows and repeats of the header."""
    names = [re.sub(r"\s+", " ", str(name)).strip() for name in header]
    cells = sheet.cells.set_axis(names, axis=1)
    cells = cells.loc[:, [name != "" for name in names]]
    if cells.columns.has_duplicates:
        raise InputError(f"{sheet.source}: two columns are headed {cells.columns[cells.columns.duplicated()][0]!r}")
    sheet.cells = cells = cells.dropna(how="all")
    if len(cells.columns) and all(dtype.kind not in "iuf" for dtype in cells.dtypes):
        sheet.cells = cells[sheet.text(first := cells.columns[0]) != first]
    return sheet
