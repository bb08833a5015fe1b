"""Write the readings and the truth of table-1-authors.toml: the paper's problem, by Godunov's scheme on 500 cells."""

from pathlib import Path

import numpy as np
import pandas as pd

import vsrx
from vsrx.recipe.case import simulation_of

OUT = Path(__file__).parents[1] / "runs" / "godunov"
READ = np.s_[4::4, 5::5]  # 100 times and 99 places, none at the start or an end

simulation = simulation_of(vsrx.load_recipe("paper/baseline"))
t, x = simulation.grid()
density = simulation.solve(t, x, len(x), second_order=False)[..., 0].numpy()
columns = dict(zip("tx", np.meshgrid(t, x, indexing="ij"), strict=True)) | {"density": density}

OUT.mkdir(parents=True, exist_ok=True)
np.savez(OUT / "truth.npz", t=t, x=x, density=density)
pd.DataFrame({name: values[READ].ravel() for name, values in columns.items()}).to_csv(OUT / "sensors.csv", index=False)
exact = simulation.truth()["density"]
print(f"Godunov's L2 error against the exact solution: {np.linalg.norm(density - exact) / np.linalg.norm(exact):.2%}")
