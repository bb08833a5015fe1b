"""Tables as text. Names that came from users' files stay text wherever they are shown."""

from typing import Any

import pandas as pd

from vsrx.base.files import inert

LONGEST = 110  # characters that are shown of a cell; its CSV has them all


def as_text(value: Any) -> str:
    """One cell, for a person."""
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}" if abs(value) >= 10 else f"{value:.3g}"
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    text = printable(str(value))
    return text if len(text) <= LONGEST else text[:LONGEST].rpartition(" ")[0] + " ..."


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def as_csv(table: pd.DataFrame) -> str:
    """CSV in which no text cell can be taken for a spreadsheet formula."""
    safe = table.apply(lambda column: column if column.dtype.kind in "biufM" else column.map(inert))
    return str(safe.rename(columns=inert).to_csv(index=False, lineterminator="\n", float_format="%.12g"))
