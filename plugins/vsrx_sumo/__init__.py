"""Induction loops of the SUMO traffic simulator."""

from collections.abc import Sequence
from pathlib import Path

import vsrx


class Sumo(vsrx.Reader):
    """Induction-loop output, together with the additional file that places the loops and the network file."""

    network: bool | None = None
    """Whether to reconstruct every edge, or one carriageway. By default the first if loops lie on roads that meet."""

    def recognises(self, path: Path) -> bool:
        return path.name.lower().endswith((".xml", ".xml.gz"))

    def read(self, paths: Sequence[Path], data: vsrx.Data) -> vsrx.Table:
        from vsrx_sumo.loops import read

        return read(paths, data, self.network)


def register(add: vsrx.Add) -> None:
    add("sumo", Sumo)
