"""Each plot of the report, as a function from a run to a Matplotlib figure, and the parts that they are made of."""

from vsrx.reports.figures import canvas, field, image, mass_balance, profiles, stacks, time_axis, training
from vsrx.reports.maps import animation, gauges, maps

__all__ = [
    "animation",
    "canvas",
    "field",
    "gauges",
    "image",
    "maps",
    "mass_balance",
    "profiles",
    "stacks",
    "time_axis",
    "training",
]
