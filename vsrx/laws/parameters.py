"""Named, bounded parameters, which an estimator may learn."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from vsrx.base.components import Component
from vsrx.base.errors import nearest

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Parameter:
    """Marks an option as a physical parameter: `gravity: Annotated[float, Parameter(0, unit="m/s^2")] = 9.81`.

    Its value lies strictly between `low` and `high`. A recipe gives it in SI units or as text such as "100 km/h",
    and may name it under `learn`; it is then a tensor inside the flux's methods. Reports show it in `unit`.
    """

    low: float = -float("inf")
    high: float = float("inf")
    unit: str = ""
    optional: bool = False  # whether it may be zero, which turns off what it stands for

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_wrap_validator_function(self._validate, handler(source))

    def _validate(self, value: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, str):
            from vsrx.base.units import amount

            value = amount(value, self.unit)
        value = validate(value)
        if not all(self.low < v < self.high or (self.optional and v == 0) for v in _numbers(value)):
            raise ValueError(f"must lie between {self.low:g} and {self.high:g}")
        return value


class Parameterised(Component):
    """A component with options that are marked as a `Parameter`."""

    learn: tuple[str, ...] = ()
    """Parameters to learn from the data, starting at their given values."""
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Bounds on learned parameters, in SI units. By default the search starts within a factor of four of the
    given value, and may go twice as far."""

    def __post_init__(self) -> None:
        for name in (*self.learn, *self.bounds):
            if name not in self.parameters():
                raise ValueError(f"{name!r} is not a parameter of this flux. {nearest(name, self.parameters())}")
            if self.parameters()[name].optional and getattr(self, name) == 0:
                raise ValueError(f"{name} is to be learned, so it needs a start other than zero")
        for name, (low, high) in self.bounds.items():
            if not all(low < value < high for value in _numbers(getattr(self, name))):
                raise ValueError(f"{name} must start between its bounds, {low:g} and {high:g}")

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        fields = cls.__pydantic_fields__  # type: ignore[attr-defined]
        return {name: m for name, info in fields.items() for m in info.metadata if isinstance(m, Parameter)}

    def interval(self, name: str, factor: float = 4) -> tuple[float, float]:
        """A learned parameter's bounds, or else the values within a factor of its start."""
        if name in self.bounds:
            return self.bounds[name]
        limits, values = self.parameters()[name], _numbers(getattr(self.plain(), name))
        size = max(map(abs, values), default=0) or 1.0
        low = min(values, default=0) / factor if limits.low >= 0 else -factor * size
        return max(low, limits.low), min(factor * size, limits.high)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        vars(other).update(values)
        return other

    def on(self, like: Tensor) -> Self:
        """A copy whose vector parameters are tensors of this dtype and device."""
        import torch

        vectors = {name: v for name in self.parameters() if not isinstance(v := getattr(self, name), float)}
        return self.with_values({n: torch.as_tensor(v, dtype=like.dtype).to(like) for n, v in vectors.items()})

    def plain(self) -> Self:
        """A copy whose parameters are numbers again, and free of the bounds that they may have reached."""
        values = {name: v.tolist() for name in self.parameters() if hasattr(v := getattr(self, name), "tolist")}
        return self.with_values({n: tuple(v) if isinstance(v, list) else v for n, v in values.items()} | {"bounds": {}})


def _numbers(value: float | tuple[float, ...]) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,)
