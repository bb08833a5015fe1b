"""Numbers as people write them, and the codes that stand for none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vsrx.data.sheets import Sheet, each_distinct

NINES = [99.9, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999]
CODES = [*NINES, *(-code for code in (99, *NINES)), 32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1]
MODEST = [99.9, 255]  # common enough as readings to be codes only where no reading could be so high
APART = 1.25  # a code is this many times the size of any true reading


def numbers(sheet: Sheet, header: str) -> pd.Series:
    cells = sheet.cells[header]
    if cells.dtype.kind not in "iuf":
        stored = cells.map(type).isin([int, float]) if cells.dtype == object else cells.isna()  # not as text
        parsed = each_distinct(sheet.text(header).mask(stored), lambda text: _parsed(sheet, header, _ungapped(text)))
        cells = parsed.where(~stored, cells.where(stored).astype(float))
    if (bad := np.isinf(cells := cells.astype(float))).any():
        sheet.refuse(header, bad, "is not finite")
    return cells


def is_numeric(sheet: Sheet, header: str) -> bool:
    cells = sheet.cells[header].dropna().head(100)
    if cells.dtype.kind != "O" or cells.empty:
        return cells.dtype.kind not in "Mm"
    text = _ungapped(replace(sheet, cells=cells.to_frame()).text(header).dropna())
    return bool(text.str.fullmatch(r"[-+]?(\d{1,3}(\.\d{3})+,\d+|[\d,]*\.?\d*)([eE][-+]?\d+)?").mean() > 0.5)


def codes_in(values: pd.Series, highest: float) -> Sequence[float]:
    """The usual missing-value codes that cannot be readings: above the highest possible, or far beyond the rest."""
    usual = values.isin([*CODES, *MODEST])
    counts, largest = values[usual].value_counts(), values.mask(usual & (values.abs() > 0)).abs().max()
    return [
        code
        for code, count in counts.items()
        if code > highest or (code not in MODEST and not abs(code) <= largest * (APART if count > 1 else 10))
    ]


def _parsed(sheet: Sheet, header: str, text: pd.Series) -> pd.Series:
    thousands, decimal = (".", ",") if _decimal_mark(sheet, header, text) == "," else (",", ".")
    plain = text.mask(_grouped(text, thousands), text.str.replace(thousands, ""))
    wrong = plain.str.contains(thousands, regex=False)
    plain = plain.str.replace(decimal, ".")
    if (bad := text.notna() & (wrong | pd.to_numeric(plain, errors="coerce").isna())).any():
        sheet.refuse(header, bad, f"is not a number{f' with the decimal mark {decimal!r}' * bool(wrong.any())}")
    return plain.astype(float)


def _decimal_mark(sheet: Sheet, header: str, text: pd.Series) -> str:
    """From this column's numbers if they show it, or else from the whole sheet's."""
    if sheet.layout.decimal or not (marked := text.str.contains("[.,]")).any():
        return sheet.layout.decimal or "."
    shown = _marks_shown(text)
    if not shown:
        for name, cells in sheet.cells.items():
            if cells.dtype.kind == "O":
                shown |= _marks_shown(_ungapped(sheet.text(name).drop_duplicates()))
            elif cells.dtype.kind == "f" and sheet.separator and (cells % 1 > 0).any():
                shown.add(".")
    if len(shown) == 1 or _marks_shown(text):
        return max(shown)
    if not shown and sheet.separator != ";" and not text.str.contains(",").any():
        return "."
    sheet.refuse(header, marked, "could have a decimal comma or a thousands mark. Set data.decimal")


def _ungapped(text: pd.Series) -> pd.Series:
    return text.str.replace("\u2212", "-").str.replace(r"[ '](\d{3})", r"\1", regex=True)


def _grouped(text: pd.Series, mark: str) -> pd.Series:
    """Whether a mark could be setting off thousands."""
    return text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{'.,'.replace(mark, '')}\d*)?")


def _marks_shown(text: pd.Series) -> set[str]:
    """The marks that some number can only have as its decimal mark."""
    return {
        mark
        for mark, other in (".,", ",.")
        if (text.str.fullmatch(rf"[-+]?[\d{other}]*\{mark}\d+([eE][-+]?\d+)?") & ~_grouped(text, mark)).any()
    }
