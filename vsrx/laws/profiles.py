"""Functions of one variable as data: initial states, beds, and what is given at an end."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, Discriminator, Field, PositiveFloat, Tag, model_validator
from pydantic.json_schema import SkipJsonSchema

from vsrx.base.components import Settings

if TYPE_CHECKING:
    from torch import Tensor

SAMPLES = 4001  # that stand for a Python function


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

    def of(self, at: Tensor) -> Tensor:
        import torch

        return at.new_tensor(self.values)[torch.bucketize(at.contiguous(), at.new_tensor(self.breaks), right=True)]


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

    def of(self, at: Tensor) -> Tensor:
        import torch

        knots, values = (torch.tensor(v, dtype=torch.float64, device=at.device) for v in (self.at, self.values))
        within = at.double().clamp(self.at[0], self.at[-1])
        above = torch.bucketize(within.contiguous(), knots).clamp(min=min(1, len(knots) - 1))
        share = (within - knots[above - 1]) / (knots[above] - knots[above - 1] + 1e-300)
        return values[above - 1].lerp(values[above], share).to(at.dtype)


class Wave(Settings):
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


def profile_form(value: Any, otherwise: str = "Pieces") -> str:
    """Which kind of profile a value is, by the key that only that kind has."""
    if isinstance(value, BaseModel):
        return type(value).__name__
    if not isinstance(value, dict):
        return "function" if callable(value) else "number"
    forms = {"breaks": "Pieces", "at": "Knots", "profile": "Wave", "jumps": "RandomPieces"}
    return next((form for key, form in forms.items() if key in value), otherwise)


Shape = (
    Annotated[float, Tag("number")]
    | Annotated[Pieces, Tag("Pieces")]
    | Annotated[Knots, Tag("Knots")]
    | Annotated[Wave, Tag("Wave")]
)
Profile = Annotated[Shape | Annotated[SkipJsonSchema[Callable[..., Any]], Tag("function")], Discriminator(profile_form)]


def evaluate(profile: Profile, at: Tensor) -> Tensor:
    """A profile's values. A Python function takes and gives NumPy arrays."""
    if isinstance(profile, Pieces | Knots | Wave):
        return profile.of(at)
    return 0 * at + (at.new_tensor(profile(at.detach().cpu().numpy())) if callable(profile) else profile)


def sampled(function: Callable[..., Any], span: tuple[float, float]) -> dict[str, list[float]]:
    """A Python function as a table, which is all that a recipe or a run folder keeps of it."""
    import numpy as np

    at = np.linspace(*span, SAMPLES)
    try:
        values = function(at)
    except (TypeError, ValueError):  # it was written for one number at a time
        values = [function(float(one)) for one in at]
    return {"at": at.tolist(), "values": np.broadcast_to(np.asarray(values, float), at.shape).tolist()}
