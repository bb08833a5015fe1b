"""The run folder: its manifest and its lock."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from vsrx.base.errors import InputError
from vsrx.base.files import DRAFT, write
from vsrx.base.frame import Frame
from vsrx.data.coverage import Coverage, Span
from vsrx.data.observations import Account
from vsrx.geometry.domain import Domain
from vsrx.recipe.formats import upgraded

FORMAT = 2
MANIFEST, LOCK, OBSERVATIONS = "run.json", ".lock", "observations.parquet"
SOURCES = "sources.parquet"


class Band(BaseModel):
    """A 90% band's half-width is the spread times a factor, which is linear in the predicted level between knots."""

    levels: list[float]
    factors: list[float]


class Contents(BaseModel):
    """Of a window."""

    number: int  # in its fits' names
    digest: str = ""  # of its readings
    reported: list[str]  # what those determine


class Manifest(BaseModel):
    format: int = FORMAT
    vsrx: str
    recipe: dict[str, Any]
    data: str  # a digest of the observations
    plugins: list[dict[str, str]]  # kind, name, package and version of each component
    frame: Frame
    masked: dict[str, int]
    account: Account = Account()
    domain: Domain
    coverage: Coverage | None = None  # with none, the whole domain is answered
    grid: tuple[int, int] = (401, 501)  # times and places of the written field
    reported: list[str]  # the quantities and parameters that the data determine
    windows: list[Span]
    contents: list[Contents]
    members: int
    depth: int = -1  # the stack that predicts
    chosen: dict[str, Any] = {}  # the candidate that validation chose
    bands: dict[str, Band] = {}
    flux: dict[str, Any] = {}  # as it was calibrated
    settled: int = 0  # how many readings there were when those four were decided; 0 until then
    finished: bool = False

    @property
    def spans(self) -> list[Span]:
        """The times that are answered."""
        return self.coverage.spans if self.coverage else [self.domain.t]

    def write(self, folder: Path) -> None:
        write(folder / MANIFEST, self.model_dump_json(indent=1))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}")
    try:
        raw = json.loads(path.read_bytes())
        if raw["format"] > FORMAT:
            raise InputError(f"{folder} has format {raw['format']}, and this vsrx reads up to {FORMAT}. Upgrade vsrx.")
        numbered = [
            {"number": number, "reported": raw["reported"]} for number in range(len(raw["windows"]))
        ]  # format 1
        return Manifest(**{"contents": numbered} | raw | {"recipe": upgraded(raw["recipe"])})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from None


def fit_folder(run: Path, window: int, member: int) -> Path:
    return run / "fits" / f"window-{window}-member-{member}"


def fresh_folder(parent: Path, name: str) -> Path:
    """A new, empty folder, `name-1` or the next that is free."""
    for number in count(1):
        try:
            (folder := parent / f"{name}-{number}").mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system releases the lock if the process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    with lock:
        for draft in folder.rglob(f"{DRAFT}*"):  # of a writer that was killed, where drafts have names
            draft.unlink()
        yield


def is_unused(folder: Path) -> bool:
    return not folder.is_dir() or all(path.name == LOCK or path.name.startswith(DRAFT) for path in folder.iterdir())


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*old, *new]):
        a, b = old.get(key), new.get(key)
        if isinstance(a, dict) and isinstance(b, dict):
            yield from differences(a, b, f"{prefix}{key}.")
        elif a != b:
            yield f"{prefix}{key} was {'unset' if a is None else a}, is now {'unset' if b is None else b}"
    if prefix == "curricula." and old.keys() == new.keys() and list(old) != list(new):
        yield f"the curricula's order was {list(old)}, is now {list(new)}"
