"""Say what was made of the files, and which rows were left unused."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from vsrx.data.observations import Account, Table


def account(table: Table, shown: Callable[[str], str]) -> Account:
    """`shown` shortens the paths in a text."""
    alike: dict[str, list[str]] = {}
    for source, made in table.files:
        alike.setdefault(made, []).append(source)
    notes = [f"{_listed(sources)}: {made}." for made, sources in alike.items()]
    places: dict[str, list[str]] = {}
    if table.unused:
        for (reason, source), rows in pd.concat(table.unused).groupby(["reason", "source"], sort=False)["row"]:
            places.setdefault(reason, []).append(f"{source}, {_ranges(np.unique(rows))}")
    return Account(
        notes=[shown(note) for note in dict.fromkeys([*notes, *table.notes])],
        warnings=[shown(warning) for warning in table.warnings],
        faults=table.faults,
        rows={reason: shown("; ".join(found)) for reason, found in places.items()},
    )


def _listed(sources: list[str]) -> str:
    return ", ".join(sources) if len(sources) < 10 else f"{sources[0]} and {len(sources) - 1} files like it"


def _ranges(rows: np.ndarray) -> str:
    gaps = np.flatnonzero(np.diff(rows) > 1)
    spans = zip(rows[[0, *(gaps + 1)]].tolist(), rows[[*gaps, -1]].tolist(), strict=True)
    return f"row{'s' * (len(rows) > 1)} " + ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in spans)
