"""Local workers. Each is an executor of its own, so that its death costs no other job anything."""

import os
import signal
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import Thread

from loky import ProcessPoolExecutor

from vsrx.base.errors import VsrxError
from vsrx.problem.workspace import Watcher
from vsrx.runs.jobs import Job

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_parent: Connection  # in a worker


class Process:
    def __init__(self) -> None:
        self.line, self.far_end = Pipe()
        self.executor = ProcessPoolExecutor(1, initializer=_attach, initargs=(self.far_end,), env=ONE_THREAD)
        self.future: Future[VsrxError | None]
        self.watch: Watcher
        Thread(target=self._listen, daemon=True).start()

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)
        self.far_end.close()

    def _listen(self) -> None:
        with self.line, suppress(EOFError, OSError):
            while True:
                row = self.line.recv()
                self.watch(row)


class Processes:
    """`submit` gives a future, and calls `watch` from any thread. `capacity` jobs run at a time."""

    death, tries = BrokenExecutor, 3  # what the future raises if its worker dies, and how often a job is then tried

    def __init__(self, capacity: int) -> None:
        self.capacity, self.all = capacity, list[Process]()

    def submit(self, job: Job, watch: Watcher) -> Future[VsrxError | None]:
        idle = [process for process in self.all if process.future.done() and not process.future.exception()]
        process = idle[0] if idle else Process()
        process.watch = watch
        process.future = process.executor.submit(_perform, job)
        self.all += [] if idle else [process]
        return process.future

    def collect(self, job: Job, ended: bool) -> None:
        """Bring what a job has saved into its folder: it is there already."""

    def close(self) -> None:
        for process in self.all:
            process.close()


def _attach(parent: Connection) -> None:
    """In a new worker. Only the parent stops it: by closing the line, which the system does if the parent is killed."""
    global _parent
    _parent = parent

    def end_with_parent() -> None:
        parent.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


def _perform(job: Job) -> VsrxError | None:
    return job.perform(_parent.send)
