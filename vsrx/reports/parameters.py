"""What a run says of its learned parameters: a value with its interval, or why there is none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vsrx.problem.estimate import Estimate
from vsrx.runs.run import StoredRun

UNDETERMINED, AT_BOUND = "not determined by these data", "at a bound of its search"
SHARED = 1.5  # on the draws' scatter, since all share one prior. Measured on drawn roads, as benchmarks/ draws them
WIDEST = 0.1  # half-width, as a share of the value, of an interval that determines it
NEAR = 0.005  # of the interval between the bounds
UNRESOLVED = 0.025  # of a value: the least standard error from solving on cells, which no draw shows


def parameter(run: StoredRun, name: str, start: Any, estimates: Sequence[Estimate]) -> dict[str, Any]:
    """`value`, with `low` and `high` where the estimator gives draws. If it is unknown, it is None with a `note`.

    For a vector each is a list, with None for an element that is unknown.
    """
    from scipy.stats import t as student

    unit, found = run.frame.local(run.flux.parameters()[name].unit), [e.learned.get(name, {}) for e in estimates]
    values = np.array([getattr(estimate.flux.plain(), name) for estimate in estimates])
    if name not in run.manifest.reported or np.array_equal(values[0], start):
        return {"value": None, "unit": unit, "note": UNDETERMINED}
    given, vague = {"value": values.mean(0)}, np.zeros(values.shape[1:], bool)
    if all("draws" in own for own in found):
        draws = np.concatenate([own["draws"] for own in found])
        bias = np.mean([own["bias"] for own in found], 0)
        error = np.hypot(SHARED * draws.std(0, ddof=1), np.hypot(UNRESOLVED * given["value"], bias))
        half = student.ppf(0.95, len(draws) - 1) * error
        given |= {"low": given["value"] - half, "high": given["value"] + half}
        vague = half > WIDEST * abs(given["value"])
    bound = np.zeros_like(vague)
    for (low, high), own in ((f["bounds"], own) for f, own in zip(found, values, strict=True) if "bounds" in f):
        share = np.log(own / low) / np.log(high / low) if low > 0 else (own - low) / (high - low)
        bound = bound | (abs(share - 0.5) > 0.5 - NEAR)
    unknown, size = vague | bound, run.frame.si(unit)
    useless = bound | (given.get("low", 0) * given.get("high", 0) <= 0)  # a wide interval may still say something
    hidden = {key: unknown if key == "value" else useless for key in given}
    known = {
        key: None if hidden[key].all() else np.ma.masked_where(hidden[key], v / size).tolist()
        for key, v in given.items()
    }
    return known | {"unit": unit} | ({"note": AT_BOUND if bound.any() else UNDETERMINED} if unknown.any() else {})


def warnings_of(parameters: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"{name} ended at a bound of its search, so the field rests on a wrong value. Give it another start, or "
        f"widen flux.bounds.{name}."
        for name, found in parameters.items()
        if found.get("note") == AT_BOUND
    ]


def spelt(found: dict[str, Any]) -> str:
    """One parameter for a person."""

    def numbers(values: Any) -> str:
        return ", ".join("?" if value is None else f"{value:.4g}" for value in np.ravel(np.array(values, object)))

    text = f"{numbers(found['value'])} {found['unit']}".strip()
    text = found.get("note", UNDETERMINED) if found["value"] is None else text
    return text + (f" (90% interval {numbers(found['low'])} to {numbers(found['high'])})" if found.get("low") else "")
