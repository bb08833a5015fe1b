"""Each plot of the report, as a function from a run to a Matplotlib figure, and the parts that they are made of."""

from vsrx.reports.figures import canvas, field, image, mass_balance, profiles, stacks, time_axis, training

__all__ = ["canvas", "field", "image", "mass_balance", "profiles", "stacks", "time_axis", "training"]
