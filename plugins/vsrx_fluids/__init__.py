"""Conservation laws of fluids."""

import vsrx
from vsrx_fluids.euler import Euler
from vsrx_fluids.scalar import Advection, BuckleyLeverett, Burgers, Kpp
from vsrx_fluids.shallow_water import ShallowWater


def register(add: vsrx.Add) -> None:
    add("advection", Advection)
    add("burgers", Burgers)
    add("kpp", Kpp)
    add("buckley-leverett", BuckleyLeverett)
    add("shallow-water", ShallowWater)
    add("euler", Euler)
