"""Record a function's work on a GPU as a CUDA graph, and replay it for as long as it reads the same tensors.

Python takes several times as long to start a small kernel as the GPU takes to run it. A replay starts them all at once.
Recording costs about as much as a call, so it is simply done again whenever something has changed.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


def signature(held: Any) -> list[Any]:
    """Of nested tensors and plain values. It stays the same while tensors only change in place."""
    return [(v.data_ptr(), v.shape, v.requires_grad) if isinstance(v, Tensor) else v for v in tree_leaves(held)]


class Replay:
    def __init__(self, device: torch.device, *generators: torch.Generator) -> None:
        """Each replay draws from these generators as they then stand."""
        self.device, self.generators = device, generators
        self.graph: torch.cuda.CUDAGraph | None = None
        self.refused = False  # whether the function cannot be recorded, and so is called each time
        self._seen: list[Any] | None = None
        self._recorded: tuple[list[Tensor], Any] | None = None  # where the graph reads and writes

    def __call__(self, function: Callable[..., Any], held: Any, *arguments: Tensor) -> Any:
        """`function(*arguments)`, as nested tensors. `held` is all else that it reads, and that may have been replaced.

        The first call after a change is an ordinary one, so what is replaced at every call is never recorded.
        """
        if (now := [*signature(held), *(argument.shape for argument in arguments)]) != self._seen:
            self._seen, self._recorded = now, None
        elif not (self._recorded or self.refused):
            self._record(function, [argument.clone() for argument in arguments])
        if not (self.graph and self._recorded):
            with _on(self.device, "recording"):  # autograd remembers each weight's stream
                return function(*arguments)
        places, results = self._recorded
        for place, argument in zip(places, arguments, strict=True):
            place.copy_(argument)
        self.graph.replay()
        return tree_map_only(Tensor, torch.clone, results)  # the next replay writes over them

    def _record(self, function: Callable[..., Any], places: list[Tensor]) -> None:
        if not self.graph:
            torch.cuda.empty_cache()  # the memory of earlier fits' graphs is not reused otherwise
        graph, previous = torch.cuda.CUDAGraph(), self.graph
        with _on(self.device, "recording"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
            for generator in self.generators:
                graph.register_generator_state(generator)
            try:
                with _recording(graph, previous):
                    results = function(*places)
                self.graph, self._recorded = graph, (places, results)
                return
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.refused, reason = True, str(error).splitlines()[0]
        warnings.warn(f"training will be slower, since its step cannot be a CUDA graph: {reason}", stacklevel=1)


@contextmanager
def _recording(graph: torch.cuda.CUDAGraph, previous: torch.cuda.CUDAGraph | None) -> Iterator[None]:
    """In the previous graph's memory. A wait for the GPU raises before it can spoil the stream."""
    with ExitStack() as stack:
        if gc.isenabled():  # freeing another graph would spoil it too
            gc.disable()
            stack.callback(gc.enable)
        graph.capture_begin(previous.pool() if previous else None, capture_error_mode="thread_local")
        stack.callback(graph.capture_end)
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("error")
        yield


@contextmanager
def beside(function: Callable[[], Any], device: torch.device) -> Iterator[Any]:
    """The function's result, for use after the block. In a graph the two run side by side."""
    if device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
        yield function()
        return
    main = torch.cuda.current_stream(device)
    with _on(device, "branch"):
        result = function()
        with torch.cuda.stream(main):
            yield result


@contextmanager
def _on(device: torch.device, purpose: str) -> Iterator[None]:
    """Another stream, which begins where the present one has got to, and which that then waits for."""
    main, other = torch.cuda.current_stream(device), _stream(device, purpose)
    other.wait_stream(main)
    try:
        with torch.cuda.stream(other):
            yield
    finally:
        main.wait_stream(other)


@cache
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """Always the same, since memory is reused only within a stream."""
    return torch.cuda.Stream(device)
