"""Workers on a Dask cluster, which share no disk with the run.

The scheduler holds a copy of each job's folder, which its worker renews after each checkpoint. A worker that takes over
from a dead one starts from that copy, and the run's own folder follows it too.
"""

import tempfile
import uuid
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from vsrx.base.errors import InputError, VsrxError
from vsrx.base.files import DRAFT, write
from vsrx.base.limits import FITS
from vsrx.problem.workspace import Watcher
from vsrx.runs.folder import LOCK
from vsrx.runs.jobs import Job

try:
    from distributed import Client, KilledWorker, Variable, get_client, get_worker
except ImportError:
    raise InputError("a scheduler needs Dask: install vsrx with its `dask` extra") from None


class Cluster:
    """The same interface as `Processes`."""

    capacity, death, tries = FITS, KilledWorker, 1  # the scheduler itself has tried other workers

    def __init__(self, address: str) -> None:
        try:
            self.client = Client(address, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self.executor, self.copies = self.client.get_executor(pure=False), dict[Path, Variable]()

    def submit(self, job: Job, watch: Watcher) -> Future[VsrxError | None]:
        copy = self.copies[job.folder] = Variable(f"vsrx-{uuid.uuid4().hex}", self.client)
        copy.set(_packed(job.folder))
        self.client.subscribe_topic(copy.name, lambda event: watch(event[1]))
        return self.executor.submit(_perform, job, copy.name)

    def collect(self, job: Job, ended: bool) -> None:
        if copy := self.copies.get(job.folder):
            _unpack(copy.get(), job.folder)
            if ended:
                self.copies.pop(job.folder).delete()

    def close(self) -> None:
        for copy in self.copies.values():
            copy.delete()
        self.client.close()


def _perform(job: Job, name: str) -> VsrxError | None:
    copy, worker = Variable(name, get_client()), get_worker()
    with tempfile.TemporaryDirectory() as scratch:
        folder, sent = Path(scratch), list[tuple[int, Path]]()

        def watch(row: Mapping[str, Any]) -> None:
            if saved := (files := _files(folder)) != sent:
                sent[:] = files
                copy.set(_packed(folder))
            worker.log_event(name, {**row, "saved": saved})

        _unpack(copy.get(), folder)
        error = replace(job, folder=folder).perform(watch)
        copy.set(_packed(folder))
        return error


def _files(folder: Path) -> list[tuple[int, Path]]:
    """Oldest first, so that what marks a job as done also arrives last."""
    files = (p for p in folder.rglob("*") if p.is_file() and p.name != LOCK and not p.name.startswith(DRAFT))
    return sorted((path.stat().st_mtime_ns, path) for path in files)


def _packed(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for _, path in _files(folder)}


def _unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        if not (path := folder / name).exists() or path.read_bytes() != content:
            write(path, content)
