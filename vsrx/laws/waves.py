"""What a solver needs to know of a law's waves. The defaults get it all from the flux, by autograd."""

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor


class Waves:
    convex: ClassVar[bool] = False  # whether wave speeds between two states lie between those at the two

    def flux(self, u: Tensor, point: Tensor) -> Tensor:
        raise NotImplementedError

    def derivatives(self, u: Tensor, point: Tensor, axis: int = 0) -> tuple[Tensor, Tensor]:
        """df/du (..., components, components) and df/dx at a fixed state (..., components), by autograd.

        Each state's flux depends on that state alone, so one reverse pass gives a row of every Jacobian.
        """
        import torch

        values, pull = torch.func.vjp(self.flux, u, point.expand(*u.shape[:-1], -1))[:2]
        rows = [pull(e.expand_as(values)) for e in torch.eye(u.shape[-1], dtype=u.dtype, device=u.device)]
        return torch.stack([by_u for by_u, _ in rows], -2), torch.stack(
            [by_point[..., axis] for _, by_point in rows], -1
        )

    def speeds(self, u: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """The slowest and fastest wave speeds at u, each (..., 1).

        The default takes the Jacobian's trace and that of its square, which fix the mean and variance of its real
        eigenvalues. That is exact for one or two components and a bound for more (Samuelson's inequality).
        """
        n, (jacobian, _) = u.shape[-1], self.derivatives(u, point)
        if n == 1:
            return jacobian[..., 0], jacobian[..., 0]
        mean = jacobian.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True)
        variance = (jacobian * jacobian.mT).sum((-2, -1))[..., None] / n - mean**2
        reach = ((n - 1) * variance).clamp(min=1e-30).sqrt()
        return mean - reach, mean + reach

    def speeds_between(self, left: Tensor, right: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds on the wave speeds over the whole interval between two states, each (..., 1)."""
        if self.convex:
            (a, b), (c, d) = self.speeds(left, point), self.speeds(right, point)
            return a.minimum(c), b.maximum(d)
        import torch

        share = torch.linspace(0, 1, 6, dtype=left.dtype, device=left.device).view(-1, *[1] * left.ndim)
        slow, fast = self.speeds(left + share * (right - left), point)
        return slow.amin(0), fast.amax(0)

    def numerical_flux(self, left: Tensor, right: Tensor, point: Tensor) -> Tensor:
        """The flux through a face between two states. The default is Harten, Lax and van Leer's."""
        slow, fast = self.speeds_between(left, right, point)
        slow, fast = slow.clamp(max=-1e-12), fast.clamp(min=1e-12)
        share = slow / (slow - fast)
        return self.flux(left, point).lerp(self.flux(right, point) - fast * (right - left), share)
