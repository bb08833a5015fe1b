"""The files that present a finished run: metrics, history, the field, tables and the report."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
import tomli_w
import xarray as xr
from matplotlib.figure import Figure

from vsrx import plots
from vsrx.components import Section
from vsrx.problem.loading import application_of
from vsrx.results import metrics
from vsrx.results.inspection import describe
from vsrx.results.tables import as_csv, as_text
from vsrx.results.truth import Truth
from vsrx.runs import points
from vsrx.runs.folder import replacing, write_text
from vsrx.runs.run import FIELD, METRICS, REPORT, TRUTH, Run
from vsrx.runs.validation import Verdict
from vsrx.training.loop import blaming

MOST_ROWS = 60  # of a table in the report; its CSV has all


def write_all(run: Run, truth: Truth | None, verdict: Verdict | None, report: bool) -> None:
    write_text(run.folder / METRICS, json.dumps(metrics.summarise(run, truth, verdict), indent=1))
    write_text(run.folder / "history.csv", as_csv(run.history))
    if truth:
        write_netcdf(truth.to_dataset(run.frame), run.folder / TRUTH)
    if not report:
        return
    t, x = run.axes()
    write_netcdf(run.on_grid(run.whole, t, x), run.folder / FIELD)
    if run.recipe.application:
        with replacing(run.folder / "field.csv") as draft, draft.open("wb") as file:
            for row in range(0, len(t), 1000):
                times = t[row : row + 1000]
                values = {name: v[row : row + 1000].ravel() for name, v in run.whole.items()}
                points.write_rows(
                    file, run, times.repeat(len(x)), x[None].repeat(len(times), 0).ravel(), values, not row
                )
    write_report(run, run.folder / REPORT, tables=True)


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    with replacing(path) as draft:
        data.to_netcdf(draft, engine="h5netcdf")


def write_report(run: Run, path: Path, tables: bool = False) -> Path:
    with blaming():
        applied = run.recipe.application and not any("the application" in name for name in run.missing_plugins())
        answers = application_of(run.recipe).answers(run) if applied else []
        recipe = run.recipe if applied else run.recipe.model_copy(update={"application": None})
        sections = [*_accuracy(run), *_field(run), *answers, *_method(run), *describe(recipe, run.observations)]
        for section in sections if tables else []:
            for name, table in section.tables.items():
                write_text(run.folder / "tables" / f"{name}.csv", as_csv(table))
        write_page(
            path,
            f"vsrx: {run.folder.resolve().name}",
            sections,
            run.metrics["warnings"],
            tomli_w.dumps(run.manifest.recipe),
        )
    return path


def write_page(
    path: Path, title: str, sections: Sequence[Section], warnings: Sequence[str] = (), recipe: str = ""
) -> None:
    """One HTML file that needs no other."""
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    context = {"title": title, "sections": sections, "warnings": warnings, "recipe": recipe, "most": MOST_ROWS}
    write_text(path, template.render(context, as_text=as_text, picture=_picture))


def _picture(draw: Callable[[], Figure]) -> str:
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure, png = draw(), io.BytesIO()
        for axes in figure.axes:
            if axes.get_yscale() == "log":
                axes.yaxis.set_major_formatter("{x:.0e}")
        figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return base64.b64encode(png.getvalue()).decode()


def _scores(run: Run, rows: dict[str, dict[str, Any]], first: str) -> pd.DataFrame:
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


def _accuracy(run: Run) -> list[Section]:
    found = run.metrics
    sections = []
    if "truth" in found:
        table = pd.DataFrame([{"quantity": run.frame.header(name)} | score for name, score in found["truth"].items()])
        sections.append(Section("Error against the truth", "The truth took no part in training.", {"truth": table}))
    if held := found.get("held_out"):
        changes = ", ".join(f"{key} = {value}" for key, value in held["chosen"].items())
        text = (
            " ".join(metrics.held_out_sentences(found))
            + f" The same readings chose stack {held['depth']}{f' with {changes}' if changes else ''} from"
            f" {len(held['candidates'])} choices, which flatters vsrx slightly, and set the width of the 90% band."
        )
        sections.append(
            Section("Error at held-out sensors", text, {"held-out": _scores(run, held["methods"], "method")})
        )
    text = "This shows only that training worked. It says nothing of the error between the sensors."
    return [
        *sections,
        Section(
            "Fit to the training sensors", text, {"sensor-fit": _scores(run, {"all": found["sensors"]}, "sensors")}
        ),
    ]


def _field(run: Run) -> list[Section]:
    main = plots.main_quantity(run)
    names = [main, *(name for name in run.observations.quantities if name != main and name in run.quantities)]
    unknown = [name for name in run.model(0, 0).flux.quantities() if name not in run.quantities]
    text = f"The data do not determine {' or '.join(unknown)}, so the run gives none." if unknown else ""
    sections = [
        Section(
            "Field", text, figures=[*(partial(plots.field, run, name) for name in names), partial(plots.profiles, run)]
        )
    ]
    if learned := run.metrics["parameters"]:
        rows = [
            {
                "parameter": name,
                "value": "not determined by these data" if p["value"] is None else p["value"],
                "unit": p["unit"],
            }
            for name, p in learned.items()
            if not isinstance(p["value"], list)
        ]
        sections.append(Section("Learned parameters", tables={"parameters": pd.DataFrame(rows)}))
    return sections


def _method(run: Run) -> list[Section]:
    sections = []
    if len(run.history):
        text = "Losses steer training. They are not errors."
        sections.append(Section("Stacks", figures=[partial(plots.stacks, run)]))
        sections.append(Section("Training", text, {"events": run.events}, [partial(plots.training, run)]))
    if set(run.model(0, 0).flux.components) <= set(run.quantities):
        text = "The two curves meet where the field conserves what the flux says it should."
        sections.append(Section("Mass balance", text, figures=[partial(plots.mass_balance, run)]))
    return sections
