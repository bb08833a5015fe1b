"""Write reference.md from the settings' models, the installed components and the hooks. A test keeps it current."""

import inspect
import json
from annotationlib import Format
from pathlib import Path

import vsrx
from vsrx.base.components import Settings
from vsrx.base.hookspecs import HOOKS, TENSOR_FUNCTIONS, Hooks
from vsrx.base.registry import registry
from vsrx.data.settings import Extent
from vsrx.estimators.pinn.settings import Stage, Train, Viscosity
from vsrx.laws import profiles
from vsrx.recipe import settings
from vsrx.solver import scenario
from vsrx.studies import design

TABLES = {
    "Top level": settings.Recipe,
    "`[network]`": vsrx.Network,
    "`[[stages]]`": Stage,
    "`[viscosity]`": Viscosity,
    "`[train]`": Train,
    "`[domain]`": Extent,
    "`[domain.geometry]`": vsrx.Geometry,
    "`[boundaries]`": settings.Boundaries,
    "`[data]`": vsrx.Data,
    "`[validation]`": settings.Validation,
    "`[windows]`": settings.Windows,
    "`[scenario]`": scenario.Scenario,
    "`[scenario.sensors]`": scenario.Sensors,
    "Profile: pieces": profiles.Pieces,
    "Profile: table": profiles.Knots,
    "Profile: named": profiles.Wave,
    "Profile: raster": profiles.Raster,
    "Profile: random pieces": scenario.RandomPieces,
}
STUDY = {
    "Top level": design.Design,
    "`[budget]`": design.Budget,
    "`[variants.NAME]`": design.Variant,
    "`[cases.NAME]`": design.StudyCase,
}


def prose(text: str | None) -> str:
    return " ".join((text or "").split())


def table(title: str, model: type, skip: tuple[str, ...] = ()) -> list[str]:
    rows = []
    for name, field in model.__pydantic_fields__.items():
        nested = inspect.isclass(field.annotation) and issubclass(field.annotation, Settings)
        if name not in skip and not nested and name not in ("scenario", "plane"):
            value = None if field.is_required() else field.get_default(call_default_factory=True)
            value = round(value, 4) if isinstance(value, float) else value
            default = (
                "required"
                if field.is_required()
                else ""
                if value is None
                else f"`{json.dumps(value, default=lambda _: {})}`"
            )
            owners = (vars(base).get("__pydantic_fields__", {}).get(name) for base in model.__mro__)
            meaning = next((own.description for own in owners if own and own.description), "")
            rows.append(f"| `{name}` | {default} | {prose(meaning)} |")
    header = ["| Key | Default | Meaning |", "|---|---|---|"] if rows else []
    rows.sort(key=lambda row: "| required |" not in row)
    return [f"### {title}", "", prose(model.__doc__), "", *header, *rows, *[""] * bool(rows)]


def reference() -> str:
    lines = ["# Reference", "", "Generated from the code by `python docs/generate_reference.py`.", "", "## Recipes", ""]
    for title, model in TABLES.items():
        lines += table(title, model)
    lines += ["## Components", "", *table("Every flux", vsrx.Flux)]
    for entry in sorted((e for e in registry().entries if e.package == "vsrx"), key=lambda e: (e.cls.kind, e.name)):
        skip = tuple(settings.OFFERED if entry.cls.kind == "estimator" else vsrx.Flux.__pydantic_fields__)
        lines += table(f"{entry.cls.kind.capitalize()} `{entry.name}`", entry.cls, skip)
    lines += ["## Studies", ""]
    for title, model in STUDY.items():
        lines += table(title, model)
    fit = ("sample", "residuals", "add_anchors", "gradients", "gradient_norms", "unlock", "stop", "veto_stop", "log")
    routines = {
        "Hooks": (Hooks, HOOKS),
        "Tensor functions of a curriculum": (vsrx.Curriculum, TENSOR_FUNCTIONS),
        "Methods of an architecture": (vsrx.Architecture, ("block", "base", "features", "constrain")),
        "Methods of `fit`": (vsrx.Fit, fit),
    }
    for title, (owner, names) in routines.items():
        lines += [f"## {title}", "", "| Name | Meaning |", "|---|---|"]
        for routine in (getattr(owner, name) for name in names):
            arguments = ", ".join(list(inspect.signature(routine, annotation_format=Format.STRING).parameters)[1:])
            lines.append(f"| `{routine.__name__}({arguments})` | {prose(routine.__doc__)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
