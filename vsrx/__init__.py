"""Reconstruct the state of a hyperbolic conservation law from sparse sensors.

    run = vsrx.train("road", data=table)
    run.field()["speed"].plot()

This module is the public API, with `vsrx.plots` and `vsrx.testing`. Each name is imported on first use, so that a
plugin or `vsrx --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vsrx.api import inspect as inspect
    from vsrx.api import observations as observations
    from vsrx.api import simulate as simulate
    from vsrx.components import Application as Application
    from vsrx.components import Batch as Batch
    from vsrx.components import Curriculum as Curriculum
    from vsrx.components import Estimate as Estimate
    from vsrx.components import Estimator as Estimator
    from vsrx.components import Optimiser as Optimiser
    from vsrx.components import Reader as Reader
    from vsrx.components import Residual as Residual
    from vsrx.components import Section as Section
    from vsrx.errors import InputError as InputError
    from vsrx.errors import InterruptError as InterruptError
    from vsrx.errors import TrainingError as TrainingError
    from vsrx.errors import nearest as nearest
    from vsrx.hookspecs import Add as Add
    from vsrx.hookspecs import hookimpl as hookimpl
    from vsrx.network.stacked import StackedNetwork as StackedNetwork
    from vsrx.physics.flux import Flux as Flux
    from vsrx.physics.flux import Parameter as Parameter
    from vsrx.physics.flux import join as join
    from vsrx.physics.operator import Law as Law
    from vsrx.physics.operator import Operator as Operator
    from vsrx.physics.simulation import Steps as Steps
    from vsrx.problem.domain import Domain as Domain
    from vsrx.problem.observations import Observations as Observations
    from vsrx.problem.observations import Table as Table
    from vsrx.problem.sheets import localise as localise
    from vsrx.problem.sheets import reading as reading
    from vsrx.problem.units import Frame as Frame
    from vsrx.problem.units import factor as factor
    from vsrx.recipe.loading import load_recipe as load_recipe
    from vsrx.recipe.settings import Data as Data
    from vsrx.recipe.settings import Network as Network
    from vsrx.registry import load_plugin as load_plugin
    from vsrx.runs.run import Run as Run
    from vsrx.runs.train import train as train
    from vsrx.studies.study import study as study
    from vsrx.training.fit import Fit as Fit

_HOMES = {
    "api": ("inspect", "observations", "simulate"),
    "components": (
        "Application",
        "Batch",
        "Curriculum",
        "Estimate",
        "Estimator",
        "Optimiser",
        "Reader",
        "Residual",
        "Section",
    ),
    "errors": ("InputError", "InterruptError", "TrainingError", "nearest"),
    "hookspecs": ("Add", "hookimpl"),
    "network.stacked": ("StackedNetwork",),
    "physics.flux": ("Flux", "Parameter", "join"),
    "physics.operator": ("Law", "Operator"),
    "physics.simulation": ("Steps",),
    "problem.domain": ("Domain",),
    "problem.observations": ("Observations", "Table"),
    "problem.sheets": ("localise", "reading"),
    "problem.units": ("Frame", "factor"),
    "recipe.loading": ("load_recipe",),
    "recipe.settings": ("Data", "Network"),
    "registry": ("load_plugin",),
    "runs.run": ("Run",),
    "runs.train": ("train",),
    "studies.study": ("study",),
    "training.fit": ("Fit",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name in ("plots", "testing"):
        return import_module(f"vsrx.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"vsrx.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'vsrx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
