"""The vanishing viscosity."""

from vsrx.recipe.settings import Viscosity

INITIAL = 0.012


def schedule(settings: Viscosity, blocks: int, viscous: bool = False) -> list[float]:
    """Eq. 5: gamma_i = gamma_init (1 - (i / n)^p), ending at the final viscosity instead of zero.

    A law that is `viscous` itself gets none added unless the recipe asks: its last stack would keep the wider shocks'
    small errors of position.
    """
    if blocks == 0:
        return [settings.final]
    default = 0.0 if viscous else INITIAL
    span = max((default if settings.initial is None else settings.initial) - settings.final, 0)
    return [settings.final + span * (1 - (i / blocks) ** settings.power) for i in range(blocks + 1)]
