"""Dates and clock times in text. A column has one order of day, month and year, and is parsed strictly in it."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vsrx.base.clock import DAY, Refusal, offset_of, seconds
from vsrx.data.settings import Layout

PARTS = ["day", "clock", "length", "offset", "zone"]
ORDERS = {  # the formats that may be meant, by what they have first where that is open to doubt
    "": ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"],
    "day": ["%d %m %Y", "%d %m %y"],
    "month": ["%m %d %Y", "%m %d %y"],
    "year": ["%y %m %d"],
}
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
IGNORED = r"\b((mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of|hrs?|h)\b|(?<=\d)(st|nd|rd|th)\b|(?<=\d)t\b"


def _clock(end: str) -> str:
    digits = rf"(?P<hour{end}>\d\d?)[:h](?P<minute{end}>[0-5]\d)(?::(?P<second{end}>[0-5]\d(?:[.,]\d+)?)?)?"
    return rf"{digits}(?:\s*(?P<half{end}>[ap])\.?m\b\.?)?"


STAMP = (
    rf"^(?P<before>(?:.*?\D)??){_clock('')}(?:(?P<dash>\s*(?:-|\x{{2013}}|to)\s*){_clock('_end')})?"
    r"(?:\s*(?P<offset>(?:utc|gmt)?\s*[-+]\d\d?(?::?\d\d)?|utc|gmt|z)(?:\s*[(\[].*[)\]]|\s|$))?(?P<after>.*)$"
)


def parse(text: pd.Series, layout: Layout, refuse: Refusal) -> pd.DataFrame:
    """`PARTS` of distinct stamps, in seconds. `length` is that of a range of times, and `zone` an abbreviation."""
    text = text.str.lower().str.replace(r"^(\d{8})[t_ ]?(\d\d)(\d\d)(\d\d)?", r"\1 \2:\3:\4", regex=True)
    text = text.str.replace(r"^(\d\d)(\d\d) ?- ?(\d\d)(\d\d)$", r"\1:\2-\3:\4", regex=True)
    text = text.str.replace(
        r"^(\d+[-/.]\d+[-/.]\d+|[^:]*\d{4}[^:]*)[t ](\d\d)(\d\d)(\d\d)?$", r"\1 \2:\3:\4", regex=True
    )
    text = text.str.replace(r"(^| )(\d\d?) ?([ap]m)\b", r"\1\2:00 \3", regex=True)
    found = pc.extract_regex(pa.array(text, pa.string()), STAMP)
    cut = pa.table([found], ["_"]).flatten().to_pandas().rename(columns=lambda name: name[2:]).set_axis(text.index)
    cut = cut.astype("str").mask(cut == "")

    start, end = _time_of_day(cut, ""), _time_of_day(cut, "_end")
    if (bad := (cut["hour"].notna() & start.isna()) | (cut["hour_end"].notna() & end.isna())).any():
        refuse(bad, "has no such time of day")
    start = start.mask(cut["half"].isna() & cut["half_end"].notna(), end - (end - start) % (DAY / 2))  # 7:00-7:15 pm
    offset = cut["offset"].map({text: offset_of(text) for text in cut["offset"].dropna().unique()}).astype(float)
    if (bad := cut["offset"].notna() & offset.isna()).any():
        refuse(bad, "has no such offset from UTC")
    if end.notna().any() and _is_offset(cut[end.notna()], start[end.notna()], end.dropna(), refuse):
        offset, end = offset.fillna(-end), end * np.nan

    rest = (cut["before"].fillna("") + " " + cut["after"].fillna("")).where(start.notna(), text)
    days = _days(rest.drop_duplicates().dropna(), layout, refuse).reindex(rest).set_axis(text.index)
    return days.assign(clock=start, length=(end - start) % DAY, offset=offset)[PARTS]


def _time_of_day(cut: pd.DataFrame, end: str) -> pd.Series:
    hour, minute, half = cut[f"hour{end}"].astype(float), cut[f"minute{end}"].astype(float), cut[f"half{end}"]
    hour = hour.mask((half == "a") & (hour == 12), 0).mask((half == "p") & (hour < 12), hour + 12)
    total = 3600 * hour + 60 * minute + cut[f"second{end}"].str.replace(",", ".").astype(float).fillna(0)
    return total.where(total <= DAY)


def _is_offset(cut: pd.DataFrame, start: pd.Series, end: pd.Series, refuse: Refusal) -> bool:
    """Whether `07:00-08:00` is a time in a zone west of Greenwich. Ranges move on with their starts; offsets stay."""
    plain = (cut["dash"] == "-").all() and cut[["second_end", "half_end", "offset"]].isna().all(axis=None)
    if not (plain and np.ptp(end) <= 3600 and (end % 1800 == 0).all() and end.max() <= DAY / 2):
        return False
    if cut["second"].notna().all() or cut["before"].str.endswith("t").all() or (end - start).nunique() > 1:
        return True
    if start.nunique() == 1 and (end > start).all():
        refuse(end.notna(), "could be a range of times, or a time and its offset from UTC. Write its seconds too")
    return bool((end <= start).any())


def _days(text: pd.Series, layout: Layout, refuse: Refusal) -> pd.DataFrame:
    """The midnight and any zone's abbreviation in each text, indexed by it."""
    words = text.map(partial(re.sub, IGNORED, " ")).astype("str")
    words = words.str.replace(rf"({MONTHS})[a-z]*", r" \1 ", regex=True).str.replace(
        r"[\s,./()\[\]-]+", " ", regex=True
    )
    zones = words.map(lambda text: re.search(rf"\b(?!{MONTHS})[a-z]{{2,5}}\b|$", text)[0]).astype("str")  # type: ignore[index]
    words = pd.Series([" ".join(w for w in t.split() if w != z) for t, z in zip(words, zones, strict=True)], text.index)
    words = words.astype("str").str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    if (bad := (words == "") & (zones != "")).any() and (words != "").any():
        refuse(bad, "is not a date")
    dated = words[words != ""]
    return pd.DataFrame({"day": _in_one_order(dated, layout, refuse), "zone": zones.mask(zones == "")}).set_axis(text)


def _in_one_order(dates: pd.Series, layout: Layout, refuse: Refusal) -> pd.Series:
    chosen = "year" if layout.yearfirst else {True: "day", False: "month", None: ""}[layout.dayfirst]
    tries = [
        (first, seconds(pd.to_datetime(dates, format=form, errors="coerce")))
        for first, forms in ORDERS.items()
        for form in forms
        if not (first and chosen) or first == chosen
    ]
    whole = {first: days for first, days in tries if days.notna().all()}
    if not whole:
        first, best = max(tries, key=lambda found: found[1].count())
        like = f" like the others, with the {first} first" if first else " like the others"
        stated = f" with the {chosen} first" if chosen and re.fullmatch(r"[\d ]+", dates.iloc[0]) else ""
        refuse(best.isna(), f"is not a date{like if best.count() else stated}")
    first, days = next(iter(whole.items()))
    if any((other != days).any() for other in whole.values()):
        keys = "data.dayfirst to true or false" + ", or data.yearfirst" * ("year" in whole)
        refuse(dates.notna(), f"could have the {' or the '.join(whole)} first. Set {keys}")
    if first and len(whole) == 1:
        layout.dayfirst, layout.yearfirst = first == "day", first == "year"
    return days
