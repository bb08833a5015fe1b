"""Try an architecture's module before it trains, since a wrong derivative would go unnoticed afterwards."""

import copy

import torch
from torch import Tensor, nn

from vsrx.base.errors import InputError
from vsrx.estimators.pinn.jets import pushed

ROWS, NUDGE = 7, 1e-6


@torch.no_grad()
def outputs_of(module: nn.Module, inputs: int, part: str, wanted: int | None = None) -> int:
    """How many it has. It is left in evaluation mode, and refused if it mixes its rows."""
    if not isinstance(module, nn.Module):
        raise InputError(f"architecture: `{part}` must give a torch.nn.Module or None, not {type(module).__name__}")
    rows, source = torch.rand(ROWS, inputs), f"architecture: the module from `{part}`"
    try:
        together = module.to(rows).eval()(rows)
    except RuntimeError as error:
        raise InputError(f"{source} fails on {tuple(rows.shape)}: {error}") from error
    if together.shape != (ROWS, wanted or together.shape[-1]):
        shapes = f"{tuple(rows.shape)} to {tuple(together.shape)}"
        raise InputError(f"{source} maps {shapes}, where ({ROWS}, {wanted or 'features'}) is needed")
    if (module(rows[2:5]) - together[2:5]).abs().max() > 1e-3 * together.abs().max():
        raise InputError(f"{source} must answer each row by itself, and always alike")
    return together.shape[1]


@torch.enable_grad()
def derivative_fault(module: nn.Module, inputs: int) -> str:
    """What is wrong with its jet, or with the gradient of that, if finite differences show anything."""
    module, (rows, direction) = copy.deepcopy(module).double(), torch.rand(2, ROWS, inputs, dtype=torch.float64)

    def jet(at: Tensor) -> Tensor:
        value, first, _, second = pushed(module, [at, direction, direction, torch.zeros_like(at)])
        return torch.stack([value, first, second]).sum(-1)

    try:
        here, differences = jet(rows.requires_grad_()), (jet(rows + NUDGE * direction) - jet(rows - NUDGE * direction))
        backward = (torch.autograd.grad(here.sum(), rows)[0] * direction).sum(-1)
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    found = torch.stack([*here[1:], backward])
    expected = torch.stack([*differences[:2], differences.sum(0)]) / (2 * NUDGE)
    # By the median, since one row may lie on a corner.
    wrong = (found - expected).abs().median(-1).values > 1e-4 * (1 + expected.abs().amax(-1))
    return "autograd disagrees with finite differences" if wrong.any() else ""
