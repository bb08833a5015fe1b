"""Every key of a recipe. Tables that name a component are checked against that component in `loading`."""

from typing import Any

from pydantic import ConfigDict, Field, PositiveInt

from vsrx.base.components import Choice, Choices, Settings
from vsrx.base.registry import build, choice_of
from vsrx.data.settings import Data, Extent
from vsrx.estimators.pinn.settings import Training
from vsrx.geometry.region import REST
from vsrx.laws.boundaries import Boundary, Unknown
from vsrx.laws.profiles import Shape
from vsrx.problem.estimator import Estimator
from vsrx.solver.scenario import Scenario


class Validation(Settings):
    """Errors at held-out sensors. They choose among candidates, and calibrate the 90% band."""

    folds: int = Field(default=0, ge=0, le=50)
    """Groups of whole sensors, or of blocks of moving ones, left out in turn; 0 is none."""
    windows: PositiveInt = 3
    """The most windows of a long record to validate on."""
    candidates: list[dict[str, Any]] = []
    """Sets of changes, by dotted key, to choose among. The depth is chosen too."""
    baselines: list[str] = []
    """Estimators scored on the same held-out sensors."""
    peer: bool = True
    """Whether a run with a report also fits the strongest classical estimator, to set a network's result beside."""


class Windows(Settings):
    """How a long record is cut in time."""

    readings: int = Field(default=0, ge=0)
    """About this many readings in a window; 0 is one window."""
    stamps: PositiveInt = 600
    """And at most this many of a sensor's sampling periods."""
    overlap: float = Field(default=0.1, gt=0, le=0.5)
    """The share of a window that reaches into each neighbour."""


class Boundaries(Settings):
    """Conditions at the two ends, or on each named part of a plane's boundary. One that is not stated follows from the
    readings along its end, or is estimated."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Choice] = Field(init=False)

    left: Choice | None = None
    """`name` and options, at the low end of x."""
    right: Choice | None = None
    """The same at the high end."""
    rest: Choice | None = None
    """The same wherever no other is stated."""

    def stated(self) -> dict[str, Choice]:
        return {side: choice for side, choice in self if choice}


class Recipe(Training):
    """Everything that decides a run, apart from its data."""

    flux: Choice
    """`name` and options."""
    estimator: Choice = {"name": "auto"}
    """`name` and options: the method that turns the readings into a field."""
    guide: Choice | None = None
    """Another estimator, whose field that one starts from."""
    application: Choice | None = None
    """`name` and options."""
    readers: Choices = {}
    """Options by name, tried in order before the plain table reader."""
    members: int = Field(default=1, ge=1, le=100)
    """Fits from different seeds, whose predictions are averaged. An estimator with no seed has one."""
    truth: str | None = None
    """A file to score against; it never reaches training."""
    on_graph: dict[str, Any] = {}
    """Changes by dotted key, which are made if the data make a network of links and the estimator is `auto`."""
    initial: dict[str, Shape] = {}
    """Profiles of the start that are known, by quantity, in SI units. In a plane, some may be left to be estimated."""
    domain: Extent = Field(default_factory=Extent)
    boundaries: Boundaries = Field(default_factory=Boundaries)
    data: Data = Field(default_factory=Data)
    scenario: Scenario | None = None
    validation: Validation = Field(default_factory=Validation)
    windows: Windows = Field(default_factory=Windows)

    def plain(self) -> dict[str, Any]:
        """As TOML holds it."""
        return self.model_dump(mode="json", exclude_none=True)

    def build_estimator(self, table: Choice | None = None, where: str = "") -> Estimator:
        """The recipe's estimator, or another on the same terms."""
        offered = {"training": self, "seed": self.train.seed}
        guide = self.guide and choice_of(build("estimator", self.guide, "guide", **offered))
        return build("estimator", table or self.estimator, where, guide=guide, **offered)

    def build_boundaries(self) -> list[Boundary | None]:
        """Left and right, or on each of the region's parts."""
        built = {
            side: build("boundary", choice, f"boundaries.{side}") for side, choice in self.boundaries.stated().items()
        }
        parts = region.parts if (region := self.domain.region) else ("left", "right")
        ends = (built.get(part, built.get(REST)) for part in parts)
        return [None if isinstance(end, Unknown) else end for end in ends]

    def member(self, number: int) -> Recipe:
        return self.with_train(seed=(self.train.seed + number * 1_000_003) % 2**63)

    def chosen(self) -> list[tuple[str, str]]:
        """The kind and name of each component in use."""
        return [
            *((kind, table["name"]) for key, kind in ONE.items() if (table := getattr(self, key))),
            *((kind, name) for key, kind in MANY.items() for name in getattr(self, key)),
            *(("optimiser", stage.optimiser["name"]) for stage in self.stages),
            *(("boundary", choice["name"]) for choice in self.boundaries.stated().values()),
            *(("estimator", name) for name in self.validation.baselines),
        ]


# The kind of component that each key chooses: one of them, or many in order.
ONE = {key: key for key in ("flux", "residual", "optimiser", "architecture", "estimator", "application")}
ONE["guide"] = "estimator"
MANY = {"curricula": "curriculum", "readers": "reader"}
OFFERED = {"training", "seed", "guide"}  # the options that an estimator takes from the rest of the recipe
