"""The keys of a recipe that say how a network is built and trained."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from vsrx.base import limits
from vsrx.base.components import Choice, Choices, Settings
from vsrx.base.registry import build, choice_of
from vsrx.estimators.pinn.architectures import Perceptron

INITIAL_VISCOSITY = 0.012
AUTO_STEPS = 5000  # unless the estimator knows that fewer will do
Widths = Annotated[list[Annotated[int, Field(ge=1, le=limits.WIDTH)]], Field(min_length=1, max_length=limits.LAYERS)]
Points = Annotated[int, Field(ge=1, le=limits.POINTS)]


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

    def schedule(self, blocks: int, viscous: bool = False) -> list[float]:
        """Eq. 5: gamma_i = gamma_init (1 - (i / n)^p), ending at the final viscosity instead of zero.

        A law that is `viscous` itself gets none added unless the recipe asks: its last stack would keep the wider
        shocks' small errors of position.
        """
        default = 0.0 if viscous else INITIAL_VISCOSITY
        span = max((default if self.initial is None else self.initial) - self.final, 0)
        return [self.final + span * (1 - (i / blocks) ** self.power) for i in range(blocks)] + [self.final]


class Train(Settings):
    """The loss and the loop."""

    steps: Annotated[int, Field(ge=0, le=limits.STEPS)] | Literal["auto"] = 3000
    """The most steps to take. `auto` is 1,200 for a rehearsal, 3,200 where the scheme has the start and both ends, and
    otherwise 5,000."""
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
    """`auto` compiles the step when a run on a CPU is long enough to gain."""

    @property
    def budget(self) -> int:
        """In steps."""
        return AUTO_STEPS if self.steps == "auto" else self.steps


class Stage(Settings):
    """Another optimiser for a later part of training. Each has its own warm-up and decay."""

    after: float = Field(gt=0, lt=1)
    """The share of the budget at which it takes over."""
    optimiser: Choice
    """`name` and options, or just a name."""

    @field_validator("optimiser", mode="before")
    @classmethod
    def _named(cls, choice: Any) -> Any:
        return {"name": choice} if isinstance(choice, str) else choice


class Training(Settings):
    """Together, as a recipe has them."""

    residual: Choice = {"name": "scheme"}
    """`name` and options."""
    optimiser: Choice = {"name": "soap"}
    """`name` and options."""
    stages: list[Stage] = []
    """The optimisers that follow that one, in order."""
    architecture: Choice = {"name": "perceptron"}
    """`name` and options."""
    curricula: Choices = {}
    """Options by name, in call order; `false` turns one off."""
    network: Network = Field(default_factory=Network)
    viscosity: Viscosity = Field(default_factory=Viscosity)
    train: Train = Field(default_factory=Train)

    @field_validator("stages")
    @classmethod
    def _in_order(cls, stages: list[Stage]) -> list[Stage]:
        if any(first.after >= second.after for first, second in pairwise(stages)):
            raise ValueError("each stage's `after` must be larger than the one before")
        return stages

    @property
    def own_architecture(self) -> bool:
        """Whether it is other than the paper's perceptron."""
        return choice_of(build("architecture", self.architecture)) != choice_of(Perceptron())

    def with_train(self, **changes: Any) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    def needing(self, steps: int) -> Self:
        """With this many steps, if that is left to the estimator."""
        return self.with_train(steps=steps) if self.train.steps == "auto" else self
