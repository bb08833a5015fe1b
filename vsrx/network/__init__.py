"""The stacked residual network."""
