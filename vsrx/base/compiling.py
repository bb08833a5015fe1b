"""Compile a function where the machine can, and otherwise run the same code as it is."""

from collections.abc import Callable
from typing import Any

import torch

VARIANTS = 256  # of one function in a process: each depth of each fit has its own


class Compiled:
    def __init__(self, function: Callable[..., Any], fixed_floats: bool = False, **options: Any) -> None:
        """With `fixed_floats`, other Python floats compile anew. torch cannot vary them within a `while_loop`."""
        self.plain, self.config = function, {"recompile_limit": VARIANTS, "specialize_float": fixed_floats}
        self.fast: Callable[..., Any] | None = torch.compile(function, **options)

    def __call__(self, *arguments: Any) -> Any:
        if self.fast:
            try:
                with torch._dynamo.config.patch(self.config):
                    return self.fast(*arguments)
            except torch._dynamo.exc.ShortenTraceback:  # any backend's failure: no C++ compiler, no Triton
                self.fast = None
        return self.plain(*arguments)
