"""A scenario as data: profiles for the initial and boundary states, and the sensors that sample the result."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, NonNegativeFloat, PositiveFloat, Tag

from vsrx.base import limits
from vsrx.base.components import Settings
from vsrx.laws.profiles import Shape, profile_form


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


Profile = Annotated[Shape | Annotated[RandomPieces, Tag("RandomPieces")], Discriminator(profile_form)]
Count = Annotated[int, Field(ge=0, le=limits.CELLS)]


class Sensors(Settings):
    """Where a scenario is read."""

    initial: Count = 500
    """Readings of the initial state, at cell centres. In a plane, this many along the longer side, by default 64."""
    ends: bool = True
    """Whether both ends are read (periodic domains have none)."""
    detectors: Count = 0
    """Evenly spaced interior detectors. In a plane they are scattered."""
    places: list[tuple[float, float]] = []
    """In a plane, those of further gauges."""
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

    initial: dict[str, Profile] = {}
    """Profiles in x; by default the recipe's own `initial`."""
    left: dict[str, Profile] = {}
    """Profiles in t of the state just outside the left end, or of part of it; by default `boundaries.left`, or open."""
    right: dict[str, Profile] = {}
    """The same on the right."""
    units: dict[str, str] = {}
    """Units of t, x and the quantities, if they have any."""
    flux: dict[str, Any] = {}
    """The true parameters, where training starts from others; or, with a `name`, another flux altogether."""
    sensors: Sensors = Field(default_factory=Sensors)
    grid: tuple[Count, Count] = (401, 500)
    """Times and cell centres of the truth. In a plane, those along the longer side, and by default `[11, 200]`."""
    cells: int = Field(default=4000, ge=4, le=limits.CELLS)
    """Finite-volume cells, where the flux has no exact solution. In a plane, by default 400 along the longer side."""
    seed: int = Field(default=0, ge=0)
    """For random pieces and noise."""
