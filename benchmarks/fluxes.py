"""Score the runs of a study beside the first-order scheme on 500 cells, and against published solutions.

    vsrx study studies/fluxes.toml
    python benchmarks/fluxes.py runs/fluxes [REFERENCES]

REFERENCES is a folder with Clawpack's results as traffic_t2.npz and burgers_t0.5.npz, and Raissi's burgers_shock.mat.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io

import vsrx
from vsrx.recipe.case import simulation_of
from vsrx.reports.metrics import errors

CENTRES = (np.arange(500) + 0.5) / 500


def references(folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """t, x and the solution, by variant."""
    raissi = scipy.io.loadmat(folder / "burgers_shock.mat")
    return {
        "green-light": (np.array([2.0]), 2 * CENTRES - 1, np.load(folder / "traffic_t2.npz")["sharpclaw"][None]),
        "burgers": (np.array([0.5]), CENTRES, np.load(folder / "burgers_t0.5.npz")["fortran_sharpclaw"][None]),
        "viscous-burgers": (raissi["t"].ravel(), raissi["x"].ravel(), raissi["usol"].T),
    }


def main(study: Path, published: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
    def show(label: str, scores: list[dict[str, float]]) -> None:
        l2, l1 = (" ".join(f"{100 * score[norm]:.3f}" for score in scores) for norm in ("rel_l2", "rel_l1"))
        print(f"  {label:24} L2 {l2:20} L1 {l1}")

    first_order = {}
    for (variant, case), rows in pd.read_csv(study / "runs.csv").groupby(["variant", "case"], sort=False):
        runs = [vsrx.Run(folder) for folder in rows["folder"]]
        name, simulation = runs[0].flux.components[0], simulation_of(runs[0].recipe)
        print(f"{variant}, {case}: {name}, in percent")
        show("vsrx", [run.metrics["truth"][name] for run in runs])
        if (key := runs[0].manifest.data) not in first_order:
            coarse = simulation.solve(*simulation.grid(), 500, second_order=False)[..., 0].numpy()
            first_order[key] = errors(coarse, runs[0].truth.values[name], 1)
        show("first order", [first_order[key]])
        if variant in published:
            t, x, expected = published[variant]
            show("vsrx against published", [errors(run.grid(t, x)[name], expected, 1) for run in runs])


if __name__ == "__main__":
    main(Path(sys.argv[1]), references(Path(sys.argv[2])) if sys.argv[2:] else {})
