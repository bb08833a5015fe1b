"""The stacked network that takes readings as its input, trained on scenarios that the solver draws."""
