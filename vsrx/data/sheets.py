"""Find the tables in a file as people really save it: under a title, with any separator, on any sheet."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

import pandas as pd
from pyarrow import parquet

from vsrx.base.errors import InputError, reading
from vsrx.data.files import PARQUET, WORKBOOKS, open_text
from vsrx.data.headers import Columns, Vocabulary, identity, split, tidy
from vsrx.data.settings import Layout

type Source = str | Path | pd.DataFrame

HEADER_WITHIN = 50  # rows
BLANKS = ["", "-", "--", "na", "n/a", "nan", "null", "none", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"]
VALUE = re.compile(r"^[-+]?[.,]?\d[\d.,eE+-]*$|\d[:/.-]\d|\d{4}")  # a number, a time or a date


@dataclass
class Sheet:
    """Raw cells under their header, and what they mean. The index is each row's number in the file."""

    source: str
    title: str
    cells: pd.DataFrame
    layout: Layout  # shared by a file's chunks, so that what one shows of its spelling holds for the rest
    columns: Columns
    separator: str = ""

    def refuse(self, header: str, bad: pd.Series, why: str) -> NoReturn:
        row = bad.idxmax()
        value = self.cells.at[row, header]
        found = "an empty cell or a missing value" if pd.isna(value) else repr(str(value))
        raise InputError(f"{self.source}, row {row}, column {header!r}: {found} {why}")

    def text(self, header: str) -> pd.Series:
        return each_distinct(self.cells[header], _cleaned)


def each_distinct(cells: pd.Series, convert: Callable[[pd.Series], pd.Series | pd.DataFrame]) -> pd.Series:
    """Convert each value once, since a column of stamps or names has few. They come with their first row's number."""
    codes = pd.Series(pd.factorize(cells, use_na_sentinel=False)[0])
    return convert(cells.iloc[codes.drop_duplicates().index]).iloc[codes].set_axis(cells.index)


def identities(names: pd.Series) -> pd.Series:
    return each_distinct(names, lambda distinct: distinct.map(identity, na_action="ignore").astype("str"))


def spelt_alike(names: pd.Series) -> pd.Series:
    """With each name as it is first written, less the `.0` that a spreadsheet gives a whole number."""

    def first(distinct: pd.Series) -> pd.Series:
        return distinct.groupby(identities(distinct)).transform("first").str.replace(r"^(\d+)\.0$", r"\1", regex=True)

    return each_distinct(names.astype("str"), first)


def _cleaned(cells: pd.Series) -> pd.Series:
    text = cells.astype("str")
    odd = text.str.contains(r"[^ -~]|  ")
    text = text.mask(odd, text[odd].map(tidy).astype("str")).str.strip()
    return text.mask(text.str.lower().isin(BLANKS))


def read_sheets(source: Source, vocabulary: Vocabulary, chunk: int = 2**62) -> Iterator[Sheet]:
    """Each table in a source, in chunks of rows where its format allows."""
    if isinstance(source, pd.DataFrame):
        cells = source.reset_index(drop=source.index.names == [None])
        yield from _sheets("the DataFrame", "", [cells], list(cells), vocabulary)
        return
    with reading(path := Path(source)):
        if path.suffix.lower() in WORKBOOKS:
            yield from _workbook(path, vocabulary)
        elif path.suffix.lower() in PARQUET:
            file = parquet.ParquetFile(path)
            yield from _sheets(str(path), path.stem, _batches(file, chunk), file.schema_arrow.names, vocabulary)
        else:
            yield from _delimited(path, vocabulary, chunk)


def _batches(file: parquet.ParquetFile, chunk: int) -> Iterator[pd.DataFrame]:
    first = 1
    for batch in file.iter_batches(chunk) if chunk < file.metadata.num_rows else [file.read()]:
        cells = batch.to_pandas(ignore_metadata=True)
        yield cells.set_axis(cells.index + first)
        first += len(cells)


def _delimited(path: Path, vocabulary: Vocabulary, chunk: int) -> Iterator[Sheet]:
    with open_text(path) as file:
        lines = list(islice(file, HEADER_WITHIN))
        if not "".join(lines).strip():
            raise InputError(f"{path} is empty")
        tries = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"}
        heads = {mark: _header(rows, vocabulary) for mark, rows in tries.items()}
        mark = max(heads, key=lambda mark: (vocabulary.score(heads[mark][0]), len(heads[mark][0])))
        header, skipped = heads[mark]
        # Names stay text, since 1.10 is not 1.1. So do all numbers that may have a decimal comma.
        layout, columns = vocabulary.read(header)
        texts = {header.index(column.header): str for name in vocabulary.texts for column in columns.get(name, ())}
        commas = any(re.search(r"\d,\d", cell) for row in tries[mark] for cell in row)
        file.seek(0)
        parts = pd.read_csv(
            file,
            sep=mark,
            skiprows=skipped,
            header=None,
            names=range(len(header) + 1),  # one more, so that a row with too many cells is seen rather than shifted
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            dtype=texts if mark == "," and layout.decimal != "," and not commas else str,
            chunksize=chunk,
        )
        numbered = (cells.set_axis(cells.index + skipped + 1) for cells in parts)
        yield from _sheets(str(path), path.name.partition(".")[0], numbered, header, vocabulary, mark)


def _workbook(path: Path, vocabulary: Vocabulary) -> Iterator[Sheet]:
    pages = pd.read_excel(path, sheet_name=None, header=None, engine="calamine", dtype=object)
    pages = {name: cells for name, cells in pages.items() if len(cells)}
    if not pages:
        raise InputError(f"{path} is empty")
    for name, cells in pages.items():
        header, skipped = _header(cells.head(HEADER_WITHIN).fillna("").astype("str").to_numpy().tolist(), vocabulary)
        cells = cells.set_axis(cells.index + 1).iloc[skipped:].infer_objects()
        source = f"{path}, sheet {name!r}" if len(pages) > 1 else str(path)
        yield from _sheets(source, f"{name} {path.stem}", [cells], header, vocabulary)


def _header(rows: Sequence[Sequence[str]], vocabulary: Vocabulary) -> tuple[list[str], int]:
    """The row that names the most wanted columns, with any row of units beneath, and how many rows end with them."""
    rows = [[tidy(cell) for cell in row] for row in rows]
    worded = (not number or any(map(str.isalpha, "".join(row))) for number, row in enumerate(rows))
    scores = [(own and vocabulary.score(row), sum(map(bool, row))) for own, row in zip(worded, rows, strict=True)]
    number = scores.index(max(scores))
    header, units, first = [*rows[number:], [], []][:3]
    if not any(map(VALUE.search, units)) and any(u and VALUE.search(v) for u, v in zip(units, first, strict=False)):
        units = [unit.strip("[]()").removeprefix("-") for unit in units] + [""] * len(header)
        header = [f"{h} [{u}]" if u and h and not split(h)[1] else h for h, u in zip(header, units, strict=False)]
        number += 1
    return list(header), number + 1


def _sheets(
    source: str,
    title: str,
    parts: Iterable[pd.DataFrame],
    header: Sequence[str],
    vocabulary: Vocabulary,
    mark: str = "",
) -> Iterator[Sheet]:
    """Name the columns, and drop empty rows and repeats of the header."""
    header = [tidy(name) for name in header]
    layout, columns = vocabulary.read(header)
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    used = {column.header for group in columns.values() for column in group}
    for name in (name for name in used if names.count(name) > 1):
        raise InputError(f"{source}: two columns are headed {name!r}")
    for cells in parts:
        if (extra := cells.iloc[:, len(names) :].notna().any(axis=1)).any() and used:
            raise InputError(f"{source}, row {extra.idxmax()}: more cells than the header has")
        cells = cells.iloc[:, : len(names)].set_axis(names, axis=1)
        cells = cells.loc[:, ~cells.columns.duplicated() & (cells.notna().any().to_numpy() | [*map(bool, header)])]
        sheet = Sheet(source, title, cells.dropna(how="all"), layout, columns, mark)
        if used and all(cells[name].dtype.kind == "O" for name in used):
            sheet.cells = sheet.cells[sheet.text(min(used)) != min(used)]
        yield sheet
