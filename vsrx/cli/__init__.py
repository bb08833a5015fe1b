"""The `vsrx` command: thin commands over the library. Each imports what it needs, so that `--help` is instant."""

import json
import shlex
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from vsrx.base.errors import InputError, InterruptError, VsrxError, nearest
from vsrx.cli.scaffold import KINDS, scaffold

app = typer.Typer(
    help="Reconstruct traffic, or any hyperbolic conservation law, from sparse sensors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
plugins_app = typer.Typer()
app.add_typer(plugins_app, name="plugins")

RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a shipped recipe such as lwr or road.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Data = Annotated[list[Path] | None, Option(help="A sensor file or folder, instead of the recipe's own. Repeatable.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the recipe; the last one wins.")]
Plugin = Annotated[list[Path] | None, Option(help="Run a local Python file as a plugin.")]
Workers = Annotated[int | None, Option(min=1, help="Local processes for independent fits. [default: one per core]")]
Force = Annotated[bool, Option("--force", help="Replace the file in --out, even if this command did not write it.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run the fits on this Dask scheduler.")]


def _prepare(plugins: list[Path] | None, changes: list[str] | None = None) -> list[tuple[str, Any]]:
    from vsrx.base.registry import load_plugin
    from vsrx.recipe.loading import parse_change

    for path in plugins or []:
        load_plugin(path)
    return [parse_change(text) for text in changes or []]


def _checked(recipe: str, data: Data, plugins: Plugin, changes: Set) -> list[tuple[str, Any]]:
    """The changes, once the recipe is known to be valid: a mistake should not wait for torch to load."""
    from vsrx.recipe.loading import load_recipe

    parsed = _prepare(plugins, changes)
    load_recipe(recipe, parsed, own_data=not data)
    return parsed


def _open(folder: Path, plugins: list[Path] | None) -> Any:
    from vsrx.runs.folder import read_manifest

    _prepare(plugins)
    read_manifest(folder)
    from vsrx.api import Run

    run = Run(folder)
    run.estimate(0, 0)
    notes = [f"{name} trained this run, and is not installed" for name in run.missing_plugins()]
    if not run.manifest.finished:
        notes.append("this run has not finished; it answers from its last checkpoint")
    for note in notes:
        _say(f"note: {note}", err=True)
    return run


def _say(text: str, err: bool = False) -> None:
    typer.echo("".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text), err=err)


@app.command()
def train(
    recipe: RecipeName,
    data: Data = None,
    out: Annotated[Path | None, Option(help="The run folder. [default: a new one under runs/]")] = None,
    seed: Annotated[int | None, Option(help="Short for --set train.seed=N.")] = None,
    changes: Set = None,
    start: Annotated[Path | None, Option(metavar="RUN", help="Begin with this run's weights.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out, or add days to it.")] = False,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a recipe, and write a run folder with its report."""
    parsed = _checked(recipe, data, plugin, changes)
    from vsrx.api import train

    _train(partial(train, recipe, data, seed=seed, set=parsed, start=start), out, resume, workers, scheduler)


@app.command()
def further(
    run: RunFolder,
    steps: Annotated[int, Option(min=1, help="How many more to take.")],
    out: Annotated[Path | None, Option(help="The new run folder. [default: a new one under runs/]")] = None,
    changes: Set = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a finished run's networks further, into a new run folder."""
    _train(partial(_open(run, plugin).further, steps, set=_prepare(None, changes)), out, resume, workers, scheduler)


def _train(work: Callable[..., Any], out: Path | None, resume: bool, workers: Workers, scheduler: Scheduler) -> None:
    from vsrx.cli.display import Progress, summary

    with Progress() as progress:
        try:
            run = work(out=out, resume=resume, watch=progress, workers=workers, scheduler=scheduler)
        except (InterruptError, KeyboardInterrupt) as stop:
            again = [*sys.argv[1:], *(["--out", progress.folder] if progress.folder and not out else [])]
            command = shlex.join(["vsrx", *again, *([] if resume else ["--resume"])])
            raise InterruptError((str(stop) or "stopped") + f". To go on:\n{command}" * bool(progress.folder)) from None
    _say(summary(run))


@app.command()
def reconstruct(
    run: RunFolder,
    data: Annotated[list[Path], Option(help="A sensor file or folder of the new record. Repeatable.")],
    out: Annotated[Path | None, Option(help="The new run folder. [default: a new one under runs/]")] = None,
    refine: Annotated[bool, Option("--refine", help="Blend the answer with 4D-Var's, as training does.")] = False,
    changes: Annotated[list[str] | None, Option("--set", help="domain.t, or a key under data.")] = None,
    plugin: Plugin = None,
) -> None:
    """Answer a new record from the same sensors with a trained run, without training."""
    from vsrx.cli.display import Progress, summary

    trained = _open(run, plugin)
    with Progress() as progress:
        new = trained.reconstruct(data, out=out, refine=refine, set=_prepare(None, changes), watch=progress)
    _say(summary(new))


@app.command()
def predict(
    run: RunFolder,
    points: Annotated[Path, Argument(help="A table with the columns t and x.")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    stack: Annotated[int | None, Option(help="Answer from this stack instead of the run's own.")] = None,
    changes: Annotated[list[str] | None, Option("--set", help="data.dayfirst, yearfirst or decimal.")] = None,
    plugin: Plugin = None,
    force: Force = False,
) -> None:
    """Write every quantity at each row of a table of points."""
    spelling = dict(_prepare(None, changes))
    if others := spelling.keys() - {"data.dayfirst", "data.yearfirst", "data.decimal"}:
        raise InputError(f"predict can set only data.dayfirst, data.yearfirst and data.decimal, not {min(others)}")
    spelling = {key.removeprefix("data."): value for key, value in spelling.items()}
    _say("\n".join(_open(run, plugin).answer(points, out, stack, force=force, **spelling)))


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path, Option(help="MODEL.onnx, or MODEL.pt2 for a torch.export program.")],
    stack: Annotated[int | None, Option(help="Answer from this stack instead of the run's own.")] = None,
    plugin: Plugin = None,
    force: Force = False,
) -> None:
    """Write a run as a model that maps any number of points to every quantity."""
    _say(f"Wrote {_open(run, plugin).export(out, stack, force=force)}")


@app.command()
def evaluate(
    run: RunFolder,
    truth: Annotated[Path | None, Option(help="A .nc, .npz or table file. [default: the run's own]")] = None,
    plugin: Plugin = None,
) -> None:
    """Print a run's errors against a truth, as JSON."""
    _say(json.dumps(_open(run, plugin).evaluate(truth), indent=1))


@app.command()
def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(help="[default: report.html in the run]")] = None,
    plugin: Plugin = None,
    force: Force = False,
) -> None:
    """Write a run's report afresh."""
    _say(f"Report: {_open(run, plugin).report(out, force=force)}")


@app.command()
def simulate(
    recipe: RecipeName,
    out: Annotated[Path, Option(help="A new folder for sensors.csv, truth.nc and truth.npz.")],
    seed: Annotated[int | None, Option(help="Short for --set scenario.seed=N.")] = None,
    changes: Set = None,
    plugin: Plugin = None,
) -> None:
    """Solve a recipe's scenario, and write its truth and its sensors' readings."""
    parsed = _checked(recipe, None, plugin, [*(changes or []), *([] if seed is None else [f"scenario.seed={seed}"])])
    from vsrx.api import simulate

    simulate(recipe, set=parsed, out=out)
    _say(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} to {out}")


@app.command()
def inspect(
    recipe: RecipeName,
    data: Data = None,
    changes: Set = None,
    out: Annotated[Path | None, Option(help="Also write this HTML page, or the clean readings as .csv.")] = None,
    plugin: Plugin = None,
    force: Force = False,
) -> None:
    """Show what a recipe understands of some data, without training."""
    parsed = _checked(recipe, data, plugin, changes)
    from vsrx.api import inspect
    from vsrx.cli.display import show_sections

    show_sections(inspect(recipe, data, set=parsed, out=out, force=force))
    _say(f"Wrote {out}" if out else "Add --out PAGE.html to see the plots too.")


@app.command()
def init(
    recipe: Annotated[str | None, Argument(help="A shipped recipe; with none, they are listed.")] = None,
    out: Annotated[Path | None, Option(help="[default: NAME.toml in this folder]")] = None,
) -> None:
    """Copy a shipped recipe to edit."""
    from vsrx.recipe.loading import shipped

    known = shipped()
    if recipe is None:
        for name, path in known.items():
            _say(f"{name:28}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
        return
    if recipe not in known:
        raise InputError(f"no shipped recipe is called {recipe!r}. {nearest(recipe, known)}")
    out = out or Path(known[recipe].name)
    with out.open("xb") as file:
        file.write(known[recipe].read_bytes())
    _say(f"Wrote {out}")


@app.command()
def study(
    file: Annotated[Path, Argument(help="A study's TOML file.")],
    out: Annotated[Path | None, Option(help="Its folder; finished runs are skipped. [default: runs/NAME]")] = None,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run variants x cases x seeds, and compare them."""
    _prepare(plugin)
    from vsrx.cli.display import Progress, show_sections
    from vsrx.studies.study import study

    with Progress() as progress:
        result = study(file, out=out, workers=workers, scheduler=scheduler, watch=progress)
    show_sections(result.sections())
    _say(f"Tables and plots: {result.folder}")
    if len(result.failures):
        raise typer.Exit(1)


@plugins_app.callback(invoke_without_command=True)
def plugins(
    context: typer.Context,
    as_json: Annotated[bool, Option("--json", help="For programs.")] = False,
    plugin: Plugin = None,
) -> None:
    """List the installed plugins, or start a new one."""
    if context.invoked_subcommand is None:
        _prepare(plugin)
        from vsrx.base.registry import registry
        from vsrx.cli.display import show_plugins

        found = {"components": [entry.describe() for entry in registry().entries], "faults": registry().faults()}
        _say(json.dumps(found, indent=1)) if as_json else show_plugins(found)


@plugins_app.command()
def new(
    name: Annotated[str, Argument(help="As recipes will name it, such as my-weights.")],
    kind: Annotated[str, Option(help=f"One of {', '.join(KINDS)}.")] = "curriculum",
    out: Annotated[Path | None, Option(help="[default: vsrx-NAME in this folder]")] = None,
) -> None:
    """Write a small package with an entry point, typed options and a test."""
    folder = shlex.quote(str(scaffold(name, kind, out).absolute()))
    _say(f"Wrote the package. Next:\npip install -e {folder}\npytest {folder}")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except VsrxError as error:
        _say(f"{'' if isinstance(error, InterruptError) else 'error: '}{error}", err=True)
        sys.exit(error.status)
    except OSError as error:
        _say(f"error: {error.filename or 'a file'}: {error.strerror or error}", err=True)
        sys.exit(InputError.status)
