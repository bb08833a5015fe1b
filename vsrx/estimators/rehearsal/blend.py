"""The network's answer and 4D-Var's, each by its precision.

Where the readings decide the field, 4D-Var's starts agree, and a solution of the law is more exact than any network.
Where they don't, each start is a guess, and the network has the mean. One weight serves the whole field, since here
and there the starts all make the same wrong guess. The constants were measured on drawn problems.
"""

import torch

from vsrx.problem.estimate import Gridded

SHARED = 6.0  # on the variance of 4D-Var's starts, which share one prior
NARROWED = 0.87  # of the network's band, since the blend errs less


def blended(network: Gridded, solved: Gridded, trusted: bool) -> Gridded:
    """If the network is not trusted, the answer is 4D-Var's, with both spreads in its own."""
    flux, weights = network.flux, {}
    for name in flux.components + flux.levels:
        own, other = (part.values[part.names.index(f"{name} spread")].square().mean() for part in (network, solved))
        weights[name] = trusted * SHARED * other / (SHARED * other + own + 1e-30)
    larger = network if weights[flux.components[0]] > 0.5 else solved  # whose shocks another grid would blur
    mean, fit = (_resized(part, larger.values.shape[1:]) for part in (network, solved))
    values = {name: fit[name].lerp(mean[name], weight) for name, weight in weights.items()}
    for name in (f"{quantity} spread" for quantity in flux.quantities()):
        values[name] = NARROWED * mean[name] if trusted else mean[name].hypot(fit[name])
    return Gridded(flux, network.domain, list(values), torch.stack([*values.values()]), network.resolution)


def _resized(grid: Gridded, shape: torch.Size) -> dict[str, torch.Tensor]:
    values = torch.nn.functional.interpolate(grid.values[None], shape, mode="bilinear", align_corners=True)[0]
    return dict(zip(grid.names, values, strict=True))
