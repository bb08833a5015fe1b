"""Functions of time or of place as data: initial states, beds, and what is given at an end."""

import math
from collections.abc import Callable, Sized
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Discriminator, Field, PositiveFloat, Tag, model_validator
from pydantic.json_schema import SkipJsonSchema

from vsrx.base.components import Settings
from vsrx.base.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

SAMPLES, PLANE_SAMPLES = 4001, 256  # that stand for a Python function, and each way in a plane


def _check_rising(positions: list[float], values: Sized, extra: int) -> None:
    if any(a >= b for a, b in pairwise(positions)):
        raise ValueError("positions must rise")
    if len(values) != len(positions) + extra:
        raise ValueError(f"{len(positions)} positions need {len(positions) + extra} values, not {len(values)}")


class Directed(Settings):
    """A function of one variable. In a plane that is x, unless one of these is given."""

    about: tuple[float, float] | None = None
    """A centre, for a function of the distance from it."""
    along: tuple[float, float] | None = None
    """A direction, for a function of the distance along it from the origin."""

    def distances(self, places: Tensor) -> Tensor:
        if self.about:
            return (
                (places[..., 0] - self.about[0]).square() + (places[..., 1] - self.about[1]).square() + 1e-30
            ).sqrt()
        if self.along:
            return (self.along[0] * places[..., 0] + self.along[1] * places[..., 1]) / math.hypot(*self.along)
        return places[..., 0]


class Pieces(Directed):
    """Constant between breaks."""

    breaks: list[float]
    """Where the value jumps."""
    values: list[float]
    """One more than there are breaks."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_rising(self.breaks, self.values, 1)
        return self

    def of(self, at: Tensor) -> Tensor:
        import torch

        return at.new_tensor(self.values)[torch.bucketize(at.contiguous(), at.new_tensor(self.breaks), right=True)]


class Knots(Directed):
    """A table, linear between its rows."""

    at: list[float] = Field(min_length=1)
    """Positions or times."""
    values: list[float]
    """The value at each."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_rising(self.at, self.values, 0)
        return self

    def of(self, at: Tensor) -> Tensor:
        import torch

        knots, values = (torch.tensor(v, dtype=torch.float64, device=at.device) for v in (self.at, self.values))
        within = at.double().clamp(self.at[0], self.at[-1])
        above = torch.bucketize(within.contiguous(), knots).clamp(min=min(1, len(knots) - 1))
        share = (within - knots[above - 1]) / (knots[above] - knots[above - 1] + 1e-300)
        return values[above - 1].lerp(values[above], share).to(at.dtype)


class Wave(Directed):
    """A named smooth profile."""

    profile: Literal["sine", "gaussian", "parabola", "bump", "slope"]
    """`mean + amplitude f(s)`, with s = (x - centre) / width and f = sin(2 pi s), exp(-s^2 / 2), s^2, max(1 - s^2, 0)
    or s."""
    mean: float = 0.0
    """The level about which it varies."""
    amplitude: float = 1.0
    """How far it does."""
    centre: float = 0.0
    """Where s is zero."""
    width: PositiveFloat = 1.0
    """The wavelength, the standard deviation, or the distance at which s is one."""

    def of(self, at: Tensor) -> Tensor:
        s = (at - self.centre) / self.width
        shapes = {
            "sine": lambda: (2 * math.pi * s).sin(),
            "gaussian": lambda: (-s * s / 2).exp(),
            "parabola": lambda: s * s,
            "bump": lambda: (1 - s * s).relu(),
            "slope": lambda: s,
        }
        return self.mean + self.amplitude * shapes[self.profile]()


class Raster(Settings):
    """A table over a plane: bilinear between its nodes, or constant between its breaks."""

    x: list[float]
    """Nodes, as many as a row has values; or breaks, one fewer."""
    y: list[float]
    """The same for the rows."""
    values: list[list[float]] = Field(min_length=1)
    """A row for each y, from the lowest."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        extra = int(len(self.values) > len(self.y))
        _check_rising(self.y, self.values, extra)
        _check_rising(self.x, self.values[0], extra)
        if len(set(map(len, self.values))) > 1:
            raise ValueError("its rows differ in length")
        return self

    @cached_property
    def _table(self) -> np.ndarray:
        return np.array(self.values)

    def of(self, places: Tensor) -> Tensor:
        table, counted = places.new_tensor(self._table), []
        for axis, at in zip((self.x, self.y), places.unbind(-1), strict=True):
            numbers = list(map(float, range(len(axis) + (stepped := len(self.values) > len(self.y)))))
            counted.append((Pieces(breaks=axis, values=numbers) if stepped else Knots(at=axis, values=numbers)).of(at))
        (column, row), (right, up) = (v.floor().long() for v in counted), (v.ceil().long() for v in counted)
        low, high = (table[own, column].lerp(table[own, right], counted[0] - column) for own in (row, up))
        return low.lerp(high, counted[1] - row)


def profile_form(value: Any, otherwise: str = "Pieces") -> str:
    """Which kind of profile a value is, by the key that only that kind has."""
    if isinstance(value, BaseModel):
        return type(value).__name__
    if not isinstance(value, dict):
        return "function" if callable(value) else "number"
    forms = {"breaks": "Pieces", "at": "Knots", "profile": "Wave", "jumps": "RandomPieces", "x": "Raster"}
    return next((form for key, form in forms.items() if key in value), otherwise)


Shape = (
    Annotated[float, Tag("number")]
    | Annotated[Pieces, Tag("Pieces")]
    | Annotated[Knots, Tag("Knots")]
    | Annotated[Wave, Tag("Wave")]
    | Annotated[Raster, Tag("Raster")]
)
Profile = Annotated[Shape | Annotated[SkipJsonSchema[Callable[..., Any]], Tag("function")], Discriminator(profile_form)]


def evaluate(profile: Profile, at: Tensor) -> Tensor:
    """A profile's values at times, or at places on a line. A Python function takes and gives NumPy arrays."""
    return evaluate_at(profile, at[..., None])


def evaluate_at(profile: Profile, places: Tensor) -> Tensor:
    """The same (...) at places (..., dimensions). In a plane, a Python function takes x and y."""
    if places.shape[-1] == 1 and (
        isinstance(profile, Raster) or getattr(profile, "about", None) or getattr(profile, "along", None)
    ):
        raise InputError("a profile with `about`, `along` or `x` and `y` is for places in a plane")
    if isinstance(profile, Pieces | Knots | Wave | Raster):
        return profile.of(places if isinstance(profile, Raster) else profile.distances(places))
    axes = places.unbind(-1)
    return 0 * axes[0] + (
        places.new_tensor(profile(*(v.detach().cpu().numpy() for v in axes))) if callable(profile) else profile
    )


def sampled(function: Callable[..., Any], *spans: tuple[float, float]) -> dict[str, list[Any]]:
    """A Python function as a table, which is all that a recipe or a run folder keeps of it."""
    axes = [np.linspace(*span, SAMPLES if len(spans) == 1 else PLANE_SAMPLES) for span in spans]
    at = np.meshgrid(*axes)
    try:
        values = function(*at)
    except TypeError, ValueError:  # it was written for one number at a time
        values = np.vectorize(function, [float])(*at)
    table = {"values": np.broadcast_to(np.asarray(values, float), at[0].shape).tolist()}
    return table | {name: axis.tolist() for name, axis in zip(["at"] if len(spans) == 1 else "xy", axes, strict=True)}
