"""Where and when a law holds, and its cells."""
