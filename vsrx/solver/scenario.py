"""A scenario as data: profiles for the initial and boundary states, and the sensors that sample the result."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Discriminator, Field, NonNegativeFloat, PositiveFloat, Tag, model_validator

from vsrx.base import limits
from vsrx.base.components import Settings


def _check_rising(positions: list[float], values: list[float], extra: int) -> None:
    if any(a >= b for a, b in pairwise(positions)):
        raise ValueError("positions must rise")
    if len(values) != len(positions) + extra:
        raise ValueError(f"{len(positions)} positions need {len(positions) + extra} values, not {len(values)}")


class Pieces(Settings):
    """Constant between breaks."""

    breaks: list[float]
    """Where the value jumps."""
    values: list[float]
    """One more than there are breaks."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_rising(self.breaks, self.values, 1)
        return self


class Knots(Settings):
    """A table, linear between its rows."""

    at: list[float] = Field(min_length=1)
    """Positions or times."""
    values: list[float]
    """The value at each."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_rising(self.at, self.values, 0)
        return self


class Wave(Settings):
    """A named smooth profile."""

    profile: Literal["sine", "gaussian"]
    """`mean + amplitude sin(2 pi s)` or `mean + amplitude exp(-s^2 / 2)`, with s = (x - centre) / width."""
    mean: float = 0.0
    """The level about which it varies."""
    amplitude: float = 1.0
    """How far it does."""
    centre: float = 0.0
    """Where s is zero."""
    width: PositiveFloat = 1.0
    """The wavelength, or the standard deviation."""


class RandomPieces(Settings):
    """Pieces drawn from the scenario's seed."""

    jumps: int = Field(ge=0, le=1000)
    """How many breaks."""
    low: float
    """The least value."""
    high: float
    """The greatest; values are uniform between the two."""
    multiple: PositiveFloat = 0.01
    """Breaks lie on multiples of this."""


def profile_form(value: Any, otherwise: str = "Pieces") -> str:
    """Which kind of profile a value is, by the key that only that kind has."""
    if isinstance(value, BaseModel):
        return type(value).__name__
    if not isinstance(value, dict):
        return "number"
    forms = {"breaks": "Pieces", "at": "Knots", "profile": "Wave", "jumps": "RandomPieces"}
    return next((form for key, form in forms.items() if key in value), otherwise)


Profile = Annotated[
    Annotated[float, Tag("number")]
    | Annotated[Pieces, Tag("Pieces")]
    | Annotated[Knots, Tag("Knots")]
    | Annotated[Wave, Tag("Wave")]
    | Annotated[RandomPieces, Tag("RandomPieces")],
    Discriminator(profile_form),
]
Count = Annotated[int, Field(ge=0, le=limits.CELLS)]


class Sensors(Settings):
    """Where a scenario is read."""

    initial: Count = 500
    """Readings of the initial state, at cell centres."""
    ends: bool = True
    """Whether both ends are read (periodic domains have none)."""
    detectors: Count = 0
    """Evenly spaced interior detectors."""
    times: Count = Field(default=401, ge=2)
    """Readings per end or detector."""
    averaged: bool = False
    """Whether each is the mean over its interval."""
    quantities: list[str] = []
    """What is read; by default the flux's primitive quantities."""
    noise: NonNegativeFloat | dict[str, NonNegativeFloat] = 0.0
    """Standard deviation of Gaussian noise, for all quantities or by name."""


class Scenario(Settings):
    """A problem with a known answer. Profiles are given for each of the flux's primitive quantities."""

    initial: dict[str, Profile]
    """Profiles in x."""
    left: dict[str, Profile] = {}
    """Profiles in t of the state just outside the left end; open if absent."""
    right: dict[str, Profile] = {}
    """The same on the right."""
    units: dict[str, str] = {}
    """Units of t, x and the quantities, if they have any."""
    flux: dict[str, Any] = {}
    """The true parameters, where training starts from others; or, with a `name`, another flux altogether."""
    sensors: Sensors = Field(default_factory=Sensors)
    grid: tuple[Count, Count] = (401, 500)
    """Times and cell centres of the truth."""
    cells: int = Field(default=4000, ge=4, le=limits.CELLS)
    """Finite-volume cells, where the flux has no exact solution."""
    seed: int = Field(default=0, ge=0)
    """For random pieces and noise."""
