"""The files that present a finished run: metrics, history, the field, tables and the report."""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import matplotlib
import pandas as pd
import tomli_w
import xarray as xr
from matplotlib.animation import Animation

from vsrx.base.components import Drawing, Section
from vsrx.base.files import replacing, write
from vsrx.base.process import own_torch
from vsrx.base.registry import naming_plugins
from vsrx.data.grids import Truth
from vsrx.data.points import write_rows
from vsrx.geometry.cells import nodes
from vsrx.recipe.settings import Recipe
from vsrx.reports import figures, maps, metrics, parameters
from vsrx.reports.application import Application
from vsrx.reports.inspection import application_of, describe, understood
from vsrx.reports.tables import as_csv, as_text
from vsrx.runs.run import METRICS, TRUTH, StoredRun
from vsrx.runs.validation import GUIDE, Selection

REPORT = "report.html"
DIGITS = 4  # in field.csv; field.nc has them all
MOST_WINDOWS = 4  # in one picture of the field
MOST_ROWS = 60  # of a table in the report; its CSV has all


def write_metrics(run: StoredRun, chosen: Recipe, truth: Truth | None, selection: Selection | None) -> None:
    write(run.folder / METRICS, json.dumps(metrics.summarise(run, chosen, truth, selection), indent=1))
    write(run.folder / "history.csv", as_csv(run.history))
    if truth:
        write_netcdf(truth.to_dataset(run.frame), run.folder / TRUTH)


def write_results(run: StoredRun, report: bool) -> list[Section]:
    """Gives the application's answers."""
    t, x = run.axes()
    write_netcdf(Truth(t, x, run.whole).to_dataset(run.frame), run.folder / "field.nc")
    if run.domain.region:
        maps.write_vtk(run, run.folder / "vtk")
    if run.recipe.application:
        with replacing(run.folder / "field.csv") as file:
            for rows in (slice(row, row + 1000) for row in range(0, len(t), 1000)):
                values = {name: v[rows].ravel() for name, v in run.whole.items()}
                write_rows(file, run.frame, nodes(t[rows], x), values, run.recipe.train.dtype, DIGITS)
    sections = sections_of(run, answers := answers_of(run))
    for section in sections:
        for name, table in section.tables.items():
            write(run.folder / "tables" / f"{name}.csv", as_csv(table))
    if report:
        write_report(run, sections, run.folder / REPORT)
    return answers


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    """By way of memory, since HDF5 crashes if a disk fills under it. xarray's lock on a buffer fails under Dask."""
    with xr.backends.H5NetCDFStore.open(memory := io.BytesIO(), "w", lock=False) as store:
        data.dump_to_store(store, encoding={name: {"zlib": True, "complevel": 1, "shuffle": True} for name in data})
    write(path, memory.getvalue())


def _application(run: StoredRun) -> Application:
    missing = any("the application" in name for name in run.missing_plugins())
    return Application() if missing else application_of(run.recipe)


@own_torch()
@naming_plugins()
def answers_of(run: StoredRun) -> list[Section]:
    return _application(run).answers(run)


@own_torch()
@naming_plugins()
def sections_of(run: StoredRun, answers: Sequence[Section]) -> list[Section]:
    """What the user asked comes first, then the state of the sensors, and how it was all worked out."""
    *findings, readings = describe(_application(run), run.observations)
    data = understood(run.observations)
    return [*answers, *findings, data, *_accuracy(run), *_field(run), *_method(run), readings]


def write_report(run: StoredRun, sections: Sequence[Section], path: Path) -> None:
    title, recipe = f"vsrx: {run.folder.resolve().name}", tomli_w.dumps(run.manifest.recipe)
    write_page(path, title, sections, run.metrics["warnings"], recipe)


@own_torch()
@naming_plugins()
def write_page(
    path: Path, title: str, sections: Sequence[Section], warnings: Sequence[str] = (), recipe: str = ""
) -> None:
    """One HTML file that needs no other."""
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    warnings = list(dict.fromkeys([*warnings, *(text for section in sections for text in section.warnings)]))
    context = {"title": title, "sections": sections, "warnings": warnings, "recipe": recipe, "most": MOST_ROWS}
    write(path, template.render(context, as_text=as_text, picture=_picture))


def _picture(draw: Drawing) -> dict[str, Any]:
    """Its width on the page, in pixels, and its bytes as text."""
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure, png = draw(), io.BytesIO()
        if isinstance(figure, Animation):
            with TemporaryDirectory() as scratch:
                figure.save(path := Path(scratch, "animation.gif"), "pillow", dpi=100)
                return {"width": 600, "kind": "gif", "data": base64.b64encode(path.read_bytes()).decode()}
        for axes in figure.axes:
            if axes.get_yscale() == "log":
                axes.yaxis.set_major_formatter("{x:.0e}")
        figure.savefig(png, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return {
        "width": round(100 * figure.get_figwidth()),
        "kind": "png",
        "data": base64.b64encode(png.getvalue()).decode(),
    }


def _scores(run: StoredRun, rows: dict[str, dict[str, Any]], first: str) -> pd.DataFrame:
    """One row for each source or method, and a group of columns for each quantity."""
    table = []
    for label, by_quantity in rows.items():
        row = {first: label}
        for name, score in by_quantity.items():
            row[run.frame.header(f"{name} RMSE", name)] = score["rmse"]
            extra = {"rel_l2": "L2", "rel_l1": "L1", "coverage": "in band"}
            row |= {f"{name} {text} [%]": 100 * score[key] for key, text in extra.items() if key in score}
        table.append(row)
    return pd.DataFrame(table)


def _accuracy(run: StoredRun) -> Iterator[Section]:
    found = run.metrics
    if "truth" in found:
        table = pd.DataFrame([{"quantity": run.frame.header(name)} | score for name, score in found["truth"].items()])
        yield Section("Error against the truth", "The truth took no part in training.", {"truth": table})
    text, tables = "\n".join(found.get("notes", ())), {}
    if peer := found.get("peer"):
        both, against = {"this run": found, peer["name"]: peer}, "truth" if "truth" in peer else "sensors"
        table = _scores(run, {name: own[against] for name, own in both.items()}, f"method, against the {against}")
        text += f"\n{metrics.peer_sentence(found)}"
        tables = {"peer": table.assign(seconds=[own["seconds"] for own in both.values()])}
    yield from [Section("Method", text.strip(), tables)] * bool(text)
    if held := found.get("held_out"):
        text = " ".join([*metrics.held_out_sentences(found), "The same readings set the width of the 90% band."])
        if (choices := len(held["candidates"])) > 1 and held.get("candidate") != GUIDE:
            changes = "".join(f", {key} = {value}" for key, value in held["chosen"].items())
            text += f" Among {choices} choices they chose stack {held['depth']}{changes}, which flatters vsrx slightly."
        yield Section("Error at held-out sensors", text, {"held-out": _scores(run, held["methods"], "method")})
    text = "This shows only that the fit worked. It says nothing of the error between the sensors."
    table = _scores(run, {"all": found["sensors"]}, "sensors")
    yield Section("Fit to the training sensors", text, {"sensor-fit": table})


def _field(run: StoredRun) -> Iterator[Section]:
    main = figures.main_quantity(run)
    names = [main, *(name for name in run.observations.quantities if name != main and name in run.quantities)]
    unknown = [name for name in run.flux.quantities() if name not in run.quantities]
    text = f"The data do not determine {' or '.join(unknown)}, so the run gives none." if unknown else ""
    span, windows = None, run.manifest.windows
    if len(run.manifest.spans) > 1 or len(windows) > MOST_WINDOWS:
        span, text = windows[len(windows) // 2], f"One of {len(windows)} windows is shown. {text}"
    if run.domain.region:
        yield Section(
            "Field", text.strip(), figures=[*(partial(maps.maps, run, n) for n in names), partial(maps.animation, run)]
        )
        if read := [n for n in names if run.observations.rows.query("sensor != ''")[n].count()]:
            yield Section(
                "Gauges",
                "The field at each gauge, with its readings in red.",
                figures=[partial(maps.gauges, run, n) for n in read],
            )
    elif not run.domain.graph:
        diagrams = [partial(figures.field, run, name, span) for name in names]
        yield Section("Field", text.strip(), figures=[*diagrams, partial(figures.profiles, run)])
    if learned := run.metrics["parameters"]:
        rows = [
            (
                name,
                p.get("note", parameters.UNDETERMINED) if p["value"] is None else p["value"],
                p["unit"],
                p.get("low"),
                p.get("high"),
            )
            for name, p in learned.items()
            if not isinstance(p["value"], list)
        ]
        table = pd.DataFrame(rows, columns=["parameter", "value", "unit", "90% low", "90% high"], dtype=object)
        vectors = [
            f"{name}: {parameters.spelt(p)}"
            for name, p in learned.items()
            if isinstance(p["value"], list) and "low" in p
        ]
        yield Section("Learned parameters", "\n".join(vectors), {"parameters": table.dropna(axis=1, how="all")})


def _method(run: StoredRun) -> Iterator[Section]:
    if len(run.history):
        yield from [Section("Stacks", figures=[partial(figures.stacks, run)])] * (not run.domain.region)
        text = "Losses steer training. They are not errors."
        yield Section("Training", text, {"events": run.events}, [partial(figures.training, run)])
    if set(run.flux.components) <= set(run.quantities) and not run.domain.graph:
        text = "The two curves meet where the field conserves what the flux says it should."
        totals = pd.DataFrame(run.metrics.get("conservation", {})).T.rename_axis("component").reset_index()
        yield Section("Mass balance", text, {"conservation": totals}, [partial(figures.mass_balance, run)])
