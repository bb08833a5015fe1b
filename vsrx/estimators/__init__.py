"""The stacked PINN and its classical peers."""
