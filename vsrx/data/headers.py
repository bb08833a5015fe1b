"""What a table's columns mean. It is decided once, from the header alone."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from vsrx.base.clock import offset_of
from vsrx.base.errors import InputError, nearest
from vsrx.base.units import counted, measures
from vsrx.data.settings import Data, Layout

SYNONYMS = {  # from the likeliest on, each with the unit that it implies
    "t": ["timestamp", "date time", "time", "local time", "stamp", "time of day", "epoch [unix]", "unix time [unix]"],
    "date": ["local date"],
    "x": ["position", "chainage", "km [km]", "mile [mi]", "easting"],
    "y": ["northing"],
    "sensor": ["detector", "gauge", "gage"],
    "station": ["site"],
    "link": ["edge"],
}
IDS = ("sensor", "station")  # a station is one sensor, or several in one place
NAMING = ("", "id", "no", "number", "code", "name")  # what may follow the name of a text column
FILLERS = {"avg", "average", "mean", "total", "measured", "value", "in"}


@dataclass(frozen=True)
class Column:
    header: str
    unit: str | None = None  # or, for a time, whatever else the header says of it
    labels: tuple[tuple[str, str], ...] = ()  # what the header says of all its readings, such as their sensor
    mapped: bool = False  # the recipe names it


Columns = dict[str, list[Column]]  # by name


def tidy(text: object) -> str:
    """With one spelling of each letter, and of a space."""
    return " ".join("".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFKC", str(text))).split())


def identity(name: str) -> str:
    """What is left of a sensor's name or a label whichever program saved it."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name).casefold()


def split(header: str) -> tuple[str, str | None]:
    """`speed [km/h]` or `Speed (km/h)` as a name and a unit."""
    match = re.fullmatch(r"(.*?)\s*(?:\[(.*)\]|\((.*)\))", header)
    return (match[1], (match[2] or match[3] or "").strip() or None) if match else (header, None)


def _key(text: str) -> str:
    return re.sub(r"[\s_.,:#-]+", "", text).casefold()


@dataclass(frozen=True)
class Vocabulary:
    """The columns to look for."""

    quantities: Mapping[str, str]  # with their default units
    data: Data
    labels: Sequence[str] = ()  # text
    attributes: Mapping[str, str] = field(default_factory=dict)  # numbers in a table of sensors, with default units
    synonyms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    layouts: Sequence[Layout] = ()  # of well-known exports
    axes: str = "x"  # of space

    def __post_init__(self) -> None:
        for layout in (self.data, *self.data.layouts.values()):
            for name in {*layout.columns, *layout.units} - {*self.names}:
                raise InputError(f"data.columns or data.units: unknown name {name!r}. {nearest(name, self.names)}")

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {"t": "s", **dict.fromkeys(self.axes, "m"), "duration": "s", **self.attributes, **self.quantities}

    @cached_property
    def texts(self) -> list[str]:
        return list(dict.fromkeys([*IDS, "link", *self.labels]))

    @cached_property
    def names(self) -> list[str]:
        return [*self.kinds, *self.texts]

    def read(self, headers: Sequence[str]) -> tuple[Layout, Columns]:
        """The layout that fits these headers, and the columns that hold each name."""
        unmapped = self.data.model_copy(update={"columns": {}})
        plain = {h for h in headers if (meaning := self.meaning(h, unmapped)) and meaning[0] not in self.quantities}
        for own in (self.data, *self.data.layouts.values(), *self.layouts):
            layout = own.under(self.data) if own in self.layouts else unmapped.under(own)
            if own.columns and len(_mapped(headers, own, plain)) == len(own.columns):
                break
        else:
            layout = unmapped.under(self.data)
        found = _mapped(headers, layout, plain)
        taken = {column.header for columns in found.values() for column in columns}
        guesses: dict[str, list[tuple[int, Column]]] = {}
        for header in headers:
            if header not in taken and (meaning := self.meaning(header, layout)):
                guesses.setdefault(meaning[0], []).append(meaning[1:])
        best = {
            name: [c for rank, c in ranked if rank == min(r for r, _ in ranked)] for name, ranked in guesses.items()
        }
        return layout, best | found

    def score(self, row: Sequence[str]) -> int:
        """How much a row looks like a header."""
        return len(self.read(row)[1])

    def meaning(self, header: str, layout: Layout) -> tuple[str, int, Column] | None:
        """The name that a header stands for, how far it is from that name, and its unit."""
        text, bracket = split(header)
        words = re.split(r"[\s_,]+", re.sub(r"^(Avg|Average|Mean|Total)(?=[A-Z])", r"\1 ", text))
        plain = [word for word in words if _key(word) not in FILLERS]
        for size in range(len(plain), 0, -1):
            if (key := _key("".join(plain[:size]))) not in self._spellings:
                continue
            (name, rank, implied), rest = self._spellings[key], plain[size:]
            exact = rank == 0 and plain == words and not rest
            units = (
                [bracket]
                if not rest
                else []
                if bracket
                else ["/".join(word for word in rest if word.lower() != "per"), " ".join(rest)]
            )
            for unit in (unit or layout.units.get(name) or implied for unit in units):
                if exact or self._fits(name, unit, bool(rest)):
                    return name, 2 * rank + (not exact), Column(header, unit)
        return None

    def by_sensor(self, headers: Sequence[str], sensors: Collection[str], title: str, layout: Layout) -> Columns:
        """Columns headed by a sensor's name, with the quantity beside it or else in the table's title."""
        words, found = re.split(r"[\s_-]+", title), Columns()
        titles = [" ".join(words[start : start + size]) for size in (3, 2, 1) for start in range(len(words))]
        for header in headers:
            text, unit = split(header)
            for sensor, rest in _cuts(text, titles):
                meaning = identity(sensor) in sensors and self.meaning(f"{rest} [{unit}]" if unit else rest, layout)
                if meaning and meaning[0] in self.quantities:
                    column = replace(meaning[2], header=header, labels=(("sensor", sensor),))
                    found.setdefault(meaning[0], []).append(column)
                    break
        return found

    def resembling(self, name: str, headers: Sequence[str]) -> list[str]:
        """The headers that hold a word for a name, from the likeliest on."""
        known = [key for key, (meant, *_) in self._spellings.items() if meant == name and len(key) > 1]
        return [header for key in known for header in headers if key in _key(split(header)[0])]

    def hint(self, name: str, headers: Sequence[str]) -> str:
        """The end of a message about a missing column: the header that a person would pick, then all of them."""
        likely = self.resembling(name, headers)
        guess = f"If it is {likely[0]!r}, set data.columns.{name} to that" if likely else ""
        return f"{guess or f'Name it under data.columns.{name}'}. The headers are {', '.join(headers)}."

    @cached_property
    def _spellings(self) -> dict[str, tuple[str, int, str | None]]:
        found = {_key(name): (name, 0, None) for name in ("date", *self.names)}
        table: dict[str, tuple[str, int, str | None]] = {}
        for name in ("date", *self.names):
            words = [split(word) for word in (name, *SYNONYMS.get(name, ()), *self.synonyms.get(name, ()))]
            endings = NAMING if name in self.texts else ("",)
            for rank, (word, unit) in enumerate((word + ending, unit) for word, unit in words for ending in endings):
                table.setdefault(_key(word), (name, rank, unit))
        return table | found

    def _fits(self, name: str, unit: str | None, suffix: bool) -> bool:
        """Whether a header that only resembles a name has a unit that bears it out."""
        if name in self.texts:
            return not suffix
        if name in ("t", "date"):
            clock = re.fullmatch(r"(?i)local|(unix|epoch)(\W\w+)?", unit or "") or offset_of(unit or "") is not None
            return not suffix or bool(clock) or measures(unit or "", "s")
        if unit is None:
            return name in ("x", "y") or not self.kinds[name]
        numbered = suffix and unit[0].isdigit()
        return not numbered and (measures(unit, self.kinds[name]) or counted(unit, self.kinds[name]))


def _cuts(text: str, titles: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield from ((text, title) for title in titles)
    for gap in re.finditer(r"[\s_.:-]+", text):
        yield text[: gap.start()], text[gap.end() :]
        yield text[gap.end() :], text[: gap.start()]


def _mapped(headers: Sequence[str], layout: Layout, plain: set[str]) -> Columns:
    """The columns that a layout names. A `{label}` matches one header for each value, but no `plain` one."""
    found, taken = Columns(), set(plain)
    for name, wanted in sorted(layout.columns.items(), key=lambda item: "{" in item[1]):
        groups = []
        for text in [wanted] if isinstance(wanted, str) else wanted:
            pattern = re.sub(r"\\\{([a-z]+)\\\}", r"(?P<\1>.+?)", re.escape(tidy(text).replace("_", " ")))
            whole = re.compile(pattern.replace(r"\ ", "[ _]+"), re.IGNORECASE).fullmatch
            matches = {header: whole(header) for header in headers}
            matches = matches if any(matches.values()) else {header: whole(split(header)[0]) for header in headers}
            groups.append(
                [
                    Column(header, layout.units.get(name) or split(header)[1], _labels(match), mapped=True)
                    for header, match in matches.items()
                    if match and not (match.groupdict() and header in taken)
                ]
            )
        if all(groups):
            found[name] = [column for group in groups for column in group]
            taken |= {column.header for column in found[name]}
    return found


def _labels(match: re.Match[str]) -> tuple[tuple[str, str], ...]:
    return tuple((label, split(value)[0]) for label, value in match.groupdict().items())
