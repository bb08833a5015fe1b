"""The report's answers to an engineer's questions, in the user's units."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import vsrx
from vsrx_traffic import bottlenecks, figures, inspection, trips
from vsrx_traffic.application import Traffic
from vsrx_traffic.days import clock, day_names, time_of_day
from vsrx_traffic.findings import Drive, Findings
from vsrx_traffic.lwr import Diagram
from vsrx_traffic.summary import summary

MOST_MAPS = 62  # two months' worth. A longer record shows its slowest days


def answers(options: Traffic, run: vsrx.Run) -> list[vsrx.Section]:
    found, sections = Findings(options, run), []
    if found.drives:
        sections += [
            *_network(found),
            *_incidents(found),
            *_typical_day(found),
            _bottlenecks(found),
            _reliability(found),
        ]
    if {"flow", "density"} <= run.quantities.keys():
        sections.append(_totals(found))
    if found.drives and found.days > 1:
        text = f"The {MOST_MAPS} slowest are shown." * (found.days * len(found.drives) > MOST_MAPS)
        sections.append(vsrx.Section("Each day", text, figures=_day_maps(found, found.drives)))
    if (
        isinstance(run.flux, Diagram)
        and {"flow", "density"} <= set(run.observations.quantities)
        and not run.domain.graph
    ):
        sections.append(inspection.road(run, run.flux))
    unmarked = not (run.manifest.coverage and run.manifest.coverage.filled)
    for section in sections:
        for name, table in section.tables.items():
            unused = [*table.filter(like="extrapolated")] * unmarked + [*table.filter(["route"])] * (
                not run.domain.graph
            )
            section.tables[name] = table.drop(columns=unused)
    return [summary(found), *sections]


def _places(frame: vsrx.Frame, name: str, x: pd.Series) -> dict[str, pd.Series]:
    """A column of places, after one of their links on a network."""
    shown = frame.places(x.to_numpy(float))
    headers = {"link": f"{name} link", "x": frame.header(name, "x")}
    return {headers[key]: pd.Series(values, x.index).where(x.notna()) for key, values in shown.items()}


def _gaps(frame: vsrx.Frame, table: pd.DataFrame) -> dict[str, pd.Series]:
    return _places(frame, "after", table["from"]) | _places(frame, "before", table["to"])


def _times(frame: vsrx.Frame, table: pd.DataFrame) -> dict[str, pd.Index]:
    names = {name: name if frame.dated else frame.header(name, "t") for name in ("start", "end")}
    return {header: frame.stamps(table[name].to_numpy(float)) for name, header in names.items()}


def _network(found: Findings) -> Iterator[vsrx.Section]:
    run, frame = found.run, found.frame
    if not run.domain.graph:
        return
    from vsrx_traffic.network.drawing import drawing

    slowest = run.axes()[0][np.nan_to_num(run.whole["speed"], nan=found.reference).sum(1).argmin()]
    picture = partial(drawing, run, slowest, found.reference, f"At its slowest, {frame.spell('t', slowest)}")
    yield vsrx.Section("The network", "Traffic runs to the right, and bars mark the stations.", figures=[picture])


def _incidents(found: Findings) -> Iterator[vsrx.Section]:
    frame, listed = found.frame, found.incidents
    if not (found.run.domain.graph or len(listed)):
        return
    sizes = (
        {frame.header("flow past it", "flow"): frame.show("flow", listed["passed"]).round()}
        if "flow" in frame.units
        else {}
    )
    sizes |= {"vehicles held": listed["vehicles"].round(), "fits that agree [%]": (100 * listed["share"]).round()}
    table = {"link": frame.places(listed["x"].to_numpy())["link"]} if frame.links else {}
    table |= _gaps(frame, listed) | _times(frame, listed) | sizes
    text = (
        "An incident holds traffic up for a while between two stations, with no lane drop to explain it. The counts "
        "show it even if its queue reaches no station, but hardly say where in that gap it was. "
        f"{len(listed) or 'None'} found."
    )
    yield vsrx.Section("Incidents", text, {"incidents": pd.DataFrame(table)})


def _typical_day(found: Findings) -> Iterator[vsrx.Section]:
    frame, section, tables = found.frame, vsrx.Section("The typical day" if found.days > 1 else "The day"), []
    for drive in found.drives:
        if found.days == 1:
            section.figures += _day_maps(found, [drive])
        elif len(median := drive.speeds.groupby(level=0).median()):
            steps = np.arange(median.index.min(), median.index.max() + found.step / 2, found.step)
            piece = steps[0], steps[-1] + found.step, median.reindex(steps, method="nearest", tolerance=1).to_numpy()
            section.figures.append(partial(figures.speed_map, drive.course, [piece], found.reference, "Median speed"))
        if len(asked := drive.asked_trips):
            step = found.step if found.days > 1 else max(60.0, np.ptp(asked["t"]) // 60_000 * 60)
            tables.append(table := trips.by_time_of_day(frame, asked, step).assign(route=drive.course.name))
            section.figures.append(
                partial(figures.trips_by_time, frame, table, step, drive.free_trip, drive.course.name)
            )
    section.tables = {"travel-time-by-time-of-day": pd.concat(tables)} if frame.dated and tables else {}
    section.text = "Triangles mark the stations, and grey is what no sensor observed."
    yield from [section] * bool(section.figures)


def _bottlenecks(found: Findings) -> vsrx.Section:
    frame, length, unit = found.frame, found.length, found.frame.si(found.length)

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
    head = _places(frame, "head", queues["head"])
    tables = {
        "recurring-bottlenecks": {"rank": ranked.index + 1} | _gaps(frame, ranked) | daily | cost(ranked),
        "activations": _gaps(frame, active) | _times(frame, active) | duration | sizes(active) | cost(active),
        "bottlenecks": head | _times(frame, queues) | sizes(queues) | {"note": queues["note"]} | cost(queues),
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
    frame, by_route = found.frame, {drive.course.name: drive for drive in found.drives}
    driven = pd.concat([drive.trips.assign(route=name) for name, drive in by_route.items()], ignore_index=True)
    when = "departure" if frame.dated else frame.header("departure", "t")
    each = {when: frame.stamps(driven["t"].to_numpy()), "travel time [min]": driven["seconds"] / 60}
    tables = {"travel-time": pd.DataFrame(each).join(driven[["extrapolated", "route"]])}
    if not len(indices := pd.concat([drive.reliability.assign(route=name) for name, drive in by_route.items()])):
        return vsrx.Section("Travel time", "No trip over the whole road is observed from end to end.", tables)
    text = (
        "Trips follow a vehicle through the field. The travel-time index is the mean trip over the free-flow trip, "
        "and the planning-time index the 95th percentile over it. The buffer index is what to add to the mean to be "
        "on time 19 times in 20."
    )
    return vsrx.Section("Reliability", text, {"reliability": indices} | tables)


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


def _day_maps(found: Findings, drives: list[Drive]) -> list[vsrx.Drawing]:
    days: dict[tuple[int, int], list[tuple[float, float, np.ndarray]]] = {}  # by day and drive
    for number, part in ((number, part) for number, drive in enumerate(drives) for part in drive.maps):
        middle, half = (part.start + part.end) / 2, (part.end - part.start) / 2
        middle = time_of_day(found.frame, np.array([middle]))[0] if found.frame.dated else middle
        days.setdefault((part.day, number), []).append((middle - half, middle + half, part.speed))

    def queued(key: tuple[int, int]) -> float:
        return sum((speed < found.slow).mean() * (end - start) for start, end, speed in days[key])

    return [
        partial(
            figures.speed_map,
            drives[number].course,
            days[day, number],
            found.reference,
            day_names(found.frame, np.array([day]))[0],
        )
        for day, number in sorted(sorted(days, key=queued)[-MOST_MAPS:])
    ]
