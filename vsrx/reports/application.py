"""What a field of use adds to a run."""

from typing import TYPE_CHECKING, Any, ClassVar

from vsrx.base.components import Section
from vsrx.data.readers import Screening

if TYPE_CHECKING:
    from vsrx.data.observations import Observations


class Application(Screening):
    """What a field of use knows about its sensors, and what its users want from a field."""

    kind: ClassVar[str] = "application"

    def inspect(self, observations: Observations) -> list[Section]:
        return []

    def answers(self, run: Any) -> list[Section]:
        """From a `vsrx.Run`."""
        return []
