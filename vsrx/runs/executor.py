"""The one executor of independent jobs: in this process, in local ones, or on a Dask cluster."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing import current_process
from queue import SimpleQueue
from typing import Any

import loky

from vsrx.base.errors import InterruptError, TrainingError, VsrxError
from vsrx.problem.workspace import Watcher
from vsrx.runs.jobs import Job
from vsrx.runs.processes import Processes

Outcomes = Iterator[tuple[int, VsrxError | None]]


class Executor(AbstractContextManager["Executor"]):
    """By default there is a local worker for each core, or one at a time where the jobs need the GPU."""

    def __init__(self, workers: int | None, scheduler: str | None, on_gpu: bool, watch: Watcher | None) -> None:
        count = workers or (1 if on_gpu else loky.cpu_count(only_physical_cores=True))
        self.watch, self.remote = watch or (lambda row: None), bool(scheduler)
        self.workers: Any = Processes(1 if current_process().daemon else count)  # a daemon may have no children
        if scheduler:
            from vsrx.runs.cluster import Cluster

            self.workers = Cluster(scheduler)

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    def run(self, jobs: Sequence[Job], label: str, threads: int | None = 1) -> Outcomes:
        """Each job's number as it ends, with its error if it failed. `threads` is for those that run here."""
        running, ended = dict[int, float](), set[int]()

        def report(number: int, row: Mapping[str, Any]) -> None:
            """The progress of the whole, with the rows of the first job that is under way."""
            if row and number not in ended:
                running[number] = row["progress"]
            whole = {"label": label, "done": len(ended), "jobs": len(jobs)}
            shown = row if number == min(running, default=None) else {}
            self.watch({**shown, **whole, "progress": (len(ended) + sum(running.values())) / len(jobs)})

        outcomes: Outcomes = ((n, job.perform(partial(report, n), threads)) for n, job in enumerate(jobs))
        if self.remote or min(len(jobs), self.workers.capacity) > 1:
            outcomes = self._elsewhere(jobs, report)
        if jobs:
            report(0, {})
        for number, error in outcomes:
            if isinstance(error, InterruptError):
                raise error
            ended.add(number)
            running.pop(number, None)
            report(number, {})
            yield number, error

    def _elsewhere(self, jobs: Sequence[Job], report: Callable[[int, Mapping[str, Any]], None]) -> Outcomes:
        workers, waiting, busy, tries = self.workers, deque(range(len(jobs))), 0, Counter[int]()
        inbox: SimpleQueue[tuple[int, Any]] = SimpleQueue()  # rows of progress, and futures that are done

        def post(number: int, message: Any) -> None:
            inbox.put((number, message))

        while waiting or busy:
            while waiting and busy < workers.capacity:
                number, busy = waiting.popleft(), busy + 1
                tries[number] += 1
                workers.submit(jobs[number], partial(post, number)).add_done_callback(partial(post, number))
            number, message = inbox.get()
            if (ended := isinstance(message, Future)) or message.pop("saved", False):
                workers.collect(jobs[number], ended)
            if not ended:
                report(number, message)
                continue
            busy -= 1
            if not isinstance(message.exception(), workers.death):
                yield number, message.result()
            elif tries[number] < workers.tries:
                waiting.appendleft(number)  # it goes on from its last checkpoint
            else:
                yield number, TrainingError(f"every worker that took {jobs[number].folder} died. Is memory short?")
