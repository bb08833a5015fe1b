"""From a sheet's headers to named columns in SI units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from vsrx.base.errors import InputError, nearest
from vsrx.base.units import CLOCKS, Frame, factor, spelt
from vsrx.data.observations import Table
from vsrx.data.settings import Data
from vsrx.data.sheets import Sheet

SYNONYMS = {"time": "t", "timestamp": "t", "position": "x", "station": "sensor", "detector": "sensor"}


def _key(text: str) -> str:
    return re.sub(r"[\s_]+", " ", text).strip().casefold()


def _split(header: str) -> tuple[str, str | None]:
    """`speed [km/h]` or `Speed (km/h)` as a name and a unit."""
    match = re.fullmatch(r"(.*?)\s*(?:\[(.*)\]|\((.*)\))", header.strip())
    return (_key(match[1]), (match[2] or match[3] or "").strip()) if match else (_key(header), None)


@dataclass(frozen=True)
class Columns:
    """What to look for in a table."""

    quantities: Mapping[str, str]  # with their default units
    data: Data
    labels: Sequence[str] = ()  # text columns

    def names(self) -> list[str]:
        return ["t", "x", "duration", "sensor", *self.labels, *self.quantities]

    def find(self, headers: Sequence[str]) -> dict[str, list[str]]:
        """The headers that hold each name. A `{label}` in a mapping matches one header for each of its values."""
        found: dict[str, list[str]] = {}
        for name, wanted in self.data.columns.items():
            patterns = [_pattern(text) for text in ([wanted] if isinstance(wanted, str) else wanted)]
            matches = [[header for header in headers if pattern.fullmatch(_key(header))] for pattern in patterns]
            if all(matches):
                found[name] = [header for group in matches for header in group]
        taken = {header for group in found.values() for header in group}
        plain = {_key(name): name for name in self.names()}
        for synonyms in ({}, SYNONYMS):
            named: dict[str, list[str]] = {}
            for header in headers:
                key = _split(header)[0]
                if header not in taken and (meant := plain.get(synonyms.get(key, key))) and meant not in found:
                    named.setdefault(meant, []).append(header)
            found |= named
        if found.get("t") and "t" not in self.data.columns:
            found["t"] = [header for header in headers if _key(header) == "date"] + found["t"]
        return found

    def score(self, row: Sequence[str]) -> int:
        return len(self.find(row))

    def table(self, sheet: Sheet) -> Table:
        for name in (*self.data.columns, *self.data.units):
            if name not in self.names():
                raise InputError(f"data.columns or data.units: unknown name {name!r}. {nearest(name, self.names())}")
        found = self.find(list(sheet.cells))
        measured = [name for name in self.quantities if name in found]
        for name in self.data.columns:
            if name not in found and (name not in self.quantities or not measured or len(self.data.files) < 2):
                self._missing(sheet, name)
        if not measured:
            raise InputError(
                f"{sheet.source} has no column for any of {', '.join(self.quantities)}. Its headers are "
                f"{', '.join(sheet.cells)}. Rename one, or map it under data.columns."
            )
        places, frame = self.places(sheet, found)
        for name in ("sensor", *self.labels):
            if name in found:
                places[name] = sheet.text(found[name][0]).str.replace(r"\.0$", "", regex=True)
        places["duration"] = self.data.interval
        if "duration" in found:
            header = found["duration"][0]
            places["duration"] = sheet.numbers(header).fillna(0) * self._factor(sheet, "duration", header, "s", frame)
        places["t"] += self.data.offset + places["duration"] * {"start": 0.5, "middle": 0, "end": -0.5}[self.data.stamp]

        parts: dict[tuple[tuple[str, str], ...], dict[str, pd.Series]] = {}
        for name in measured:
            for header in found[name]:
                values = sheet.numbers(header)
                if values.notna().any():
                    values = values * self._factor(sheet, name, header, self.quantities[name], frame, places)
                    if name in (part := parts.setdefault(self._labels(name, header), {})):
                        raise InputError(f"{sheet.source} has more than one column for {name}: {found[name]}")
                    part[name] = values
        if not parts:
            raise InputError(f"{sheet.source} has no readings: its {' and '.join(measured)} cells are all empty")
        shared = parts.pop((), {}) if len(parts) > 1 else {}
        rows = pd.concat([places.assign(**dict(labels), **shared, **values) for labels, values in parts.items()])
        return Table(rows.rename_axis("row").reset_index().assign(source=sheet.source), frame)

    def places(
        self, sheet: Sheet, found: Mapping[str, list[str]], like: Frame | None = None
    ) -> tuple[pd.DataFrame, Frame]:
        """t and x in SI units, with x as the user counts it. A header with no unit has that of `like`."""
        if "t" not in found or ("x" not in found and self.data.position is None):
            self._missing(sheet, "x" if "t" in found else "t")
        frame = Frame(timezone=self.data.timezone)
        t_header, x_header = found["t"][-1], found.get("x", ["x"])[0]
        for name in ("t", "x"):
            if name not in self.data.columns and len([h for h in found.get(name, []) if _key(h) != "date"]) > 1:
                raise InputError(f"{sheet.source} has more than one column for {name}: {found[name]}")
        x = sheet.numbers(x_header) if "x" in found else pd.Series(self.data.position, sheet.cells.index, float)

        dated = len(found["t"]) > 1 or not sheet.is_numeric(t_header)
        t_unit = "date" if dated else self._unit("t", t_header, like)
        x_unit = self._unit("x", x_header, like)
        if t_unit or x_unit:
            frame.units = {"t": (t_unit or "").lower(), "x": x_unit or ""}
        if frame.units.get("t") in CLOCKS:
            if dated:
                labels = [sheet.text(found[name][0]).fillna("") for name in self.labels if name in found]
                t = sheet.dates(found["t"], sum(labels, x.astype(str)))
            elif t_unit == "date":
                sheet.refuse(t_header, sheet.cells[t_header].notna(), "is not a date")
            else:
                t = sheet.numbers(t_header)
        else:
            t = sheet.numbers(t_header) * self._factor(sheet, "t", t_header, "s", frame, like=like)
        x = x * self._factor(sheet, "x", x_header, "m", frame, like=like)
        for header, values in ((t_header, t), (x_header, x)):
            if values.isna().any():
                sheet.refuse(header, values.isna(), "leaves the row without a time or a place")
        return pd.DataFrame({"t": t, "x": x}), frame

    def _unit(self, name: str, header: str, like: Frame | None = None) -> str | None:
        written = None if name in self.data.columns and name in self.data.units else _split(header)[1]
        return written or self.data.units.get(name) or (like.units.get(name) if like else None)

    def _factor(
        self,
        sheet: Sheet,
        name: str,
        header: str,
        kind: str,
        frame: Frame,
        places: pd.DataFrame | None = None,
        like: Frame | None = None,
    ) -> float | pd.Series:
        """The factor from a column to SI, noting its unit in the frame."""
        unit, where = self._unit(name, header, like), f"{sheet.source}, column {header!r}"
        if not frame.units:
            if unit and kind:
                raise InputError(f"{where} has a unit, but t and x have none. Give units to all columns or to none.")
            return 1.0
        if not unit and kind:
            raise InputError(f"{where} has no unit. Head it like '{name} [{kind}]', or set data.units.{name}.")
        unit = unit or ""
        if like and unit == like.units.get(name):
            return like.factors.get(name, 1.0)
        try:
            if places is not None and spelt(unit) == "count" and re.fullmatch(r"count/(s|min|h)", spelt(kind)):
                if not (places["duration"] > 0).all():
                    raise InputError("counts need the interval that they cover; set data.interval")
                frame.units[name], frame.factors[name] = kind, factor(kind, kind)
                return 1 / places["duration"]
            frame.factors[name] = factor(unit, kind)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        frame.units[name] = unit if "Pa" in unit or "J" in unit else unit.lower()
        return frame.factors[name]

    def _labels(self, name: str, header: str) -> tuple[tuple[str, str], ...]:
        wanted = self.data.columns.get(name)
        match = _pattern(wanted).fullmatch(_key(header)) if isinstance(wanted, str) else None
        return tuple(match.groupdict().items()) if match else ()

    def _missing(self, sheet: Sheet, name: str) -> None:
        wanted = self.data.columns.get(name, name)
        advice = "" if name in self.data.columns else f" Name its column under data.columns.{name}."
        raise InputError(f"{sheet.source} has no column {wanted!r}. {nearest(wanted, sheet.cells)}{advice}")


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\\{([a-z]+)\\\}", r"(?P<\1>\\w+)", re.escape(_key(text))))
