"""The report's answers to an engineer's questions, in the user's units."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic import bottlenecks, figures, inspection, trips
from vsrx_traffic.application import Traffic
from vsrx_traffic.days import clock, day_names, time_of_day
from vsrx_traffic.findings import Findings
from vsrx_traffic.lwr import Diagram
from vsrx_traffic.panel import DAY
from vsrx_traffic.summary import summary

MOST_MAPS = 62  # two months' worth. A longer record shows its slowest days


def answers(options: Traffic, run: vsrx.Run) -> list[vsrx.Section]:
    found, sections = Findings(options, run), []
    if "speed" in run.quantities:
        sections += [*_typical_day(found), _bottlenecks(found), _reliability(found)]
    if {"flow", "density"} <= run.quantities.keys():
        sections.append(_totals(found))
    sections += _maps(found)
    if isinstance(run.flux, Diagram) and {"flow", "density"} <= set(run.observations.quantities):
        sections.append(inspection.road(run, run.flux))
    if not (run.manifest.coverage and run.manifest.coverage.filled):
        for section in sections:
            section.tables = {name: t.drop(columns=t.filter(like="extrapolated")) for name, t in section.tables.items()}
    return [summary(found), *sections]


def _typical_day(found: Findings) -> Iterator[vsrx.Section]:
    frame, section = found.frame, vsrx.Section("The typical day" if found.days > 1 else "The day")
    if len(found.speeds) and found.days > 1:
        median = found.speeds.groupby(level=0).median()
        steps = np.arange(median.index.min(), median.index.max() + found.step / 2, found.step)
        piece = steps[0], steps[-1] + found.step, median.reindex(steps, method="nearest", tolerance=1).to_numpy()
        section.figures.append(partial(figures.speed_map, found.run, [piece], found.reference, "Median speed"))
    elif found.days == 1:
        section.figures += _day_maps(found)
    if len(asked := found.asked_trips):
        step = found.step if found.days > 1 else max(60.0, np.ptp(asked["t"]) // 60_000 * 60)
        table = trips.by_time_of_day(frame, asked, step)
        section.figures.append(partial(figures.trips_by_time, frame, table, step, found.free_trip))
        section.tables = {"travel-time-by-time-of-day": table} if frame.dated else {}
    section.text = "Triangles mark the stations, and grey is what no sensor observed."
    yield from [section] * bool(section.figures)


def _bottlenecks(found: Findings) -> vsrx.Section:
    frame, length, unit = found.frame, found.length, found.frame.si(found.length)

    def gap(table: pd.DataFrame) -> dict[str, pd.Series]:
        return {
            frame.header(name, "x"): frame.show("x", table[key]) for name, key in (("after", "from"), ("before", "to"))
        }

    def times(table: pd.DataFrame) -> dict[str, pd.Index]:
        names = {name: name if frame.dated else frame.header(name, "t") for name in ("start", "end")}
        return {header: frame.stamps(table[name].to_numpy(float)) for name, header in names.items()}

    def sizes(table: pd.DataFrame, longest: str = "queue") -> dict[str, pd.Series]:
        return {f"longest queue [{length}]": table[longest] / unit}

    def cost(table: pd.DataFrame) -> dict[str, pd.Series]:
        delay = {"delay [vehicle-hours]": (table["delay"] / 3600).round(1)} if "flow" in found.run.quantities else {}
        return delay | {"extrapolated": table["extrapolated"]}

    ranked, active, queues = found.ranked, found.activations, found.queues
    usual = {f"usual {name}": [_usual(frame, t) for t in ranked[f"{name}s"]] for name in ("start", "end")}
    daily = {"days active": ranked["days"]} | usual | {"usual duration [h]": ranked["active"] / 3600}
    daily |= {f"usual queue [{length}]": ranked["queue"] / unit} | sizes(ranked, "longest")
    duration = {"duration [h]": active["active"] / 3600}
    head = {frame.header("head", "x"): frame.show("x", queues["head"])}
    tables = {
        "recurring-bottlenecks": {"rank": ranked.index + 1} | gap(ranked) | daily | cost(ranked),
        "activations": gap(active) | times(active) | duration | sizes(active) | cost(active),
        "bottlenecks": head | times(queues) | sizes(queues) | {"note": queues["note"]} | cost(queues),
    }
    text = (
        f"A queue is where the five-minute speed is below {found.spelt_speed(found.slow)}. A bottleneck is a gap "
        f"between stations that holds a queue's head for {bottlenecks.ACTIVE / 60:.0f} minutes; the stations cannot "
        f"place it more closely. One with no station after it lies beyond the last. {len(ranked) or 'None'} found."
    )
    return vsrx.Section("Bottlenecks", text, {name: pd.DataFrame(table) for name, table in tables.items()})


def _usual(frame: vsrx.Frame, t: list[float]) -> str:
    seconds = float(np.median(time_of_day(frame, np.array(t))))
    return clock(seconds) if frame.dated else frame.spell("t", round(seconds))


def _reliability(found: Findings) -> vsrx.Section:
    frame, all_trips = found.frame, found.trips
    when = "departure" if frame.dated else frame.header("departure", "t")
    each = {when: frame.stamps(all_trips["t"].to_numpy()), "travel time [min]": all_trips["seconds"] / 60}
    tables = {"travel-time": pd.DataFrame(each | {"extrapolated": all_trips["extrapolated"]})}
    if not len(found.asked_trips):
        return vsrx.Section("Travel time", "No trip over the whole road is observed from end to end.", tables)
    text = (
        "Trips follow a vehicle through the field. The travel-time index is the mean trip over the free-flow trip, "
        "and the planning-time index the 95th percentile over it. The buffer index is what to add to the mean to be "
        "on time 19 times in 20."
    )
    return vsrx.Section("Reliability", text, {"reliability": found.reliability} | tables)


def _totals(found: Findings) -> vsrx.Section:
    """The first row is the whole record."""
    frame, parts = found.frame, found.totals
    parts = parts.assign(**{name: parts[name] * parts["observed"] for name in ("covered", "extrapolated")})
    daily = parts.groupby("day").sum(min_count=1)
    names = day_names(frame, daily.index.to_numpy())
    sums = pd.concat([daily.sum(min_count=1).to_frame().T, *[daily] * (len(daily) > 1)])
    table = {
        f"vehicle-{found.length}": sums["distance"] / frame.si(found.length),
        "vehicle-hours": sums["time"] / 3600,
        "delay [vehicle-hours]": sums["delay"] / 3600,
        "day": ["all", *names][: len(sums)],
        "observed [h]": sums["observed"] / 3600,
        "of the road [%]": 100 * sums["covered"] / sums["observed"],
        "extrapolated [%]": 100 * sums["extrapolated"] / sums["observed"],
    }
    text = f"Over the observed hours and road only. Delay is against {found.spelt_speed(found.reference)}."
    pictures = [partial(figures.delay_by_day, names, daily["delay"].to_numpy() / 3600)] * (len(daily) > 1)
    return vsrx.Section("Totals", text, {"totals": pd.DataFrame(table)}, [*pictures])


def _maps(found: Findings) -> list[vsrx.Section]:
    text = f"The {MOST_MAPS} slowest of {found.days} days are shown." * (found.days > MOST_MAPS)
    return [vsrx.Section("Each day", text, figures=_day_maps(found))] * bool(found.maps and found.days > 1)


def _day_maps(found: Findings) -> list[vsrx.Drawing]:
    days: dict[int, list[tuple[float, float, np.ndarray]]] = {}
    for part in found.maps:
        middle = time_of_day(found.frame, np.array([(part.start + part.end) / 2]))[0] + part.day * DAY * (
            not found.frame.dated
        )
        half = (part.end - part.start) / 2
        days.setdefault(part.day, []).append((middle - half, middle + half, part.speed))
    queued = {
        day: sum((speed < found.slow).mean() * (end - start) for start, end, speed in own) for day, own in days.items()
    }
    shown = sorted(sorted(days, key=lambda day: -queued[day])[:MOST_MAPS])
    names = day_names(found.frame, np.array(shown))
    return [
        partial(figures.speed_map, found.run, days[day], found.reference, name)
        for day, name in zip(shown, names, strict=True)
    ]
