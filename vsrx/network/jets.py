"""Carry a value and its derivatives forward through a tanh perceptron, with a hand-written backward pass.

A jet is a sequence of (N, features) tensors: (h,), (h, h_x, h_t) or (h, h_x, h_t, h_xx). One forward pass gives all
that the strong residual needs, and one backward pass gives its gradient: there is no nested autograd.
A layer is one matrix (outputs, inputs + 1), whose last column is the bias.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Jet = Sequence[Tensor]
NARROW = 8
_through_tanh = torch.ops.aten.tanh_backward.default  # (v, y) -> v (1 - y^2), in one pass


def perceptron(jet: Jet, layers: Sequence[Tensor]) -> Jet:
    """The layers with tanh between them. It can be differentiated once."""
    return _Perceptron.apply(len(jet), *jet, *layers)


def plain_perceptron(jet: Jet, layers: Sequence[Tensor]) -> Jet:
    """The same on a value alone, in ordinary operations, for callers that nest autograd."""
    (h,) = jet
    for depth, layer in enumerate(layers):
        h = torch.nn.functional.linear(h.tanh() if depth else h, layer[:, :-1], layer[:, -1])
    return (h,)


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, length: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        jet, layers = tensors[:length], tensors[length:]
        inputs: list[Tensor] = []
        for depth, layer in enumerate(layers, 1):
            inputs += jet
            weight, bias = layer[:, :-1].T, layer[:, -1].contiguous()
            derivatives = [_product(d, weight) for d in jet[1:]]
            if depth == len(layers):
                jet = (torch.addmm(bias, jet[0], weight), *derivatives)
            else:  # tanh z = 2 sigmoid(2 z) - 1, which is several times quicker on a CPU
                y = torch.addmm(bias, jet[0], weight, beta=2, alpha=2).sigmoid_().mul_(2).sub_(1)
                jet = (y, *_tanh_derivatives(y, derivatives))
        ctx.save_for_backward(*inputs, *layers)
        return jet

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        length, saved = len(grads), ctx.saved_tensors
        layers, by_layer = saved[-(len(saved) // (length + 1)) :], []
        for depth in reversed(range(len(layers))):
            inputs, weight = saved[depth * length : (depth + 1) * length], layers[depth][:, :-1]
            by_weight = _product(grads[0].T, inputs[0])
            for grad, h in zip(grads[1:], inputs[1:], strict=True):
                by_weight = by_weight + _product(grad.T, h)
            by_layer.append(torch.cat([by_weight, grads[0].sum(0)[:, None]], 1))
            grads = tuple(_product(grad, weight) for grad in grads)
            if depth:
                grads = _tanh_gradients(inputs, grads)
        return None, *grads, *reversed(by_layer)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, which BLAS does slowly for the narrow first and last layers."""
    if torch.compiler.is_compiling() and a.shape[1] < NARROW:  # a short sum, which fuses with what follows
        return (a[:, :, None] * b).sum(1)
    return (b.T @ a.T).T if b.shape[1] < NARROW else a @ b


def _tanh_derivatives(y: Tensor, z: Jet) -> Jet:
    """With s = 1 - y^2:  y_x = s z_x,  y_t = s z_t,  y_xx = s z_xx - 2 y y_x z_x."""
    out = [_through_tanh(d, y) for d in z]
    if len(z) == 3:
        out[2] = out[2].addcmul_(y * out[0], z[0], value=-2)
    return out


def _tanh_gradients(jet: Jet, grads: Jet) -> tuple[Tensor, ...]:
    """The gradient in z's jet, written in y's jet, which the next layer keeps anyway."""
    y, *derivatives = jet
    back = [_through_tanh(grad, y) for grad in grads]
    if derivatives:
        along = grads[1] * derivatives[0]
        for grad, derivative in zip(grads[2:], derivatives[1:], strict=True):
            along = along.addcmul_(grad, derivative)
        back[0] = back[0].addcmul_(y, along, value=-2)
    if len(derivatives) == 3:
        bend = grads[3] * derivatives[0]
        back[0] = back[0].addcmul_(bend, derivatives[0], value=-2)
        back[1] = back[1].addcmul_(bend, y, value=-4)
    return tuple(back)
