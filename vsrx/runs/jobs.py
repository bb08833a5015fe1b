"""A job is a function that fills a folder, in whichever process it is given to."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from vsrx.base.errors import TrainingError, VsrxError
from vsrx.base.process import own_environment, own_torch
from vsrx.base.registry import naming_plugins, receive, registry
from vsrx.problem.workspace import Watcher, Workspace

_one_at_a_time = threading.RLock()  # torch's thread count and the environment belong to the whole process


@dataclass(frozen=True)
class Job:
    function: Callable[..., object]  # takes a `Workspace` and the arguments
    arguments: tuple[Any, ...]
    folder: Path
    plugins: tuple[Any, ...] = field(default_factory=lambda: registry().local())

    def perform(self, watch: Watcher, threads: int | None = 1) -> VsrxError | None:
        """Its error, if it fails. On one thread, its result does not depend on where it ran."""
        try:
            with _one_at_a_time, own_environment(), own_torch(threads), naming_plugins():
                receive(*self.plugins)
                self.function(Workspace(self.folder, watch), *self.arguments)
        except VsrxError as error:
            return error
        except MemoryError, torch.OutOfMemoryError:
            return TrainingError("out of memory. Lower train.points, train.batch or the network's size.")
        return None
