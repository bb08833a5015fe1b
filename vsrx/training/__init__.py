"""One fit: its state, step, loop and checkpoints."""
