"""Road traffic: its fluxes, its classical estimators, and what engineers ask of a field."""

import vsrx
from vsrx_traffic.application import Traffic
from vsrx_traffic.arz import AwRascleZhang
from vsrx_traffic.diagrams import Concave, Greenshields, Triangular
from vsrx_traffic.estimators import AdaptiveSmoothing, Kriging, Linear
from vsrx_traffic.lwr import Diagram

__all__ = ["Diagram"]


def register(add: vsrx.Add) -> None:
    add("greenshields", Greenshields)
    add("triangular", Triangular)
    add("concave", Concave)
    add("arz", AwRascleZhang)
    add("linear", Linear)
    add("adaptive-smoothing", AdaptiveSmoothing)
    add("kriging", Kriging)
    add("traffic", Traffic)
