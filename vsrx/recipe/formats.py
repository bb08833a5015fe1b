"""The recipes that older run folders hold."""

from typing import Any


def upgraded(recipe: dict[str, Any]) -> dict[str, Any]:
    """Format 1 filled in `residual.variation` for the scheme, which has no such option."""
    if isinstance(residual := recipe.get("residual"), dict) and residual.get("name") == "scheme":
        residual.pop("variation", None)
    return recipe
