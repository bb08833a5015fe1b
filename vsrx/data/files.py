"""Which files the user's paths stand for, and their bytes and text."""

import gzip
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TextIO
from zipfile import ZipFile

from charset_normalizer import from_bytes
from pyarrow import parquet

from vsrx.base import limits
from vsrx.base.errors import InputError, reading

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".parquet", ".pq")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets write. Among more, numbers are too little to choose by
BLOCK = 2**20
SHORTER = "Export a shorter span."


@dataclass
class Files:
    named: list[Path]  # those that the user named
    found: list[Path]  # those in a folder or an archive, which may also hold other things
    shown: Callable[[str], str]  # shortens the paths in a text

    def __iter__(self) -> Iterator[Path]:
        return iter([*self.named, *self.found])


@contextmanager
def gathered(paths: Sequence[Path]) -> Iterator[Files]:
    """Open folders and ZIP archives, and refuse files past the limits before any is parsed."""
    named: list[Path] = []
    found: list[Path] = []
    archives: dict[Path, Path] = {}  # by the folder that each is unpacked in
    with TemporaryDirectory() as scratch:

        def restored(text: str) -> str:
            for folder, archive in archives.items():
                text = text.replace(str(folder), str(archive))
            return text

        try:
            for path in paths:
                if not path.exists():
                    raise InputError(f"{path}: no such file")
                for file in _visible(path, "*") if path.is_dir() else [path]:
                    if file.suffix.lower() == ".zip":
                        archives[folder := Path(scratch, str(len(archives)), file.name)] = file
                        found += _unpacked(file, folder)
                    else:
                        (found if path.is_dir() else named).append(file)
            rows = 0
            for path in [*named, *found]:
                rows += _rows(path, rows)
            common = os.path.commonpath([path.absolute().parent for path in paths]) + os.sep if paths else ""
            yield Files(named, found, lambda text: restored(text).replace(common, ""))
        except InputError as error:
            raise InputError(restored(str(error))) from None


def open_bytes(path: Path) -> IO[bytes]:
    return io.BufferedReader(gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def open_text(path: Path) -> TextIO:
    sample = next((block for block in _blocks(path) if not block.isascii()), b"")
    sample += b"\n" * (len(sample) % 2)  # UTF-16 comes in pairs of bytes
    match = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(f"{path} is not a table of text. Save it as CSV UTF-8, or as a workbook.")
    return io.TextIOWrapper(open_bytes(path), match.encoding.replace("utf_8", "utf_8_sig"))


def _visible(folder: Path, pattern: str) -> list[Path]:
    files = sorted(path for path in folder.glob(pattern) if path.is_file() and path.name[0] not in ".~")
    if not files:
        raise InputError(f"{folder} holds no files")
    return files


def _unpacked(archive: Path, folder: Path) -> list[Path]:
    with reading(archive), ZipFile(archive) as members:
        size = sum(member.file_size for member in members.infolist())
        limits.refuse_above(size, limits.FILE_BYTES, f"bytes in {archive}", SHORTER)
        members.extractall(folder)
    return _visible(folder, "**/*")


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines."""
    with open_bytes(path) as file:
        while block := file.read(BLOCK) + file.readline(BLOCK):
            yield block


def _rows(path: Path, before: int) -> int:
    def check(rows: int) -> int:
        if before + rows > limits.ROWS:
            others = " and the files before it have" if before else " has"
            raise InputError(f"{path}{others} more rows than the limit of {limits.ROWS:,}. {SHORTER}")
        return rows

    limits.refuse_above(path.stat().st_size, limits.FILE_BYTES, f"bytes in {path}", SHORTER)
    with reading(path):
        if path.suffix.lower() in PARQUET:
            return check(parquet.read_metadata(path).num_rows)
        rows, size = -1, 0  # one line is the header
        for block in () if path.suffix.lower() in WORKBOOKS else _blocks(path):
            rows, size = check(rows + (block.count(b"\n") or block.count(b"\r"))), size + len(block)
            limits.refuse_above(size, limits.FILE_BYTES, f"bytes in the first part of {path}", SHORTER)
        return max(rows, 0)
