"""Independent jobs, run here, in local processes or on a Dask cluster.

A job is a function that fills a folder. A cluster's worker gets the folder's files and sends them back, so no disk
is shared. Where there are several jobs, each takes one thread, so that results don't depend on where they ran.
"""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

from vsrx.errors import InputError, InterruptError, TrainingError, VsrxError
from vsrx.registry import load_plugin, registry
from vsrx.runs.folder import DRAFT, LOCK, replacing

Watcher = Callable[[Mapping[str, Any]], None]
PROGRESS = ".progress"
_one_at_a_time = threading.RLock()  # torch's thread count and the environment belong to the whole process


@dataclass(frozen=True)
class Job:
    function: Callable[..., object]  # takes `folder`, `watch` and the arguments
    arguments: Mapping[str, Any]
    folder: Path
    plugin_files: Mapping[str, str] = field(default_factory=lambda: dict(registry().files))


@dataclass(frozen=True)
class Pool:
    """Where jobs run: on `workers` local processes (by default one for each core), or on a Dask scheduler."""

    workers: int | None = None
    scheduler: str | None = None
    alone: bool = False  # a run has only one job, which may then take every thread

    def run(
        self, jobs: Sequence[Job], watch: Watcher | None = None, label: str = "fits"
    ) -> Iterator[tuple[Job, VsrxError | None]]:
        """Each job as it ends, with its error if it failed."""
        done = 0

        def report(row: Mapping[str, Any]) -> None:
            if watch:
                watch({**row, "label": label, "done": done, "jobs": len(jobs)})

        if not jobs:
            return
        report({})
        threads = None if self.alone else 1
        if self.scheduler:
            results = _on_cluster(jobs, self.scheduler, threads)
        elif (workers := min(len(jobs), _usable_workers(self.workers))) > 1:
            results = _in_processes(jobs, workers, report)
        else:
            results = ((job, _perform(job, threads, report)) for job in jobs)
        with closing(results):
            for job, error in results:
                if isinstance(error, InterruptError):
                    raise error
                done += 1
                report({})
                yield job, error


def _usable_workers(wanted: int | None) -> int:
    import torch

    with mock.patch.dict(os.environ):  # importing it sets a variable
        import joblib
    return wanted or (1 if torch.cuda.is_available() else int(joblib.cpu_count(only_physical_cores=True)))


def _perform(job: Job, threads: int | None, watch: Watcher | None) -> VsrxError | None:
    import torch

    with _one_at_a_time, mock.patch.dict(os.environ):  # torch's compiler notes its cache in the environment
        before = torch.get_num_threads()
        try:
            torch.set_num_threads(threads or before)
            for name, text in job.plugin_files.items():
                if registry().files.get(name) != text:
                    (path := Path(tempfile.mkdtemp(), name)).write_text(text, encoding="utf-8")
                    load_plugin(path)
            job.function(folder=job.folder, watch=watch, **job.arguments)
        except VsrxError as error:
            return error
        except (MemoryError, torch.OutOfMemoryError):
            return TrainingError("out of memory. Lower train.points, train.batch or the network's size.")
        finally:
            torch.set_num_threads(before)
    return None


def _in_processes(jobs: Sequence[Job], workers: int, report: Watcher) -> Any:
    from joblib import Parallel, delayed

    parallel = Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    waiting = dict(enumerate(jobs))
    with _following(waiting, workers, report):
        for index, error in parallel(delayed(_in_worker)(i, job, os.getpid()) for i, job in enumerate(jobs)):
            yield waiting.pop(index), error


def _in_worker(index: int, job: Job, parent: int) -> tuple[int, VsrxError | None]:
    written = 0.0

    def leave_note(row: Mapping[str, Any]) -> None:
        nonlocal written
        if os.getppid() != parent:  # it was killed, and its lock on the folder is gone
            os._exit(1)
        if time.monotonic() - written > 0.5:
            written = time.monotonic()
            with suppress(OSError):
                (job.folder / PROGRESS).write_text(json.dumps(row))

    try:
        return index, _perform(job, 1, leave_note)
    finally:
        (job.folder / PROGRESS).unlink(missing_ok=True)


@contextmanager
def _following(waiting: dict[int, Job], workers: int, report: Watcher) -> Iterator[None]:
    """Pass on the progress of the oldest running job."""
    over = threading.Event()

    def follow() -> None:
        while not over.wait(0.5):
            for job in list(waiting.values())[:workers]:
                with suppress(OSError, ValueError):
                    report(json.loads((job.folder / PROGRESS).read_text()) | {"abreast": workers})
                    break

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _on_cluster(jobs: Sequence[Job], address: str, threads: int | None) -> Any:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError("a scheduler needs Dask: install vsrx with its `dask` extra") from None
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        futures = {client.submit(_elsewhere, job, _pack(job.folder), threads, pure=False): job for job in jobs}
        for future in as_completed(list(futures), loop=client.loop):
            job = futures.pop(future)
            try:
                files, failure = future.result()
            except KilledWorker:
                files, failure = {}, TrainingError("every worker that took this job died")
            _unpack(files, job.folder)
            future.release()
            yield job, failure


def _elsewhere(job: Job, files: dict[str, bytes], threads: int | None) -> tuple[dict[str, bytes], VsrxError | None]:
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(files, Path(scratch))
        error = _perform(replace(job, folder=Path(scratch)), threads, None)
        return _pack(Path(scratch)), error


def _pack(folder: Path) -> dict[str, bytes]:
    """Oldest first, so that what marks a job as done also arrives last."""
    files = [p for p in folder.rglob("*") if p.is_file() and p.name != LOCK and not p.name.startswith(DRAFT)]
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in sorted(files, key=lambda p: p.stat().st_mtime_ns)}


def _unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
