"""The whole hook contract between vsrx and its plugins.

`register` and `register_units` are functions of the module that an entry point of the group `vsrx` names. The others
are methods of a `Curriculum`, called in the recipe's order. A hook takes only the arguments it names, and needs no
decorator.
"""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

import pluggy

from vsrx.base.components import Component
from vsrx.base.curricula import Curriculum
from vsrx.base.errors import InputError, nearest

type Fit = Any  # a `vsrx.Fit`, which belongs to a later layer
Add = Callable[[str, type[Component]], None]

hookspec = pluggy.HookspecMarker("vsrx")
hookimpl = pluggy.HookimplMarker("vsrx")


class Hooks:
    @hookspec
    def register(self, add: Add) -> None:
        """Once, when plugins are discovered. Call `add(name, cls)` for each component; a recipe turns it on."""

    @hookspec
    def register_units(self, spellings: dict[str, str], customary: dict[str, dict[str, str]]) -> None:
        """Once, too. Add words for units to `spellings`; a thing that is counted is a `count`.

        Under a unit of x in `customary`, add the replacements that turn default units into those that its users expect.
        """

    @hookspec
    def on_start(self, fit: Fit) -> None:
        """Before the first step, and again before a checkpoint is restored over whatever it sets.

        Fill `self.state` and `self.parameters`; set `fit.multipliers` and `fit.active`.
        """

    @hookspec
    def on_epoch(self, fit: Fit) -> None:
        """After each step. Read `fit.last`; call `fit.gradients`, `unlock`, `stop`, `veto_stop` or `log`."""

    @hookspec
    def on_resample(self, fit: Fit) -> None:
        """Every `train.resample_every` steps. Score points with `fit.residuals`, and change `fit.anchors`."""

    @hookspec
    def on_dual_step(self, fit: Fit) -> None:
        """Every `train.dual_every` steps. Change `fit.multipliers`."""

    @hookspec
    def on_unlock(self, fit: Fit, stack: int) -> None:
        """When `stack` has become active, whoever unlocked it."""

    @hookspec
    def on_record(self, fit: Fit, row: Mapping[str, float | str]) -> None:
        """When a row joins the history. Only read it."""

    @hookspec
    def on_end(self, fit: Fit) -> None:
        """When training has finished, failed or been interrupted. Release what `on_start` opened."""


HOOKS = tuple(name for name in vars(Hooks) if not name.startswith("_"))
TENSOR_FUNCTIONS = ("weigh_residuals", "weigh_data", "viscosity", "losses")


class Manager(pluggy.PluginManager):
    """A pluggy manager that takes a routine for a hook by its name alone."""

    def __init__(self) -> None:
        super().__init__("vsrx")
        self.add_hookspecs(Hooks)

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        if name in HOOKS and super().parse_hookimpl_opts(plugin, name) is None:
            routine = getattr(plugin, name)
            hookimpl(getattr(routine, "__func__", routine))
        return None if name.startswith("__") else super().parse_hookimpl_opts(plugin, name)


def hooks_of(cls: type[Component]) -> list[str]:
    """The hooks and tensor functions that a class implements. One that looks misspelt is an error."""
    if not issubclass(cls, Curriculum):
        return []
    known = (*HOOKS, *TENSOR_FUNCTIONS)
    own = [name for name, f in inspect.getmembers(cls, inspect.isroutine) if f != getattr(Curriculum, name, None)]
    for name in own:
        alike = name.startswith("on_") or get_close_matches(name, known, cutoff=0.88)
        if alike and name not in known and not name.startswith("_"):
            raise InputError(f"{cls.__name__}.{name} is not a hook. {nearest(name, known)}")
    return [name for name in known if name in own]
