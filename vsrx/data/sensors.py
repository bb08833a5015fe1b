"""Tables that say where sensors are, and how readings take their places and labels from them."""

from collections.abc import Sequence
from itertools import product

from vsrx.base.errors import InputError
from vsrx.data.converter import Converter
from vsrx.data.headers import IDS, Vocabulary
from vsrx.data.observations import Table
from vsrx.data.sheets import Sheet, identities


def lists_sensors(sheet: Sheet, vocabulary: Vocabulary) -> bool:
    names = set(sheet.columns)
    return bool(names & set(IDS)) and len(names) > 1 and not names & {"t", "date", *vocabulary.quantities}


def read_sensors(sheet: Sheet, vocabulary: Vocabulary) -> Table:
    converter = Converter(sheet, vocabulary)
    rows = converter.texts()
    for name in (
        vocabulary.axes if "x" in sheet.columns else [name for name in vocabulary.attributes if name in sheet.columns]
    ):
        rows[name] = converter.values(name)
    return Table(rows.assign(source=sheet.source, row=rows.index), converter.frame, files=[converter.note()])


def names_in(sensors: Sequence[Table]) -> set[str]:
    return {
        name for table in sensors for key in IDS if key in table.rows for name in identities(table.rows[key]).dropna()
    }


def join(table: Table, sensors: Sequence[Table]) -> None:
    """Fill in what the readings lack. Detectors come before stations, since they may name their station."""
    rows = table.rows
    for listing in sorted(sensors, key=lambda listing: "sensor" not in listing.rows):
        names = {key: identities(rows[key]) for key in IDS if key in rows}
        listed = {key: identities(listing.rows[key]) for key in IDS if key in listing.rows}
        pairs = [(key, key) for key in names if key in listed] or list(product(names, listed))
        if not pairs:
            continue
        own, other = max(pairs, key=lambda pair: names[pair[0]].isin(listed[pair[1]].dropna()).sum())
        columns = [name for name in listing.rows if name not in ("source", "row", *IDS[: IDS.index(other) + 1])]
        facts = listing.rows[listed[other].isin(names[own].dropna())].assign(key=listed[other])
        facts = facts.drop_duplicates(["key", *columns])
        if (twice := facts[facts.duplicated("key", keep=False)].sort_values("key")).size:
            first, second = twice.iloc[0], twice.iloc[1]
            raise InputError(
                f"{first.source}, rows {first.row} and {second.row} say different things of {first[other]!r}"
            )
        found = facts.set_index("key")[columns].reindex(names[own]).set_axis(rows.index)
        for name in columns:
            rows[name] = rows[name].fillna(found[name]) if name in rows else found[name]

    if (lost := rows.reindex(columns=["x", *rows.filter(["y"])]).isna().any(axis=1)).any():
        names_lost = sorted(rows.loc[lost, next(key for key in IDS if key in rows)].fillna("with no name").unique())
        listings = " or ".join(str(listing.rows["source"].iloc[0]) for listing in sensors)
        if lost.all():
            raise InputError(
                f"none of the sensors in {rows['source'].iloc[0]}, such as {names_lost[0]!r}, is placed by {listings}"
            )
        table.notes.append(f"No table places the sensors {', '.join(names_lost)}.")
        table.drop("from a sensor with no place", lost)
