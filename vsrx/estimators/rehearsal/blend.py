"""The network's answer and 4D-Var's, each by its precision.

Where the readings decide the field, 4D-Var's starts agree, and a solution of the law is more exact than any network.
Where they don't, each start is a guess, and the network has the mean. One weight serves the whole field, since here
and there the starts all make the same wrong guess. The constants were measured on drawn problems.
"""

import torch

from vsrx.problem.estimate import Gridded

SHARED = 6.0  # on the variance of 4D-Var's starts, which share one prior
BAND = 0.5, 0.95  # of the network's own, where 4D-Var has all the weight and where it has none


def blended(network: Gridded, solved: Gridded, trusted: bool) -> Gridded:
    """On the network's grid. If that is not trusted, the answer is 4D-Var's, with both spreads in its own."""
    resized = torch.nn.functional.interpolate(solved.values[None], network.values.shape[1:], None, "bilinear", True)[0]
    own, other = dict(zip(network.names, network.values, strict=True)), dict(zip(solved.names, resized, strict=True))
    values = {}
    for name in network.flux.quantities():
        spread, scatter = own[f"{name} spread"], other[f"{name} spread"]
        variance = SHARED * scatter.square().mean()
        weight = trusted * variance / (variance + spread.square().mean() + 1e-30)
        narrowed = spread * (BAND[0] + (BAND[1] - BAND[0]) * weight)
        values[f"{name} spread"] = narrowed if trusted else spread.hypot(scatter)
        if name in own:
            values[name] = other[name].lerp(own[name], weight)
    return Gridded(network.flux, network.domain, list(values), torch.stack([*values.values()]), network.resolution)
