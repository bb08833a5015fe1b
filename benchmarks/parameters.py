"""How well parameters and their 90% intervals are found, on drawn roads:  python benchmarks/parameters.py [FIRST LAST]

Each road has its own free speed and jam density, and eight noisy detectors. Each start is up to four times off.
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import vsrx


def trial(seed: int) -> list[dict]:
    rng = np.random.default_rng(seed)
    true = {"free_speed": rng.uniform(0.6, 1.6), "jam_density": rng.uniform(0.8, 1.5)}
    start = {name: value * 4 ** rng.uniform(-1, 1) for name, value in true.items()}
    pieces = {"low": 0.1 * true["jam_density"], "high": 0.9 * true["jam_density"]}
    recipe = {
        "flux": {"name": "greenshields", "learn": list(true)} | start,
        "domain": {"x": [0, 1], "t": [0, 1]},
        "train": {"steps": 240, "seed": seed},  # the network's own budget has no part in the parameters
        "scenario": {
            "seed": seed,
            "flux": true,
            "initial": {"density": pieces | {"jumps": 4}},
            "left": {"density": pieces | {"jumps": 2}},
            "right": {"density": pieces | {"jumps": 2}},
            "sensors": {"initial": 0, "ends": False, "detectors": 8, "times": 100, "noise": 0.02},
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        found = vsrx.train(recipe, out=folder, report=False).metrics["parameters"]
    return [{"seed": seed, "name": name, "true": true[name], "start": start[name]} | found[name] for name in true]


if __name__ == "__main__":
    rows = []
    for seed in range(*map(int, sys.argv[1:] or (40, 60))):
        rows += trial(seed)
        print(pd.DataFrame(rows[-2:]).drop(columns="unit").round(3).to_string(header=False, index=False), flush=True)
    table = pd.DataFrame(rows).astype({"value": float, "low": float, "high": float})
    table["covered"] = table["true"].between(table["low"], table["high"])
    table["error"] = (table["value"] / table["true"] - 1).abs()
    table["half-width"] = (table["high"] - table["low"]) / 2 / table["true"]
    print(
        table.groupby("name").agg(
            {"value": "count", "covered": "sum", "error": ["median", "max"], "half-width": "median"}
        )
    )
