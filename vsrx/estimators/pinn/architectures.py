"""What the stacked network is made of. The stacking itself (eq. 4) is the same for every architecture."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field, PositiveFloat

from vsrx.base import limits
from vsrx.base.components import Component
from vsrx.base.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from vsrx.geometry.domain import Domain


class Architecture(Component):
    """Each method is optional, and with none this is the paper's tanh perceptron.

    A module maps rows (N, inputs) to (N, outputs), each row by itself, and is kept in evaluation mode. It is built
    under a seed, so torch's own initialisers are repeatable. A run saves its `state_dict`.
    """

    kind: ClassVar[str] = "architecture"

    def block(self, inputs: int, hidden: list[int], outputs: int) -> nn.Module | None:
        """A residual block, from the features and the stack before it to a correction. None is the tanh perceptron."""
        return None

    def base(self, inputs: int, hidden: list[int], outputs: int) -> nn.Module | None:
        """The first stack, which by default is built like a block."""
        return self.block(inputs, hidden, outputs)

    def features(self, inputs: int) -> nn.Module | None:
        """What every stack takes in place of the coordinates. Those are on [-1, 1] with time last, and one that is
        periodic comes as its cosine and sine."""
        return None

    def constrain(self, u: Tensor, points: Tensor, domain: Domain) -> Tensor:
        """A stack's state (N, components), in SI units, made to obey a hard constraint. The points (N, axes) are on the
        unit box, and `domain.from_unit` gives them in SI."""
        return u


class Perceptron(Architecture):
    """Dense layers, as wide as `[network]` says."""

    activation: Literal["tanh", "sin", "gelu", "silu"] = "tanh"
    """Only `tanh` has the fast derivatives."""
    fourier: Annotated[int, Field(ge=0, le=limits.WIDTH // 2)] = 0
    """Random frequencies, whose sines and cosines join the coordinates (Tancik and others)."""
    fourier_scale: PositiveFloat = 2.0
    """Their standard deviation, in waves across the domain."""

    def block(self, inputs: int, hidden: list[int], outputs: int) -> nn.Module | None:
        from vsrx.estimators.pinn.modules import Dense

        return None if self.activation == "tanh" else Dense([inputs, *hidden, outputs], self.activation)

    def features(self, inputs: int) -> nn.Module | None:
        from vsrx.estimators.pinn.modules import FourierFeatures

        return FourierFeatures(inputs, self.fourier, self.fourier_scale) if self.fourier else None


class ModifiedMlp(Perceptron):
    """Wang, Teng and Perdikaris's modified MLP, in which each hidden layer gates two encodings of the input."""

    activation: Literal["tanh", "sin", "gelu", "silu"] = "tanh"
    """Of every layer."""

    def block(self, inputs: int, hidden: list[int], outputs: int) -> nn.Module:
        from vsrx.estimators.pinn.modules import Gated

        if len(set(hidden)) > 1:
            raise InputError(f"the modified MLP needs hidden layers of one width, not {hidden}")
        return Gated([inputs, *hidden, outputs], self.activation)
