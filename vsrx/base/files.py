"""Writes that never leave half a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vsrx.base.errors import TrainingError

DRAFT = ".draft-"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft to write, which takes the path's place only once it is whole and on the disk."""
    draft = path.with_name(f"{DRAFT}{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:  # Linux has files with no name, of which a killed process leaves nothing
            file = os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
        except (AttributeError, OSError):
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
