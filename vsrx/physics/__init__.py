"""The flux interface, the finite-volume scheme and the residuals."""
