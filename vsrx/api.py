"""The library's entry points, apart from `train`, `Run` and `study`."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from vsrx.components import Section
from vsrx.errors import InputError
from vsrx.physics.simulation import Simulation
from vsrx.recipe.loading import Changes, RecipeLike, load_recipe
from vsrx.results.inspection import describe
from vsrx.results.outputs import write_netcdf, write_page
from vsrx.results.tables import as_csv
from vsrx.results.truth import Truth
from vsrx.runs.folder import is_unused, write_text
from vsrx.runs.train import Sources, read, resolve


def simulate(
    recipe: RecipeLike, *, set: Changes = (), out: str | Path | None = None
) -> tuple[xr.Dataset, pd.DataFrame]:
    """A recipe's scenario, as its truth and its sensor table. Both are also written to `out`, a new folder."""
    if out and not is_unused(Path(out)):
        raise InputError(f"{out} is not empty. Choose another folder.")
    simulation = Simulation(load_recipe(recipe, set))
    truth, sensors = Truth(*simulation.grid(), simulation.truth()).to_dataset(simulation.frame), simulation.sensors()
    if out:
        write_text(Path(out, "sensors.csv"), as_csv(sensors))
        write_netcdf(truth, Path(out, "truth.nc"))
        np.savez_compressed(
            Path(out, "truth.npz"), allow_pickle=False, **{str(n): v.values for n, v in truth.variables.items()}
        )
    return truth, sensors


def observations(recipe: RecipeLike, data: Sources = None, *, set: Changes = ()) -> pd.DataFrame:
    """The readings that a recipe would train on, as a plain sensor table."""
    return read(*resolve(recipe, data, set)).to_frame()


def inspect(
    recipe: RecipeLike, data: Sources = None, *, set: Changes = (), out: str | Path | None = None
) -> list[Section]:
    """What a recipe understands of some data. `out` gets it as a page, or the clean readings if it ends in .csv."""
    loaded, sources = resolve(recipe, data, set)
    if out and Path(out).suffix != ".html" and Path(out).exists():
        raise InputError(f"{out} exists already. Choose another name.")
    readings = read(loaded, sources)
    sections = describe(loaded, readings)
    if out and Path(out).suffix == ".csv":
        write_text(Path(out), as_csv(readings.to_frame()))
    elif out:
        write_page(Path(out), "vsrx inspect", sections)
    return sections
