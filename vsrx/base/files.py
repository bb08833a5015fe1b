"""Writes that never leave half a file, nor replace somebody's own."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vsrx.base.errors import InputError, TrainingError

DRAFT = ".draft-"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft to write, which takes the path's place only once it is whole and on the disk."""
    draft = path.with_name(f"{DRAFT}{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:  # Linux has files with no name, of which a killed process leaves nothing
            file = os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
        except AttributeError, OSError:
            file = draft.open("wb")
        with file:
            yield file
            file.flush()
            os.fsync(file)
            if isinstance(file.name, int):  # given any dir_fd, `link` follows the symbolic link
                os.link(f"/proc/self/fd/{file.name}", draft, src_dir_fd=file.name)
        draft.replace(path)
    except OSError as error:
        raise TrainingError(f"cannot write {path}: {error.strerror or error}. Its last version is kept.") from None
    finally:
        if draft.exists():
            draft.unlink()


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def output(path: Path, command: str, force: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Where a command may write: a new file, or its own output as it left it. A hidden file beside it records that."""
    target = path.resolve()
    record = target.with_name(f".{target.name}.vsrx")

    def signature() -> str:
        with target.open("rb") as file:
            return f"{command} {hashlib.file_digest(file, 'sha256').hexdigest()}"

    if target.exists():
        if not target.is_file():
            raise InputError(f"{path} is not a file. Give a file's name.")
        if any(source.exists() and target.samefile(source) for source in inputs):
            raise InputError(f"{path} is also what is being read. Choose another name.")
        if not (
            force or not target.stat().st_size or (record.is_file() and record.read_bytes() == signature().encode())
        ):
            raise InputError(
                f"{path} exists, and is not what `vsrx {command}` wrote. Choose another name, or add --force."
            )
    yield target
    write(record, signature())


def inert(cell: object) -> object:
    """Text that no spreadsheet can take for a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return (
        f"'{cell}" if formula and not re.fullmatch(r"\s*[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", str(cell)) else cell
    )
