"""Estimators side by side on drawn problems with sparse sensors.

    python benchmarks/sparse.py [KIND ...] [--seeds FIRST LAST] [--members N]

Each problem gets one run of the default estimator, which also fits its classical peer on the same readings.
"""

import argparse
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

import vsrx

VEHICLES, PROBES = 400, 0.02  # on the whole road at a standstill, and the share of them that report
WATER = {
    "base": "lwr",
    "flux": {"name": "shallow-water"},
    "domain": {"x": [0, 100], "t": [0, 20]},
    "scenario": {
        "initial": {"depth": {"jumps": 4, "low": 0.6, "high": 1.6, "multiple": 1}, "velocity": 0},
        "cells": 2000,
        "grid": [201, 500],
    },
}


def wave(rng: np.random.Generator, span: float) -> dict[str, list[float]]:
    at = np.linspace(0, span, 400)
    values = sum(np.sin(2 * np.pi * (at / rng.uniform(1, 5) + rng.uniform())) for _ in range(4))
    return {"at": at.tolist(), "values": (rng.uniform(0.35, 0.65) + 0.07 * values).tolist()}


def detectors(truth: xr.DataArray, x: np.ndarray, noise: float, rng: np.random.Generator) -> pd.DataFrame:
    read = truth.isel(t=slice(None, None, truth.sizes["t"] // 200)).sel(x=x, method="nearest")
    return (read + rng.normal(0, noise, read.shape)).to_dataframe().reset_index()


def probes(truth: xr.DataArray, rng: np.random.Generator) -> pd.DataFrame:
    """Vehicles that are on the road at the start or enter later, and report their speed as they go."""
    t, x, density = truth["t"].values, truth["x"].values, truth.values
    at = RegularGridInterpolator((t, x), density, "nearest", bounds_error=False, fill_value=None)
    entered = np.cumsum(1.5 * density[:, 0] * (1 - density[:, 0])) * t[1]
    ahead, spacing = np.cumsum(density[0]) * (x[1] - x[0]), 5 / VEHICLES / PROBES
    counts = np.arange(rng.uniform(0, spacing) - ahead[-1], entered[-1], spacing)
    place, begins, rows = np.interp(-counts, ahead, x), np.interp(counts, entered, t, left=0), []
    for step, now in enumerate(t):
        speed, moving = 1.5 * (1 - at((now, place))), (begins <= now) & (place < 5)
        rows += [(now, *pair) for pair in zip(place[moving], speed[moving], strict=True) if step % 2 == 0]
        place = place + moving * speed * t[1]
    table = pd.DataFrame(rows, columns=["t", "x", "speed"])
    return table.assign(speed=table["speed"] + rng.normal(0, 0.03, len(table)))


def problem(kind: str, seed: int) -> tuple[Any, pd.DataFrame, xr.Dataset, dict[str, Any]]:
    """The recipe, the readings, the truth and the domain."""
    rng, changes = np.random.default_rng(seed), dict[str, Any]({"scenario.seed": seed})
    if kind == "water":
        truth = vsrx.simulate(WATER, set=changes)[0]
        table = detectors(truth["depth"], np.linspace(0, 100, 8), 0.01, rng)
        return WATER, table, truth, {"domain": WATER["domain"]}
    if kind == "smooth":
        sides = {"initial": 5, "left": 2, "right": 2}
        changes |= {f"scenario.{side}.density": wave(rng, span) for side, span in sides.items()}
    truth = vsrx.simulate("lwr", set=changes)[0][["density"]]
    uneven = np.linspace(0.3, 4.7, 7) + rng.uniform(-0.3, 0.3, 7)
    x, noise = (uneven, 0.04) if kind == "uneven" else (np.linspace(0, 5, 11), 0.02)
    table = probes(truth["density"], rng) if kind == "probes" else detectors(truth["density"], x, noise, rng)
    return "lwr", table, truth, {"domain": {"x": [0, 5], "t": [0, 2]}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["uneven", "smooth", "probes", "water"])
    parser.add_argument("--seeds", nargs=2, type=int, default=(20, 24))
    parser.add_argument("--members", type=int, default=1)
    arguments, rows = parser.parse_args(), []
    for kind in arguments.kinds:
        for seed in range(*arguments.seeds):
            recipe, table, truth, domain = problem(kind, seed)
            with tempfile.TemporaryDirectory() as folder:
                found = vsrx.train(
                    recipe, table, out=folder, set=domain | {"members": arguments.members}, truth=truth
                ).metrics
            name = "depth" if kind == "water" else "density"
            own, peer = found["truth"][name], found["peer"]
            rows.append(
                {"kind": kind, "L2": 100 * own["rel_l2"], "in band": 100 * own["coverage"], "seconds": found["seconds"]}
                | {"4D-Var L2": 100 * peer["truth"][name]["rel_l2"], "4D-Var seconds": peer["seconds"]}
            )
            print(seed, *(f"{key} {v if key == 'kind' else round(v, 2)}" for key, v in rows[-1].items()), flush=True)
    print(pd.DataFrame(rows).groupby("kind", sort=False).mean().round(2))
