"""Read a sheet's columns in SI units, and keep a note of what each was taken for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vsrx.base.errors import InputError, nearest
from vsrx.base.frame import Frame
from vsrx.base.units import counted, factor, written
from vsrx.data.headers import Column, Vocabulary
from vsrx.data.numbers import is_numeric, numbers
from vsrx.data.sheets import Sheet, spelt_alike
from vsrx.data.times import read_times


class Converter:
    """`frame` gathers the sheet's units and clock. A column with no unit has that of `like`.

    x is read first, and settles whether the sheet has units at all.
    """

    def __init__(self, sheet: Sheet, vocabulary: Vocabulary, like: Frame | None = None) -> None:
        self.sheet, self.vocabulary, self.like, self.frame = sheet, vocabulary, like or Frame(), Frame()
        self.used: dict[str, str] = {}  # what each header was read as

    def column(self, name: str) -> Column:
        sheet = self.sheet
        if name not in sheet.columns:
            wanted = sheet.layout.columns.get(name)
            hint = nearest(wanted, sheet.cells) if wanted else self.vocabulary.hint(name, list(sheet.cells))
            raise InputError(f"{sheet.source} has no column {wanted or name!r}. {hint}")
        if len(headers := [column.header for column in sheet.columns[name]]) > 1 and name not in self.vocabulary.texts:
            raise InputError(f"{sheet.source} has more than one column for {name}: {headers}. Set data.columns.{name}.")
        return sheet.columns[name][0]

    def texts(self) -> pd.DataFrame:
        texts = pd.DataFrame(index=self.sheet.cells.index)
        for name in (name for name in self.vocabulary.texts if name in self.sheet.columns):
            self.used[header := self.column(name).header] = name
            texts[name] = spelt_alike(self.sheet.text(header))
        return texts

    def values(self, name: str) -> pd.Series:
        column = self.column(name)
        return numbers(self.sheet, column.header) * self.factor(name, column)

    def factor(self, name: str, column: Column, durations: pd.Series | None = None) -> float | pd.Series:
        """From a column to SI. Counts become rates over their `durations`."""
        frame, kind, where = self.frame, self.vocabulary.kinds[name], f"{self.sheet.source}, column {column.header!r}"
        unit = column.unit or ("" if name == "t" and self.like.dated else self.like.units.get(name, ""))
        self.used[column.header] = name
        if not frame.units and not (unit and name in ("x", *self.vocabulary.attributes)):
            if unit and kind:
                raise InputError(f"{where} has a unit, but x has none. Give units to all columns or to none.")
            return 1.0
        if not unit and kind:
            raise InputError(f"{where} has no unit. Head it like '{name} [{kind}]', or set data.units.{name}.")
        if durations is not None and counted(unit, kind):
            if (durations == 0).any():
                raise InputError(f"{where}: counts need the interval that they cover; set data.interval")
            frame.units[name], frame.factors[name] = kind, frame.si(kind)
            self.used[column.header] = f"{name} [{unit} in each interval]"
            return 1 / durations
        try:
            frame.units[name], frame.factors[name] = written(unit, kind), factor(unit, kind)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        self.used[column.header] = frame.header(name)
        return frame.factors[name]

    def time_columns(self) -> list[Column]:
        """The last is the time, and any before it are the date."""
        columns = self.sheet.columns
        if (time := columns.get("t")) and time[0].mapped and (len(time) > 1 or is_numeric(self.sheet, time[0].header)):
            return time
        return [self.column(name) for name in ("date", "t") if name in columns] or [self.column("t")]

    def times(self, sensors: pd.Series) -> pd.DataFrame:
        """As `read_times` gives them, but never empty. `sensors` tells apart the rows of different sensors."""
        (*day, time), frame, layout = self.time_columns(), self.frame, self.sheet.layout
        if not (time.unit or day) and self.like.units.get("t") not in ("date", "time of day"):
            time = replace(time, unit=self.like.units.get("t"))
        has_units = bool(frame.units)
        if (times := read_times(self.sheet, [*day, time], sensors, frame)) is None:
            times = pd.DataFrame({"t": numbers(self.sheet, time.header) * self.factor("t", time), "length": np.nan})
        elif not has_units:
            raise InputError(
                f"{self.sheet.source} has dates, but x has no unit. Head it like 'x [m]', or set data.units.x."
            )
        else:
            said = frame.units["t"] + " ms" * (frame.factors.get("t") == 1e-3)
            if said == "date" and (layout.yearfirst or layout.dayfirst is not None):
                said += f", {'year' if layout.yearfirst else 'day' if layout.dayfirst else 'month'} first"
            self.used |= {column.header: f"t [{said}]" for column in (*day, time)}
        self.refuse_empty(time.header, times["t"])
        return times

    def places(self, axis: str = "x") -> pd.Series:
        self.refuse_empty(self.column(axis).header, along := self.values(axis))
        return along

    def refuse_empty(self, header: str, values: pd.Series) -> None:
        if values.isna().any():
            self.sheet.refuse(header, values.isna(), "leaves the row without a time or a place")

    def note(self) -> tuple[str, str]:
        """The sheet's source, and what was made of its columns."""
        groups: dict[str, list[str]] = {}
        for header in self.sheet.cells:
            groups.setdefault(self.used.get(header, ""), []).append(header)
        unused, read = groups.pop("", None), []
        for name, (first, *others) in groups.items():
            rest = f" and {others[0]!r}" if len(others) == 1 else f" and {len(others)} more" * bool(others)
            read.append(name if first in (name, name.split()[0]) and not others else f"{name} from {first!r}{rest}")
        return self.sheet.source, "; ".join(read) + (f". Unused: {', '.join(map(repr, unused))}" if unused else "")
