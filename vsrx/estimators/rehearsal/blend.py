"""The network's answer and 4D-Var's, each where it is the better.

Where the readings decide the field, 4D-Var's starts agree, and a solution of the law is more exact than any network.
Where they don't, each start is a guess, and the network has the mean. So each counts by its precision. The constants
were measured on drawn problems, as benchmarks/ draws them.
"""

import torch
from torch import Tensor

from vsrx.problem.estimate import Gridded

SHARED = 6.0  # on the variance of 4D-Var's starts, which share one prior
LEAST = 0.3  # of the network's variance, which is left where 4D-Var decides
SMOOTHING = 9  # nodes each way, over which variances are averaged, so that the weights add no detail of their own


def blended(network: Gridded, solved: Gridded, trusted: bool) -> Gridded:
    """On the network's grid. If that is not trusted, the answer is 4D-Var's, with both spreads in its own."""
    resized = torch.nn.functional.interpolate(solved.values[None], network.values.shape[1:], None, "bilinear", True)[0]
    own, other = dict(zip(network.names, network.values, strict=True)), dict(zip(solved.names, resized, strict=True))
    values = {}
    for name in network.flux.quantities():
        spread, scatter = own[f"{name} spread"], other[f"{name} spread"]
        variance = SHARED * _smoothed(scatter**2)
        weight = trusted * variance / (variance + _smoothed(spread**2) + 1e-30)
        values[f"{name} spread"] = spread * (LEAST + (1 - LEAST) * weight).sqrt() if trusted else spread.hypot(scatter)
        if name in own:
            values[name] = other[name].lerp(own[name], weight)
    return Gridded(network.flux, network.domain, list(values), torch.stack([*values.values()]), network.resolution)


def _smoothed(values: Tensor) -> Tensor:
    return torch.nn.functional.avg_pool2d(values[None], SMOOTHING, 1, SMOOTHING // 2, count_include_pad=False)[0]
