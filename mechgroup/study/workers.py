"""Do a study's runs in local processes or on a Dask cluster. One that fails does not stop the rest."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import loky
import psutil
import torch
from tqdm import tqdm

from mechgroup.recipes import Suite
from mechgroup.run import Run
from mechgroup.run.files import locked
from mechgroup.run.splits import make_task
from mechgroup.study.metrics import measure
from mechgroup.study.plan import PlannedRun
from mechgroup.training.api import train_together


class Job(NamedTuple):
    run: PlannedRun
    # Whether the run is trained already.
    saved: bool
    # Whether its built-in metrics are measured already, which leaves the user's own.
    keeps_built_in: bool


Stack = Sequence[Job]
# A run is given up once it has taken this many workers down with it.
_DEATHS = 3


@dataclass(frozen=True)
class Work:
    """Train a stack of runs, or carry on with them, and measure each."""

    folder: Path
    # The suites themselves travel, since a worker's list of recipes lacks the user's.
    built_in: list[Suite]
    own: list[Suite]
    device: str | None

    def __call__(self, stack: Stack) -> list[dict[str, Any]]:
        torch.set_num_threads(1)  # The weights then do not depend on the number of workers.
        for job in stack:
            # A cluster's worker can outlive the command that started it.
            with locked(self.folder / job.run.name, wait=True):
                pass
        runs = self._train([job.run for job in stack])
        return [
            measure(run, self.own if job.keeps_built_in else self.built_in + self.own)
            for job, run in zip(stack, runs)
        ]

    def _train(self, runs: list[PlannedRun]) -> list[Run]:
        if own := runs[0].own:  # Then all are of its cell.
            return [own.open(run.group, run.config.seed, self.folder / run.name, self.device) for run in runs]
        wanted = [(run.config, make_task(run.group, run.config), self.folder / run.name) for run in runs]
        return train_together(wanted, self.device, progress=False)


def _follow_parent(pid: int) -> None:
    """A worker must not keep training, and holding its folder, after its study is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which a killed worker would leak.
    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers:
    """An executor for each process, so that a death costs only the run that it was doing."""

    def __init__(self, count: int) -> None:
        self.capacity = count
        self._idle: list[Any] = []
        self._busy: dict[Future[Any], Any] = {}

    def submit(self, work: Work, stack: Stack) -> Future[Any]:
        if not self._idle:
            single = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
            self._idle.append(
                loky.ProcessPoolExecutor(1, initializer=_follow_parent, initargs=(os.getpid(),), env=single)
            )
        executor = self._idle.pop()
        try:
            future = executor.submit(work, stack)
        except BrokenExecutor:
            executor.shutdown()
            return self.submit(work, stack)
        self._busy[future] = executor
        return future

    def release(self, future: Future[Any]) -> None:
        self._idle.append(self._busy.pop(future))

    def close(self) -> None:
        for executor in (*self._idle, *self._busy.values()):
            executor.shutdown(kill_workers=True)


class DaskWorkers:
    # Enough to keep any cluster busy, since the scheduler queues them.
    capacity = 2000

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ValueError(
                'A scheduler needs Dask. In mechgroup\'s folder, run: pip install ".[dask]"'
            ) from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except OSError, ValueError:
            raise ValueError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler`."
            ) from None
        self._executor = self._client.get_executor(pure=False)
        self._lost = (
            f"The Dask scheduler at {address} stopped answering. Start it again and repeat the study, "
            "which carries on from the last checkpoints."
        )

    def submit(self, work: Work, stack: Stack) -> Future[Any]:
        if self._client.status != "running":
            raise ConnectionError(self._lost)
        return self._executor.submit(work, stack)

    def release(self, future: Future[Any]) -> None:
        if future.cancelled():  # As Dask does to all work when it loses the scheduler.
            raise ConnectionError(self._lost)

    def close(self) -> None:
        # Dask logs a traceback when it is closed while it tries to reach a lost scheduler.
        logger = logging.getLogger("distributed.client")
        disabled, logger.disabled = logger.disabled, True
        try:
            self._executor.shutdown(wait=False)
            self._client.close()
        finally:
            logger.disabled = disabled


def run_all(
    work: Work,
    stacks: Iterator[Stack],
    workers: LocalWorkers | DaskWorkers,
    on_done: Callable[[Job, dict[str, Any]], None],
    on_failure: Callable[[Job, str], None],
) -> None:
    running: dict[Future[Any], tuple[Stack, int]] = {}
    again: deque[tuple[Stack, int]] = deque()
    while True:
        while len(running) < workers.capacity:
            stack, deaths = again.popleft() if again else (next(stacks, ()), 0)
            if not stack:
                break
            running[workers.submit(work, stack)] = stack, deaths
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            workers.release(future)
            (stack, deaths), error = running.pop(future), future.exception()
            if error is None:
                for job, measured in zip(stack, future.result()):
                    on_done(job, measured)
            elif len(stack) > 1:
                again.extend(([job], deaths) for job in stack)
            elif isinstance(error, BrokenExecutor) and deaths + 1 < _DEATHS:
                again.append((stack, deaths + 1))
            else:
                on_failure(stack[0], f"{type(error).__name__}: {' '.join(str(error).split())}")
