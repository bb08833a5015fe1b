"""Keep vsrx and the program that hosts it out of each other's settings."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import parent_process


@contextmanager
def own_environment() -> Iterator[None]:
    """Undo whatever is done to the environment."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def own_torch(threads: int | None = None) -> Iterator[None]:
    """Make tensors on the CPU unless told otherwise: importing DeepXDE makes any GPU the default device.

    A child process takes one thread. Its siblings have the other cores, and OpenMP's threads hang after a fork.
    """
    import torch

    with ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if (threads := 1 if parent_process() else threads) and threads != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield


@contextmanager
def deferred_signals() -> Iterator[list[signal.Signals]]:
    """Collect Ctrl-C and SIGTERM, so that a step is never cut in half. A child process must die when it is told to."""
    caught: list[signal.Signals] = []
    main = threading.current_thread() is threading.main_thread() and not parent_process()
    wanted = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {s: signal.signal(s, lambda number, _: caught.append(signal.Signals(number))) for s in wanted}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
