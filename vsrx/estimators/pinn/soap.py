"""SOAP (Vyas et al., arXiv 2409.11321), batched over the layers of one shape.

A PINN has many small layers, so a step's time is mostly the overhead of each tensor operation. Stacking the layers
makes the number of operations depend on the number of shapes instead.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

# Adam's own ratio of moments stays below this. One that does not has met a new basis, along which the second moment was
# never measured.
FURTHEST = 10.0


class BatchedSoap(torch.optim.Optimizer):
    def __init__(self, parameters: list[Tensor], rate: float, betas: tuple[float, float], refresh_every: int) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": rate, "betas": betas, "refresh_every": refresh_every})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = group["params"]
            grads = torch.stack([p.grad for p in parameters])
            # Anything but a matrix is a batch of 1 x 1 matrices, for which SOAP is Adam.
            matrices = grads if grads.ndim == 3 else grads.view(-1, 1, 1)
            update = self._update(self.state[parameters[0]], matrices, group)
            if update is not None:
                torch._foreach_sub_(parameters, update.view_as(grads).unbind(), alpha=group["lr"])

    def _update(self, state: dict[str, Any], grad: Tensor, group: dict[str, Any]) -> Tensor | None:
        if not state:
            state.update(count=0, mean=torch.zeros_like(grad), square=torch.zeros_like(grad))
            for side, outer in (("left", grad @ grad.mT), ("right", grad.mT @ grad)):
                state[side], basis = outer, torch.linalg.eigh(outer.double().nan_to_num(0, 0, 0))[1]
                state[f"{side} basis"] = basis.flip(-1).to(grad).contiguous()  # as a checkpoint restores it, to the bit
            return None

        first, second = group["betas"]
        count = state["count"] = state["count"] + 1
        left, right = state["left basis"], state["right basis"]
        state["left"].baddbmm_(grad, grad.mT, beta=second)
        state["right"].baddbmm_(grad.mT, grad, beta=second)
        state["mean"].lerp_(grad, 1 - first)
        state["square"].lerp_((left.mT @ grad @ right).square_(), 1 - second)
        rotated = (left.mT @ state["mean"] @ right).div_(state["square"].sqrt().add_(1e-12)).clamp_(-FURTHEST, FURTHEST)
        update = (left @ rotated @ right.mT).mul_((1 - second**count) ** 0.5 / (1 - first**count))
        if count % group["refresh_every"] == 0:
            self._refresh(state)
        return update

    @staticmethod
    def _refresh(state: dict[str, Any]) -> None:
        """One power iteration on each basis, keeping the second moments in the order of its eigenvalues."""
        for side, axis in (("left", 1), ("right", 2)):
            basis = state[f"{side} basis"]
            image = state[side] @ basis
            order = (basis * image).sum(1).argsort(dim=-1, descending=True, stable=True)
            state["square"] = state["square"].take_along_dim(order.unsqueeze(3 - axis), axis)
            image = image.take_along_dim(order[:, None], 2)
            size = image.abs().amax((1, 2), keepdim=True) + 1e-30  # tiny gradients would underflow in the QR
            state[f"{side} basis"] = torch.linalg.qr(image / size)[0].contiguous()
