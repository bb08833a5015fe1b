"""Values with their derivatives: a tanh perceptron's in ordinary operations, and anything else's by autograd.

A jet is (h,), (h, h_x, h_t) or (h, h_x, h_t, h_xx). One sweep back through a perceptron gives an output's gradient in
every input, and so all its first derivatives. Its second derivative is the sum of each unit's own, weighted by that
same sweep, which needs only h_x carried forward. That is three matrix products a layer, where carrying the whole jet
forward takes four.

Its tensors are (groups, features, points): a CPU's vector units then run along the points whatever the width, each
group stays in the cache, and threads share out the groups.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Jet = Sequence[Tensor]
Layer = tuple[Tensor, Tensor]  # weights (outputs, inputs) and biases (outputs, 1)
GROUP = 256


def grouped(rows: Tensor) -> Tensor:
    """(N, features) as (groups, features, points), with the last group padded."""
    size = min(GROUP, max(len(rows), 1))
    if padding := -len(rows) % size:
        rows = torch.nn.functional.pad(rows, (0, 0, 0, padding))
    return rows.unflatten(0, (-1, size)).mT


def ungrouped(groups: Tensor, count: int) -> Tensor:
    """The first `count` points, as (count, features)."""
    return groups.mT.flatten(0, 1)[:count]


class PlainLayerNorm(TorchFunctionMode):
    """torch's own has wrong derivatives beyond the second, since it takes the mean and the spread for constants."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return (_layer_norm if function is nn.functional.layer_norm else function)(*arguments, **options or {})


def _layer_norm(h: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    axes = list(range(-len(shape), 0))
    h = h - h.mean(axes, keepdim=True)
    h = h * (h.square().mean(axes, keepdim=True) + eps).rsqrt()
    return (h if weight is None else h * weight) + (0 if bias is None else bias)


def pushed(function: Callable[[Tensor], Tensor], jet: Jet) -> Jet:
    """The jet of any function of rows (N, features) that takes each by itself, by nested autograd.

    Sweeps back give the derivatives of a weighted sum of the outputs. Those are linear in the weights, so with several
    outputs one more sweep parts them, however many there are. Autograd's forward mode takes three times as long.
    """
    if len(jet) == 1:
        return (function(jet[0]),)
    (h, h_x, h_t, *h_xx), wanted = jet, torch.is_grad_enabled()
    with torch.enable_grad():
        h = h.view_as(h) if h.requires_grad else h.detach().requires_grad_()
        with PlainLayerNorm():
            value = function(h)
        weights = torch.ones_like(value, requires_grad=value.shape[1] > 1)
        gradient = _sweep(value * weights, h)
        sums = [gradient * h_x, gradient * h_t]
        sums += [_sweep(sums[0], h) * h_x + gradient * own for own in h_xx]
        found = value, *(_sweep(own, weights) if weights.requires_grad else own.sum(1, keepdim=True) for own in sums)
    return found if wanted else [part.detach() for part in found]


def _sweep(values: Tensor, leaf: Tensor) -> Tensor:
    if not values.requires_grad:
        return torch.zeros_like(leaf)
    return torch.autograd.grad(values.sum(), leaf, create_graph=True, materialize_grads=True)[0]


def perceptron(jet: Jet, layers: Sequence[Layer]) -> Jet:
    """The jet of the layers with tanh between them.

    A hidden unit holds h = sigmoid(2 z) - 1/2, which is half of tanh z and several times quicker on a CPU. The twos go
    into the weights. In terms of 2 z, its slope is s = 1/4 - h^2 and its second derivative is -2 h s.
    """
    (first, first_bias), *middle, (last, last_bias) = layers
    inner = [(2 * first, 2 * first_bias), *((4 * weight, 2 * bias) for weight, bias in middle)]
    h, last, hidden = jet[0], 2 * last, []
    for weight, bias in inner:
        h = torch.baddbmm(bias, weight.expand(len(h), -1, -1), h).sigmoid_() - 0.5
        hidden.append(h)
    value = torch.baddbmm(last_bias, last.expand(len(h), -1, -1), h)
    if len(jet) == 1:
        return (value,)

    weights, slopes = [weight.expand(len(h), -1, -1) for weight, _ in inner], [0.25 - h * h for h in hidden]
    bends = []
    if len(jet) == 4:
        along = jet[1]
        for weight, h, slope in zip(weights, hidden, slopes, strict=True):
            z_x = weight.bmm(along)
            along = slope * z_x
            bends.append(h * z_x * z_x)

    by_output = []
    for gradient in last[..., None]:
        bend: Tensor | float = 0.0
        for depth in reversed(range(len(hidden))):
            gradient = gradient * slopes[depth]
            if bends:
                bend = bend + (gradient * bends[depth]).sum(1)
            gradient = weights[depth].mT.bmm(gradient)
        derivatives = [(gradient * d).sum(1) for d in jet[1:]]
        by_output.append([*derivatives[:2], *(d - 2 * bend for d in derivatives[2:])])
    return value, *(torch.stack(outputs, 1) for outputs in zip(*by_output, strict=True))
