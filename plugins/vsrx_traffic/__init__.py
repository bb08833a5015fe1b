"""Road traffic: its fluxes, its classical estimators, and what engineers ask of a field."""

import vsrx
from vsrx_traffic.application import Traffic
from vsrx_traffic.arz import AwRascleZhang
from vsrx_traffic.diagrams import Concave, Greenshields, Triangular
from vsrx_traffic.estimators import AdaptiveSmoothing, Kriging
from vsrx_traffic.lwr import Diagram
from vsrx_traffic.network.estimator import NetworkVariational

__all__ = ["Diagram"]


def register(add: vsrx.Add) -> None:
    add("greenshields", Greenshields)
    add("triangular", Triangular)
    add("concave", Concave)
    add("arz", AwRascleZhang)
    add("adaptive-smoothing", AdaptiveSmoothing)
    add("kriging", Kriging)
    add("network-4d-var", NetworkVariational)
    add("traffic", Traffic)


def register_units(spellings: dict[str, str], customary: dict[str, dict[str, str]]) -> None:
    spellings |= dict.fromkeys(["veh", "vehs", "vehicle", "vehicles"], "count")
    spellings |= {"vph": "count/h", "kmh": "km/h", "kmph": "km/h"}
    customary |= {unit: {"km/h": "mph", "km": "mi"} for unit in ("mi", "mile", "miles")}
