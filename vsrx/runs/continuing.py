"""What a run that is resumed keeps, when its record is the same or has grown."""

import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from vsrx.base.errors import InputError, reading
from vsrx.data.observations import Observations
from vsrx.recipe.loading import load_recipe
from vsrx.runs.folder import OBSERVATIONS, Manifest, differences

# Files may move, and an application may be asked for other answers: it is the readings that must agree.
FREE = ("data.files ", "truth ", "application.")
OUTGROWN = 4  # times the readings that the choices rest on. Making them anew then adds a fixed share to each day's cost
UNLIKE = 0.02  # the share of new readings outside the range of the old, above which the choices are made anew too
CHOICES = ("chosen", "depth", "bands", "flux", "settled")


def continued(folder: Path, old: Manifest, new: Manifest, observations: Observations) -> Manifest:
    """The manifest of the run in a folder, for these readings. Anything but a longer record is refused."""
    found = differences(load_recipe(old.recipe).plain(), load_recipe(new.recipe).plain())
    if changed := [text for text in found if not text.startswith(FREE)]:
        longer = old.finished and all(text.startswith("train.steps ") for text in changed)
        raise _refusal(folder, "; ".join(changed) + ". `vsrx further` trains a finished run on." * longer)
    if old.data == new.data:
        return old.model_copy(update={"format": new.format, "recipe": new.recipe, "finished": False})
    with reading(folder / OBSERVATIONS):
        before = pd.read_parquet(folder / OBSERVATIONS)
    differ = f"the readings differ from the {len(before):,} that it began with, in {folder / OBSERVATIONS}"
    if not (old.coverage and new.coverage):
        raise _refusal(folder, differ)
    times, known = np.unique(observations["t"]), before["t"].unique()
    if old.frame != new.frame:
        raise _refusal(folder, f"{differ}: their units, clock or direction are not the same")
    if len(lost := np.setdiff1d(known, times)) or len(times) == len(known):
        lacks = f"They lack {old.frame.spell('t', lost[0])}. " if len(lost) else ""
        raise _refusal(folder, f"{differ}. {lacks}To add days, give the earlier files along with the new ones")

    added = observations.rows[~observations.rows["t"].isin(known)]
    alike = old.reported == new.reported and all(
        ((added[name] < before[name].min()) | (added[name] > before[name].max())).mean() <= UNLIKE
        for name in observations.quantities
        if name in before
    )
    kept, numbers = {}, count(max(contents.number for contents in old.contents) + 1)
    if alike and old.domain.x == new.domain.x and len(observations) <= OUTGROWN * old.settled:
        new = new.model_copy(update={name: getattr(old, name) for name in CHOICES})
        kept = {(span, held.digest): held.number for span, held in zip(old.windows, old.contents, strict=True)}
    for span, contents in zip(new.windows, new.contents, strict=True):
        contents.number = kept[key] if (key := (span, contents.digest)) in kept else next(numbers)
    if not new.settled:
        shutil.rmtree(folder / "folds", ignore_errors=True)
    return new


def clear_replaced(folder: Path, manifest: Manifest) -> None:
    """Remove the fits of windows that the run no longer has."""
    numbers = {str(contents.number) for contents in manifest.contents}
    for fit in folder.glob("fits/window-*-member-*"):
        if fit.name.split("-")[1] not in numbers:
            shutil.rmtree(fit)


def _refusal(folder: Path, reason: str) -> InputError:
    return InputError(f"{folder} cannot be resumed, because it would not be the same run: {reason}")
