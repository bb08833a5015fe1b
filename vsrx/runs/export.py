"""Write a run's module as an ONNX model or a `torch.export` program, for any number of points."""

import io
import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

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
        model = as_onnx(program, list(module.factors))
    model.model.metadata_props.update({key: json.dumps(value) for key, value in described.items()})
    return bytes(model.model_proto.SerializeToString())


def as_onnx(program: torch.export.ExportedProgram, outputs: list[str]) -> torch.onnx.ONNXProgram:
    for node in program.graph.nodes:
        # The exporter fails on a clamp that has an integer for one bound and a float for the other.
        if node.target in (aten.clamp.default, aten.clip.default) and node.meta["val"].is_floating_point():
            node.args = tuple(float(value) if isinstance(value, int) else value for value in node.args)
    model = torch.onnx.export(
        program,
        input_names=["points"],
        output_names=outputs,
        opset_version=OPSET,
        custom_translation_table={aten.bucketize.Tensor: _bisected},
        verbose=False,
    )
    assert model
    shape = model.model.graph.inputs[0].shape
    assert shape
    model.rename_axes({str(shape[0]): "N"})
    return model


def _bisected(values: Any, edges: Any, out_int32: bool = False, right: bool = False) -> Any:
    """`torch.bucketize`, for which ONNX has no operator."""
    import onnxscript

    op: Any = onnxscript.opset20
    halvings = (size := edges.shape[0]).bit_length()
    padded = op.Pad(edges, [1, 2**halvings - 1 - size], op.CastLike(math.nan, edges))  # which nothing is above
    count = op.Cast(op.Less(values, values), to=onnxscript.INT64.dtype)
    for power in reversed(range(halvings)):
        further = op.Add(count, 2**power)
        count = op.Where((op.LessOrEqual if right else op.Less)(op.Gather(padded, further), values), further, count)
    return count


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
