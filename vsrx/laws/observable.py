"""What sensors see of a law's state. By default they read its components, and nothing else."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor


def join(*components: Tensor) -> Tensor:
    """Stack components (...) into a state (..., components), keeping each contiguous so that arithmetic is quick."""
    import torch

    return torch.stack(components).movedim(0, -1)


class Observable:
    components: ClassVar[tuple[str, ...]] = ("u",)  # the conserved quantities
    primitives: ClassVar[tuple[str, ...]] = ()  # the quantities that describe a state to a person, if not those
    units: ClassVar[Mapping[str, str]] = {}  # every observable quantity's default unit; absent means none
    directed: ClassVar[tuple[str, ...]] = ()  # the components that change sign in a mirror, as at a wall
    levels: ClassVar[tuple[str, ...]] = ()  # quantities that stay smooth where the components follow a bed
    extensive: ClassVar[tuple[str, ...]] = ()  # quantities that grow with a link's width
    headline: ClassVar[str] = ""  # the quantity that reports lead with, where sensors read it

    def quantities(self) -> dict[str, str]:
        """The observable quantities, with their default units."""
        return dict.fromkeys(self.components + self.primitives, "") | dict(self.units)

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

    def state(self, readings: Mapping[str, Tensor], point: Tensor) -> Tensor:
        """`infer`, for a law in which that depends on the place."""
        return self.infer(readings)

    def imposable(self) -> tuple[str, ...]:
        """The quantities that can be given at an end."""
        return self.components + self.primitives + self.levels

    def impose(self, u: Tensor, given: Mapping[str, Tensor], point: Tensor, outward: int) -> Tensor:
        """The state beyond an end that has these quantities, and is otherwise like the state u within."""
        read, names = self.read(u, point), self.primitives or self.components
        names = names if set(given) <= set(names) or not set(given) <= set(self.components) else self.components
        return self.state({name: read[name] for name in names} | dict(given), point)

    def limits(self, quantity: str) -> tuple[float, float]:
        """The least and most that a quantity can be. Bands and guided fields are kept within them."""
        return -float("inf"), float("inf")

    def read(self, u: Tensor, point: Tensor) -> dict[str, Tensor]:
        """Every quantity at a state."""
        return dict(zip(self.components, u.unbind(-1), strict=True)) | self.observe(u, point)
