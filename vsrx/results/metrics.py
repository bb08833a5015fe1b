"""The numbers that describe a run, in the user's units. The loss is not among them: it is no measure of error."""

from typing import Any

import numpy as np
import torch

from vsrx.problem.units import factor
from vsrx.results.truth import Truth
from vsrx.runs.run import Run
from vsrx.runs.validation import Verdict

MOST_READINGS = 200_000  # checked against the field; more are thinned evenly


def errors(predicted: np.ndarray, expected: np.ndarray, unit: float) -> dict[str, float]:
    known = np.isfinite(expected) & np.isfinite(predicted)
    expected = expected[known].astype(float)
    error = predicted[known] - expected
    return {
        "rel_l2": float(np.linalg.norm(error) / (np.linalg.norm(expected) or 1)),
        "rel_l1": float(abs(error).sum() / (abs(expected).sum() or 1)),
        "rmse": float(np.sqrt(np.mean(error**2)) / unit) if len(error) else 0.0,
    }


def against(run: Run, truth: Truth) -> dict[str, Any]:
    """Errors by quantity: plain ratios of norms over the whole grid, and the share that the band covers."""
    predicted, scores = run.grid(truth.t, truth.x), {}
    for name, expected in truth.values.items():
        if name in predicted:
            scores[name] = errors(predicted[name], expected, run.frame.factor(name))
            if f"{name} low" in predicted:
                inside = (predicted[f"{name} low"] <= expected) & (expected <= predicted[f"{name} high"])
                scores[name]["coverage"] = float(inside[np.isfinite(expected)].mean())
    return scores


def summarise(run: Run, truth: Truth | None, verdict: Verdict | None) -> dict[str, Any]:
    sensors, warnings = _at_sensors(run)
    ends = run.history.groupby(["window", "member"]).last() if len(run.history) else None
    metrics = {
        "steps": 0 if ends is None else int(ends["step"].sum()),
        "training_seconds": 0.0 if ends is None else round(float(ends["seconds"].sum()), 2),
        "sensors": sensors,
        "parameters": _parameters(run),
        "warnings": warnings,
    }
    if truth:
        metrics["truth"] = against(run, truth)
    if verdict:
        metrics["held_out"] = _held_out(run, verdict)
    elif run.recipe.validation.folds:
        warnings.append("There are too few sensors to hold one out, so this run has no held-out errors and no band.")
    return metrics


def _at_sensors(run: Run) -> tuple[dict[str, Any], list[str]]:
    readings = run.observations
    readings = readings.where(np.arange(len(readings)) % (len(readings) // MOST_READINGS + 1) == 0)
    predicted, scores, warnings = run.values(readings["t"], readings["x"]), {}, []
    for name in readings.quantities:
        if name in predicted:
            score = scores[name] = errors(predicted[name], readings[name], run.frame.factor(name))
            variation = np.nanstd(readings[name]) / run.frame.factor(name)
            # Under a guide, scatter that no neighbour shares is left unfitted on purpose.
            if (
                variation > 0
                and score["rmse"] > (0.7 if run.recipe.guide else 0.35) * variation
                and score["rel_l2"] > 0.1
            ):
                warnings.append(
                    f"This run does not fit its own sensors: it misses their {name} by {score['rel_l2']:.0%}. "
                    "Do not rely on it. Check the flux, its parameters and the units, or train for longer."
                )
    return scores, warnings


def _parameters(run: Run) -> dict[str, Any]:
    """Each learned parameter, averaged over the fits, or None if the data don't determine it."""
    fluxes = [run.model(w, m).flux for w in range(len(run.manifest.windows)) for m in range(run.manifest.members)]
    found: dict[str, Any] = {}
    for name in run.recipe.flux["learn"]:
        unit = run.frame.local(fluxes[0].parameters()[name].unit)
        mean = np.mean([torch.as_tensor(getattr(flux, name)).tolist() for flux in fluxes], 0)
        value = (mean / (factor(unit, unit) if unit else 1)).tolist()
        found[name] = {"value": value if name in run.manifest.reported else None, "unit": unit}
    return found


def _held_out(run: Run, verdict: Verdict) -> dict[str, Any]:
    names = [name for name in verdict.errors if name in run.quantities]

    def row(method: str) -> dict[str, Any]:
        known = [name for name in names if np.isfinite(verdict.errors.at[method, name])]
        return {
            name: {
                "rmse": verdict.errors.at[method, name] / run.frame.factor(name),
                "rel_l2": verdict.relative.at[method, name],
            }
            for name in known
        }

    methods = {"vsrx": row(f"{verdict.candidate}/{verdict.depth}")}
    if run.recipe.guide and "guide" in verdict.errors.index:
        methods[f"{run.recipe.guide['name']} (the guide alone)"] = row("guide")
    methods |= {name: row(name) for name in run.recipe.validation.baselines}
    tried = {method: row(method) for method in verdict.errors.index if method[0].isdigit()}
    return {"methods": methods, "candidates": tried, "chosen": run.manifest.chosen, "depth": verdict.depth}


def held_out_sentences(metrics: dict[str, Any]) -> list[str]:
    """Who wins at the held-out sensors, said plainly."""
    rivals = dict(metrics["held_out"]["methods"])
    own, sentences = rivals.pop("vsrx"), []
    for quantity, score in own.items():
        others = {name: row[quantity]["rmse"] for name, row in rivals.items() if row.get(quantity, {}).get("rmse")}
        gaps = {name: score["rmse"] / rmse - 1 for name, rmse in others.items()}
        parts = [
            f"level with {name}"
            if abs(gap) < 0.0005
            else f"{-gap:.1%} below {name}"
            if gap < 0
            else f"{gap:.1%} above {name}, which wins here"
            for name, gap in gaps.items()
        ]
        sentences.append("; ".join([f"Held-out {quantity} error: {score['rel_l2']:.2%}", *parts]) + ".")
    return sentences
