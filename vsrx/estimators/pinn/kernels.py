"""A tanh perceptron's jet on a GPU, with one Triton kernel for each layer and one for its gradient.

The layers are so narrow that ordinary operations spend their time starting kernels and moving activations. Here the
whole jet is carried forward, and only each layer's output z is kept. With h = tanh z and s = 1 - h^2,

    h_x = s z_x,    h_t = s z_t,    h_xx = s (z_xx - 2 h z_x^2)

A jet is one tensor (length, points, features). Hidden features are padded with zeros to a power of two.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

ROWS, WARPS = 64, 4  # points and warps in a tile
SIZES = ["points", "inputs", "outputs", "offset", "total"]  # no kernel is compiled anew for these


@triton.jit
def _product(a: tl.tensor, b: tl.tensor, onto: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, onto, input_precision="tf32x3")  # three passes of the tensor cores keep float32's accuracy


@triton.jit
def _tile(points: tl.tensor, width: tl.tensor, PADDED: tl.constexpr, BARE: tl.constexpr, ROWS: tl.constexpr) -> tuple:
    """This program's places in one part of a jet, which of them exist, and how far apart the parts are."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    if BARE:
        return rows * width + columns, (rows < points) & (columns < width), points * width
    else:
        return rows * PADDED + columns, tl.broadcast_to(rows < points, (ROWS, PADDED)), points * PADDED


@triton.jit
def _value(places: tl.tensor, read: tl.tensor, FIRST: tl.constexpr) -> tl.tensor:
    """What enters a layer: h, or the perceptron's input."""
    z = tl.load(places, read, 0.0)
    if not FIRST:
        z = 2 * tl.sigmoid(2 * z) - 1
    return z


@triton.jit
def _derivative(
    places: tl.tensor, read: tl.tensor, apart: tl.tensor, part: tl.tensor, h: tl.tensor, FIRST: tl.constexpr
) -> tl.tensor:
    """That value's, in x, t or xx for parts 1, 2 and 3."""
    d = tl.load(places + part * apart, read, 0.0)
    if not FIRST:
        if part == 3:
            z_x = tl.load(places + apart, read, 0.0)
            d -= 2 * h * z_x * z_x
        d *= 1 - h * h
    return d


@triton.jit(do_not_specialize=SIZES[:3])
def _forward(
    below: tl.tensor,
    matrix: tl.tensor,
    above: tl.tensor,
    gain: tl.tensor,
    points: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FIRST: tl.constexpr,
    LAST: tl.constexpr,
    LENGTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """`below` is the previous layer's z, or the perceptron's input. `above` gets this layer's."""
    source, read, before = _tile(points, inputs, IN, FIRST, ROWS)
    target, written, after = _tile(points, outputs, OUT, LAST, ROWS)
    i, o = tl.arange(0, IN)[:, None], tl.arange(0, OUT)[None, :]
    weight = gain * tl.load(matrix + o * (inputs + 1) + i, (i < inputs) & (o < outputs), 0.0)
    bias = gain * tl.load(matrix + o * (inputs + 1) + inputs, o < outputs, 0.0)

    h = _value(below + source, read, FIRST)
    tl.store(above + target, _product(h, weight, None) + bias, written)
    for part in range(1, LENGTH):
        d = _derivative(below + source, read, before, part, h, FIRST)
        tl.store(above + part * after + target, _product(d, weight, None), written)


@triton.jit(do_not_specialize=SIZES)
def _backward(
    below: tl.tensor,
    matrix: tl.tensor,
    by_above: tl.tensor,
    by_below: tl.tensor,
    by_matrices: tl.tensor,
    gain: tl.tensor,
    points: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    offset: tl.tensor,
    total: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FIRST: tl.constexpr,
    LAST: tl.constexpr,
    LENGTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A tile has two programs, since one's registers cannot hold both gradients.

    It has its own row of `by_matrices`, so that the sum over tiles is the same in every run.
    """
    source, read, before = _tile(points, inputs, IN, FIRST, ROWS)
    target, written, after = _tile(points, outputs, OUT, LAST, ROWS)
    i, o = tl.arange(0, IN)[None, :], tl.arange(0, OUT)[:, None]
    h = _value(below + source, read, FIRST)
    if tl.program_id(1):
        own = by_matrices + tl.program_id(0) * total + offset + o * (inputs + 1)
        pulled = tl.load(by_above + target, written, 0.0)
        tl.store(own + inputs, gain * tl.sum(pulled, 0)[:, None], o < outputs)
        by_weight = _product(tl.trans(pulled), h, None)
        for part in range(1, LENGTH):
            d = _derivative(below + source, read, before, part, h, FIRST)
            by_weight = _product(tl.trans(tl.load(by_above + part * after + target, written, 0.0)), d, by_weight)
        tl.store(own + i, gain * by_weight, (i < inputs) & (o < outputs))
    else:
        weight = gain * tl.load(matrix + o * (inputs + 1) + i, (i < inputs) & (o < outputs), 0.0)
        by_z, bent = tl.zeros_like(h), tl.zeros_like(h)
        for turn in range(LENGTH):  # backwards, since each part adds to the gradients in those before it
            k = LENGTH - 1 - turn
            by_part = _product(tl.load(by_above + k * after + target, written, 0.0), weight, None)
            if not FIRST:
                slope = 1 - h * h
                by_part *= slope
                if k == 0:
                    by_part += by_z
                else:
                    by_z -= 2 * h * tl.load(below + k * before + source, read, 0.0) * by_part
                    if LENGTH == 4:
                        if k == 3:
                            z_x = tl.load(below + before + source, read, 0.0)
                            by_z += (4 * h * h - 2 * slope) * z_x * z_x * by_part
                            bent = 4 * h * z_x * by_part
                        elif k == 1:
                            by_part -= bent
            tl.store(by_below + k * before + source, by_part, read)


def _shape(jet: Tensor, matrices: Sequence[Tensor], depth: int) -> dict[str, Any]:
    """All that either kernel is told of a layer's size."""
    outputs, inputs = len(matrices[depth]), matrices[depth].shape[1] - 1
    wide_in, wide_out = (max(16, 1 << (width - 1).bit_length()) for width in (inputs, outputs))
    sizes = {"points": jet.shape[1], "inputs": inputs, "outputs": outputs, "IN": wide_in, "OUT": wide_out}
    place = {"FIRST": depth == 0, "LAST": depth == len(matrices) - 1, "LENGTH": len(jet)}
    return sizes | place | {"ROWS": ROWS, "num_warps": WARPS, "num_stages": 1}


class Perceptron(torch.autograd.Function):
    """Of a jet, each layer's gain, and each layer's matrix with the bias as its last column."""

    @staticmethod
    def forward(ctx: Any, jet: Tensor, gains: Sequence[float], *matrices: Tensor) -> Tensor:
        kept, ctx.gains, ctx.tiles = [jet.contiguous()], gains, -(-jet.shape[1] // ROWS)
        with torch.cuda.device_of(jet):
            for depth, (gain, matrix) in enumerate(zip(gains, matrices, strict=True)):
                shape = _shape(jet, matrices, depth)
                kept.append(jet.new_empty(*jet.shape[:2], shape["outputs" if shape["LAST"] else "OUT"]))
                _forward[ctx.tiles,](kept[-2], matrix, kept[-1], gain, **shape)
        ctx.save_for_backward(*kept[:-1], *matrices)
        return kept[-1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_above: Tensor) -> tuple[Tensor | None, ...]:
        saved, by_above = ctx.saved_tensors, by_above.contiguous()
        kept, matrices = saved[: len(ctx.gains)], saved[len(ctx.gains) :]
        sizes = [matrix.numel() for matrix in matrices]
        by_matrices = by_above.new_empty(ctx.tiles, sum(sizes))
        for depth in reversed(range(len(matrices))):
            by_below, place = torch.empty_like(kept[depth]), {"offset": sum(sizes[:depth]), "total": sum(sizes)}
            tensors = kept[depth], matrices[depth], by_above, by_below, by_matrices
            _backward[ctx.tiles, 2](*tensors, ctx.gains[depth], **place, **_shape(by_above, matrices, depth))
            by_above = by_below
        parts = by_matrices.sum(0).split(sizes)
        return by_above, None, *(part.view_as(matrix) for part, matrix in zip(parts, matrices, strict=True))
