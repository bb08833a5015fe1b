"""The vanishing stacked residual PINN: its network, residuals, loss and loop."""
