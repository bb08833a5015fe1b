"""Every key of a recipe. Tables that name a component are checked against that component in `loading`."""

from collections.abc import Mapping
from datetime import date, datetime, time
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from vsrx import limits
from vsrx.recipe.scenario import Scenario, Settings

Widths = Annotated[list[Annotated[int, Field(ge=1, le=limits.WIDTH)]], Field(min_length=1, max_length=limits.LAYERS)]
Points = Annotated[int, Field(ge=1, le=limits.POINTS)]
Moment = float | datetime | date | time | str
Choice = dict[str, Any]  # `name` and that component's options
Choices = dict[str, dict[str, Any]]  # options by component name, in call order


class Network(Settings):
    """The stacked residual network (eq. 4)."""

    base: Widths = [48, 48, 48]
    """Hidden widths of the first stack."""
    block: Widths = [48, 48, 48]
    """Hidden widths of each residual block."""
    blocks: int = Field(default=3, ge=0, le=limits.BLOCKS)
    """Residual blocks on top of the first stack."""
    alpha: PositiveFloat = 0.1
    """Each block's gain at the start."""
    steepness: NonNegativeFloat = 12.0
    """Each block's first layer starts as ridges this steep, spread over the domain. 0 is Glorot's start."""

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        base, block = (sum(a * b for a, b in pairwise(widths)) for widths in (self.base, self.block))
        limits.refuse_above(base + self.blocks * block, limits.WEIGHTS, "network weights", "Use a smaller network.")
        return self


class Viscosity(Settings):
    """The vanishing viscosity (eq. 5), in units of the domain's length times its fastest observed wave speed."""

    initial: NonNegativeFloat | None = None
    """Of the first stack. By default 0.012, or none if the flux has viscosity of its own."""
    final: NonNegativeFloat = 0.0
    """Of the last stack."""
    power: PositiveFloat = 0.5
    """p in eq. 5."""


class Train(Settings):
    """The loss and the loop."""

    steps: int = Field(default=3000, ge=0, le=limits.STEPS)
    """The most steps to take."""
    seconds: PositiveFloat | None = None
    """A budget in wall time for each fit. Schedules follow whichever budget runs out first."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the first weights and every draw."""
    points: Points = 12_000
    """Anchors drawn from the domain."""
    batch: int = Field(default=1024, ge=0, le=limits.POINTS)
    """Anchors in a step; 0 is all."""
    data_batch: int = Field(default=512, ge=0, le=limits.POINTS)
    """Readings in a step; 0 is all."""
    redraw: bool = True
    """Whether the domain's anchors are drawn afresh at each resampling."""
    resample_every: PositiveInt = 40
    """Steps between resamplings."""
    dual_every: PositiveInt = 10
    """Steps between dual steps."""
    data_weight: NonNegativeFloat = 6.0
    """Weight of the data loss."""
    physics_weight: NonNegativeFloat = 1.0
    """Each stack's multiplier, unless a curriculum sets it."""
    early_weight: NonNegativeFloat = 0.3
    """Weight of each stack's loss but the last active one's."""
    alpha_penalty: NonNegativeFloat = 0.0
    """Weight of the active blocks' squared gains."""
    tether: NonNegativeFloat = 0.0
    """Weight of the mean squared departure from the guide."""
    huber: NonNegativeFloat = 0.01
    """Errors larger than this cost linearly; 0 squares them all."""
    data_corner: PositiveFloat | None = None
    """Where a misfit's cost turns linear, at the slope that `huber` sets. By default it follows the median misfit, so
    that exact readings are met closely and noisy ones are averaged."""
    focus: float = Field(default=0.1, ge=0, lt=1)
    """Share of each data batch that is drawn by misfit."""
    warmup: int = Field(default=100, ge=0)
    """Steps over which the learning rate rises."""
    decay: float = Field(default=0.6, ge=0, le=1)
    """The last share of training, over which it falls to nearly zero."""
    tolerance: NonNegativeFloat = 0.0
    """Stop when the last stack's mean squared change between resamplings is below this (eq. 6)."""
    scaled: bool = True
    """If false, losses and viscosities are in the problem's own units, as in the paper."""
    dtype: Literal["float32", "float64"] = "float32"
    """Precision of training."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto` takes a CUDA GPU when there is one."""
    compile: bool | Literal["auto"] = "auto"
    """`auto` compiles the step when a run is long enough to gain."""


class Extent(Settings):
    """The space and time to reconstruct, in the data's units and clock."""

    t: tuple[Moment, Moment] | None = None
    """From and to; by default the data's extent. Readings outside are left out."""
    x: tuple[float, float] | None = None
    """The same in space."""
    periodic: bool = False
    """Whether the two ends are joined."""


class Data(Settings):
    """Sensor files, and how to read tables."""

    files: list[str] = []
    """Paths, relative to the recipe."""
    columns: dict[str, str | list[str]] = {}
    """The file's header for `t`, `x`, a quantity or a label. `t` may list a date and a time. See the data guide."""
    units: dict[str, str] = {}
    """Units by the same names, where headers have none. `t` may be `unix`."""
    interval: NonNegativeFloat = 0.0
    """Each reading is a mean over this long, in seconds if the data have units."""
    stamp: Literal["start", "middle", "end"] = "middle"
    """The moment of its interval that a reading is stamped with."""
    offset: float = 0.0
    """Added to every stamp, in the units of `interval`."""
    timezone: str | None = None
    """Of dates without one, and of the output, such as `America/Chicago`."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is the first of February. Needed only where the dates leave it open."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where the numbers leave it open."""
    position: float | None = None
    """x of a file that has no such column."""
    falling: bool | None = None
    """Whether positions fall in the direction of flow."""
    exclude: list[str | float] = []
    """Sensors to leave out, by name or position."""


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


class Windows(Settings):
    """How a long record is cut in time."""

    readings: int = Field(default=0, ge=0)
    """About this many readings in a window; 0 is one window."""
    stamps: PositiveInt = 600
    """And at most this many of a sensor's sampling periods."""
    overlap: float = Field(default=0.1, gt=0, le=0.5)
    """The share of a window that reaches into each neighbour."""


class Recipe(Settings):
    """Everything that decides a run, apart from its data."""

    flux: Choice
    """`name` and options."""
    residual: Choice = {"name": "scheme"}
    """`name` and options."""
    optimiser: Choice = {"name": "soap"}
    """`name` and options."""
    curricula: Choices = {}
    """Options by name, in call order; `false` turns one off."""
    guide: Choice | None = None
    """An estimator whose field the first stack takes as input and corrects."""
    application: Choice | None = None
    """`name` and options."""
    readers: Choices = {}
    """Options by name, tried in order before the plain table reader."""
    members: int = Field(default=1, ge=1, le=100)
    """Fits from different seeds, whose predictions are averaged."""
    truth: str | None = None
    """A file to score against; it never reaches training."""
    network: Network = Field(default_factory=Network)
    viscosity: Viscosity = Field(default_factory=Viscosity)
    train: Train = Field(default_factory=Train)
    domain: Extent = Field(default_factory=Extent)
    data: Data = Field(default_factory=Data)
    scenario: Scenario | None = None
    validation: Validation = Field(default_factory=Validation)
    windows: Windows = Field(default_factory=Windows)

    def plain(self) -> dict[str, Any]:
        """As TOML holds it."""
        return self.model_dump(mode="json", exclude_none=True)

    def chosen(self) -> list[tuple[str, str]]:
        """The kind and name of each component in use."""
        return [
            *((kind, table["name"]) for key, kind in ONE.items() if (table := getattr(self, key))),
            *((kind, name) for key, kind in MANY.items() for name in getattr(self, key)),
            *(("estimator", name) for name in self.validation.baselines),
        ]


ONE: Mapping[str, str] = {
    "flux": "flux",
    "residual": "residual",
    "optimiser": "optimiser",
    "guide": "estimator",
    "application": "application",
}
MANY: Mapping[str, str] = {"curricula": "curriculum", "readers": "reader"}
