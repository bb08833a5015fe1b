"""What all that a plugin can add has in common. Each kind of component is defined in the layer that uses it.

A component is a dataclass whose annotated attributes are its options: a recipe's table is validated against them.
No module that defines one imports torch at its top, so that listing plugins and checking a recipe stay quick.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import pydantic

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.animation import Animation
    from matplotlib.figure import Figure

STRICT = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
Drawing = Callable[[], "Figure | Animation"]
Choice = dict[str, Any]  # a component's `name`, and its options
Choices = dict[str, dict[str, Any]]  # options by component name, in call order


class Settings(pydantic.BaseModel):
    model_config = STRICT


@dataclass_transform(kw_only_default=True)
class Component:
    """Subclasses become validated, keyword-only dataclasses."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        pydantic.dataclasses.dataclass(cls, config=STRICT, kw_only=True, eq=False)

    def options(self) -> dict[str, Any]:
        """The options as plain data, as a recipe would give them. Python functions stay as they are."""
        functions = {name: value for name, value in vars(self).items() if callable(value)}
        adapter = pydantic.TypeAdapter(type(self))
        return dict(adapter.dump_python(self, mode="json", exclude_none=True, exclude=set(functions))) | functions


@dataclass
class Section:
    """A part of a report or of `vsrx inspect`. In a run folder, each table is also written as `<name>.csv`."""

    title: str
    text: str = ""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: list[Drawing] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # which a page shows before anything else
