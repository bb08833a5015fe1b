"""Carry a value and its derivatives forward through tanh layers, with a hand-written backward pass.

A jet is a tuple of (N, features) tensors: (h,), (h, h_x, h_t) or (h, h_x, h_t, h_xx). One forward pass gives all that
the strong residual needs, and one ordinary backward pass gives its gradient: there is no nested autograd.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Jet = tuple[Tensor, ...]


class _Tanh(torch.autograd.Function):
    """y = tanh(z) on a jet of 2z. Its gradient is written in the outputs, which the next layer keeps anyway."""

    @staticmethod
    def forward(ctx: Any, twice: Tensor, *derivatives: Tensor) -> Jet:
        y = twice.sigmoid().mul_(2).sub_(1)  # several times quicker than torch's tanh on a CPU
        out = [y]
        if derivatives:
            slope = _half_slope(y)
            out += [slope * d for d in derivatives]
        if len(derivatives) == 3:
            out[3] = out[3].addcmul(y * out[1], derivatives[0], value=-1)
        ctx.save_for_backward(*out)
        return tuple(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Jet:
        y, *outs = ctx.saved_tensors
        slope = _half_slope(y)
        back = [slope * g for g in grads]
        if outs:
            along = grads[1] * outs[0]
            for g, out in zip(grads[2:], outs[1:], strict=True):
                along = along.addcmul(g, out)
            back[0] = back[0].addcmul(y, along, value=-1)
        if len(outs) == 3:
            bend = grads[3] * outs[0]
            back[0] = back[0].addcmul(bend, outs[0], value=-1)
            back[1] = back[1].addcmul(bend, y, value=-2)
        return tuple(back)


def _half_slope(y: Tensor) -> Tensor:
    return torch.addcmul(y.new_full((), 0.5), y, y, value=-0.5)


def _affine(jet: Jet, matrix: Tensor) -> Jet:
    weight, bias = matrix.T.split(matrix.shape[1] - 1)
    return (torch.addmm(bias, jet[0], weight), *(d @ weight for d in jet[1:]))


def perceptron(jet: Jet, layers: Sequence[Tensor]) -> Jet:
    """Apply layers, each a matrix (outputs, inputs + 1) whose last column is the bias, with tanh between them."""
    for matrix in layers[:-1]:
        jet = _Tanh.apply(*_affine(jet, 2 * matrix))
    return _affine(jet, layers[-1])
