"""The numbers that describe a run, in the user's units. The loss is not among them: it is no measure of error."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any

import numpy as np

from vsrx.data.grids import Truth
from vsrx.problem.estimate import Estimate
from vsrx.problem.measurement import readings_of
from vsrx.problem.noise import noise_of
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import NOTES
from vsrx.recipe.case import pose
from vsrx.recipe.settings import Recipe
from vsrx.reports import conservation, parameters
from vsrx.runs.run import StoredRun
from vsrx.runs.validation import GUIDE, Selection

SLIGHT = 0.005  # of a quantity's size: a misfit below this is never a fault
COMPARED = 400  # times, and places, at which a field is compared with its peer's
MOST_READINGS = 200_000  # checked against the field; more are thinned evenly


def errors(predicted: np.ndarray, expected: np.ndarray, unit: float) -> dict[str, float]:
    """Over all that is known to be expected. A prediction that is not a number makes each of them NaN."""
    known = np.isfinite(expected)
    expected = expected[known].astype(float)
    error = predicted[known] - expected
    return {
        "rel_l2": float(np.linalg.norm(error) / (np.linalg.norm(expected) or 1)),
        "rel_l1": float(abs(error).sum() / (abs(expected).sum() or 1)),
        "rmse": float(np.sqrt(np.mean(error**2)) / unit),
    }


def against(run: StoredRun, truth: Truth) -> dict[str, Any]:
    """Errors by quantity: plain ratios of norms over the whole grid, and the share that the band covers.

    A run gives no answer in a long gap between readings. The share of the truth that lies there is `unanswered`.
    """
    predicted, scores = run.grid(truth.t, truth.x), {}
    for name in [name for name in truth.values if name in predicted]:
        known = np.isfinite(expected := truth.values[name])
        if (scored := known & ~np.isnan(predicted[name])).any():
            score = scores[name] = errors(predicted[name][scored], expected[scored], run.frame.factor(name))
            if f"{name} low" in predicted:
                inside = (predicted[f"{name} low"] <= expected) & (expected <= predicted[f"{name} high"])
                score["coverage"] = float(inside[scored].mean())
            if not scored[known].all():
                score["unanswered"] = float(1 - scored[known].mean())
    return scores


def summarise(run: StoredRun, chosen: Recipe, truth: Truth | None, selection: Selection | None) -> dict[str, Any]:
    readings = run.observations
    readings = readings.where(np.arange(len(readings)) % (len(readings) // MOST_READINGS + 1) == 0)
    fitted = run.flux.plain().with_values({"learn": ()})
    problem, smoothed = pose(chosen, readings, run.domain, fitted), chosen.build_estimator().smooths()
    sensors, misses = _at_sensors(run, problem, smoothed)
    balances, breaks = conservation.check(run, problem)
    ends = run.history.groupby(["window", "member"]).last() if len(run.history) else None
    estimates = [_without_field(estimate) for estimate in starmap(run.estimate, run.fits)]
    learned = {name: parameters.parameter(run, name, chosen.flux[name], estimates) for name in chosen.flux["learn"]}
    learned = {name: found for name, found in learned.items() if found["value"] or not run.domain.graph}
    # What smooths real readings keeps to the law only as far as they do. Its balance is shown, and is no fault.
    warnings = [*run.manifest.account.warnings, *_extrapolation(run), *breaks * (not smoothed), *misses]
    warnings += [*parameters.warnings_of(learned)]
    warnings.extend(max([estimate.warnings for estimate in estimates], key=lambda own: len(own)))
    metrics = {
        "steps": 0 if ends is None else int(ends["step"].sum()),
        "training_seconds": 0.0 if ends is None else round(float(ends["seconds"].sum()), 2),
        "seconds": _seconds(estimates),
        "sensors": sensors,
        "conservation": balances,
        "parameters": learned,
        "warnings": warnings,
        "notes": list(dict.fromkeys(note for estimate in estimates for note in estimate.notes)),
    }
    if run.peer:
        metrics["peer"] = _beside_peer(run, run.peer, problem, truth)
    if truth:
        metrics["truth"] = against(run, truth)
    if selection:
        metrics["held_out"] = _held_out(run, selection)
    elif run.recipe.validation.folds:
        warnings.append("There are too few sensors to hold one out, so this run has no held-out errors and no band.")
    return metrics


def _extrapolation(run: StoredRun) -> list[str]:
    if not ((coverage := run.manifest.coverage) and coverage.filled):
        return []
    low, high = np.array(coverage.stretches)[:, 2:].T
    ends = [(run.domain.x[0], low.max()), (high.min(), run.domain.x[1])]
    spans = [span for span in ends if span[0] < span[1]] + coverage.unreached
    places = " and ".join(" to ".join(run.frame.spell("x", x) for x in span) for span in spans[:6]) + " and more" * (
        len(spans) > 6
    )
    when = "" if np.ptp(low) == np.ptp(high) == 0 else " for some of the time"
    return [f"No sensor is within reach of {places}{when}. The field there is a guess, and is marked as extrapolated."]


def _without_field(estimate: Estimate) -> Estimate:
    """Its flux and its notes, so that those of all the fits can be held at once."""
    notes = Estimate(estimate.flux, estimate.domain)
    vars(notes).update({name: getattr(estimate, name) for name in NOTES})
    return notes


def _seconds(estimates: Iterable[Estimate]) -> float:
    """Of all the fits, added up."""
    return round(sum(estimate.seconds for estimate in estimates), 2)


def _beside_peer(run: StoredRun, peer: StoredRun, problem: Problem, truth: Truth | None) -> dict[str, Any]:
    t, x = (axis[:: len(axis) // COMPARED + 1] for axis in run.axes())
    own, other = run.grid(t, x), peer.grid(t, x)
    return {
        "name": peer.estimate(0, 0).method,
        "seconds": _seconds(starmap(peer.estimate, peer.fits)),
        "sensors": _at_sensors(peer, problem, False)[0],
        "apart": {name: errors(own[name], other[name], run.frame.factor(name)) for name in run.quantities},
    } | ({"truth": against(peer, truth)} if truth else {})


def peer_sentence(metrics: dict[str, Any]) -> str:
    """How the result stands beside the strongest classical estimator's, said plainly."""
    peer, name = metrics["peer"], next(iter(metrics.get("truth") or metrics["sensors"]))
    if "truth" in peer:
        own, other = (scores["truth"][name]["rel_l2"] for scores in (metrics, peer))
        result = f"{'wins' if other < own else 'loses'}, with an L2 error in {name} of {other:.2%} against {own:.2%}"
    else:
        result = f"differs from this run by {peer['apart'][name]['rel_l2']:.2%} in {name}"
    times = f"It took {peer['seconds']:.3g} s, and this run's fits {metrics['seconds']:.3g} s in all."
    return f"On the same readings, {peer['name']} {result}. {times}"


def _at_sensors(run: StoredRun, problem: Problem, smoothed: bool) -> tuple[dict[str, Any], list[str]]:
    """A quantity that hardly varies, or is zero, is judged by the size that the law's other states could give it."""
    readings = problem.observations
    predicted, scores, warnings = readings_of(run.blend, run.flux, readings), {}, []
    for name, size in zip(problem.quantities, problem.sizes.tolist(), strict=True):
        if name in run.quantities:
            score = scores[name] = errors(predicted[name], readings[name], run.frame.factor(name))
            variation, noise = np.nanstd(readings[name]), noise_of(readings, name)
            allowed = max((0.7 if smoothed else 0.35) * variation, 1.5 * noise, SLIGHT * size) / run.frame.factor(name)
            level = np.sqrt(np.nanmean(readings[name] ** 2))
            if not (score["rmse"] <= allowed or (level and score["rel_l2"] <= 0.1)):
                by = (
                    f"{score['rel_l2']:.0%}"
                    if level > size / 10
                    else run.frame.spell(name, float(f"{score['rmse']:.3g}") * run.frame.factor(name))
                )
                warnings.append(
                    f"This run does not fit its own sensors: it misses their {name} by {by}. "
                    "Do not rely on it. Check the flux, its parameters and the units, or train for longer."
                )
    return scores, warnings


def _held_out(run: StoredRun, selection: Selection) -> dict[str, Any]:
    def row(method: str) -> dict[str, Any]:
        errors = selection.errors.loc[method].dropna().sort_index(key=lambda names: names != run.flux.headline)
        return {
            name: {"rmse": rmse / run.frame.factor(name), "rel_l2": selection.relative.at[method, name]}
            for name, rmse in errors.items()
            if name in run.quantities
        }

    methods = {"vsrx": row(f"{selection.candidate}/{selection.depth}")}
    if run.recipe.guide and (alone := [method for method in selection.tried if method.startswith(GUIDE)]):
        methods[f"{run.recipe.guide['name']} (the guide alone)"] = row(alone[-1])
    methods |= {method: row(method) for method in selection.errors.index if method not in selection.tried}
    tried = {method: row(method) for method in selection.tried}
    choice = {"candidate": selection.candidate, "chosen": run.manifest.chosen, "depth": selection.depth}
    return {"methods": methods, "candidates": tried, "dropped": selection.dropped} | choice


def held_out_sentences(metrics: dict[str, Any]) -> list[str]:
    """Who wins at the held-out sensors, said plainly."""
    held = metrics["held_out"]
    rivals, alone = dict(held["methods"]), held.get("candidate") == GUIDE
    own, sentences = rivals.pop("vsrx"), []
    if alone:
        rivals = {name: row for name, row in rivals.items() if row != own}
        gain = max(held["dropped"].values(), default=None)
        tried = "" if gain is None else f": it changed their error by {-gain:+.1%} on the first folds"
        guide = held["chosen"]["estimator"]["name"]
        sentences.append(f"The field is {guide}'s, since held-out sensors confirmed no gain from correcting it{tried}.")
    for quantity, score in own.items():
        parts = [_beside(score["rmse"], row[quantity]["rmse"], name) for name, row in rivals.items() if quantity in row]
        sentences.append("; ".join([f"Held-out {quantity} error: {score['rel_l2']:.2%}", *parts]) + ".")
    return sentences


def _beside(own: float, other: float, name: str) -> str:
    if abs(gap := (own - other) / (other or own or 1)) < 0.0005:
        return f"level with {name}"
    return f"{-gap:.1%} below {name}" if gap < 0 else f"{gap:.1%} above {name}, which wins here"
