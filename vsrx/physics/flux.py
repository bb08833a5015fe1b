"""The flux interface: u_t + f(u, x, t)_x = s(u, x, t) + viscosity u_xx.

States are tensors (..., components) and points (..., 2), as (x, t). Both are in SI units if the data have units,
and as given if they have none. torch is imported where it is used, so that describing a flux does not load it.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import GetCoreSchemaHandler, NonNegativeFloat
from pydantic_core import core_schema

from vsrx.components import Component
from vsrx.errors import nearest

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from vsrx.physics.simulation import Steps
    from vsrx.problem.observations import Observations


@dataclass(frozen=True)
class Parameter:
    """Marks an option as a physical parameter: `gravity: Annotated[float, Parameter(0, unit="m/s^2")] = 9.81`.

    Its value lies strictly between `low` and `high`. A recipe gives it in SI units or as text such as "100 km/h",
    and may name it under `learn`; it is then a tensor inside the flux's methods. Reports show it in `unit`.
    """

    low: float = -float("inf")
    high: float = float("inf")
    unit: str = ""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_wrap_validator_function(self._validate, handler(source))

    def _validate(self, value: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, str):
            from vsrx.problem.units import amount

            value = amount(value, self.unit)
        value = validate(value)
        if not all(self.low < v < self.high for v in (value if isinstance(value, tuple) else [value])):
            raise ValueError(f"must lie between {self.low:g} and {self.high:g}")
        return value


def join(*components: Tensor) -> Tensor:
    """Stack components (...) into a state (..., components), keeping each contiguous so that arithmetic is quick."""
    import torch

    return torch.stack(components).movedim(0, -1)


class Flux(Component):
    """A conservation law. Only `flux` must be written; everything else has a default."""

    kind: ClassVar[str] = "flux"
    components: ClassVar[tuple[str, ...]] = ("u",)  # the conserved quantities
    primitives: ClassVar[tuple[str, ...]] = ()  # the quantities that describe a state to a person, if not those
    units: ClassVar[Mapping[str, str]] = {}  # every observable quantity's default unit; absent means none
    headline: ClassVar[str] = ""  # the quantity that reports lead with, where sensors read it
    convex: ClassVar[bool] = False  # whether wave speeds between two states lie between those at the two

    learn: tuple[str, ...] = ()
    """Parameters to learn from the data, starting at their given values."""
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Bounds on learned parameters, in SI units. By default, within a factor of four of the start."""
    viscosity: NonNegativeFloat = 0.0
    """Physical viscosity, in length squared over time."""

    def __post_init__(self) -> None:
        for name in (*self.learn, *self.bounds):
            if name not in self.parameters():
                raise ValueError(f"{name!r} is not a parameter of this flux. {nearest(name, self.parameters())}")
        for name, (low, high) in self.bounds.items():
            if not all(low < value < high for value in _numbers(getattr(self, name))):
                raise ValueError(f"{name} must start between its bounds, {low:g} and {high:g}")

    # The law

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        """f, shaped like u."""
        raise NotImplementedError

    def source(self, u: Tensor, point: Tensor) -> Tensor | None:
        """s, broadcasting to u, or None if there is none."""
        return None

    def admit(self, u: Tensor) -> Tensor:
        """The nearest physical state: u itself where it is physical."""
        return u

    # What sensors see

    @classmethod
    def quantities(cls) -> dict[str, str]:
        """The observable quantities, with their default units."""
        return dict.fromkeys(cls.components + cls.primitives, "") | dict(cls.units)

    def observe(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        """The quantities other than the components, each (...)."""
        return {}

    def average(self, values: Mapping[str, Tensor], axis: int) -> dict[str, Tensor]:
        """What a sensor reports of quantities that vary along an axis, within its interval."""
        return {name: value.mean(axis) for name, value in values.items()}

    def infer(self, readings: Mapping[str, Tensor]) -> Tensor:
        """The state that best explains these readings, which may lack some quantities."""
        like = next(iter(readings.values()))
        return join(*(readings.get(name, like * 0) for name in self.components))

    def limits(self, quantity: str) -> tuple[float, float]:
        """The least and most that a quantity can be. Bands and guided fields are kept within them."""
        return -float("inf"), float("inf")

    def reconcile(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Make physical, and consistent with each other, quantities that an estimator had a part in."""
        return {name: value.clamp(*self.limits(name)) for name, value in values.items() if name in self.quantities()}

    def calibrate(self, observations: Observations) -> Self:
        """A copy with its learned parameters fitted to the readings. Training refines those left in `learn`."""
        return self

    def determined(self, observations: Observations) -> set[str]:
        """The quantities and learned parameters that these readings can determine. No others are reported."""
        return {*self.quantities(), *self.learn}

    # Numerics

    def derivatives(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """df/du (..., components, components) and df/dx at a fixed state (..., components), by autograd.

        Each state's flux depends on that state alone, so one reverse pass gives a row of every Jacobian.
        """
        import torch

        values, pull = torch.func.vjp(self.flux, u, point.expand(*u.shape[:-1], 2))[:2]
        rows = [pull(e.expand_as(values)) for e in torch.eye(u.shape[-1], dtype=u.dtype, device=u.device)]
        return torch.stack([by_u for by_u, _ in rows], -2), torch.stack([by_point[..., 0] for _, by_point in rows], -1)

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """The slowest and fastest wave speeds at u, each (..., 1).

        The default takes the Jacobian's trace and that of its square, which fix the mean and variance of its real
        eigenvalues. That is exact for one or two components and a bound for more (Samuelson's inequality).
        """
        n, (jacobian, _) = u.shape[-1], self.derivatives(u, point)
        if n == 1:
            return jacobian[..., 0], jacobian[..., 0]
        mean = jacobian.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True)
        variance = (jacobian * jacobian.mT).sum((-2, -1))[..., None] / n - mean**2
        reach = ((n - 1) * variance).clamp(min=1e-30).sqrt()
        return mean - reach, mean + reach

    def speeds_between(self, left: Tensor, right: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds on the wave speeds over the whole interval between two states, each (..., 1)."""
        if self.convex:
            (a, b), (c, d) = self.speeds(left, point), self.speeds(right, point)
            return a.minimum(c), b.maximum(d)
        import torch

        share = torch.linspace(0, 1, 6, dtype=left.dtype, device=left.device).view(-1, *[1] * left.ndim)
        slow, fast = self.speeds(left + share * (right - left), point)
        return slow.amin(0), fast.amax(0)

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """The flux through a face between two states. The default is Harten, Lax and van Leer's."""
        slow, fast = self.speeds_between(left, right, point)
        slow, fast = slow.clamp(max=-1e-12), fast.clamp(min=1e-12)
        share = slow / (slow - fast)
        return self.flux(left, point).lerp(self.flux(right, point) - fast * (right - left), share)

    def exact(self, initial: Steps, ends: Sequence[Steps | None], t: np.ndarray, x: np.ndarray) -> np.ndarray | None:
        """The state (len(t), len(x), components) from piecewise-constant data, or None if there is no formula.

        Time starts at zero. `ends` are the ghost states left and right; None is an open end.
        """
        return None

    # Used by vsrx

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        fields = cls.__pydantic_fields__  # type: ignore[attr-defined]
        return {name: m for name, info in fields.items() for m in info.metadata if isinstance(m, Parameter)}

    def interval(self, name: str) -> tuple[float, float]:
        """Where a learned parameter is kept."""
        if name in self.bounds:
            return self.bounds[name]
        limits, values = self.parameters()[name], _numbers(getattr(self, name))
        size = max(map(abs, values)) or 1.0
        low = min(values) / 4 if limits.low >= 0 else -4 * size
        return max(low, limits.low), min(4 * size, limits.high)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        vars(other).update(values)
        return other

    def on(self, like: Tensor) -> Self:
        """A copy whose vector parameters are tensors of this dtype and device."""
        values = {name: getattr(self, name) for name in self.parameters()}
        return self.with_values({name: _tensor(v, like) for name, v in values.items() if not isinstance(v, float)})

    def read(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        """Every quantity at a state."""
        return dict(zip(self.components, u.unbind(-1), strict=True)) | self.observe(u, point)


def _tensor(values: Any, like: Tensor) -> Tensor:
    import torch

    return torch.as_tensor(values, dtype=like.dtype, device=like.device)


def _numbers(value: float | tuple[float, ...]) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,)
