"""The vanishing stacked residual network (eq. 4), with readings as its input.

u_0 = N_0(readings) and u_i = u_(i-1) + |alpha_i| N_i(h_(i-1)), where h is the hidden state that gave u. Each N is a few
convolutions over tiles, dilated in time. All stacks but the last answer on half the rows and columns.
"""

import math

import torch
from torch import Tensor, nn

from vsrx.estimators.rehearsal.design import TILE

LAYERS = 8  # over all stacks
DILATIONS = 1, 2, 4, 8
PACE = 0.55  # on every weight, and so on its learning rate, so that one rate suits this network and the pointwise one
PHASES = 4  # of the last stack's nodes, in each of the others'
COARSE = TILE[0] // 2, TILE[1] // 2
BASE_GAIN, BLOCK_GAIN = 0.3, 3.0  # so that each stack starts at the same pace


class Convolution(nn.Module):
    """Over tiles (records, times, strips, channels). It is one matrix, with the bias as its last column."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, int] = (1, 1), dilation: int = 1, gain: float = 1
    ) -> None:
        super().__init__()
        self.kernel, self.dilation, self.gain = kernel, dilation, gain
        self.matrix = nn.Parameter(torch.zeros(outputs, inputs * math.prod(kernel) + 1))

    def forward(self, tiles: Tensor) -> Tensor:
        weight = (PACE * self.matrix[:, :-1]).unflatten(1, (*self.kernel, -1)).permute(0, 3, 1, 2)
        arguments = tiles.permute(0, 3, 1, 2), weight, self.matrix[:, -1].contiguous()
        padding, dilation = (self.dilation * (self.kernel[0] // 2), self.kernel[1] // 2), (self.dilation, 1)
        # On one thread torch would give a 1 x 1 kernel to a matrix product, which is half as fast.
        if tiles.is_cpu and tiles.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            return torch.mkldnn_convolution(*arguments, padding, (1, 1), dilation, 1).permute(0, 2, 3, 1)
        return torch.conv2d(*arguments, 1, padding, dilation).permute(0, 2, 3, 1)


class Stack(nn.Module):
    def __init__(self, width: int, numbers: range, components: int, alpha: float | None, last: bool) -> None:
        """`numbers` are those of its layers, among all the network's."""
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(
                Convolution(width, width, (3, 1), dilation),
                nn.SiLU(),
                Convolution(width, width, (1, 3 if dilation == 1 else 1), gain=0.3),
            )
            for dilation in (DILATIONS[number % len(DILATIONS)] for number in numbers)
        )
        nodes = math.prod(COARSE) * components
        self.head = _perceptron(width, 2 * width, PHASES * nodes) if last else Convolution(width, nodes, gain=0.05)
        self.alpha = None if alpha is None else nn.Parameter(torch.tensor(alpha))
        self.shared = nn.ModuleDict()


class RehearsedNetwork(nn.Module):
    """An answer is (records, times, strips, phases, rows, columns, components), in swings about the level."""

    guide = None

    def __init__(self, channels: int, components: int, width: int, stacks: int, alpha: float, seed: int = 0) -> None:
        super().__init__()
        self.options = {
            "channels": channels,
            "components": components,
            "width": width,
            "stacks": stacks,
            "alpha": alpha,
        }
        self.components, self.active, depth = components, stacks, math.ceil(LAYERS / stacks)
        self.blocks = nn.ModuleList(
            Stack(width, range(i * depth, (i + 1) * depth), components, alpha if i else None, i == stacks - 1)
            for i in range(stacks)
        )
        # These belong to the first stack, so that they train from the start.
        band = _perceptron(width, width, math.prod(COARSE) * components)
        self.block(0).shared.update({"entry": Convolution(channels, width, (1, 3)), "band": band})
        generator = torch.Generator().manual_seed(seed)
        for layer in (layer for layer in self.modules() if isinstance(layer, Convolution)):
            weight = layer.matrix.data[:, :-1]
            weight.normal_(0, layer.gain / PACE / math.sqrt(weight.shape[1]), generator=generator)

    def block(self, index: int) -> Stack:
        block = self.blocks[index]
        assert isinstance(block, Stack)
        return block

    def forward(self, inputs: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each active stack's answer, and the logarithm of the half-width of the last one's 90% band."""
        shared, answers, shape = self.block(0).shared, list[Tensor](), (-1, *COARSE, self.components)
        hidden = shared["entry"](inputs)
        for stack in map(self.block, range(self.active)):
            for layer in stack.layers:
                hidden = hidden + layer(hidden)
            change = stack.head(hidden).unflatten(-1, shape)
            answers.append(
                BASE_GAIN * change if stack.alpha is None else answers[-1] + BLOCK_GAIN * stack.alpha.abs() * change
            )
        return answers, shared["band"](hidden.detach()).unflatten(-1, shape) - 3


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(Convolution(inputs, hidden), nn.SiLU(), Convolution(hidden, outputs, gain=0.05))


def tiled(fields: Tensor, side: int) -> Tensor:
    """Fields (records, rows, columns, components) as an answer with `side` phases each way."""
    parts = fields.unflatten(2, (-1, COARSE[1], side)).unflatten(1, (-1, COARSE[0], side))
    return parts.permute(0, 1, 4, 3, 6, 2, 5, 7).flatten(3, 4).contiguous()


def untiled(answer: Tensor) -> Tensor:
    side = math.isqrt(answer.shape[3])
    return answer.unflatten(3, (side, side)).permute(0, 1, 5, 3, 2, 6, 4, 7).flatten(4, 6).flatten(1, 3)
