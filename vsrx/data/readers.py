"""How plugins take part in reading."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar

from vsrx.base.components import Component
from vsrx.base.errors import reading
from vsrx.data.settings import Data, Layout

if TYPE_CHECKING:
    import pandas as pd

    from vsrx.data.headers import Vocabulary
    from vsrx.data.observations import Table


class Reader(Component):
    """Turns one family of files into readings."""

    kind: ClassVar[str] = "reader"
    reading = staticmethod(reading)  # `with Reader.reading(path):` turns any failure into an error that names the file

    @staticmethod
    def open(path: Path) -> IO[bytes]:
        """A file's bytes, decompressed if its name ends in .gz."""
        from vsrx.data.files import open_bytes

        return open_bytes(path)

    def recognises(self, path: Path) -> bool:
        raise NotImplementedError

    def read(self, paths: Sequence[Path], data: Data) -> Table:
        """Read together all the files that this reader recognised."""
        raise NotImplementedError


class Screening(Component):
    """What a field of use knows about its sensors."""

    quantities: ClassVar[Mapping[str, str]] = {}  # readable besides the flux's own, with their default units
    labels: ClassVar[tuple[str, ...]] = ()  # text columns that tell apart readings of one place and time
    attributes: ClassVar[Mapping[str, str]] = {}  # numbers that place sensors in a table with no x, with default units
    synonyms: ClassVar[Mapping[str, Sequence[str]]] = {}  # other headers for a name; `mph [mph]` implies its unit
    layouts: ClassVar[Sequence[Mapping[str, Any]]] = ()  # of well-known exports, with the keys of `data.layouts`
    highest: ClassVar[Mapping[str, float]] = {}  # in SI. A usual missing-value code above it is one

    def vocabulary(self, own: Mapping[str, str], data: Data) -> Vocabulary:
        """The columns to look for, for a flux's `own` quantities."""
        from vsrx.data.headers import Vocabulary

        layouts = [Layout(**layout) for layout in self.layouts]
        return Vocabulary({**own, **self.quantities}, data, self.labels, self.attributes, self.synonyms, layouts)

    def examples(self) -> dict[str, pd.DataFrame]:
        """Tables by name, one of them `sensors`, if its options ask for made-up data that a scenario cannot give."""
        return {}

    def locate(self, sensors: Table) -> Table:
        """Give a table of sensors its `x`, if it has only `attributes`."""
        return sensors

    def select(self, table: Table) -> Table:
        """Keep the rows that belong to one domain."""
        return table

    def screen(self, table: Table) -> Table:
        """Mask and combine readings, once sensors have names and repeats are gone."""
        return table
