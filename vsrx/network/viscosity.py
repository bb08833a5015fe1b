"""The vanishing viscosity."""

from vsrx.recipe.settings import Viscosity


def schedule(settings: Viscosity, blocks: int) -> list[float]:
    """Eq. 5: gamma_i = gamma_init (1 - (i / n)^p), ending at the final viscosity instead of zero."""
    if blocks == 0:
        return [settings.final]
    span = max(settings.initial - settings.final, 0)
    return [settings.final + span * (1 - (i / blocks) ** settings.power) for i in range(blocks + 1)]
