"""How plugins take part in reading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from vsrx.base.components import Component
from vsrx.base.errors import reading
from vsrx.data.settings import Data

if TYPE_CHECKING:
    from vsrx.data.observations import Table


class Reader(Component):
    """Turns one family of files into readings."""

    kind: ClassVar[str] = "reader"
    reading = staticmethod(reading)  # `with Reader.reading(path):` turns any failure into an error that names the file

    def recognises(self, path: Path) -> bool:
        raise NotImplementedError

    def read(self, paths: Sequence[Path], data: Data) -> Table:
        """Read together all the files that this reader recognised."""
        raise NotImplementedError


class Screening(Component):
    """What a field of use knows about its sensors."""

    quantities: ClassVar[Mapping[str, str]] = {}  # readable besides the flux's own, with their default units
    labels: ClassVar[tuple[str, ...]] = ()  # text columns that tell apart readings of one place and time

    def select(self, table: Table) -> Table:
        """Keep the rows that belong to one domain."""
        return table

    def screen(self, table: Table) -> Table:
        """Mask and combine readings, once sensors have names and repeats are gone."""
        return table
