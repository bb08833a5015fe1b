"""Write a run's module as an ONNX model or a `torch.export` program, for any number of points."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from vsrx.base import limits
from vsrx.base.errors import InputError
from vsrx.runs.module import Reconstruction

SUFFIXES = (".onnx", ".pt2")
aten = torch.ops.aten
OPSET = 20  # the first whose GridSample takes a plane's three axes


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in .onnx for ONNX, or in .pt2 for a torch.export program")


def exported(module: Reconstruction, suffix: str) -> bytes:
    size = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
    limits.refuse_above(size, limits.EXPORTED, "bytes of weights to export", "Train on a shorter span, with domain.t.")
    origin, extent = torch.tensor(module.box).T
    example = (origin + extent * torch.linspace(0.2, 0.8, 5)[:, None]).float()
    described = {"axes": module.axes, "units": module.units, "start": module.start}
    with _refusing():
        program = torch.export.export(module.eval(), (example,), dynamic_shapes=[{0: torch.export.Dim("N")}])
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # with the paths of the machine that exports
        if suffix.lower() == ".pt2":
            torch.export.save(program, file := io.BytesIO(), extra_files={"vsrx.json": json.dumps(described)})
            return file.getvalue()
        model = torch.onnx.export(
            program.run_decompositions({aten.bucketize.Tensor: _bisected, aten.clamp.default: _clamped}),
            input_names=["points"],
            output_names=list(module.factors),
            opset_version=OPSET,
            verbose=False,
        )
    assert model
    model.rename_axes({model.model.graph.inputs[0].shape[0]: "N"})
    model.model.metadata_props.update({key: json.dumps(value) for key, value in described.items()})
    return bytes(model.model_proto.SerializeToString())


def _bisected(values: Tensor, edges: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """`torch.bucketize`, for which ONNX has no operator."""
    count = torch.zeros_like(values, dtype=torch.int64)
    for power in reversed(range(len(edges).bit_length())):
        further = count + 2**power
        edge = edges[(further - 1).clamp(max=len(edges) - 1)]
        count = further.where((further <= len(edges)) & (edge <= values if right else edge < values), count)
    return count


def _clamped(values: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    """`torch.clamp`, on which the exporter fails if one bound is an integer and the other is not."""
    values = values if low is None else values.maximum(values.new_full((), low))
    return values if high is None else values.minimum(values.new_full((), high))


@contextmanager
def _refusing() -> Iterator[None]:
    """Turn the exporter's failure into one message, and keep its remarks to itself."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        cause = error.__cause__ or error
        reason = f"{type(cause).__name__}: {str(cause).strip().partition('\n')[0]}"
        raise InputError(
            f"this run cannot be exported, since its flux or its architecture does what torch cannot trace ({reason})"
        ) from error
    finally:
        logging.disable(before)
