"""Caltrans PeMS exports."""

from collections.abc import Sequence
from pathlib import Path

import vsrx


class Pems(vsrx.Reader):
    """Clearinghouse station rows, by five minutes or hours, with their metadata; and the web site's workbooks."""

    def recognises(self, path: Path) -> bool:
        from vsrx_pems.formats import kind_of

        return kind_of(path) is not None

    def read(self, paths: Sequence[Path], data: vsrx.Data) -> vsrx.Table:
        from vsrx_pems.formats import read

        return read(paths, data)


def register(add: vsrx.Add) -> None:
    add("pems", Pems)
