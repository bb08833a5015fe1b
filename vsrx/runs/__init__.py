"""A run: its plan of fits, its folder and its predictions."""
