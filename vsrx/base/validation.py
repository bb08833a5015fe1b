"""Settings that are not valid, explained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from vsrx.base.errors import InputError, nearest


@contextmanager
def explained(model: type, where: str = "") -> Iterator[None]:
    """Turn pydantic's first complaint into one sentence that names the key."""
    try:
        yield
    except ValidationError as failure:
        errors = failure.errors()
        error = next((e for e in errors if e["type"] in ("extra_forbidden", "unexpected_keyword_argument")), errors[0])
        path, keys = _walk(model, error["loc"])
        key = ".".join(filter(None, (where, *path)))
        if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            message = f"unknown key {key!r}. {nearest(path[-1], keys)}"
        elif error["type"] == "missing":
            message = f"{key} is missing"
        elif error["type"] == "literal_error":
            choices = [word.strip("'") for word in error["ctx"]["expected"].replace(" or ", ", ").split(", ")]
            message = f"{key} cannot be {error['input']!r}. {nearest(error['input'], choices)}"
        elif error["type"] == "value_error":
            message = f"{key}: {error['ctx']['error']}"
        else:
            message = f"{key} cannot be {error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}"
        raise InputError(message) from None


def _walk(model: type, location: Sequence[int | str]) -> tuple[list[str], list[str]]:
    """An error's location without pydantic's tags for union members, and the valid keys where it ends."""
    path: list[str] = []
    models, keys = [model], []
    for depth, part in enumerate(map(str, location)):
        tagged = [m for m in models if m.__name__ == part]
        if tagged:
            models = tagged
            continue
        fields = {name: f for m in models for name, f in getattr(m, "__pydantic_fields__", {}).items()}
        if part in fields:
            models = list(_models_in(fields[part].annotation))
        elif depth and (part in ("number", "float", "bool", "str") or "[" in part or part.startswith("constrained-")):
            continue
        keys = list(fields)
        path.append(part)
    return path, keys


def _models_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
