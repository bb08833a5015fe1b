"""Errors, limits, units and files; the plugin contract and the registry."""
