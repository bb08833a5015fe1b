"""The report's opening, in plain words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic.days import day_names
from vsrx_traffic.findings import Findings
from vsrx_traffic.inspection import health_by_day, health_sentence

MOST_TRIPS = 3
FEW_DAYS = 20  # with fewer, a 95th percentile is about the worst day
WIDE = 1500.0  # metres between stations, in which a queue can hide


def summary(found: Findings) -> vsrx.Section:
    limits = " ".join(_limits(found))
    return vsrx.Section("Summary", "\n".join([*_results(found), *[f"What limits trust: {limits}"] * bool(limits)]))


def _results(found: Findings) -> Iterator[str]:
    frame, run, totals, options = found.frame, found.run, found.totals, found.options
    ends = (
        f"on {len(frame.links)} links"
        if frame.links
        else "from " + " to ".join(frame.spell("x", x) for x in run.domain.x)
    )
    first, last = (name[:10] for name in day_names(frame, totals["day"].to_numpy()[[0, -1]]))
    when = f" on {found.days} days, from {first} to {last}" if found.days > 1 else f" on {first}" * (first[:3] != "day")
    hours = _rounded(totals["observed"].sum() / 3600)
    text = f"{_length(found, found.everywhere.length)} of road, {ends}, observed for {hours} hours{when}."
    if "flow" in run.quantities:
        distance, delay = totals["distance"].sum() / frame.si(found.length), totals["delay"].sum() / 3600
        text += f" Traffic covered {_rounded(distance)} vehicle-{'miles' if found.length == 'mi' else found.length}"
        text += f" and lost {_rounded(delay)} vehicle-hours against {found.spelt_speed(found.reference)}."
    yield text
    if options.days != "all" or options.hours:
        days = options.days if isinstance(options.days, str) else ", ".join(options.days)
        hours = f", from {options.hours[0]:%H:%M} to {options.hours[1]:%H:%M}" if options.hours else ""
        yield f"The typical day, the ranking and reliability are for {days.replace('all', 'all days')}{hours}."
    if found.drives:
        yield _worst(found)
    if len(found.incidents):
        worst = found.incidents.loc[found.incidents["vehicles"].idxmax()]
        start, end = (frame.spell("t", round(worst[name])) for name in ("start", "end"))
        which = "an incident" if len(found.incidents) == 1 else f"{len(found.incidents)} incidents. The worst was"
        yield f"The counts show {which} {_between(frame, worst)}, from {start} to {end}."
    for drive in (drive for drive in found.drives[:MOST_TRIPS] if len(drive.reliability)):
        table = drive.reliability
        worst = table.loc[table["95th percentile [min]"].idxmax()]
        period = "" if worst["period"] == "all" else f" At the worst time ({worst['period']})"
        yield (
            f"A trip{f' on {drive.course.name}' * bool(drive.course.name)} takes "
            f"{worst['free flow [min]']:.1f} minutes in free flow.{period or ' Here'} it takes "
            f"{worst['mean [min]']:.1f} on average, and allowing {worst['95th percentile [min]']:.1f} is enough "
            f"19 times in 20. The longest took {drive.asked_trips['seconds'].max() / 60:.1f}."
        )


def _between(frame: vsrx.Frame, gap: pd.Series) -> str:
    after, before = (np.isfinite(gap[name]) and frame.spell("x", gap[name]) for name in ("from", "to"))
    if after and before:
        return f"between {after} and {before}"
    return f"beyond the last station, at {after}" if after else f"before the first station, at {before}"


def _worst(found: Findings) -> str:
    if not len(found.ranked):
        return "No bottleneck holds a lasting queue."
    worst = found.ranked.iloc[0]
    often = f"on {worst['days']} of the days, usually " * (found.days > 1)
    cost = "" if np.isnan(worst["delay"]) else f", and cost {_rounded(worst['delay'] / 3600)} vehicle-hours"
    return (
        f"The worst bottleneck lies {_between(found.frame, worst)}. It was active {often}for "
        f"{worst['active'] / 3600:.1f} hours, with a queue of {_length(found, worst['queue'])}{cost}."
    )


def _limits(found: Findings) -> Iterator[str]:
    run, frame, totals = found.run, found.frame, found.totals
    if score := run.metrics.get("held_out", {}).get("methods", {}).get("vsrx", {}).get("speed"):
        error = f"{score['rmse']:.2g} {frame.units['speed']}"
        yield f"At sensors that were left out as a test, the speed was off by about {error}."
    if not frame.links and len(places := found.everywhere.stations) > 1 and (gaps := np.diff(places)).max() > WIDE:
        ends = " and ".join(frame.spell("x", x) for x in places[gaps.argmax() :][:2])
        yield f"No station stands in the {_length(found, gaps.max())} between {ends}, where a short queue could hide."
    if len(run.observations.stations):
        yield health_sentence(health_by_day(run.observations))
    if len(run.manifest.spans) > 1:
        yield f"{len(run.manifest.spans) - 1} gaps in the readings are left out of every figure."
    if (lost := 1 - np.average(totals["covered"], weights=totals["observed"])) > 0:
        yield f"While end stations were out, {lost:.1%} of the road's observed time is left out too."
    if "flow" in run.quantities and (uncounted := totals["distance"].isna().sum()):
        yield f"{uncounted} parts of days have no counts, and add nothing to the totals."
    if 1 < found.days < FEW_DAYS:
        yield f"Percentiles rest on only {found.days} days."


def _length(found: Findings, metres: float) -> str:
    return f"{metres / found.frame.si(found.length):.3g} {found.length}"


def _rounded(number: float) -> str:
    """To three digits."""
    return f"{number / 1e6:#.3g} million" if 1e6 <= number < 1e8 else f"{float(f'{number:.3g}'):,.10g}"
