"""The finite-volume solver, and scenarios for it to solve."""
