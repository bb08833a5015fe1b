"""A table of links, and the places of readings on them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vsrx.base.errors import InputError, nearest
from vsrx.data.converter import Converter
from vsrx.data.headers import Vocabulary, identity
from vsrx.data.observations import Table
from vsrx.data.sheets import Sheet, identities
from vsrx.geometry.graph import Graph, Link
from vsrx.geometry.routes import routes_of

ENDS = {"from": ["from node", "start node", "source", "start"], "to": ["to node", "end node", "target", "end"]}


def read_links(sheet: Sheet, vocabulary: Vocabulary) -> tuple[Graph, tuple[str, str]] | None:
    """The graph, and a note on how it was read. None if the sheet is not a table of links."""
    widths = {"width": vocabulary.synonyms.get("width", ())}
    own = Vocabulary({}, type(vocabulary.data)(), ("link", *ENDS), {"length": "m", "width": ""}, ENDS | widths)
    columns = own.read(list(sheet.cells))[1]
    if not {"link", *ENDS} <= set(columns) or {"t", *vocabulary.quantities} & set(sheet.columns):
        return None
    converter = Converter(replace(sheet, columns=columns), own)
    names, lengths = converter.texts(), converter.values("length")
    if widths["width"] and "width" not in columns:
        raise InputError(f"{sheet.source} needs a column of each link's {widths['width'][0]}")
    sizes = converter.values("width") if "width" in columns else pd.Series(1.0, names.index)
    for name, wrong in [*names[["link", *ENDS]].isna().items(), ("width", ~(sizes > 0))]:
        if wrong.any():
            sheet.refuse(columns[name][0].header, wrong, f"will not do for the link {names['link'][wrong.idxmax()]!r}")
    rows = zip(names["link"], identities(names["from"]), identities(names["to"]), lengths, sizes, strict=True)
    try:
        return Graph(tuple(dict.fromkeys(Link(*row) for row in rows))), converter.note()
    except InputError as error:
        raise InputError(f"{sheet.source}: {error}") from None


def lay_out(table: Table) -> None:
    """Move x from along each reading's link to the graph's axis."""
    rows, graph, frame = table.rows, table.graph, table.frame
    if graph is None:
        spans = rows.reindex(columns=["link", "x"]).groupby("link")["x"].agg(["min", "max"]).sort_values(["min", "max"])
        if (overlaps := spans["min"] < spans["max"].shift()).any():
            raise InputError(
                f"positions start again on the link {overlaps.idxmax()!r}. Give the network too, as a table headed "
                "link, from, to, length [m], lanes."
            )
        return
    frame.links = {
        link.name: (offset, link.length) for link, offset in zip(graph.links, graph.offsets.tolist(), strict=True)
    }
    frame.route = [graph.links[link].name for link in routes_of(graph)[0].links]
    if frame.falling:
        raise InputError("data.falling has no meaning on a network, where x runs from each link's start")
    if "link" not in rows:
        raise InputError(f"{rows['source'].iloc[0]} needs a column `link`, since there is a network")
    x, reason = on_axis(frame.links, rows["link"], rows["x"])
    if x.isna().any():
        first = rows[x.isna()].iloc[0]
        raise InputError(f"{first['source']}, row {first['row']}: {reason}")
    table.rows, table.directed = rows.assign(x=x), True


def on_axis(links: dict[str, tuple[float, float]], names: pd.Series, x: pd.Series) -> tuple[pd.Series, str]:
    """Places, which are NaN where they are on no link, and why the first of those is not."""
    known = pd.DataFrame(links.values(), map(identity, links), ["offset", "length"])
    found = known.reindex(identities(names)).set_axis(x.index)
    places = (found["offset"] + x.clip(0, found["length"])).where(
        abs(x - x.clip(0, found["length"])) <= 1e-3 * found["length"]
    )
    if not places.isna().any():
        return places, ""
    row = places.isna().idxmax()
    name, length = names[row], found["length"][row]
    if np.isnan(length):
        return places, "it names no link" if pd.isna(
            name
        ) else f"the network has no link {name!r}. {nearest(name, links)}"
    return places, f"{x[row]:.6g} m is off the link {name!r}, which is {length:.6g} m long"
